//! Dense products, and the shape and dtype rules that all products share.

use super::rule;
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::tensor::shape::{self, Shape};
use crate::{AnyTensor, DType, Result, SparseTensor, Tensor};

/// A tensor of any format, as one side of a product.
pub trait Factor {
    /// What its product with a sparse tensor is.
    type WithSparse;

    /// `self @ dense`
    fn times_dense(&self, dense: &Tensor) -> Result<Tensor>;

    /// `dense @ self`
    fn dense_times(&self, dense: &Tensor) -> Result<Tensor>;

    /// `sparse @ self`
    fn sparse_times(&self, sparse: &SparseTensor) -> Result<Self::WithSparse>;

    /// This tensor, with its format as a run-time value.
    fn to_any(&self) -> AnyTensor;
}

impl Tensor {
    /// `self @ other`. As in NumPy, each may be a vector, a matrix, or a stack of matrices.
    pub fn matmul(&self, other: &impl Factor) -> Result<Tensor> {
        other.dense_times(self)
    }

    /// `self @ weight.T`, for a matrix `weight`, without forming the transpose.
    pub(crate) fn matmul_transposed(&self, weight: &Tensor) -> Result<Tensor> {
        let reversed: Shape = weight.shape().iter().rev().copied().collect();
        let sizes = Sizes::of(self.shape(), &reversed)?;
        let [left, right] = promoted("matmul", self, weight)?;
        product((&left.in_shape(sizes.stacked_left())?, false), (&right, true))?
            .in_shape(sizes.result)
    }
}

impl Factor for Tensor {
    type WithSparse = Tensor;

    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(self.shape(), dense.shape())?;
        let [left, right] = promoted("matmul", self, dense)?;
        let [left, right] = match right.ndim() {
            ..=2 => {
                [left.in_shape(sizes.stacked_left())?, right.in_shape([sizes.depth, sizes.cols])?]
            }
            _ => [
                sizes.stretch(&left, [sizes.rows, sizes.depth])?,
                sizes.stretch(&right, [sizes.depth, sizes.cols])?,
            ],
        };
        product((&left, false), (&right, false))?.in_shape(sizes.result)
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        dense.times_dense(self)
    }

    fn sparse_times(&self, sparse: &SparseTensor) -> Result<Tensor> {
        sparse.times_dense(self)
    }

    fn to_any(&self) -> AnyTensor {
        self.clone().into()
    }
}

/// A product seen as `[batch, rows, depth] x [batch, depth, cols]`, and its result's shape.
pub(super) struct Sizes {
    pub batch: Shape,
    pub rows: usize,
    pub depth: usize,
    pub cols: usize,
    pub result: Shape,
}

impl Sizes {
    /// For a product with a dense result, which must have a size.
    pub fn of(left: &[usize], right: &[usize]) -> Result<Self> {
        let sizes = Self::unbounded(left, right)?;
        shape::element_count(&sizes.result)?;
        Ok(sizes)
    }

    pub fn unbounded(left: &[usize], right: &[usize]) -> Result<Self> {
        ensure!(
            !left.is_empty() && !right.is_empty(),
            Shape,
            "matmul: takes no scalar: {left:?} x {right:?}"
        );
        let [(left_batch, left_matrix), (right_batch, right_matrix)] =
            [left, right].map(|shape| shape.split_at(shape.len().saturating_sub(2)));
        let ((rows, depth), cols) =
            (left_matrix.split_at(left_matrix.len() - 1), &right_matrix[1..]);
        ensure!(
            depth[0] == right_matrix[0],
            Shape,
            "matmul: inner dimensions differ: {left:?} x {right:?}"
        );
        let batch = shape::broadcast("matmul", left_batch, right_batch)?;
        let result = batch.iter().chain(rows).chain(cols).copied().collect();
        Ok(Self {
            batch,
            rows: rows.iter().product(),
            depth: depth[0],
            cols: cols.iter().product(),
            result,
        })
    }

    pub fn count(&self) -> usize {
        self.batch.iter().product()
    }

    /// The left factor as one matrix, where the right one is the same for the whole batch.
    pub fn stacked_left(&self) -> [usize; 2] {
        [self.count() * self.rows, self.depth]
    }

    /// The shape of a stack of matrices for the whole batch.
    pub fn batched(&self, matrix: [usize; 2]) -> Shape {
        self.batch.iter().copied().chain(matrix).collect()
    }

    /// A factor as a stack of matrices for the whole batch.
    pub fn stretch(&self, factor: &Tensor, matrix: [usize; 2]) -> Result<Tensor> {
        let factor = if factor.ndim() == 1 { &factor.in_shape(matrix)? } else { factor };
        factor.broadcast_to(self.batched(matrix))
    }
}

/// Both factors of a product, in their common dtype.
pub(super) fn promoted(op: &str, left: &Tensor, right: &Tensor) -> Result<[Tensor; 2]> {
    left.array.backend_with(op, &right.array)?;
    let dtype = left.dtype().promote(right.dtype());
    ensure!(dtype != DType::Bool, DType, "{op}: both operands are bool; convert one to a number");
    Ok([left.to_dtype(dtype)?, right.to_dtype(dtype)?])
}

/// The product of two matrices, or of two like stacks. Each may be stored transposed.
fn product((a, a_flipped): (&Tensor, bool), (b, b_flipped): (&Tensor, bool)) -> Result<Tensor> {
    let [(batch, left), (_, right)] = [a, b].map(|x| x.shape().split_at(x.ndim() - 2));
    let (rows, depth, cols) = (
        left[usize::from(a_flipped)],
        left[usize::from(!a_flipped)],
        right[usize::from(!b_flipped)],
    );
    let operands = [(&a.array, a_flipped), (&b.array, b_flipped)];
    let memory =
        a.array.backend()?.matmul(operands, [batch.iter().product(), rows, depth, cols])?;
    let shape: Shape = batch.iter().copied().chain([rows, cols]).collect();
    Ok(Recorder::new(a.array.sibling(memory, &shape))
        .input(
            a,
            rule!(|g, b| match a_flipped {
                false => product((g, false), (&b, !b_flipped)),
                true => product((&b, b_flipped), (g, true)),
            }),
        )
        .input(
            b,
            rule!(|g, a| match b_flipped {
                false => product((&a, !a_flipped), (g, false)),
                true => product((g, true), (&a, a_flipped)),
            }),
        )
        .finish())
}
