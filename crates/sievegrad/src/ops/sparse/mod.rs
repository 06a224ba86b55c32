//! Operations on sparse tensors: pattern work, plus a few primitives on their values.

mod arithmetic;
mod attention;
mod edges;
mod extreme_product;
mod index;
mod join;
mod lines;
mod product;
mod queue;
mod reduce;
mod reshape;
mod softmax;
mod spgemm;
mod triangle;
mod view;

pub use arithmetic::Degrees;
pub use attention::{Attention, attention};
pub use edges::{EdgeProduct, EdgeSolver, Edges, Loops, Nonzeros, Weighting};
pub use join::{block_diag, concat_sparse, kron};
pub use product::{batched_matmul, sddmm};
pub use queue::ProductQueue;
pub use reduce::Aggregate;
pub use spgemm::{ProductChunks, masked_matmul};
