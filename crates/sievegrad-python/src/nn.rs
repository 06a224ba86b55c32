//! `sievegrad.nn`, and the generator that layers draw from.

use std::hash::{BuildHasher, RandomState};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use sievegrad as sg;
use sievegrad::Differentiable;
use sievegrad::nn::{self, Parameter};

use crate::convert::{Any, DType, Dense, Integer, Shape, exchange, handle};
use crate::error::{raise, released};
use crate::sparse::SparseTensor;
use crate::tensor::{Tensor, assign};

/// A source of initial weights and of dropout seeds. The same seed gives the same run.
#[pyclass(module = "sievegrad")]
pub struct Rng(sg::Rng);

#[pymethods]
impl Rng {
    /// Without a seed, every run differs.
    #[new]
    #[pyo3(signature = (seed = None))]
    fn new(seed: Option<Integer<u64>>) -> Self {
        Self(sg::Rng::new(seed.map_or_else(|| RandomState::new().hash_one(()), |seed| seed.0)))
    }

    /// A fresh seed, such as `dropout` takes.
    fn seed(&mut self) -> u64 {
        self.0.seed()
    }

    /// A tensor of values spread evenly from `low` to `high`.
    #[pyo3(signature = (shape, low = 0.0, high = 1.0, dtype = None))]
    fn uniform(
        &mut self,
        shape: Shape,
        low: f64,
        high: f64,
        dtype: Option<DType>,
    ) -> PyResult<Tensor> {
        self.0.uniform(shape.0, low, high, or_f32(dtype)).map(Tensor::from).map_err(raise)
    }
}

fn or_f32(dtype: Option<DType>) -> sg::DType {
    dtype.map_or(sg::DType::F32, |dtype| dtype.0)
}

fn draw<T>(rng: Option<&mut Rng>, make: impl FnOnce(&mut sg::Rng) -> sg::Result<T>) -> PyResult<T> {
    make(&mut rng.unwrap_or(&mut Rng::new(None)).0).map_err(raise)
}

/// The parameters for a user's weight, whose axis `outputs` the bias must match.
fn adopt(
    weight: &Bound<PyAny>,
    bias: Option<&Bound<PyAny>>,
    outputs: usize,
) -> PyResult<(Parameter, Option<Parameter>)> {
    let shape = weight.extract::<Any>()?.0.shape();
    let bias_shape =
        bias.map(|bias| bias.extract::<Dense>()).transpose()?.map(|bias| bias.0.shape().to_vec());
    if shape.len() != 2 || bias_shape.as_ref().is_some_and(|bias| bias[..] != [shape[outputs]]) {
        let bias =
            bias_shape.map(|shape| format!(" with a bias of shape {shape:?}")).unwrap_or_default();
        return Err(PyValueError::new_err(format!(
            "a weight of shape {shape:?}{bias} makes no layer"
        )));
    }
    let parameter = |given: &Bound<PyAny>| match handle(given)
        .filter(|own| own.get().requires_grad() && own.get().is_leaf())
    {
        Some(shared) => Ok(shared),
        None => Parameter::new(given.extract::<Any>()?.0.values()).map_err(raise),
    };
    Ok((parameter(weight)?, bias.map(parameter).transpose()?))
}

fn handles(parameters: Vec<Parameter>) -> Vec<Tensor> {
    parameters.into_iter().map(Tensor).collect()
}

/// `x @ weight.T + bias`, with a dense or a sparse weight.
#[pyclass(frozen, module = "sievegrad.nn")]
pub struct Linear(nn::Linear);

#[pymethods]
impl Linear {
    #[new]
    #[pyo3(signature = (in_features, out_features, bias = true, *, dtype = None, rng = None))]
    fn new(
        in_features: Integer<usize>,
        out_features: Integer<usize>,
        bias: bool,
        dtype: Option<DType>,
        rng: Option<&mut Rng>,
    ) -> PyResult<Self> {
        let mut layer =
            draw(rng, |rng| nn::Linear::new(in_features.0, out_features.0, or_f32(dtype), rng))?;
        layer.bias.take_if(|_| !bias);
        Ok(Self(layer))
    }

    /// A layer around an (out_features, in_features) weight. Of a sparse one, the stored entries learn.
    ///
    /// A leaf that requires gradients is shared, and anything else is copied to a new one.
    #[classmethod]
    #[pyo3(signature = (weight, bias = None))]
    fn from_weights(
        _class: &Bound<PyType>,
        weight: &Bound<PyAny>,
        bias: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        let pattern =
            weight.cast::<SparseTensor>().ok().map(|sparse| sparse.get().value().pattern().clone());
        let (weight, bias) = adopt(weight, bias, 0)?;
        Ok(Self(nn::Linear { weight, pattern, bias }))
    }

