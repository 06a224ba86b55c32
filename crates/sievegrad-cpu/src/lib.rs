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
mod math;
mod memory;
mod scalar;
mod simd;
mod sparse;
mod threads;

pub use buffer::{Buffer, release_recycled_memory};
pub use context::Context;
pub use dense::{
    Matrix, Position, Strided, arg_best, copy_strided, dropout, dropout_keeps, gather, map, matmul,
    reduce, scatter_add, transpose,
};
pub use memory::{OutOfMemory, zeroed_vec};
pub use scalar::{Flag, Number, Real, Scalar};
pub use simd::Isa;
pub use sparse::{Arrangement, PackedValues, Structure, StructureError, sddmm, spmm, spmv};
pub use threads::{Executor, Pool, num_threads, set_executor, set_num_threads};
