//! SpMM and SDDMM. Their gradients are written in each other, so every order stays sparse.

use super::view::View;
use crate::autograd::Recorder;
use crate::backend::Spmm;
use crate::error::ensure;
use crate::ops::matmul::{Sizes, promoted};
use crate::ops::{Factor, rule};
use crate::sparse::Kind;
use crate::tensor::shape::{self, Shape};
use crate::tensor::{Array, Memory};
use crate::{AnyTensor, Pattern, Result, SparseTensor, Tensor};

impl SparseTensor {
    /// `self @ other`, which is dense if `other` is and sparse otherwise. As in NumPy, each may be a
    /// vector, a matrix, or a stack of matrices.
    ///
    /// An absent entry contributes nothing, even against NaN. A stored zero is a number like any other.
    pub fn matmul<F: Factor>(&self, other: &F) -> Result<F::WithSparse> {
        other.sparse_times(self)
    }

    /// A matrix product of half-precision operands as f32, if the device needs no wide copy of them.
    pub(crate) fn widening_matmul(&self, x: &Tensor) -> Result<Option<Tensor>> {
        let (values, dtype) = (self.values(), x.dtype());
        let is_half = dtype.is_float() && dtype != dtype.wide() && dtype == self.dtype();
        if !(is_half && (self.ndim(), x.ndim()) == (2, 2) && x.device().is_gpu()) {
            return Ok(None);
        }
        let (sizes, view) = (Sizes::of(self.shape(), x.shape())?, View::of(self.pattern()));
        let (backend, ordered) = (x.array.backend_with("matmul", &values.array)?, view.by_rows()?);
        let arranged = &ordered.arrange_array(&values.array)?;
        let product = Spmm {
            layout: ordered.layout(),
            values: arranged,
            x: &x.array,
            heads: 1,
            width: sizes.cols,
        };
        Ok(backend.widening_spmm(product)?.map(|memory| {
            Recorder::new(Array::new(memory, &sizes.result, dtype.wide(), x.device()))
                    .input(
                        values,
                        rule!(|g, view, x| sampled(&view, g, &x.widened()?)?.to_dtype(dtype)),
                    )
                    .input(
                        x,
                        rule!(|g, view, values| spmm(&view.t(), &values.widened()?, g)?
                            .to_dtype(dtype)),
                    )
                    .finish()
        }))
    }

    /// `dense @ self.T` for a matrix, without forming its transpose.
    pub(crate) fn dense_times_transpose(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(dense.shape(), &[self.shape()[1], self.shape()[0]])?;
        let [values, x] =
            promoted("matmul", self.values(), &dense.in_shape(sizes.stacked_left())?)?;
        linear(&View::of(self.pattern()), &values, &x, None)?.in_shape(sizes.result)
    }

    /// The rows of a stack of matrices for the whole batch, or of its transpose, times `x`, which
    /// is `[.., depth, cols]`. The result is `[batch, rows, cols]` in all but shape.
    fn times_stack(&self, transposed: bool, sizes: &Sizes, x: &Tensor) -> Result<Tensor> {
        let Sizes { rows, depth, cols, .. } = *sizes;
        let stored = if transposed { [depth, rows] } else { [rows, depth] };
        let oriented = |a: &SparseTensor| View { pattern: a.pattern().clone(), transposed };
        if self.ndim() > 2 && x.ndim() <= 2 {
            // One operand for all: the matrices go one above another.
            let a = if transposed { &self.last_axes_swapped()? } else { self };
            let a = a.reshape(sizes.stacked_left())?;
            return spmm(&View::of(a.pattern()), a.values(), &x.in_shape([depth, cols])?);
        }
        if self.ndim() > 2 {
            let a = self.broadcast_to(sizes.batched(stored))?.down_the_diagonal()?;
            let x = sizes.stretch(x, [depth, cols])?.in_shape([sizes.count() * depth, cols])?;
            return spmm(&oriented(&a), a.values(), &x);
        }
        let a = if self.ndim() == 1 { &self.reshape(stored)? } else { self };
        if x.ndim() <= 2 {
            return spmm(&oriented(a), a.values(), &x.in_shape([depth, cols])?);
        }
        // One matrix for all: the batch goes side by side.
        let x = x.in_shape([sizes.count(), depth, cols])?.permuted(&[1, 0, 2])?;
        let product = spmm(&oriented(a), a.values(), &x.in_shape([depth, sizes.count() * cols])?)?;
        product.in_shape([rows, sizes.count(), cols])?.permuted(&[1, 0, 2])
    }
}

