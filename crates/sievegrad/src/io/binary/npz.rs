//! NumPy's `.npz`: a zip archive of arrays, which SciPy's `save_npz` fills with a sparse one's parts.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::npy::{self, Encoded};
use super::{damaged, per_axis, sparse_from};
use crate::error::ensure;
use crate::io::{Contents, write_atomically};
use crate::{AnyTensor, DType, Error, Format, Result, SparseTensor, Tensor, coo};

/// What `numpy.savez` calls an array that has no name.
const UNNAMED: &str = "arr_0";

/// Deflate makes nothing smaller than this share of what it was.
const BEST_COMPRESSION: u64 = 1032;

struct Archive {
    zip: ZipArchive<BufReader<File>>,
    len: u64,
}

impl Archive {
    fn has(&self, name: &str) -> bool {
        self.zip.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn with_entry<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut dyn Read, u64) -> Result<T>,
    ) -> Result<T> {
        ensure!(self.has(name), Invalid, "the array {name:?} is missing");
        let mut entry = self.zip.by_name(&format!("{name}.npy")).map_err(damaged)?;
        let most_bytes = entry.size().min(self.len.saturating_mul(BEST_COMPRESSION));
        let value = read(&mut entry, most_bytes)?;
        // The checksum is compared at the end.
        ensure!(
            entry.read(&mut [0]).map_err(damaged)? == 0,
            Invalid,
            "the array {name:?} is longer than its shape"
        );
        Ok(value)
    }

    fn array(&mut self, name: &str) -> Result<Tensor> {
        self.with_entry(name, npy::read)
    }

    fn sparse(&mut self) -> Result<SparseTensor> {
        let name = self.with_entry("format", |entry, _| {
            let mut letters = Vec::new();
            npy::header(entry)
                .and_then(|_| entry.take(64).read_to_end(&mut letters).map_err(damaged))?;
            Ok(letters.into_iter().filter(|&byte| byte != 0).map(char::from).collect::<String>())
        })?;
        let (sizes, values) = (self.array("shape")?.to_vec::<i64>()?, self.array("data")?);
        let shape = sizes.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
        let shape =
            shape.map_err(|_| Error::Shape(format!("shape {sizes:?} has a negative size")))?;
        let format = match &name[..] {
            "dia" => {
                return from_diagonals(
                    &values,
                    &self.array("offsets")?,
                    crate::tensor::shape::matrix("dia", &shape)?,
                );
            }
            // The blocks have their own size.
            "bsr" => Format::Bsr([1, 1]),
            "coo" | "csr" | "csc" => name.parse()?,
            _ => {
                return Err(Error::Invalid(format!("the sparse format {name:?} is not supported")));
            }
        };
        let indices = match format {
            Format::Coo if self.has("coords") => per_axis(&self.array("coords")?, &shape)?,
            Format::Coo => vec![self.array("row")?, self.array("col")?],
            _ => vec![self.array("indptr")?, self.array("indices")?],
        };
        match (&shape[..], indices.len()) {
            (&[len], 2) => sparse_from(format, &indices, &values, &[1, len])?.reshape([len]),
            _ => sparse_from(format, &indices, &values, &shape),
        }
    }
}

