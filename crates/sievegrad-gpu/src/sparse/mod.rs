//! Kernels on sparse matrices.

mod batch;
mod blocks;
mod build;
mod groups;
mod schedule;
mod sddmm;
mod segments;
mod spgemm;
mod spmm;
mod structure;
#[cfg(feature = "cuda")]
pub(crate) mod tensor_cores;
mod union;

use std::sync::OnceLock;

pub use blocks::Blocks;
pub use build::Arrangement;
pub use groups::Groups;
pub use segments::Winners;
pub use spmm::Product;
pub use structure::{Rows, Structure};

use crate::Result;

/// `OnceLock::get_or_try_init`, except that racing threads may both compute.
pub(crate) fn cached<T>(slot: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(value) => Ok(value),
        None => compute().map(|value| slot.get_or_init(|| value)),
    }
}
