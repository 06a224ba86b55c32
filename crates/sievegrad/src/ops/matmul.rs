//! Dense products, and the shape and dtype rules that all products share.

use super::rule;
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::tensor::shape::{self, Shape};
use crate::{DType, Result, Tensor};

/// A tensor of any format, as one side of a product with a dense one.
pub trait Factor {
    /// `self @ dense`
    fn times_dense(&self, dense: &Tensor) -> Result<Tensor>;

    /// `dense @ self`
    fn dense_times(&self, dense: &Tensor) -> Result<Tensor>;

    /// This tensor, if it is dense.
    fn as_dense(&self) -> Option<&Tensor> {
        None
    }
}

impl Tensor {
    /// `self @ other`, where `other` is a dense or sparse matrix, or a dense vector.
    ///
    /// As in NumPy, this tensor may be a vector, a matrix, or a stack of matrices.
    pub fn matmul(&self, other: &impl Factor) -> Result<Tensor> {
        other.dense_times(self)
    }

    /// `self @ weight.T`, without forming the transpose.
    pub(crate) fn matmul_transposed(&self, weight: &Tensor) -> Result<Tensor> {
        let reversed: Shape = weight.shape().iter().rev().copied().collect();
        Sizes::of(self.shape(), &reversed)?.multiply_dense(self, weight, true)
    }
}

impl Factor for Tensor {
    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        Sizes::of(self.shape(), dense.shape())?.multiply_dense(self, dense, false)
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        dense.times_dense(self)
    }

    fn as_dense(&self) -> Option<&Tensor> {
        Some(self)
    }
}

/// A product seen as `[rows, depth] x [depth, cols]`, and the shape that its result then takes.
pub(super) struct Sizes {
    pub rows: usize,
    pub depth: usize,
    pub cols: usize,
    pub result: Shape,
}

impl Sizes {
    pub fn of(left: &[usize], right: &[usize]) -> Result<Self> {
        ensure!(
            !left.is_empty() && matches!(right.len(), 1 | 2),
            Shape,
            "matmul: needs a vector or matrix on the right, and no scalar on the left: {left:?} x {right:?}"
        );
        let (leading, depth) = (&left[..left.len() - 1], right[0]);
        ensure!(
            left[leading.len()] == depth,
            Shape,
            "matmul: inner dimensions differ: {left:?} x {right:?}"
        );
        let result: Shape = leading.iter().chain(&right[1..]).copied().collect();
        shape::element_count(&result)?;
        Ok(Self {
            rows: leading.iter().product(),
            depth,
            cols: right[1..].iter().product(),
            result,
        })
    }

    fn multiply_dense(self, left: &Tensor, right: &Tensor, transposed: bool) -> Result<Tensor> {
        let [left, right] = promoted("matmul", left, right)?;
        let right = if transposed { right } else { right.in_shape([self.depth, self.cols])? };
        product((&left.in_shape([self.rows, self.depth])?, false), (&right, transposed))?
            .in_shape(self.result)
    }
}

/// Both factors of a product, in their common dtype.
pub(super) fn promoted(op: &str, left: &Tensor, right: &Tensor) -> Result<[Tensor; 2]> {
    left.array.backend_with(op, &right.array)?;
    let dtype = left.dtype().promote(right.dtype());
    ensure!(dtype != DType::Bool, DType, "{op}: both operands are bool; convert one to a number");
    Ok([left.to_dtype(dtype)?, right.to_dtype(dtype)?])
}

/// The product of two matrices, each of which may be stored transposed.
fn product((a, a_flipped): (&Tensor, bool), (b, b_flipped): (&Tensor, bool)) -> Result<Tensor> {
    let (rows, depth) = (a.shape()[usize::from(a_flipped)], a.shape()[usize::from(!a_flipped)]);
    let cols = b.shape()[usize::from(!b_flipped)];
    let operands = [(&a.array, a_flipped), (&b.array, b_flipped)];
    let memory = a.array.backend()?.matmul(operands, [rows, depth, cols])?;
    Ok(Recorder::new(a.array.sibling(memory, &[rows, cols]))
        .input(
            a,
            rule!(
                [b] | g
                    | match a_flipped {
                        false => product((g, false), (&b, !b_flipped)),
                        true => product((&b, b_flipped), (g, true)),
                    }
            ),
        )
        .input(
            b,
            rule!(
                [a] | g
                    | match b_flipped {
                        false => product((&a, !a_flipped), (g, false)),
                        true => product((g, true), (&a, a_flipped)),
                    }
            ),
        )
        .finish())
}