impl Factor for SparseTensor {
    type WithSparse = SparseTensor;

    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(self.shape(), dense.shape())?;
        let [values, dense] = promoted("matmul", self.values(), dense)?;
        self.with_values(&values)?.times_stack(false, &sizes, &dense)?.in_shape(sizes.result)
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(dense.shape(), self.shape())?;
        let [dense, values] = promoted("matmul", dense, self.values())?;
        let (batch, [rows, depth]) = match self.ndim() {
            ..=2 => (Shape::new(), sizes.stacked_left()),
            _ => (sizes.batch.clone(), [sizes.rows, sizes.depth]),
        };
        let flipped = Sizes { batch, rows: sizes.cols, depth, cols: rows, result: Shape::new() };
        let dense = if self.ndim() <= 2 || dense.ndim() == 1 {
            dense.in_shape([rows, depth])?
        } else {
            dense
        };
        let product =
            self.with_values(&values)?.times_stack(true, &flipped, &dense.swapaxes(-1, -2)?)?;
        product
            .in_shape(flipped.batched([sizes.cols, rows]))?
            .swapaxes(-1, -2)?
            .in_shape(sizes.result)
    }

    fn sparse_times(&self, sparse: &SparseTensor) -> Result<SparseTensor> {
        sparse.times_sparse(self)
    }

    fn to_any(&self) -> AnyTensor {
        self.clone().into()
    }
}

impl Pattern {
    /// A matrix pattern with a set of values per head, times `x`. `values` is `[nnz, heads]`, and
    /// `x` is `[cols, heads, width]`, or `[cols, width]` for all heads alike. The result is
    /// `[rows, heads, width]`. With `values` of shape `[nnz]`, it is the plain product.
    pub fn matmul(&self, values: &Tensor, x: &Tensor) -> Result<Tensor> {
        if values.ndim() == 1 {
            return SparseTensor::new(self, values)?.matmul(x);
        }
        let ([_, cols], nnz, given) =
            (self.matrix("matmul")?, self.nnz(), [values.shape(), x.shape()]);
        let shape = match given {
            [&[entries, heads], &[depth, width]] if (entries, depth) == (nnz, cols) => {
                [cols, heads, width]
            }
            [&[entries, heads], &[depth, own, width]]
                if (entries, depth, own) == (nnz, cols, heads) =>
            {
                [cols, heads, width]
            }
            _ => {
                return Err(crate::Error::Shape(format!(
                    "matmul: the pattern needs values [{nnz}, heads] and an operand [{cols}, heads, width], not {:?} and {:?}",
                    given[0], given[1]
                )));
            }
        };
        let [values, x] = promoted("matmul", values, x)?;
        let x = if x.ndim() == 2 { x.expand_dims(1)?.broadcast_to(shape)? } else { x };
        spmm(&View::of(self), &values, &x)
    }

    /// The values of `u @ v.T` at a matrix pattern's entries. Operands `[_, heads, width]` give
    /// `[nnz, heads]`.
    pub fn sddmm(&self, u: &Tensor, v: &Tensor) -> Result<Tensor> {
        let ([rows, cols], left, right) = (self.matrix("sddmm")?, u.shape(), v.shape());
        ensure!(
            matches!(left.len(), 2 | 3)
                && left[0] == rows
                && right.first() == Some(&cols)
                && left[1..] == right[1..],
            Shape,
            "sddmm: shape {:?} needs operands [{rows}, k] and [{cols}, k], not {left:?} and {right:?}",
            self.shape()
        );
        let [u, v] = promoted("sddmm", u, v)?;
        sampled(&View::of(self), &u, &v)
    }
}

