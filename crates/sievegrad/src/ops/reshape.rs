//! Rearranging a dense tensor's axes.

use super::{Axes, rule};
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::tensor::Array;
use crate::tensor::shape::{self, Shape};
use crate::{Result, Tensor};

impl Tensor {
    /// The same elements in another shape, without a copy.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        if self.shape() == shape.as_ref() { Ok(self.alias()) } else { self.in_shape(shape) }
    }

    /// [`reshape`](Self::reshape) for a step inside an op, which needs no node if nothing changes.
    pub(crate) fn in_shape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let (original, shape) = (&self.array.shape, shape.as_ref());
        if original[..] == *shape {
            return Ok(self.clone());
        }
        let fits = shape::element_count(shape).is_ok_and(|count| count == self.size());
        ensure!(fits, Shape, "reshape: shape {original:?} cannot become {shape:?}");
        let reshaped = Recorder::new(self.array.reshaped(shape));
        Ok(reshaped.input(self, rule!([original] | g | g.reshape(&original))).finish())
    }

    /// [`reshape`](Self::reshape), where one size may be -1 for whatever is left.
    pub fn reshape_inferring(&self, sizes: &[isize]) -> Result<Tensor> {
        let given: Shape = sizes.iter().filter_map(|&size| usize::try_from(size).ok()).collect();
        let rest =
            shape::element_count(&given).ok().and_then(|count| self.size().checked_div(count));
        let size = |&size: &isize| match size {
            -1 if given.len() + 1 == sizes.len() => rest,
            _ => usize::try_from(size).ok(),
        };
        let shape = sizes.iter().map(size).collect::<Option<Shape>>();
        let misfit = || {
            crate::Error::Shape(format!(
                "reshape: shape {:?} cannot become {sizes:?}",
                self.shape()
            ))
        };
        shape.and_then(|shape| self.reshape(shape).ok()).ok_or_else(misfit)
    }

    /// The tensor with its axes reversed.
    pub fn t(&self) -> Result<Tensor> {
        let (mut shape, mut strides) = (self.array.shape.clone(), self.strides(self.ndim()));
        shape.reverse();
        strides.reverse();
        let reversed = match shape.iter().filter(|&&size| size != 1).count() {
            0 | 1 => self.array.reshaped(&shape),
            _ => self.restrided(&shape, &strides)?,
        };
        Ok(Recorder::new(reversed).input(self, rule!(|g| g.t())).finish())
    }

    /// The tensor repeated along its axes of size 1, and along new leading ones, to fill `shape`.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let (original, shape) = (&self.array.shape, shape.as_ref());
        let fits = shape::broadcast("broadcast_to", original, shape)?[..] == *shape;
        ensure!(fits, Shape, "broadcast_to: shape {original:?} does not stretch to {shape:?}");
        if shape::element_count(shape)? == self.size() {
            return self.reshape(shape);
        }
        let stretched = Recorder::new(self.restrided(shape, &self.strides(shape.len()))?);
        Ok(stretched.input(self, rule!([original] | g | g.sum_to(&original))).finish())
    }

    /// Undoes broadcasting from `shape`, by summing.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Tensor> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let added = self.ndim() - shape.len();
        let stretched = (0..self.ndim()).filter(|&axis| axis < added || shape[axis - added] == 1);
        let axes: Vec<isize> = stretched.map(|axis| axis as isize).collect();
        self.sum(Axes::from(&axes[..]).keep())?.in_shape(shape)
    }

    fn strides(&self, rank: usize) -> Shape {
        shape::strides(self.shape(), rank)
    }

    fn restrided(&self, shape: &[usize], strides: &[usize]) -> Result<Array> {
        Ok(self.array.sibling(self.array.backend()?.restride(&self.array, shape, strides)?, shape))
    }
}