    /// (out_features, in_features)
    #[getter]
    fn weight(&self, py: Python) -> PyResult<Py<PyAny>> {
        match &self.0.pattern {
            Some(pattern) => SparseTensor::sharing(pattern, self.0.weight.clone()).into_py_any(py),
            None => Tensor(self.0.weight.clone()).into_py_any(py),
        }
    }

    #[getter]
    fn bias(&self) -> Option<Tensor> {
        self.0.bias.clone().map(Tensor)
    }

    #[setter]
    fn set_weight(&self, given: &Bound<PyAny>) -> PyResult<()> {
        assign(&self.0.weight, given)
    }

    #[setter]
    fn set_bias(&self, given: &Bound<PyAny>) -> PyResult<()> {
        assign(
            self.0.bias.as_ref().ok_or_else(|| PyTypeError::new_err("this layer has no bias"))?,
            given,
        )
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "reduce_layer")?.call1((this,))
    }

    fn parameters(&self) -> Vec<Tensor> {
        handles(self.0.parameters())
    }

    fn __call__(&self, py: Python, x: Any) -> PyResult<Tensor> {
        released(py, || self.0.forward(&x.0)).map(Tensor::from)
    }
}

/// `adjacency @ x @ weight + bias`, where `gcn_normalize` has prepared the adjacency.
#[pyclass(frozen, name = "GCNConv", module = "sievegrad.nn")]
pub struct GcnConv(nn::GcnConv);

#[pymethods]
impl GcnConv {
    #[new]
    #[pyo3(signature = (in_features, out_features, bias = true, *, dtype = None, rng = None))]
    fn new(
        in_features: Integer<usize>,
        out_features: Integer<usize>,
        bias: bool,
        dtype: Option<DType>,
        rng: Option<&mut Rng>,
    ) -> PyResult<Self> {
        let mut layer =
            draw(rng, |rng| nn::GcnConv::new(in_features.0, out_features.0, or_f32(dtype), rng))?;
        layer.bias.take_if(|_| !bias);
        Ok(Self(layer))
    }

    /// A layer around a dense (in_features, out_features) weight, as `Linear.from_weights`.
    #[classmethod]
    #[pyo3(signature = (weight, bias = None))]
    fn from_weights(
        _class: &Bound<PyType>,
        weight: &Bound<PyAny>,
        bias: Option<&Bound<PyAny>>,
    ) -> PyResult<Self> {
        weight.extract::<Dense>()?;
        let (weight, bias) = adopt(weight, bias, 1)?;
        Ok(Self(nn::GcnConv { weight, bias }))
    }

    /// (in_features, out_features)
    #[getter]
    fn weight(&self) -> Tensor {
        Tensor(self.0.weight.clone())
    }

    #[getter]
    fn bias(&self) -> Option<Tensor> {
        self.0.bias.clone().map(Tensor)
    }

    #[setter]
    fn set_weight(&self, given: &Bound<PyAny>) -> PyResult<()> {
        assign(&self.0.weight, given)
    }

    #[setter]
    fn set_bias(&self, given: &Bound<PyAny>) -> PyResult<()> {
        assign(
            self.0.bias.as_ref().ok_or_else(|| PyTypeError::new_err("this layer has no bias"))?,
            given,
        )
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "reduce_layer")?.call1((this,))
    }

    fn parameters(&self) -> Vec<Tensor> {
        handles(self.0.parameters())
    }

    fn __call__(&self, py: Python, adjacency: &SparseTensor, x: Any) -> PyResult<Tensor> {
        released(py, || self.0.forward(&adjacency.value(), &x.0)).map(Tensor::from)
    }
}

/// `D^-1/2 A D^-1/2`, after giving each node without a loop one of weight 1.
#[pyfunction]
#[pyo3(signature = (adjacency, self_loops = true))]
pub fn gcn_normalize(
    py: Python,
    adjacency: &SparseTensor,
    self_loops: bool,
) -> PyResult<SparseTensor> {
    released(py, || nn::gcn_normalize(&adjacency.value(), self_loops)).map(SparseTensor::from)
}

/// Each row divided by its sum. A row that sums to 0 becomes zeros.
#[pyfunction]
pub fn normalize_rows(py: Python, x: Any) -> PyResult<Any> {
    released(py, || nn::normalize_rows(&x.0)).map(Any)
}
