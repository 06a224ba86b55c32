//! NumPy's `.npy`: one dense array.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};

use super::{Stored, damaged};
use crate::error::ensure;
use crate::io::{Contents, write_atomically};
use crate::{DType, Error, Result, Tensor};

/// NumPy's own limit.
const MOST_HEADER_BYTES: u32 = 10_000;

/// NumPy's code for each dtype that it has.
const CODES: [(DType, &str); 6] = [
    (DType::Bool, "b1"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

pub(crate) fn read_file(file: File, len: u64) -> Result<Contents> {
    Ok(Contents::One(read(&mut BufReader::new(file), len)?.into()))
}

/// The array's header, and its element type.
pub(super) fn header(source: &mut dyn Read) -> Result<(NpyHeader, TypeStr)> {
    let mut start = [0; 12];
    source.read_exact(&mut start).map_err(damaged)?;
    ensure!(
        start.starts_with(b"\x93NUMPY"),
        Invalid,
        "not a NumPy array: it does not start as one"
    );
    let [.., major, _, a, b, c, d] = start;
    let len = u32::from_le_bytes(if major == 1 { [a, b, 0, 0] } else { [a, b, c, d] });
    ensure!(
        len <= MOST_HEADER_BYTES,
        Invalid,
        "the array's header is over {MOST_HEADER_BYTES} bytes long"
    );
    let header = NpyHeader::from_reader(start.chain(source)).map_err(damaged)?;
    match header.dtype() {
        npyz::DType::Plain(element) => Ok((header, element)),
        _ => Err(Error::DType("arrays of records are not supported".into())),
    }
}

pub(super) fn read(source: &mut dyn Read, most_bytes: u64) -> Result<Tensor> {
    let (header, element) = header(source)?;
    let stored = match &element.to_string()[1..] {
        "i1" => Stored::I8,
        "i2" => Stored::I16,
        "u1" => Stored::U8,
        "u2" => Stored::U16,
        "u4" => Stored::U32,
        "u8" => Stored::U64,
        code => Stored::Exact(
            CODES.iter().find(|known| known.1 == code).ok_or_else(|| unsupported(&element))?.0,
        ),
    };
    let mut shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let is_by_columns = header.order() == Order::Fortran;
    if is_by_columns {
        shape.reverse();
    }
    let array = stored.read(source, most_bytes, &shape, element.endianness() == Endianness::Big)?;
    if is_by_columns { array.t() } else { Ok(array) }
}

fn unsupported(element: &TypeStr) -> Error {
    Error::DType(match element.type_char() {
        TypeChar::Complex => "complex values are not supported".into(),
        TypeChar::Object => {
            "pickled objects are not read; save a sparse array with scipy.sparse.save_npz".into()
        }
        _ => format!("dtype {element} is not supported"),
    })
}

/// An array that is ready to be written.
pub(super) struct Encoded {
    header: Vec<u8>,
    elements: Tensor,
}

impl Encoded {
    /// NumPy has no bf16, so that becomes f32.
    pub fn new(tensor: &Tensor) -> Result<Self> {
        match CODES.iter().find(|known| known.0 == tensor.dtype()) {
            Some((_, code)) => Ok(Self::of(code, tensor.shape(), tensor.clone())),
            None => Self::new(&tensor.widened()?),
        }
    }

    /// Three letters, as one string of bytes.
    pub fn name(name: &str) -> Result<Self> {
        Ok(Self::of("S3", &[], Tensor::from_bytes(name.as_bytes(), [name.len()], DType::Bool)?))
    }

    fn of(code: &str, shape: &[usize], elements: Tensor) -> Self {
        let order = if matches!(code, "b1" | "S3") {
            Endianness::Irrelevant
        } else {
            Endianness::of_machine()
        };
        let element = format!("{}{code}", order.to_str()).parse().expect("NumPy has this type");
        let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
        let options =
            WriteOptions::new_header_only().dtype(npyz::DType::Plain(element)).shape(&shape);
        Self {
            header: options
                .writer(Vec::new())
                .write_header_only()
                .expect("a vector takes all bytes"),
            elements,
        }
    }

    pub fn nbytes(&self) -> usize {
        self.header.len() + self.elements.nbytes()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.header)?;
        out.write_all(self.elements.array.bytes())
    }
}

pub(crate) fn save(path: &Path, tensor: &Tensor) -> Result<()> {
    let encoded = Encoded::new(tensor)?;
    write_atomically(path, |out| encoded.write(out))
}
