//! Reductions of sparse tensors.

use std::str::FromStr;

use sievegrad_cpu::List;

use crate::error::ensure;
use crate::ops::reduce::line_length;
use crate::ops::{Axes, Extreme};
use crate::sparse::{Ordered, assemble};
use crate::{DType, Error, Format, Result, SparseTensor, Tensor};

/// How stored entries are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Aggregate {
    Sum,
    Mean,
    Max,
    Min,
}

/// `sum`, `mean`, `max` or `min`, or PyTorch's `add`, `amax` and `amin`.
impl FromStr for Aggregate {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "sum" | "add" => Ok(Self::Sum),
            "mean" => Ok(Self::Mean),
            "max" | "amax" => Ok(Self::Max),
            "min" | "amin" => Ok(Self::Min),
            _ => Err(Error::Invalid(format!(
                "unknown reduction {name:?}; use sum, mean, max or min"
            ))),
        }
    }
}

impl SparseTensor {
    /// The dense sum over `axes`.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let (axes, shape, dtype) = (axes.into(), self.shape(), self.dtype().promote(DType::I64));
        let (reduced, values) = (axes.select("sum", shape)?, self.values().to_dtype(dtype)?);
        let sums = match reduced[..] {
            _ if !reduced.contains(&false) => values.sum(None)?,
            [rows, cols] if rows != cols && usize::from(rows) == self.pattern().major_axis() => {
                let lines = self.pattern().lines(&reduced)?;
                lines.listing.sum_rows(&lines.arrange(&values)?)?
            }
            _ => {
                let places = self
                    .pattern()
                    .positions_in(&axes.clone().keep().result_shape(shape, &reduced))?;
                values.to_dtype(values.most_precise()?)?.scatter_by(&places)?.to_dtype(dtype)?
            }
        };
        sums.in_shape(axes.result_shape(shape, &reduced))
    }

    /// The sum over `axes` as a sparse tensor, for when a dense one would be too large.
    pub fn sparse_sum(&self, axes: impl Into<Axes>) -> Result<SparseTensor> {
        let (axes, lists) = (axes.into(), self.pattern().coordinates()?);
        let (reduced, dtype) =
            (axes.select("sparse_sum", self.shape())?, self.dtype().promote(DType::I64));
        let shape = axes.result_shape(self.shape(), &reduced);
        ensure!(!shape.is_empty(), Shape, "sparse_sum: no axis would be left; use sum");
        let kept = lists.iter().zip(&reduced).filter(|axis| shape.len() == self.ndim() || !axis.1);
        let lists =
            kept.map(
                |(list, &reduced)| {
                    if reduced { List::filled(list.len(), 0) } else { List::joined(&[list]) }
                },
            );
        let values = self.values().to_dtype(self.values().most_precise()?)?;
        assemble(
            &shape,
            lists.collect::<Result<_, _>>()?,
            &values,
            Format::of_result([self.format()]),
        )?
        .to_dtype(dtype)
    }

    /// The dense mean over `axes`. Absent entries count, as zeros.
    pub fn mean(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let axes = axes.into();
        let count = line_length(self.shape(), &axes.select("mean", self.shape())?);
        self.map_values(Tensor::widened)?.sum(axes)?.div(count)?.to_dtype(self.dtype().to_float())
    }

    /// The largest element over `axes`, absent zeros included. Ties share the gradient evenly.
    pub fn max(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("max", Extreme::Max, axes.into())
    }

    /// The smallest element over `axes`, as [`max`](Self::max).
    pub fn min(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        self.extreme("min", Extreme::Min, axes.into())
    }

    /// The first position of the largest element along `axis`, or in the flattened tensor. It may
    /// be an absent one's.
    pub fn argmax(&self, axis: impl Into<Option<isize>>) -> Result<Tensor> {
        self.locate("argmax", Extreme::Max, axis.into())
    }

    /// The first position of the smallest element, as [`argmax`](Self::argmax).
    pub fn argmin(&self, axis: impl Into<Option<isize>>) -> Result<Tensor> {
        self.locate("argmin", Extreme::Min, axis.into())
    }

    /// `reduce` of the stored entries alone, over `axes`. Where there are none it gives 0.
    pub fn reduce_stored(&self, reduce: Aggregate, axes: impl Into<Axes>) -> Result<Tensor> {
        let axes = axes.into();
        let reduced = axes.select("reduce_stored", self.shape())?;
        let shape = axes.result_shape(self.shape(), &reduced);
        let which = match reduce {
            Aggregate::Sum => return self.sum(axes),
            Aggregate::Mean => {
                let counts = self.stored_counts(&reduced)?.maximum(1)?.in_shape(shape)?;
                return self
                    .map_values(Tensor::widened)?
                    .sum(axes)?
                    .div(counts)?
                    .to_dtype(self.dtype().to_float());
            }
            Aggregate::Max => Extreme::Max,
            Aggregate::Min => Extreme::Min,
        };
        let lines = self.pattern().lines(&reduced)?;
        lines.listing.extreme_of_rows(which, &lines.arrange(self.values())?, None)?.in_shape(shape)
    }

    /// How many entries each line over the `reduced` axes has, as i64.
    pub(super) fn stored_counts(&self, reduced: &[bool]) -> Result<Tensor> {
        self.pattern().lines(reduced)?.layout().row_lengths(self.device())
    }

    fn extreme(&self, op: &str, which: Extreme, axes: Axes) -> Result<Tensor> {
        let reduced = axes.select_nonempty(op, self.shape())?;
        let lines = self.pattern().lines(&reduced)?;
        self.extreme_along(which, &lines, &reduced)?
            .in_shape(axes.result_shape(self.shape(), &reduced))
    }

    fn extreme_along(&self, which: Extreme, lines: &Ordered, reduced: &[bool]) -> Result<Tensor> {
        let length = line_length(self.shape(), reduced) as i64;
        let absent = lines.layout().row_lengths(self.device())?.rsub(length)?;
        let absent = absent.to_dtype(self.dtype().to_float().wide())?;
        lines.listing.extreme_of_rows(which, &lines.arrange(self.values())?, Some(absent))
    }

    fn locate(&self, op: &str, which: Extreme, axis: Option<isize>) -> Result<Tensor> {
        let (axes, device) = (Axes::from(axis), self.device());
        let reduced = axes.select_nonempty(op, self.shape())?;
        let length = line_length(self.shape(), &reduced);
        ensure!(
            length < i64::MAX as f64,
            Shape,
            "{op}: a place in shape {:?} does not fit in int64",
            self.shape()
        );
        let a = if axis.is_none() { self.detach().row_major()? } else { self.detach() };
        let (lines, lists) = (a.pattern().lines(&reduced)?, a.pattern().coordinates()?);

        // Each entry's place along its line. They rise, so the first to be out of step shows a gap.
        let along: Vec<_> = lists
            .iter()
            .zip(a.shape())
            .zip(&reduced)
            .filter(|axis| *axis.1)
            .map(|axis| axis.0)
            .collect();
        let place_of = |entry: usize| {
            along
                .iter()
                .fold(0, |place, (list, size)| place * **size as i64 + i64::from(list[entry]))
        };
        let sources = lines.sources.as_ref().map(|sources| sources.rows()).transpose()?;
        let places = List::collect(
            (0..a.nnz()).map(|at| place_of(sources.as_ref().map_or(at, |sources| sources.get(at)))),
        )?;
        let offsets = lines.listing.structure()?.offsets()?;
        let first_gap = |line: usize| {
            let places = &places[offsets[line] as usize..offsets[line + 1] as usize];
            places.iter().zip(0..).take_while(|(place, due)| *place == due).count() as i64
        };
        let (gaps, places) = (
            Tensor::from_fn([offsets.len() - 1], first_gap)?.to(device)?,
            Tensor::new(&places, [a.nnz()])?.to(device)?,
        );

        let best = a.extreme_along(which, &lines, &reduced)?;
        let winners = lines.listing.winners(&lines.arrange(a.values())?, &best)?;
        let stored = lines.listing.extreme_of_rows(
            Extreme::Min,
            &winners.choose(places, i64::MAX)?,
            None,
        )?;
        best.eq(0)?
            .choose(stored.minimum(gaps)?, &stored)?
            .in_shape(axes.result_shape(a.shape(), &reduced))
    }
}
