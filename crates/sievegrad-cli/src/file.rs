//! The file that a command reads.

use std::path::PathBuf;

use clap::Args;
use sievegrad::AnyTensor;
use sievegrad::io::{self, Contents};

use crate::Outcome;

#[derive(Args)]
pub struct Input {
    /// Matrix Market, an edge list, .npy, .npz or .safetensors
    pub file: PathBuf,
    /// Take only this one of the file's tensors
    #[arg(long, value_name = "NAME")]
    pub tensor: Option<String>,
}

impl Input {
    pub fn read(&self) -> Outcome<Contents> {
        let contents = io::read(&self.file)?;
        let Some(name) = &self.tensor else { return Ok(contents) };
        let missing = || {
            format!(
                "{}: there is no tensor named {name:?}; `sievegrad info` lists them",
                self.file.display()
            )
        };
        Ok(Contents::One(contents.into_named().remove(name).ok_or_else(missing)?))
    }

    /// The only tensor of `contents`, which must be a matrix.
    pub fn matrix_in(&self, contents: &Contents) -> Outcome<AnyTensor> {
        let (file, tensors) =
            (self.file.display(), Vec::from_iter(contents.clone().into_named().into_values()));
        match &tensors[..] {
            [matrix] if matrix.shape().len() == 2 => Ok(matrix.clone()),
            [other] => Err(format!("{file}: shape {:?} is not a matrix", other.shape()).into()),
            _ => Err(format!(
                "{file}: there are {} tensors; choose one with --tensor",
                tensors.len()
            )
            .into()),
        }
    }
}
