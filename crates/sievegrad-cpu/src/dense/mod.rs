//! Kernels over contiguous, row-major arrays.

mod dropout;
mod factor;
mod index;
mod map;
mod matmul;
mod reduce;
mod softmax;
mod strided;
mod transpose;

pub use dropout::{dropout, dropout_keeps};
pub use factor::{inverse_factor, shifted_inverse};
pub(crate) use index::Position;
pub use index::{Rows, Scattered, concat, gather, scatter_add};
pub use map::{Input, Output, convert, map};
pub use matmul::{Matrix, batched_matmul, matmul};
pub use reduce::{arg_best, reduce, sum_of_squares};
pub use softmax::softmax;
pub use strided::{Strided, copy_strided};
pub use transpose::transpose;
