//! Graph convolution, from Kipf and Welling, "Semi-Supervised Classification with Graph
//! Convolutional Networks" (ICLR 2017).

use super::layer::layer;
use super::{Parameter, add_bias, add_self_loops, glorot};
use crate::{AnyTensor, Axes, DType, Degrees, Factor, Result, Rng, SparseTensor, Tensor};

/// `adjacency @ x @ weight + bias`
#[derive(Debug, Clone)]
pub struct GcnConv {
    /// `[inputs, outputs]`, which is how a product with sparse features reads it.
    pub weight: Parameter,
    /// `[outputs]`
    pub bias: Option<Parameter>,
}

layer!(GcnConv: weight; optional bias);

impl GcnConv {
    /// A layer with Glorot-uniform weights and a bias of zeros.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        let weight = glorot([inputs, outputs], dtype, rng)?;
        Ok(Self { weight, bias: Some(Parameter::new(&Tensor::zeros([outputs], dtype)?)?) })
    }

    /// Node `i` sums over row `i` of `adjacency`, which [`gcn_normalize`] has prepared. `x` has a
    /// row per node, and may be sparse.
    pub fn forward(&self, adjacency: &SparseTensor, x: &impl Factor) -> Result<Tensor> {
        add_bias(
            on_the_narrower_side(x, &self.weight.get(), |x| adjacency.matmul(x))?,
            self.bias.as_ref(),
        )
    }
}

/// `spread(x) @ weight` for a linear `spread`, which runs before or after the weight, on fewer columns.
pub(super) fn on_the_narrower_side(
    x: &impl Factor,
    weight: &Tensor,
    spread: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    match (x.to_any(), weight.shape()) {
        (AnyTensor::Dense(x), [inputs, outputs]) if inputs < outputs => spread(&x)?.matmul(weight),
        _ => spread(&x.times_dense(weight)?),
    }
}

/// `D^-1/2 A D^-1/2`, where `D` holds the row sums. It is differentiable in the weights.
///
/// With `self_loops`, [`add_self_loops`] comes first. A node of degree 0 scales by 0.
pub fn gcn_normalize(adjacency: &SparseTensor, self_loops: bool) -> Result<SparseTensor> {
    if self_loops { add_self_loops(adjacency)? } else { adjacency.clone() }
        .normalize(Degrees::Symmetric)
}

/// Each row divided by its sum. A row that sums to 0 becomes zeros.
pub fn normalize_rows(x: &AnyTensor) -> Result<AnyTensor> {
    let wide = x.map_values(Tensor::widened)?;
    wide.mul(wide.sum(Axes::from(-1).keep())?.power_or_zero(-1.0)?)?.to_dtype(x.dtype().to_float())
}
