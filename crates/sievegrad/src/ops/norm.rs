//! Norms of tensors of any format, as NumPy, SciPy and PyTorch name them.

use super::reduce::line_length;
use super::{Axes, rule};
use crate::autograd::Recorder;
use crate::tensor::shape;
use crate::{AnyTensor, DType, Differentiable, Error, Result, SparseTensor, Tensor};

/// Which norm to take.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Norm {
    /// The root of the sum of squares, over any axes. Its gradient at zero is 0.
    #[default]
    Euclidean,
    /// Over one axis, the p-norm: 0 counts the nonzeros, and the infinities take the extreme
    /// magnitude. Over two, 1 is the largest column sum of magnitudes, infinity the largest row
    /// sum, and their negatives the smallest.
    Order(f64),
}

impl Tensor {
    /// The `norm` over `axes`.
    pub fn norm(&self, norm: Norm, axes: impl Into<Axes>) -> Result<Tensor> {
        AnyTensor::from(self.clone()).norm(norm, axes)
    }
}

impl SparseTensor {
    /// The dense `norm` over `axes`.
    pub fn norm(&self, norm: Norm, axes: impl Into<Axes>) -> Result<Tensor> {
        AnyTensor::from(self.clone()).norm(norm, axes)
    }
}

impl AnyTensor {
    /// The dense `norm` over `axes`.
    pub fn norm(&self, norm: Norm, axes: impl Into<Axes>) -> Result<Tensor> {
        let (axes, shape) = (axes.into(), self.shape());
        let reduced = axes.select("norm", shape)?;
        let listed =
            axes.listed().map_or_else(|| (0..shape.len() as isize).collect(), <[_]>::to_vec);
        let kept = |axes: &[isize]| Axes::from(axes).keep();
        let steps = |values: &Tensor| {
            let quick = match (self, norm, listed.len()) {
                (_, Norm::Order(order), axes) if order != 2.0 || axes != 1 => None,
                (AnyTensor::Dense(_), ..) => values.plain_length(&reduced)?,
                _ if reduced.contains(&false) => None,
                _ => values.plain_length(&[true])?,
            };
            if let Some(length) = quick {
                return Ok(length);
            }
            let x = self.with_values(&values.abs()?)?;
            let extreme = |x: &AnyTensor, order: f64, axes: Axes| match order > 0.0 {
                true if line_length(shape, &reduced) == 0.0 => x.sum(axes),
                true => x.max(axes),
                false => x.min(axes),
            };
            match (norm, &listed[..]) {
                (Norm::Euclidean, _) => x.power_norm(2.0, kept(&listed)),
                (Norm::Order(order), [_]) if order.is_infinite() => {
                    extreme(&x, order, kept(&listed))
                }
                (Norm::Order(0.0), [_]) => x.map_values(Tensor::sign)?.sum(kept(&listed)),
                (Norm::Order(1.0), [_]) => x.sum(kept(&listed)),
                (Norm::Order(order), [_]) if order > 0.0 => x.power_norm(order, kept(&listed)),
                (Norm::Order(order), &[rows, cols])
                    if order.abs() == 1.0 || order.is_infinite() =>
                {
                    let (summed, across) =
                        if order.is_infinite() { (cols, rows) } else { (rows, cols) };
                    extreme(&x.sum(kept(&[summed]))?.into(), order, kept(&[across]))
                }
                (Norm::Order(order), _) => Err(Error::Invalid(format!(
                    "norm: order {order} over {} axes is not supported",
                    listed.len()
                ))),
            }
        };
        self.values().in_full_precision(steps)?.in_shape(axes.result_shape(shape, &reduced))
    }

    /// Of magnitudes. They are raised in f64, where an f32's square neither overflows nor vanishes.
    fn power_norm(&self, order: f64, axes: Axes) -> Result<Tensor> {
        let sums = self.map_values(|x| x.to_dtype(x.most_precise()?)?.pow(order))?.sum(axes)?;
        sums.power_or_zero(order.recip())
    }
}

impl Tensor {
    /// The Euclidean norm over a run of axes in one pass, unless squares may have left the dtype's range.
    fn plain_length(&self, reduced: &[bool]) -> Result<Option<Tensor>> {
        let first = reduced.iter().take_while(|&&own| !own).count();
        let end = first + reduced[first..].iter().take_while(|&&own| own).count();
        if reduced[end..].contains(&true) {
            return Ok(None);
        }
        let Some(sums) = self
            .array
            .backend()?
            .sum_of_squares(&self.array, shape::around(self.shape(), first, end))?
        else {
            return Ok(None);
        };
        let kept = Axes::from(None).keep().result_shape(self.shape(), reduced);
        let sums = Tensor::from(self.array.sibling(sums, &kept));
        if !sums
            .to_dtype(DType::F64)?
            .array
            .host::<f64>()
            .iter()
            .all(|sum| (1e-25..f64::INFINITY).contains(sum))
        {
            return Ok(None);
        }
        let (length, x) = (sums.sqrt()?.array, self);
        Ok(Some(
            Recorder::new(length.clone())
                .input(x, rule!(|g, x, length| x.mul(g.div(g.output(&length))?)))
                .finish(),
        ))
    }

    /// A power that is 0 at 0, with a gradient of 0 there.
    pub(crate) fn power_or_zero(&self, exponent: f64) -> Result<Tensor> {
        self.add(self.eq(0)?)?.pow(exponent)?.mul(self.ne(0)?)
    }
}
