//! `sievegrad convert`

use std::path::PathBuf;

use clap::Args;
use sievegrad::io::Contents;
use sievegrad::{AnyTensor, DType, Format, Result};

use crate::Outcome;
use crate::file::Input;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// Its ending chooses the kind of file
    out: PathBuf,
    /// How matrices are stored: dense, coo, csr, csc, or the like of bsr4x4 or 2:4 [default: as they are]
    #[arg(long, value_name = "F", value_parser = storage)]
    format: Option<Storage>,
    /// Such as float32 or bfloat16 [default: as it is]
    #[arg(long, value_name = "T")]
    dtype: Option<DType>,
}

#[derive(Clone, Copy)]
enum Storage {
    Dense,
    Sparse(Format),
}

fn storage(name: &str) -> Result<Storage> {
    if name.eq_ignore_ascii_case("dense") {
        Ok(Storage::Dense)
    } else {
        name.parse().map(Storage::Sparse)
    }
}

pub fn run(Options { input, out, format, dtype }: Options) -> Outcome {
    let change = |tensor: AnyTensor, format| -> Result<AnyTensor> {
        let tensor = tensor.to_dtype(dtype.unwrap_or(tensor.dtype()))?;
        Ok(match format {
            None => tensor,
            Some(Storage::Dense) => tensor.to_dense()?.into(),
            Some(Storage::Sparse(format)) => tensor.into_sparse()?.to_format(format)?.into(),
        })
    };
    // Among a model's weights, biases and the like stay dense.
    let change_named = |(name, tensor): (String, AnyTensor)| {
        let format =
            format.filter(|format| tensor.shape().len() == 2 || matches!(format, Storage::Dense));
        change(tensor, format)
            .map_err(|error| format!("{name}: {error}"))
            .map(|tensor| (name, tensor))
    };
    let contents = match input.read()? {
        Contents::One(tensor) => Contents::One(change(tensor, format)?),
        Contents::Named(tensors) => {
            Contents::Named(tensors.into_iter().map(change_named).collect::<Result<_, _>>()?)
        }
    };
    Ok(sievegrad::save(out, contents)?)
}
