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

/// A dense operand larger than this is not in L2, so its rows are asked for some entries ahead.
const PREFETCHED_BYTES: usize = 1 << 20;
const PREFETCH_ENTRIES: usize = 16;
