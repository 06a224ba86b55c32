//! The fully connected layer.

use super::Parameter;
use crate::error::ensure;
use crate::{DType, Device, Factor, Pattern, Result, Rng, SparseTensor, Tensor};

/// `x @ weight.T + bias`, with a dense or a sparse weight.
#[derive(Debug, Clone)]
pub struct Linear {
    /// `[outputs, inputs]` as in PyTorch, or the values at `pattern`.
    pub weight: Parameter,
    /// Where a sparse weight's entries are.
    pub pattern: Option<Pattern>,
    /// `[outputs]`
    pub bias: Option<Parameter>,
}

impl Linear {
    /// A dense layer with a bias, drawn evenly from `±1 / sqrt(inputs)`.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        let bound = (inputs.max(1) as f64).sqrt().recip();
        let weight = Parameter::new(&rng.uniform([outputs, inputs], -bound, bound, dtype)?)?;
        let bias = Parameter::new(&rng.uniform([outputs], -bound, bound, dtype)?)?;
        Ok(Self { weight, pattern: None, bias: Some(bias) })
    }

    /// A layer whose new parameters start at a sparse `[outputs, inputs]` weight. Only the stored
    /// entries learn.
    pub fn sparse(weight: &SparseTensor, bias: Option<&Tensor>) -> Result<Self> {
        let bias = bias.map(Parameter::new).transpose()?;
        Ok(Self {
            weight: Parameter::new(weight.values())?,
            pattern: Some(weight.pattern().clone()),
            bias,
        })
    }

    /// Applies the layer to the last axis of `x`, which may be sparse if the weight is dense.
    pub fn forward(&self, x: &impl Factor) -> Result<Tensor> {
        let weight = self.weight.get();
        let product = match (&self.pattern, x.as_dense()) {
            (None, Some(dense)) => dense.matmul_transposed(&weight)?,
            (None, None) => x.times_dense(&weight.t()?)?,
            (Some(pattern), Some(dense)) => {
                dense.matmul(&SparseTensor::new(&pattern.transposed_view(), &weight)?)?
            }
            (Some(_), None) => {
                return Err(crate::Error::DType(
                    "Linear: a sparse weight needs a dense input".into(),
                ));
            }
        };
        add_bias(product, self.bias.as_ref())
    }

    /// This layer with new parameters on `device`. Move a layer before making its optimizer.
    pub fn to(self, device: Device) -> Result<Self> {
        let bias = self.bias.map(|bias| bias.to(device)).transpose()?;
        Ok(Self { weight: self.weight.to(device)?, bias, ..self })
    }

    /// The weight, then the bias if there is one.
    pub fn parameters(&self) -> Vec<Parameter> {
        std::iter::once(&self.weight).chain(&self.bias).cloned().collect()
    }
}

pub(super) fn add_bias(product: Tensor, bias: Option<&Parameter>) -> Result<Tensor> {
    let Some(bias) = bias.map(Parameter::get) else { return Ok(product) };
    let (outputs, shape) = (product.shape(), bias.shape());
    ensure!(
        shape.len() == 1 && outputs.ends_with(shape),
        Shape,
        "a bias of shape {shape:?} does not fit outputs {outputs:?}"
    );
    product.add(bias)
}
