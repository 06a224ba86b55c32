//! A GPU vendor's own routines, for `sievegrad bench` to time beside ours.

use crate::{Result, SparseTensor, Tensor};

/// Something that cuSPARSE or cuBLAS can do.
#[derive(Clone, Copy)]
pub enum Job<'a> {
    /// A sparse matrix times a vector or a matrix.
    Product(&'a SparseTensor, &'a Tensor),
    /// [`sddmm`](crate::sddmm)
    Sampled(&'a SparseTensor, &'a Tensor, &'a Tensor),
    /// A product of sparse matrices, with its symbolic phase.
    SparseProduct(&'a SparseTensor, &'a SparseTensor),
    /// A dense matrix times a vector or a matrix.
    Dense(&'a Tensor, &'a Tensor),
}

/// Gives the milliseconds that a call takes.
pub type Timer<'a> = &'a dyn Fn(&dyn Fn() -> Result<()>) -> Result<f64>;

/// How one of a vendor's algorithms did.
pub struct Rival {
    /// The vendor's name for it.
    pub name: String,
    /// What the timer said.
    pub milliseconds: f64,
    /// The elements or values of its result, flattened in row-major order.
    pub result: Tensor,
}

/// Times each of the vendor's algorithms for `job`. Only a CUDA device has any.
pub fn rivals(job: Job, timer: Timer) -> Result<Vec<Rival>> {
    let operands = match job {
        Job::Product(a, x) => vec![a.values(), x],
        Job::Sampled(a, u, v) => vec![a.values(), u, v],
        Job::SparseProduct(a, b) => vec![a.values(), b.values()],
        Job::Dense(a, x) => vec![a, x],
    };
    operands
        .iter()
        .try_for_each(|x| x.array.backend_with("rivals", &operands[0].array).map(drop))?;
    operands[0].device().resident()?.map_or(Ok(Vec::new()), |gpu| gpu.rivals(job, timer))
}
