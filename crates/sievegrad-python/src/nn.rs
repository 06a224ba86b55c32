//! The library's layers as functions of their weights, which the classes of `sievegrad.nn` hold.

use pyo3::prelude::*;
use sievegrad as sg;
use sievegrad::nn::{self, GatOptions, Layer, NamedWeights, Parameter};

use crate::construct::{Rng, or_f32};
use crate::convert::{Any, DType, Dense, Integer, Named, Sparse, computed, named_tensors};
use crate::error::{raise, released};
use crate::tensor::{handle, wrap};

/// The weights that a new layer of this `kind` starts with, in the order of its fields.
#[pyfunction]
#[pyo3(signature = (kind, sizes, dtype, rng, attention = None))]
pub fn initial_weights<'py>(
    py: Python<'py>,
    kind: &str,
    sizes: [Integer<usize>; 2],
    dtype: Option<DType>,
    rng: Option<&mut Rng>,
    attention: Option<Attention>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (mut unseeded, [Integer(inputs), Integer(outputs)], dtype) =
        (Rng::new(None), sizes, or_f32(dtype));
    let rng = &mut rng.unwrap_or(&mut unseeded).0;
    let weights = match (kind, attention) {
        (_, Some(attention)) => nn::GatConv::new(inputs, outputs, attention.into(), dtype, rng)
            .map(|layer| layer.weights()),
        ("gcn", _) => nn::GcnConv::new(inputs, outputs, dtype, rng).map(|layer| layer.weights()),
        ("sage", _) => nn::SageConv::new(inputs, outputs, dtype, rng).map(|layer| layer.weights()),
        ("embedding", _) => {
            nn::Embedding::new(inputs, outputs, dtype, rng).map(|layer| layer.weights())
        }
        _ => nn::Linear::new(inputs, outputs, dtype, rng).map(|layer| layer.weights()),
    };
    weights.map_err(raise)?.into_iter().map(|(_, weight)| wrap(py, weight)).collect()
}

/// The settings of a `GATConv`, read from its attributes.
#[derive(FromPyObject)]
pub struct Attention {
    heads: Integer<usize>,
    concat: bool,
    negative_slope: f64,
    dropout: f64,
    message_dropout: f64,
    self_loops: bool,
}

impl From<Attention> for GatOptions {
    fn from(given: Attention) -> Self {
        let Attention {
            heads: Integer(heads),
            concat,
            negative_slope,
            dropout,
            message_dropout,
            self_loops,
        } = given;
        Self { heads, concat, negative_slope, dropout, message_dropout, self_loops }
    }
}

impl From<Dense> for Parameter {
    fn from(dense: Dense) -> Self {
        dense.0.into()
    }
}

#[pyfunction]
pub fn linear(py: Python, x: Any, weight: Any, bias: Option<Dense>) -> PyResult<Any> {
    computed(py, || {
        nn::Linear { weight: weight.0.into(), bias: bias.map(Into::into) }.forward(&x.0)
    })
}

#[pyfunction]
pub fn gcn_conv(
    py: Python,
    adjacency: Sparse,
    x: Any,
    weight: Dense,
    bias: Option<Dense>,
) -> PyResult<Any> {
    computed(py, || {
        nn::GcnConv { weight: weight.into(), bias: bias.map(Into::into) }
            .forward(&adjacency.0, &x.0)
    })
}

#[pyfunction]
pub fn sage_conv(
    py: Python,
    adjacency: Sparse,
    x: Any,
    weights: [Dense; 2],
    bias: Option<Dense>,
    aggregate: Named<sg::Aggregate>,
) -> PyResult<Any> {
    let [weight, root_weight] = weights.map(Into::into);
    computed(py, || {
        nn::SageConv { weight, root_weight, bias: bias.map(Into::into), aggregate: aggregate.0 }
            .forward(&adjacency.0, &x.0)
    })
}

#[pyfunction]
pub fn gat_conv(
    py: Python,
    adjacency: Sparse,
    x: Any,
    weights: [Dense; 3],
    bias: Option<Dense>,
    attention: Attention,
    seed: Option<Integer<u64>>,
) -> PyResult<Any> {
    let [weight, att_src, att_dst] = weights.map(Into::into);
    let layer = nn::GatConv {
        weight,
        att_src,
        att_dst,
        bias: bias.map(Into::into),
        options: attention.into(),
    };
    computed(py, || layer.forward(&adjacency.0, &x.0, seed.map(|seed| seed.0)))
}

#[pyfunction]
pub fn embedding(py: Python, items: Dense, weight: Dense) -> PyResult<Any> {
    computed(py, || nn::Embedding { weight: weight.into() }.forward(&items.0))
}

fn named_weights(weights: Vec<(String, Bound<PyAny>)>) -> PyResult<NamedWeights> {
    weights.into_iter().map(|(name, weight)| Ok((name, handle(&weight, "a layer")?))).collect()
}

#[pyfunction]
pub fn load_weights(
    py: Python,
    weights: Vec<(String, Bound<PyAny>)>,
    state: &Bound<PyAny>,
) -> PyResult<()> {
    let (weights, state) = (named_weights(weights)?, named_tensors(state)?);
    released(py, || weights.load_state_dict(&state))
}

#[pyfunction]
pub fn move_weights(
    py: Python,
    weights: Vec<(String, Bound<PyAny>)>,
    device: Named<sg::Device>,
) -> PyResult<()> {
    let weights = named_weights(weights)?;
    released(py, || weights.to(device.0).map(drop))
}

/// The square matrix with an entry of 1 in each place on its diagonal where none is stored.
#[pyfunction]
pub fn add_self_loops(py: Python, adjacency: Sparse) -> PyResult<Any> {
    computed(py, || nn::add_self_loops(&adjacency.0))
}

/// `D^-1/2 A D^-1/2`, after giving each node without a loop one of weight 1.
#[pyfunction]
#[pyo3(signature = (adjacency, self_loops = true))]
pub fn gcn_normalize(py: Python, adjacency: Sparse, self_loops: bool) -> PyResult<Any> {
    computed(py, || nn::gcn_normalize(&adjacency.0, self_loops))
}

/// Each row divided by its sum. A row that sums to 0 becomes zeros.
#[pyfunction]
pub fn normalize_rows(py: Python, x: Any) -> PyResult<Any> {
    computed(py, || nn::normalize_rows(&x.0))
}
