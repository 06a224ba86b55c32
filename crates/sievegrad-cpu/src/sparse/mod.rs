//! Sparse structures and the products over them.

mod schedule;
mod sddmm;
mod sort;
mod spmm;
mod structure;

pub use sddmm::sddmm;
pub use sort::Arrangement;
pub use spmm::spmm;
pub use structure::{Structure, StructureError};
