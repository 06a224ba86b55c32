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
pub mod conformance;
mod device;
mod dtype;
mod error;
pub mod io;
pub mod nn;
mod ops;
pub mod optim;
mod random;
mod sparse;
mod tensor;

pub use any_tensor::AnyTensor;
pub use autograd::{
    Differentiable, GradCheck, grad, gradcheck, is_grad_enabled, no_grad, set_grad_enabled,
};
pub use device::{Device, devices};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use io::load;
pub use ops::{Axes, Factor, Operand, cross_entropy, sddmm};
pub use random::Rng;
pub use sievegrad_cpu::{
    Executor, num_threads, release_recycled_memory, set_executor, set_num_threads,
};
pub use sparse::{Format, Index, Pattern, SparseTensor, coo, csc, csr, from_dense};
pub use tensor::Tensor;
