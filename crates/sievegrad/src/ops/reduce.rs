//! Reductions of dense tensors.

use smallvec::SmallVec;

use super::Elementwise::Equal;
use super::rule;
use crate::autograd::{Gradient, Recorder};
use crate::error::ensure;
use crate::tensor::Array;
use crate::tensor::shape::{self, Shape};
use crate::{DType, Result, Tensor};

/// The axes to reduce: `None` for all, `1`, `-1` or `[0, 2]`.
#[derive(Debug, Clone, Default)]
pub struct Axes {
    listed: Option<SmallVec<[isize; 4]>>,
    keep: bool,
}

impl Axes {
    /// Leaves the reduced axes in the result, with size 1.
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// For each axis of `shape`, whether it is reduced.
    pub(crate) fn select(&self, op: &str, shape: &[usize]) -> Result<Vec<bool>> {
        let mut reduced = vec![self.listed.is_none(); shape.len()];
        for &axis in self.listed.iter().flatten() {
            let seen = std::mem::replace(&mut reduced[shape::resolve_axis(op, axis, shape)?], true);
            ensure!(!seen, Invalid, "{op}: axis {axis} is listed twice");
        }
        Ok(reduced)
    }

    /// [`select`](Self::select) for a reduction that has no answer on nothing.
    pub(crate) fn select_nonempty(&self, op: &str, shape: &[usize]) -> Result<Vec<bool>> {
        let reduced = self.select(op, shape)?;
        ensure!(
            line_length(shape, &reduced) > 0.0,
            Shape,
            "{op}: an empty axis of shape {shape:?} has no extreme"
        );
        Ok(reduced)
    }

    /// The axes as they were listed, if they were.
    pub(crate) fn listed(&self) -> Option<&[isize]> {
        self.listed.as_deref()
    }

    pub(crate) fn result_shape(&self, shape: &[usize], reduced: &[bool]) -> Shape {
        let size = |(&size, &reduced): (_, &bool)| {
            if reduced { self.keep.then_some(1) } else { Some(size) }
        };
        shape.iter().zip(reduced).filter_map(size).collect()
    }
}

/// How many elements each result reduces. A sparse tensor's may be more than any integer holds.
pub(crate) fn line_length(shape: &[usize], reduced: &[bool]) -> f64 {
    shape
        .iter()
        .zip(reduced)
        .filter_map(|(&size, &reduced)| reduced.then_some(size as f64))
        .product()
}

impl From<&[isize]> for Axes {
    fn from(axes: &[isize]) -> Self {
        Self { listed: Some(axes.into()), keep: false }
    }
}

impl<const N: usize> From<[isize; N]> for Axes {
    fn from(axes: [isize; N]) -> Self {
        axes[..].into()
    }
}

impl From<isize> for Axes {
    fn from(axis: isize) -> Self {
        [axis].into()
    }
}

impl From<Option<isize>> for Axes {
    fn from(axis: Option<isize>) -> Self {
        axis.map(Self::from).unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Extreme {
    Max,
    Min,
}

#[derive(Clone, Copy)]
pub(crate) enum Reduction {
    Sum,
    Extreme(Extreme),
}

impl Reduction {
    pub fn name(self) -> &'static str {
        match self {
            Reduction::Sum => "sum",
            Reduction::Extreme(Extreme::Max) => "max",
            Reduction::Extreme(Extreme::Min) => "min",
        }
    }

    /// Reduces each run of neighbouring axes in one pass, and leaves them with size 1.
    fn over(self, x: &Array, reduced: &[bool]) -> Result<Array> {
        // A half-precision sum must not be rounded between passes.
        if reduced.chunk_by(|a, b| a == b).filter(|run| run[0]).count() > 1
            && x.dtype.is_float()
            && x.dtype != x.dtype.wide()
        {
            let wide = self.over(&Tensor::from(x.clone()).widened()?.array, reduced)?;
            return Ok(Tensor::from(wide).to_dtype(x.dtype)?.array);
        }
        let (mut result, mut first) = (x.clone(), 0);
        for run in reduced.chunk_by(|a, b| a == b) {
            let end = first + run.len();
            let sizes = shape::around(&result.shape, first, end);
            if run[0] && sizes[1] != 1 {
                let mut shape = result.shape.clone();
                shape[first..end].fill(1);
                result = x.sibling(x.backend()?.reduce(self, &result, sizes)?, &shape);
            }
            first = end;
        }
        Ok(result)
    }
}

impl Tensor {
    /// The sum over `axes`. Bools and integers add up as i64.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let (axes, original) = (axes.into(), &self.array.shape);
        let reduced = axes.select("sum", original)?;
        let x = self.to_dtype(self.dtype().promote(DType::I64))?;
        let kept = Reduction::Sum.over(&x.array, &reduced)?;
        let kept_shape = &kept.shape;
        let total = Recorder::new(kept.reshaped(&axes.result_shape(original, &reduced)));
        Ok(total
            .input(
                &x,
                rule!(|g, original, kept_shape| g.in_shape(&kept_shape)?.broadcast_to(&original)),
            )
            .finish())
    }

