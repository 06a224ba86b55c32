//! Solves with a matrix whose values live elsewhere.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::given::stack_of;
use super::{Edges, check_axis};
use crate::linalg::{Method, Solver};
use crate::{Result, Tensor};

/// A square matrix or a stack of them. Each call brings the values, and the factors of the latest are
/// kept, so a front end's backward pass finds those of its forward pass.
pub struct EdgeSolver {
    edges: Arc<Edges>,
    method: Method,
    kept: Mutex<Option<(Tensor, Solver)>>,
}

impl EdgeSolver {
    /// Nothing is computed until there are values.
    pub fn new(edges: Arc<Edges>, method: Method) -> Self {
        Self { edges, method, kept: Mutex::new(None) }
    }

    fn kept(&self) -> MutexGuard<'_, Option<(Tensor, Solver)>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the factors.
    pub fn forget(&self) {
        *self.kept() = None;
    }

    /// Solves with the matrix if `axis` is 0, or its transpose if it is 1. `b` is `[rows, width]`.
    pub fn solve(
        &self,
        axis: usize,
        values: &Tensor,
        b: &Tensor,
        guess: Option<&Tensor>,
    ) -> Result<Tensor> {
        check_axis(axis)?;
        let ((count, [rows, cols]), kept) =
            (stack_of(&self.edges.given.shape)?, self.kept().clone());
        let solver = match kept {
            Some((own, solver)) if are_equal(&own, values)? => solver,
            _ => {
                self.forget();
                // The caller's may change.
                let values = Tensor::from(values.array.copy()?);
                let solver = Solver::of_sparse(
                    &self.edges.matrix(&values)?,
                    self.method,
                    &[count, rows, cols],
                )?;
                *self.kept() = Some((values, solver.clone()));
                solver
            }
        };
        let stacked =
            |x: &Tensor| self.edges.check_operand(0, x)?.reshape([count, rows, x.shape()[1]]);
        let solver = if axis == 1 { solver.t() } else { solver };
        solver
            .solve_from(&stacked(b)?, guess.map(stacked).transpose()?.as_ref())?
            .reshape(b.shape())
    }
}

fn are_equal(x: &Tensor, y: &Tensor) -> Result<bool> {
    match (x.shape(), x.dtype(), x.device()) == (y.shape(), y.dtype(), y.device()) {
        true if x.device().is_gpu() => Ok(x.ne(y)?.sum(None)?.item::<i64>()? == 0),
        true => Ok(x.array.bytes() == y.array.bytes()),
        false => Ok(false),
    }
}
