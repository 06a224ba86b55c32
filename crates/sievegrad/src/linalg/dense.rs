//! The inverse and the Cholesky factor of a dense matrix.

use sievegrad_cpu::linalg as kernels;

use super::stack::{Stack, banded, identity, most_precise, precision, symmetrized, transposed};
use super::{Method, Solver};
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::ops::rule;
use crate::{Result, Tensor};

/// The inverse. A matrix that is singular to f64's precision is an error.
pub fn inv(a: &Tensor) -> Result<Tensor> {
    let stack = Stack::on_host("inv", a)?;
    stack.finish(&inverse(stack.op, &a.in_shape(stack.matrices.shape())?)?)
}

/// [`inv`] of `[count, n, n]`, as f64, for the operation `op`.
pub(super) fn inverse(op: &'static str, a: &Tensor) -> Result<Tensor> {
    let (solver, a) = (Solver::of_dense(op, &a.detach(), Method::Direct)?, &most_precise(a)?);
    let inverse = solver.recorded(&identity(a)?.broadcast_to(a.shape())?, None)?.array;
    let rule = rule!(|g, inverse| {
        let flipped = transposed(&g.output(&inverse))?;
        flipped.matmul(&**g)?.matmul(&flipped)?.neg()
    });
    Ok(Recorder::new(inverse.clone()).input(a, rule).finish())
}

/// The lower triangular `L` for which `L @ L.T` is `a`, which is symmetric positive definite.
///
/// Mirrored elements may differ by rounding, or by 1e-4 of their diagonal elements. Their mean is used, so the
/// gradient is symmetric.
pub fn cholesky(a: &Tensor) -> Result<Tensor> {
    let mut stack = Stack::on_host("cholesky", a)?;
    let (asymmetry, n) = (stack.asymmetry(), stack.n);
    ensure!(
        asymmetry <= (4.0 * precision(stack.dtype)).max(1e-4),
        Numerical,
        "cholesky: the matrix is not symmetric: mirrored elements differ by {asymmetry:.1e} of the diagonal"
    );
    let given = stack.matrices.clone();
    if asymmetry > 0.0 {
        stack.matrices = symmetrized(&given.detach())?;
    }
    let factor =
        stack.fill(given.shape(), |cx, matrix, out| kernels::cholesky(cx, matrix, n, out))?.array;
    // Murray, "Differentiation of the Cholesky decomposition" (2016).
    let rule = rule!(|g, factor| {
        let upper = transposed(&g.output(&factor))?;
        let method = Method::Triangular { lower: Some(false), unit_diagonal: false };
        let solver = Solver::of_dense("cholesky", &upper, method)?;
        let middle = upper.matmul(&**g)?.mul(banded(&upper, [1.0, 0.5, 0.0])?)?;
        symmetrized(&solver.recorded(&transposed(&solver.recorded(&middle, None)?)?, None)?)
    });
    stack.finish(&Recorder::new(factor.clone()).input(&given, rule).finish())
}
