//! CPU kernels for sievegrad: slices in, slices out.
//!
//! Each kernel is written once, for any [`Scalar`], and compiled for AVX-512, AVX2 and the
//! target's baseline (NEON or SSE2). A [`Context`] says which of those to run, and on which
//! [`Executor`]. Kernels overwrite their whole destination, and panic if a slice's length
//! contradicts the shapes given with it.
//!
//! All of sievegrad's unsafe CPU code is here. Unchecked indexing rests on [`Structure`], which
//! cannot be built invalid.

mod buffer;
mod context;
mod dense;
pub mod linalg;
mod list;
mod math;
mod memory;
mod scalar;
mod simd;
mod sparse;
mod term;
mod threads;

pub use buffer::{Buffer, release_recycled_memory};
pub use context::Context;
pub use dense::{
    Input, Matrix, Output, Rows, Scattered, Strided, arg_best, batched_matmul, concat, convert,
    copy_strided, dropout, dropout_keeps, gather, inverse_factor, map, matmul, reduce, scatter_add,
    shifted_inverse, softmax, sum_of_squares, transpose,
};
pub use list::List;
pub use memory::{OutOfMemory, zeroed_vec};
pub use scalar::{Flag, Number, Scalar};
pub use simd::Isa;
pub use sparse::{
    Arrangement, Bitmask, Blocks, Groups, Linear, PackedValues, Structure, StructureError, Triple,
    Union, Winners, block_spmm, group_spmm, head_sddmm, head_spmm, linear, product_row_lengths,
    product_structure, sddmm, segment_reduce, segment_softmax, segment_softmax_gradient, spmm,
    spmm_extreme, spmv, transposed_spmv, union,
};
pub use term::{Real, Term};
pub use threads::{
    Executor, OpenMp, Pool, num_threads, on_host_threads, set_executor, set_num_threads,
};
