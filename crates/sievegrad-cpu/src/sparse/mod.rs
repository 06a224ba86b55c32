//! Sparse structures and the products over them.

mod plan;
mod schedule;
mod sddmm;
mod sort;
mod spmm;
mod spmv;
mod structure;
mod tiles;

pub use sddmm::sddmm;
pub use sort::Arrangement;
pub use spmm::spmm;
pub use spmv::{PackedValues, spmv};
pub use structure::{Structure, StructureError};
