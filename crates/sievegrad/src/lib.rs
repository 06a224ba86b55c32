//! Differentiable sparse tensors.
//!
//! A [`SparseTensor`] is a shared, validated [`Pattern`] plus an ordinary dense [`Tensor`] of
//! values. Its gradient has the same pattern, at every order of derivative.
//!
//! ```
//! use sievegrad::{Tensor, coo};
//!
//! // [[2, _, 0],
//! //  [_, 3, _]]
//! let values = Tensor::new(&[2.0, 0.0, 3.0], [3])?;
//! let a = coo(&[0, 0, 1], &[0, 2, 1], &values, [2, 3])?.requires_grad_()?;
//! let x = Tensor::new(&[5.0, 6.0, 7.0], [3])?;
//!
//! a.matmul(&x)?.sum(None)?.backward()?;
//!
//! let gradient = a.grad().expect("a is a leaf");
//! assert_eq!(gradient.values().to_vec::<f64>()?, [5.0, 7.0, 6.0]);
//! # Ok::<(), sievegrad::Error>(())
//! ```
#![forbid(unsafe_code)]

mod any_tensor;
mod autograd;
mod backend;
mod budget;
pub mod conformance;
mod device;
mod dtype;
mod error;
mod interop;
pub mod io;
pub mod linalg;
pub mod nn;
mod ops;
pub mod optim;
pub mod prune;
mod random;
mod sparse;
mod tensor;
pub mod vendor;

pub use any_tensor::{AnyTensor, NamedTensors};
pub use autograd::{
    CustomOp, Differentiable, GradCheck, activation, checkpoint, custom_op, derivative, grad,
    gradcheck, hessian, hvp, is_grad_enabled, jacobian, jvp, no_grad, set_grad_enabled, vjp,
};
pub use device::{Device, DeviceInfo, DeviceMemory, devices, release_recycled_memory};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use io::{load, save};
pub use linalg::solve;
pub use ops::{
    Aggregate, AnyOperand, Attention, Axes, Degrees, EdgeProduct, EdgeSolver, Edges, Factor, Loops,
    Nonzeros, Norm, Operand, ProductChunks, ProductQueue, Select, Weighting, add_n, attention,
    batched_matmul, block_diag, concat, concat_sparse, cross_entropy, kron, masked_matmul, sddmm,
    stack,
};
pub use random::Rng;
pub use sievegrad_cpu::{
    Buffer, Executor, OpenMp, num_threads, on_host_threads, set_executor, set_num_threads,
};
#[cfg(feature = "cuda")]
pub use sievegrad_gpu::Foreign as CudaMemory;
pub use sparse::{
    Builder, Format, Index, Pattern, SparseTensor, bsr, cache_nbytes, coo, coo_nd, coo_of, csc,
    csr, diags, eye, eye_on, from_dense, nm, random, random_on, set_cache_limit,
};
pub use tensor::Tensor;
