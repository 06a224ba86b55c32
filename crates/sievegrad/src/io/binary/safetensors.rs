//! safetensors, with a convention for sparse tensors that `docs/files.md` sets out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::{Deserialize, Serialize};

use super::{Stored, damaged, per_axis, sparse_from};
use crate::error::ensure;
use crate::io::{Contents, write_atomically};
use crate::tensor::shape;
use crate::{AnyTensor, DType, Error, Format, NamedTensors, Result, SparseTensor, Tensor};

/// The key of the [`Convention`] in the file's metadata.
const KEY: &str = "sievegrad";
const VERSION: u64 = 1;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

const DTYPES: [(DType, Dtype); 7] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

#[derive(Default, Serialize, Deserialize)]
struct Convention {
    version: u64,
    /// Whether the only tensor was saved with no name.
    unnamed: bool,
    sparse: BTreeMap<String, Outline>,
}

#[derive(Serialize, Deserialize)]
struct Outline {
    format: String,
    shape: Vec<usize>,
}

impl Convention {
    fn parse(text: &str) -> Result<Self> {
        let fields: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        let version = &fields["version"];
        ensure!(
            *version == VERSION,
            Invalid,
            "it follows version {version} of sievegrad's convention, and this release reads version {VERSION}"
        );
        serde_json::from_value(fields).map_err(damaged)
    }
}

struct Arrays {
    file: File,
    start: u64,
    unread: BTreeMap<String, TensorInfo>,
}

impl Arrays {
    fn take(&mut self, name: &str) -> Result<Tensor> {
        let info = self
            .unread
            .remove(name)
            .ok_or_else(|| Error::Invalid(format!("the array {name:?} is missing")))?;
        let stored = match info.dtype {
            Dtype::I8 => Stored::I8,
            Dtype::I16 => Stored::I16,
            Dtype::U8 => Stored::U8,
            Dtype::U16 => Stored::U16,
            Dtype::U32 => Stored::U32,
            Dtype::U64 => Stored::U64,
            other => {
                let unsupported =
                    || Error::DType(format!("{name} has dtype {other}, which is not supported"));
                Stored::Exact(
                    DTYPES.iter().find(|known| known.1 == other).ok_or_else(unsupported)?.0,
                )
            }
        };
        self.file
            .seek(SeekFrom::Start(self.start + info.data_offsets.0 as u64))
            .map_err(damaged)?;
        stored.read(&mut self.file, u64::MAX, &info.shape, false)
    }

    fn take_sparse(
        &mut self,
        name: &str,
        Outline { format, shape }: &Outline,
    ) -> Result<SparseTensor> {
        let mut part = |part: &str| self.take(&format!("{name}.{part}"));
        let (format, values) = (format.parse()?, part("values")?);
        let sparse = match format {
            Format::Nm(ratio) => {
                let mask: Vec<u8> =
                    part("mask")?.to_vec::<i32>()?.into_iter().map(|byte| byte as u8).collect();
                crate::nm(ratio, &mask, &values, shape::matrix("nm", shape)?)?
            }
            Format::Coo => {
                sparse_from(format, &per_axis(&part("coordinates")?, shape)?, &values, shape)?
            }
            _ => sparse_from(format, &[part("indptr")?, part("indices")?], &values, shape)?,
        };
        ensure!(
            sparse.format() == format,
            Shape,
            "{name} is said to be {format}, but its arrays are {}",
            sparse.format()
        );
        Ok(sparse)
    }
}

pub(crate) fn read(mut file: File, len: u64) -> Result<Contents> {
    let mut size = [0; 8];
    file.read_exact(&mut size).map_err(damaged)?;
    let size = u64::from_le_bytes(size);
    ensure!(
        size <= MOST_HEADER_BYTES.min(len.saturating_sub(8)),
        Invalid,
        "not a whole safetensors file: its header would be {size} bytes long"
    );
    let mut header = vec![0; size as usize];
    file.read_exact(&mut header).map_err(damaged)?;
    let header: Metadata = serde_json::from_slice(&header).map_err(damaged)?;
    let (promised, present) = (header.data_len() as u64, len - 8 - size);
    if promised != present {
        return Err(damaged(format_args!(
            "its header lists {promised} bytes of data, and it has {present}"
        )));
    }

    let convention = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
    let convention =
        convention.map_or(Ok(Convention::default()), |text| Convention::parse(text))?;
    let unread = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
    let (mut arrays, mut tensors) = (Arrays { file, start: 8 + size, unread }, NamedTensors::new());
    for (name, outline) in &convention.sparse {
        tensors.insert(name.clone(), arrays.take_sparse(name, outline)?.into());
    }
    while let Some(name) = arrays.unread.keys().next().cloned() {
        ensure!(!tensors.contains_key(&name), Invalid, "{name} is both sparse and dense");
        tensors.insert(name.clone(), arrays.take(&name)?.into());
    }
    let contents = Contents::Named(tensors);
    if convention.unnamed { contents.into_one().map(Contents::One) } else { Ok(contents) }
}