/// SciPy's DIA: `data[d, j]` is in column `j` of diagonal `offsets[d]`. Its zeros are padding.
fn from_diagonals(data: &Tensor, offsets: &Tensor, shape: [usize; 2]) -> Result<SparseTensor> {
    let (given, offsets) = (data.shape(), offsets.to_vec::<i64>()?);
    ensure!(
        given.len() == 2 && given[0] == offsets.len(),
        Shape,
        "data of shape {given:?} does not fit {} diagonals",
        offsets.len()
    );
    let (mut rows, mut cols, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for &place in data.places_above("dia", 0.0)?.iter() {
        let col = (place % given[1]) as i64;
        let row = col.saturating_sub(offsets[place / given[1]]);
        if (0..shape[0] as i64).contains(&row) && col < shape[1] as i64 {
            rows.push(row);
            cols.push(col);
            places.push(place as i64);
        }
    }
    coo(&rows, &cols, &data.flatten()?.gather(&Tensor::new(&places, [places.len()])?)?, shape)?
        .to_csr()
}

pub(crate) fn read(file: File, len: u64) -> Result<Contents> {
    let zip = ZipArchive::new(BufReader::new(file))
        .map_err(|error| Error::Invalid(format!("not a whole .npz archive: {error}")))?;
    let mut archive = Archive { zip, len };
    if archive.has("format") && archive.has("shape") && archive.has("data") {
        return Ok(Contents::One(archive.sparse()?.into()));
    }
    let names: Vec<String> = archive
        .zip
        .file_names()
        .flatten()
        .filter_map(|name| Some(name.strip_suffix(".npy")?.into()))
        .collect();
    ensure!(
        !names.is_empty() || archive.zip.is_empty(),
        Invalid,
        "the archive holds no .npy arrays"
    );
    if names == [UNNAMED] {
        return Ok(Contents::One(archive.array(UNNAMED)?.into()));
    }
    let named = |name: String| archive.array(&name).map(|array| (name, array.into()));
    names.into_iter().map(named).collect::<Result<_>>().map(Contents::Named)
}

impl SparseTensor {
    /// The same matrix in a form that SciPy has. Half precision becomes f32, and N:M, or blocks
    /// that are cut to fit, CSR.
    pub fn for_scipy(&self) -> Result<Self> {
        let (shape, wide) = (self.shape(), self.map_values(Tensor::widened)?);
        match self.format() {
            Format::Nm(_) => wide.to_csr(),
            Format::Bsr([height, width]) if shape[0] % height + shape[1] % width > 0 => {
                wide.to_csr()
            }
            _ => Ok(wide),
        }
    }
}

/// The arrays that `scipy.sparse.load_npz` reads.
fn scipy_parts(sparse: &SparseTensor) -> Result<Vec<(String, Encoded)>> {
    let (shape, sparse) = (sparse.shape(), sparse.for_scipy()?);
    let is_narrow = shape.iter().chain([&sparse.nnz()]).all(|&size| i32::try_from(size).is_ok());
    let list = |indices: &[u32]| {
        Tensor::from_fn([indices.len()], |at| i64::from(indices[at]))?.to_dtype(if is_narrow {
            DType::I32
        } else {
            DType::I64
        })
    };
    let (lists, values) = sparse.parts()?;
    let lists = lists.into_iter().map(list).collect::<Result<Vec<_>>>()?;
    let mut arrays: Vec<_> = match (sparse.format(), shape.len()) {
        (Format::Coo, 2) => ["row", "col"].into_iter().zip(lists).collect(),
        (Format::Coo, _) => vec![("coords", crate::stack(&lists, 0)?)],
        _ => ["indptr", "indices"].into_iter().zip(lists).collect(),
    };
    arrays.extend([
        ("data", values),
        ("shape", Tensor::from_fn([shape.len()], |axis| shape[axis] as i64)?),
        ("_is_array", Tensor::scalar(true)?),
    ]);
    let encoded = arrays.iter().map(|(name, array)| (*name, Encoded::new(array)));
    encoded
        .chain([("format", Encoded::name(sparse.format().name()))])
        .map(|(name, array)| Ok((name.into(), array?)))
        .collect()
}

pub(crate) fn save(path: &Path, contents: Contents) -> Result<()> {
    let encode = |(name, tensor): (String, AnyTensor)| match tensor {
        AnyTensor::Dense(dense) => Ok((name, Encoded::new(&dense)?)),
        AnyTensor::Sparse(_) => Err(Error::Invalid(format!(
            "{name} is sparse, and .npz holds such a tensor only alone; use .safetensors"
        ))),
    };
    let arrays = match contents {
        Contents::One(AnyTensor::Sparse(sparse)) => scipy_parts(&sparse)?,
        Contents::One(dense) => vec![encode((UNNAMED.into(), dense))?],
        Contents::Named(tensors) => {
            let looks_sparse =
                ["format", "shape", "data"].iter().all(|&name| tensors.contains_key(name));
            ensure!(
                !looks_sparse,
                Invalid,
                "the names format, shape and data together mark a sparse array; use .safetensors"
            );
            tensors.into_iter().map(encode).collect::<Result<_>>()?
        }
    };
    write_atomically(path, |out| {
        let mut zip = ZipWriter::new(out);
        for (name, array) in &arrays {
            let options = SimpleFileOptions::default()
                .compression_level(Some(2))
                .large_file(array.nbytes() >= 1 << 31);
            zip.start_file(format!("{name}.npy"), options)?;
            array.write(&mut zip)?;
        }
        zip.finish().map(drop).map_err(io::Error::from)
    })
}
