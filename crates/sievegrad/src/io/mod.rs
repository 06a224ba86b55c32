//! Reading files.

mod dataset;
mod generated;
mod matrix_market;
mod text;

use std::path::Path;

pub use dataset::GraphDataset;

use crate::{AnyTensor, Result};

/// Reads a Matrix Market file, which may be compressed as `.gz` or `.bz2`.
///
/// A coordinate file gives a COO tensor, and an array file a dense one. Reals and patterns load as
/// f64, and integers as i64. Symmetric files are filled out, and repeated entries are summed.
pub fn load(path: impl AsRef<Path>) -> Result<AnyTensor> {
    matrix_market::read(text::TextFile::open(path.as_ref())?)
}
