//! Layers, and the parameters that they share with optimizers.

mod embedding;
mod gat;
mod gcn;
mod layer;
mod linear;
mod loops;
mod parameter;
mod sage;
mod weight;

pub use embedding::Embedding;
pub use gat::{GatConv, GatOptions};
pub use gcn::{GcnConv, gcn_normalize, normalize_rows};
pub use layer::{Layer, NamedWeights};
pub use linear::Linear;
pub use loops::add_self_loops;
pub use parameter::Parameter;
pub use sage::SageConv;
pub use weight::Weight;

use crate::error::ensure;
use crate::{DType, Result, Rng, Tensor};

/// A matrix drawn as by Glorot and Bengio (AISTATS 2010).
fn glorot([rows, cols]: [usize; 2], dtype: DType, rng: &mut Rng) -> Result<Parameter> {
    let bound = (6.0 / (rows as f64 + cols as f64)).sqrt();
    Parameter::new(&rng.uniform([rows, cols], -bound, bound, dtype)?)
}

fn add_bias(product: Tensor, bias: Option<&Parameter>) -> Result<Tensor> {
    let Some(bias) = bias.map(Parameter::get) else { return Ok(product) };
    let (outputs, shape) = (product.shape(), bias.shape());
    ensure!(
        shape.len() == 1 && outputs.ends_with(shape),
        Shape,
        "a bias of shape {shape:?} does not fit outputs {outputs:?}"
    );
    product.add(bias)
}
