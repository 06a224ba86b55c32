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

    pub(crate) fn result_shape(&self, shape: &[usize], reduced: &[bool]) -> Shape {
        let size = |(&size, &reduced): (_, &bool)| {
            if reduced { self.keep.then_some(1) } else { Some(size) }
        };
        shape.iter().zip(reduced).filter_map(size).collect()
    }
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
                rule!(
                    [original, kept_shape] | g | g.in_shape(&kept_shape)?.broadcast_to(&original)
                ),
            )
            .finish())
    }

    /// The mean over `axes`.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let axes = axes.into();
        let reduced = axes.select("mean", self.shape())?;
        let count: usize =
            self.shape().iter().zip(reduced).filter_map(|(n, r)| r.then_some(n)).product();
        self.sum(axes)?.div(count as f64)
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

    fn select_nonempty(&self, op: &str, axes: &Axes) -> Result<Vec<bool>> {
        let reduced = axes.select(op, self.shape())?;
        let empty = self.shape().iter().zip(&reduced).any(|(&size, &reduced)| reduced && size == 0);
        ensure!(!empty, Shape, "{op}: an empty axis of shape {:?} has no extreme", self.shape());
        Ok(reduced)
    }

    fn extreme(&self, which: Extreme, axes: Axes) -> Result<Tensor> {
        let op = Reduction::Extreme(which);
        let reduced = self.select_nonempty(op.name(), &axes)?;
        let kept = op.over(&self.array, &reduced)?;
        let result = Recorder::new(kept.reshaped(&axes.result_shape(self.shape(), &reduced)));
        let share_among_winners = |_: &Array| {
            let (x, best) = (self.detach(), Tensor::from(kept));
            move |g: &Gradient| {
                let winners = Equal.of(&[&x, &best])?;
                g.in_shape(best.shape())?.div(winners.sum_to(best.shape())?)?.mul(winners)
            }
        };
        Ok(result.input(self, share_among_winners).finish())
    }

    fn locate(&self, op: &str, which: Extreme, axis: Option<isize>) -> Result<Tensor> {
        let axes = Axes::from(axis);
        let reduced = self.select_nonempty(op, &axes)?;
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
