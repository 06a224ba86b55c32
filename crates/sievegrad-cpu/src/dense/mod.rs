//! Kernels over contiguous, row-major arrays.

mod dropout;
mod index;
mod map;
mod matmul;
mod reduce;
mod strided;
mod transpose;

pub use dropout::{dropout, dropout_keeps};
pub use index::{Position, gather, scatter_add};
pub use map::map;
pub use matmul::{Matrix, matmul};
pub use reduce::{arg_best, reduce};
pub use strided::{Strided, copy_strided};
pub use transpose::transpose;