    /// The mean over `axes`.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let axes = axes.into();
        let reduced = axes.select("mean", self.shape())?;
        let count = line_length(self.shape(), &reduced);
        match self.dtype().is_float() {
            true => self.in_full_precision(|x| x.sum(axes)?.div(count)),
            false => self.sum(axes)?.div(count),
        }
    }

    /// The product over `axes`. Bools and integers multiply as i64. It is a tree of
    /// multiplications, so every derivative is right at zeros too.
    pub fn prod(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let (axes, dtype) = (axes.into(), self.dtype().promote(DType::I64));
        let reduced = axes.select("prod", self.shape())?;
        let (shape, mut order) =
            (axes.result_shape(self.shape(), &reduced), Vec::from_iter(0..self.ndim()));
        order.sort_by_key(|&axis| !reduced[axis]);
        let sizes = [line_length(self.shape(), &reduced) as usize, shape.iter().product()];
        let mut factors = self.to_dtype(dtype.wide())?.permuted(&order)?.in_shape(sizes)?;
        if sizes[0] == 0 {
            return factors.sum(0)?.add(1)?.to_dtype(dtype)?.reshape(shape);
        }
        let mut odd_ones = Vec::new();
        while let count @ 2.. = factors.shape()[0] {
            if count % 2 == 1 {
                odd_ones.push(factors.narrow(0, count - 1..count)?);
            }
            factors = factors
                .narrow(0, 0..count / 2)?
                .mul(factors.narrow(0, count / 2..count / 2 * 2)?)?;
        }
        odd_ones
            .iter()
            .try_fold(factors, |product, odd| product.mul(odd))?
            .to_dtype(dtype)?
            .reshape(shape)
    }

    /// The largest element over `axes`, or NaN if there is one. Ties share the gradient evenly.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(Extreme::Max, axes.into())
    }

    /// The smallest element over `axes`, as [`max`](Self::max).
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme(Extreme::Min, axes.into())
    }

    /// The first position of the largest element along `axis`, or in the flattened tensor.
    pub fn argmax(&self, axis: impl Into<Option<isize>>) -> Result<Tensor> {
        self.locate("argmax", Extreme::Max, axis.into())
    }

    /// The first position of the smallest element, as [`argmax`](Self::argmax).
    pub fn argmin(&self, axis: impl Into<Option<isize>>) -> Result<Tensor> {
        self.locate("argmin", Extreme::Min, axis.into())
    }

    fn extreme(&self, which: Extreme, axes: Axes) -> Result<Tensor> {
        let op = Reduction::Extreme(which);
        let reduced = axes.select_nonempty(op.name(), self.shape())?;
        let kept = op.over(&self.array, &reduced)?;
        let result = Recorder::new(kept.reshaped(&axes.result_shape(self.shape(), &reduced)));
        let share_among_winners = |_: &Array| {
            let (x, best) = (self.detach(), Tensor::from(kept));
            move |g: &Gradient| {
                let winners = Equal.giving(x.dtype().wide(), &[&x, &best])?;
                g.in_shape(best.shape())?
                    .div(winners.sum_to(best.shape())?)?
                    .mul(winners)?
                    .to_dtype(x.dtype())
            }
        };
        Ok(result.input(self, share_among_winners).finish())
    }

    fn locate(&self, op: &str, which: Extreme, axis: Option<isize>) -> Result<Tensor> {
        let axes = Axes::from(axis);
        let reduced = axes.select_nonempty(op, self.shape())?;
        let first = reduced.iter().position(|&reduced| reduced).unwrap_or(0);
        let end = if axis.is_some() { first + 1 } else { self.ndim() };
        let memory = self.array.backend()?.locate(
            which,
            &self.array,
            shape::around(self.shape(), first, end),
        )?;
        let shape = axes.result_shape(self.shape(), &reduced);
        Ok(Array::new(memory, &shape, DType::I64, self.device()).into())
    }
}
