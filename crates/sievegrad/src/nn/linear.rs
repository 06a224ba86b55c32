//! The fully connected layer.

use super::layer::layer;
use super::{Parameter, Weight, add_bias};
use crate::error::ensure;
use crate::{AnyTensor, DType, Factor, Result, Rng, SparseTensor, Tensor};

/// `x @ weight.T + bias`, with a dense or a sparse weight.
#[derive(Debug, Clone)]
pub struct Linear {
    /// `[outputs, inputs]`, as in PyTorch.
    pub weight: Weight,
    /// `[outputs]`
    pub bias: Option<Parameter>,
}

layer!(Linear: weight; optional bias);

impl Linear {
    /// A dense layer with a bias, drawn evenly from `±1 / sqrt(inputs)`.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        let mut draw = |shape: &[usize]| by_fan_in(shape, inputs, dtype, rng);
        Ok(Self { weight: draw(&[outputs, inputs])?.into(), bias: Some(draw(&[outputs])?) })
    }

    /// A layer whose new parameters start at a sparse `[outputs, inputs]` weight. Only the stored
    /// entries learn.
    pub fn sparse(weight: &SparseTensor, bias: Option<&Tensor>) -> Result<Self> {
        Ok(Self {
            weight: Weight::new(&weight.to_any())?,
            bias: bias.map(Parameter::new).transpose()?,
        })
    }

    /// Applies the layer to the last axis of `x`.
    pub fn forward(&self, x: &impl Factor) -> Result<Tensor> {
        let weight = self.weight.get();
        ensure!(
            weight.shape().len() == 2,
            Shape,
            "Linear: a weight of shape {:?} is not a matrix",
            weight.shape()
        );
        let product = match (x.to_any(), &weight) {
            (AnyTensor::Dense(x), AnyTensor::Dense(weight)) => x.matmul_transposed(weight)?,
            (AnyTensor::Dense(x), AnyTensor::Sparse(weight)) => weight.dense_times_transpose(&x)?,
            (sparse, _) => sparse.matmul(&weight.t()?)?.to_dense()?,
        };
        add_bias(product, self.bias.as_ref())
    }
}

/// A parameter drawn evenly from `±1 / sqrt(inputs)`.
pub(super) fn by_fan_in(
    shape: &[usize],
    inputs: usize,
    dtype: DType,
    rng: &mut Rng,
) -> Result<Parameter> {
    let bound = (inputs.max(1) as f64).sqrt().recip();
    Parameter::new(&rng.uniform(shape, -bound, bound, dtype)?)
}