/// `u @ v.T` at the entries of `a`, whose values are not used. If `a` is a stack of matrices, `u`
/// and `v` broadcast to it.
pub fn sddmm(a: &SparseTensor, u: &Tensor, v: &Tensor) -> Result<SparseTensor> {
    let (batch, matrix) = a.shape().split_at(a.ndim().saturating_sub(2));
    let (left, right) = (u.shape(), v.shape());
    if batch.is_empty() {
        ensure!(
            u.ndim() != 3,
            Shape,
            "sddmm: a sparse tensor has one value per entry; for heads {left:?}, use its pattern's sddmm"
        );
        return a.with_values(&a.pattern().sddmm(u, v)?);
    }
    let fits = u.ndim().min(v.ndim()) >= 2 && [left[u.ndim() - 2], right[v.ndim() - 2]] == matrix;
    ensure!(fits, Shape, "sddmm: operands {left:?} and {right:?} do not fit shape {:?}", a.shape());
    let blocks = a.down_the_diagonal()?;
    let stacked = |x: &Tensor, axis: usize| {
        let width = x.shape()[x.ndim() - 1];
        x.broadcast_to([batch, &[matrix[axis], width]].concat())?
            .in_shape([blocks.shape()[axis], width])
    };
    a.with_values(&blocks.pattern().sddmm(&stacked(u, 0)?, &stacked(v, 1)?)?)
}

/// `matrices[i] @ operands[i]` for each `i`, in one call. They may all differ in shape and format.
pub fn batched_matmul(matrices: &[SparseTensor], operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let (count, given) = (matrices.len(), operands.len());
    ensure!(
        count == given,
        Invalid,
        "batched_matmul: there are {count} matrices but {given} operands"
    );
    let mut jobs = Vec::new();
    for (a, x) in matrices.iter().zip(operands) {
        operands[0].array.backend_with("batched_matmul", &x.array)?;
        let (sizes, [values, x]) = (check_batch_member(a, x)?, promoted("matmul", a.values(), x)?);
        let (view, x) = (View::of(a.pattern()), x.in_shape([sizes.depth, sizes.cols])?);
        let ordered = view.by_rows()?;
        jobs.push((ordered.arrange_array(&values.array)?, ordered, view, values, x, sizes));
    }
    let Some(first) = operands.first() else { return Ok(Vec::new()) };
    let products = jobs.iter().map(|(values, ordered, _, _, x, sizes)| Spmm {
        layout: ordered.layout(),
        values,
        x: &x.array,
        heads: 1,
        width: sizes.cols,
    });
    let results = first.array.backend()?.spmm_many(&products.collect::<Vec<_>>())?;
    jobs.iter()
        .zip(results)
        .map(|((_, _, view, values, x, sizes), memory)| {
            recorded(view, values, x, memory).in_shape(&sizes.result)
        })
        .collect()
}

pub(super) fn check_batch_member(a: &SparseTensor, x: &Tensor) -> Result<Sizes> {
    a.pattern().matrix("batched_matmul")?;
    ensure!(
        x.ndim() <= 2,
        Shape,
        "batched_matmul: shape {:?} is not a vector or a matrix",
        x.shape()
    );
    Sizes::of(a.shape(), x.shape())
}

/// The heads and the width of an operand `[_, width]` or `[_, heads, width]`.
fn heads_and_width(x: &Tensor) -> [usize; 2] {
    [x.shape()[1..x.ndim() - 1].iter().product(), x.shape()[x.ndim() - 1]]
}