/// An array to be written, whose bytes come in runs.
struct Part<'a> {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    runs: Vec<&'a [u8]>,
}

impl<'a> Part<'a> {
    fn of(name: String, tensor: &'a Tensor) -> Self {
        let (_, dtype) = DTYPES
            .into_iter()
            .find(|known| known.0 == tensor.dtype())
            .expect("the format has every dtype");
        Self { name, dtype, shape: tensor.shape().into(), runs: vec![tensor.array.bytes()] }
    }

    fn indices(name: &str, sparse: &'a SparseTensor) -> Result<Vec<Self>> {
        let part = |part: &str, dtype, shape, runs| Self {
            name: format!("{name}.{part}"),
            dtype,
            shape,
            runs,
        };
        if let Some(mask) = sparse.pattern().mask() {
            return Ok(vec![part(
                "mask",
                Dtype::U8,
                vec![sparse.shape()[0], sparse.shape()[1].div_ceil(8)],
                vec![mask],
            )]);
        }
        if sparse.format() == Format::Coo {
            let runs =
                sparse.pattern().coordinates()?.into_iter().map(bytemuck::cast_slice).collect();
            return Ok(vec![part(
                "coordinates",
                Dtype::U32,
                vec![sparse.ndim(), sparse.nnz()],
                runs,
            )]);
        }
        let lists = ["indptr", "indices"].into_iter().zip(sparse.pattern().compressed()?);
        Ok(lists
            .map(|(name, list)| {
                part(name, Dtype::U32, vec![list.len()], vec![bytemuck::cast_slice(list)])
            })
            .collect())
    }
}

pub(crate) fn save(path: &Path, contents: Contents) -> Result<()> {
    let mut convention = Convention {
        version: VERSION,
        unnamed: matches!(contents, Contents::One(_)),
        sparse: BTreeMap::new(),
    };
    let (tensors, mut values, mut parts) = (contents.into_named(), Vec::new(), Vec::new());
    for (name, tensor) in &tensors {
        match tensor {
            AnyTensor::Dense(dense) => parts.push(Part::of(name.clone(), dense)),
            AnyTensor::Sparse(sparse) => {
                convention.sparse.insert(
                    name.clone(),
                    Outline { format: sparse.format().to_string(), shape: sparse.shape().into() },
                );
                parts.extend(Part::indices(name, sparse)?);
                values.push((
                    format!("{name}.values"),
                    if let Format::Bsr(_) = sparse.format() {
                        sparse.blocks()?
                    } else {
                        sparse.values().clone()
                    },
                ));
            }
        }
    }
    parts.extend(values.iter().map(|(name, values)| Part::of(name.clone(), values)));

    // Larger elements first, so that every array is aligned.
    parts.sort_by_key(|part| std::cmp::Reverse(part.dtype.bitsize()));
    let (mut names, mut infos, mut end) =
        (std::collections::HashSet::from(["__metadata__"]), Vec::new(), 0);
    for Part { name, dtype, shape, runs } in &parts {
        ensure!(
            names.insert(name),
            Invalid,
            "the name {name:?} is taken, by the format or by a part of a sparse tensor"
        );
        let start = end;
        end += runs.iter().map(|run| run.len()).sum::<usize>();
        infos.push((
            name.clone(),
            TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets: (start, end) },
        ));
    }
    let metadata =
        [(KEY.into(), serde_json::to_string(&convention).expect("its keys are strings"))].into();
    let header =
        Metadata::new(Some(metadata), infos).map_err(|error| Error::Invalid(error.to_string()))?;
    let mut header = serde_json::to_vec(&header).expect("its keys are strings");
    header.resize(header.len().next_multiple_of(8), b' ');
    ensure!(
        header.len() as u64 <= MOST_HEADER_BYTES,
        Invalid,
        "the names take more than {MOST_HEADER_BYTES} bytes"
    );
    write_atomically(path, |out| {
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        parts.iter().flat_map(|part| &part.runs).try_for_each(|run| out.write_all(run))
    })
}
