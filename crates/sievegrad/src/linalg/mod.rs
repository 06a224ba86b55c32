//! Differentiable linear algebra: sparse and dense solves, assembly, and functions of dense matrices.
//!
//! Every matrix may be a stack, `[.., n, n]`. The work is done in f64 whatever the operands' dtype,
//! and on the CPU unless a function says otherwise.
//!
//! ```
//! use sievegrad::{Tensor, coo, solve};
//!
//! // [[2, 1],
//! //  [_, 4]]
//! let a = coo(&[0, 0, 1], &[0, 1, 1], &Tensor::new(&[2.0, 1.0, 4.0], [3])?, [2, 2])?;
//! let a = a.requires_grad_()?;
//! let x = solve(&a, &Tensor::new(&[4.0, 8.0], [2])?)?;
//! assert_eq!(x.to_vec::<f64>()?, [1.0, 2.0]);
//!
//! x.sum(None)?.backward()?;
//! assert_eq!(a.grad().unwrap().values().to_vec::<f64>()?, [-0.5, -1.0, -0.25]);
//! # Ok::<(), sievegrad::Error>(())
//! ```

mod assembly;
mod dense;
mod determinant;
mod direct;
mod functions;
mod iterative;
mod roots;
mod solver;
mod stack;

pub use assembly::Assembly;
pub use dense::{cholesky, inv};
pub use determinant::{det, slogdet};
pub use functions::{expm, logm, matrix_power, sqrtm};
pub use iterative::{Iteration, Preconditioner};
pub use solver::{Method, Solver, solve, solve_triangular};
