//! Softmax and the loss built on it.

use std::sync::Arc;

use super::Elementwise::AddProduct;
use super::{Axes, IndexMap, rule};
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::tensor::shape::resolve_axis;
use crate::{Error, Result, Tensor};

impl Tensor {
    /// `exp(x)`, scaled to sum to 1 along `axis`.
    pub fn softmax(&self, axis: isize) -> Result<Tensor> {
        self.in_full_precision(|x| {
            if let Some(fused) = x.fused_softmax(axis, false)? {
                return Ok(fused);
            }
            let weights = x.below_peak("softmax", axis)?.exp()?;
            weights.div(weights.sum(Axes::from(axis).keep())?)
        })
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, axis: isize) -> Result<Tensor> {
        self.in_full_precision(|x| {
            if let Some(fused) = x.fused_softmax(axis, true)? {
                return Ok(fused);
            }
            let shifted = x.below_peak("log_softmax", axis)?;
            shifted.sub(shifted.exp()?.sum(Axes::from(axis).keep())?.log()?)
        })
    }

    fn fused_softmax(&self, axis: isize, is_log: bool) -> Result<Option<Tensor>> {
        if self.size() == 0 || self.ndim() == 0 || axis != -1 && axis != self.ndim() as isize - 1 {
            return Ok(None);
        }
        Ok(self.array.backend()?.softmax(&self.array, is_log)?.map(|memory| {
            let result = self.array.sibling(memory, self.shape());
            let rule = rule!(|g, result| {
                let (y, rows) = (g.output(&result), Axes::from(-1).keep());
                match is_log {
                    true => AddProduct.of(&[g, &y.exp()?, &g.sum(rows)?.neg()?]),
                    false => g.sub(g.mul(&y)?.sum(rows)?)?.mul(y),
                }
            });
            Recorder::new(result.clone()).input(self, rule).finish()
        }))
    }

    /// Subtracts the maximum so that `exp` cannot overflow. A shift has no effect on softmax, so
    /// it needs no gradient.
    fn below_peak(&self, op: &str, axis: isize) -> Result<Tensor> {
        match self.shape()[resolve_axis(op, axis, self.shape())?] {
            0 => Ok(self.alias()),
            _ => self.sub(self.detach().max(Axes::from(axis).keep())?),
        }
    }
}

/// The mean of `-log(softmax(logits))` at each row's label.
///
/// `logits` is `[rows, classes]`, and `labels` holds one class number per row.
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let (shape, label_shape, dtype) = (logits.shape(), labels.shape(), labels.dtype());
    ensure!(
        shape.len() == 2 && label_shape == &shape[..1],
        Shape,
        "cross_entropy: needs logits [rows, classes] and labels [rows], not {shape:?} and {label_shape:?}"
    );
    ensure!(dtype.is_integer(), DType, "cross_entropy: labels must be integers, not {dtype}");
    let at_labels = places_of(labels, shape[1])?;
    logits.in_full_precision(|x| {
        x.log_softmax(1)?.reshape([x.size()])?.gather_by(&at_labels)?.mean(None)?.neg()
    })
}

/// Each label's place in the flattened logits.
fn places_of(labels: &Tensor, classes: usize) -> Result<Arc<IndexMap>> {
    if let Some(gpu) = labels.device().resident()?
        && let Some(columns) = labels.array.as_resident_indices(classes, false)?
    {
        return gpu.one_per_row(&columns);
    }
    let labels = labels.to_vec::<i64>()?;
    if let Some(label) = labels.iter().find(|&&label| !(0..classes as i64).contains(&label)) {
        return Err(Error::Index(format!(
            "cross_entropy: label {label} is out of range for {classes} classes"
        )));
    }
    let positions = labels.iter().enumerate().map(|(row, &label)| row * classes + label as usize);
    IndexMap::collect(positions, labels.len() * classes)
}
