//! Sparse structures and the products over them.

mod bitmask;
mod blocks;
mod extreme;
mod groups;
mod heads;
mod linear;
mod panels;
mod plan;
mod schedule;
mod sddmm;
mod segments;
mod sort;
mod spgemm;
mod spmm;
mod spmv;
mod structure;
mod tiles;
mod union;

pub use bitmask::Bitmask;
pub use blocks::{Blocks, block_spmm};
pub use extreme::{Winners, spmm_extreme};
pub use groups::{Groups, group_spmm};
pub use heads::{head_sddmm, head_spmm};
pub use linear::{Linear, linear};
pub(crate) use plan::cached;
pub(crate) use schedule::split_rows;
pub use sddmm::sddmm;
pub use segments::{segment_reduce, segment_softmax, segment_softmax_gradient};
pub use sort::Arrangement;
pub use spgemm::{Triple, product_row_lengths, product_structure};
pub use spmm::spmm;
pub use spmv::{PackedValues, spmv, transposed_spmv};
pub(crate) use structure::entries_of;
pub use structure::{Structure, StructureError};
pub use union::{Union, union};

/// A dense operand larger than this is not in L2, so its rows are asked for some entries ahead.
const PREFETCHED_BYTES: usize = 1 << 20;
const PREFETCH_ENTRIES: usize = 16;
