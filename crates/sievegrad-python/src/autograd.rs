//! Differentiation, for tensors of any format.

use std::cell::Cell;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sievegrad as sg;
use sievegrad::{AnyTensor, Differentiable};

use crate::convert::{Any, Integer};
use crate::error::{raise, released};
use crate::sparse::SparseTensor;
use crate::tensor::Tensor;

/// A list of tensors, or one alone.
pub struct Tensors(Vec<AnyTensor>);

impl FromPyObject<'_, '_> for Tensors {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_one = object.is_instance_of::<Tensor>()
            || object.is_instance_of::<SparseTensor>()
            || object.is_instance_of::<numpy::PyUntypedArray>();
        let listed = if is_one { vec![object.extract()?] } else { object.extract::<Vec<Any>>()? };
        Ok(Self(listed.into_iter().map(|any| any.0).collect()))
    }
}

impl Tensors {
    fn borrowed(&self) -> Vec<&AnyTensor> {
        self.0.iter().collect()
    }
}

pub fn backward(py: Python, output: AnyTensor, gradient: Option<Any>) -> PyResult<()> {
    released(py, || match gradient {
        Some(given) => output.values().backward_with(&output.values_of_gradient(&given.0)?),
        None => output.values().backward(),
    })
}

pub fn set_grad(leaf: AnyTensor, gradient: Option<Any>) -> PyResult<()> {
    let values = gradient.map(|given| leaf.values_of_gradient(&given.0)).transpose();
    values.and_then(|values| leaf.values().set_grad(values.as_ref())).map_err(raise)
}

/// The gradient of `outputs` for each of `inputs`, in its format, or None if it is unreachable.
///
/// `grad_outputs` may be left out if each output is one element. With `create_graph` the results
/// can be differentiated in turn.
#[pyfunction]
#[pyo3(signature = (outputs, inputs, grad_outputs = None, create_graph = false))]
pub fn grad(
    py: Python,
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Option<Tensors>,
    create_graph: bool,
) -> PyResult<Vec<Option<Any>>> {
    let seeds = grad_outputs.as_ref().map(Tensors::borrowed);
    let gradients = released(py, || {
        sg::grad(&outputs.borrowed(), &inputs.borrowed(), seeds.as_deref(), create_graph)
    })?;
    Ok(gradients.into_iter().map(|gradient| gradient.map(Any)).collect())
}

/// Compares the derivatives of `function(*inputs)`, up to `order`, with finite differences.
///
/// Returns True, or raises a ValueError that describes the first difference. Floats must be float64.
#[pyfunction]
#[pyo3(signature = (function, inputs, order = Integer(1), eps = 1e-6, atol = 1e-5, rtol = 1e-4), text_signature = "(function, inputs, order=1, eps=1e-6, atol=1e-5, rtol=1e-4)")]
pub fn gradcheck(
    function: &Bound<PyAny>,
    inputs: Tensors,
    order: Integer<usize>,
    eps: f64,
    atol: f64,
    rtol: f64,
) -> PyResult<bool> {
    let raised = Cell::new(None);
    let call = |arguments: &[AnyTensor]| {
        let output =
            function.call1(PyTuple::new(function.py(), arguments.iter().cloned().map(Any))?)?;
        if !output.is_instance_of::<Tensor>() && !output.is_instance_of::<SparseTensor>() {
            return Err(PyTypeError::new_err("gradcheck: the function must return one tensor"));
        }
        Ok(output.extract::<Any>()?.0)
    };
    let call_and_keep_exception = |arguments: &[AnyTensor]| {
        call(arguments).map_err(|exception| {
            raised.set(Some(exception));
            sg::Error::Invalid(String::new())
        })
    };
    let options = sg::GradCheck { order: order.0, eps, atol, rtol };
    match sg::gradcheck(call_and_keep_exception, &inputs.0, options) {
        Ok(()) => Ok(true),
        Err(error) => Err(raised.take().unwrap_or_else(|| raise(error))),
    }
}

/// Whether operations on this thread are recorded for differentiation.
#[pyfunction]
pub fn is_grad_enabled() -> bool {
    sg::is_grad_enabled()
}

/// Turns recording on or off for this thread, and returns what it was.
#[pyfunction]
pub fn set_grad_enabled(enabled: bool) -> bool {
    sg::set_grad_enabled(enabled)
}