pub(super) fn spmm(view: &View, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (backend, [heads, width]) = (x.array.backend()?, heads_and_width(x));
    shape::element_count(&[view.rows(), heads, width])?;
    if let Kind::Packed(packed) = &view.pattern.kind
        && heads == 1
        && backend.has_packed_kernels()
    {
        let own = match view.transposed {
            false => Some((packed, values.array.clone())),
            true => packed
                .transpose()?
                .map(|(packed, order)| values.array.reordered(order).map(|values| (packed, values)))
                .transpose()?,
        };
        if let Some((packed, arranged)) = own
            && let Some(memory) = backend.packed_spmm(packed, &arranged, &x.array, width)?
        {
            return Ok(recorded(view, values, x, memory));
        }
    }
    if let Kind::Listed(listing) = &view.pattern.kind
        && heads * width == 1
        && listing.major_axis() != usize::from(view.transposed)
        && listing.can_spare_transpose()
        && let Some(memory) = backend.transposed_spmv(listing.layout(), &values.array, &x.array)?
    {
        return Ok(recorded(view, values, x, memory));
    }
    let ordered = view.by_rows()?;
    let arranged: Array = ordered.arrange_array(&values.array)?;
    let memory = backend.spmm(Spmm {
        layout: ordered.layout(),
        values: &arranged,
        x: &x.array,
        heads,
        width,
    })?;
    Ok(recorded(view, values, x, memory))
}

/// `x @ A.T + bias`, where `x` is `[tokens, cols]` and all have one dtype and device.
pub(super) fn linear(
    view: &View,
    values: &Tensor,
    x: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (shape, backend) = ([x.shape()[0], view.rows()], x.array.backend()?);
    shape::element_count(&shape)?;
    let has_blocks = matches!(view.pattern.format(), crate::Format::Bsr(_));
    let fused = if has_blocks || x.device().is_gpu() {
        None
    } else {
        let ordered = view.by_rows()?;
        backend.linear(
            ordered.layout(),
            &ordered.arrange_array(&values.array)?,
            &x.array,
            bias.map(|own| &own.array),
        )?
    };
    let Some(memory) = fused else {
        let product = spmm(view, values, &x.t()?)?.t()?;
        return bias.map_or(Ok(product.clone()), |bias| product.add(bias));
    };
    let recorder = Recorder::new(x.array.sibling(memory, &shape))
        .input(values, rule!(|g, view, x| sampled(&view, &g.t()?, &x.t()?)))
        .input(x, rule!(|g, view, values| linear(&view.t(), &values, g, None)));
    Ok(match bias {
        Some(bias) => recorder.input(bias, rule!(|g| g.sum(0))).finish(),
        None => recorder.finish(),
    })
}

fn recorded(view: &View, values: &Tensor, x: &Tensor, product: Memory) -> Tensor {
    Recorder::new(x.array.sibling(product, &shape::resized(x.shape(), 0, view.rows())))
        .input(values, rule!(|g, view, x| sampled(&view, g, &x)))
        .input(x, rule!(|g, view, values| spmm(&view.t(), &values, g)))
        .finish()
}

pub(super) fn sampled(view: &View, u: &Tensor, v: &Tensor) -> Result<Tensor> {
    let axis = view.pattern.major_axis();
    let (major, minor) = if axis == usize::from(view.transposed) { (u, v) } else { (v, u) };
    let ordered = view.pattern.ordered_by(axis)?;
    let memory = u.array.backend()?.sddmm(
        ordered.layout(),
        &major.array,
        &minor.array,
        heads_and_width(u),
    )?;
    let shape = shape::resized(&u.shape()[..u.ndim() - 1], 0, view.pattern.nnz());
    Ok(Recorder::new(ordered.restore_array(u.array.sibling(memory, &shape))?)
        .input(u, rule!(|g, view, v| spmm(&view, g, &v)))
        .input(v, rule!(|g, view, u| spmm(&view.t(), g, &u)))
        .finish())
}
