//! What a file's name says that it holds.

use std::path::Path;

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Bzip2,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    MatrixMarket,
    /// With what is written between its columns.
    EdgeList(u8),
    Npy,
    Npz,
    Safetensors,
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Compression {
    pub fn of(path: &Path) -> Option<Self> {
        match &ending(path)[..] {
            "gz" => Some(Self::Gzip),
            "bz2" => Some(Self::Bzip2),
            _ => None,
        }
    }
}

impl Kind {
    pub fn of(path: &Path) -> Result<Self> {
        let is_compressed = Compression::of(path).is_some();
        match &ending(&if is_compressed { path.with_extension("") } else { path.into() })[..] {
            "mtx" | "mm" => Ok(Self::MatrixMarket),
            "csv" => Ok(Self::EdgeList(b',')),
            "tsv" => Ok(Self::EdgeList(b'\t')),
            "txt" | "edges" | "edgelist" => Ok(Self::EdgeList(b' ')),
            "npy" if !is_compressed => Ok(Self::Npy),
            "npz" if !is_compressed => Ok(Self::Npz),
            "safetensors" if !is_compressed => Ok(Self::Safetensors),
            _ => Err(Error::Invalid(format!(
                "{}: the name must end in .safetensors, .npz or .npy, or in .mtx, .csv, .tsv, .txt or .edges and perhaps .gz or .bz2",
                path.display()
            ))),
        }
    }
}
