//! Differentiation, for tensors of any format.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use sievegrad as sg;
use sievegrad::{AnyTensor, Differentiable};

use crate::convert::{Any, Dense, Integer, computed, placed};
use crate::error::{calling_back, raise, released};
use crate::tensor::Base;

/// A list or a tuple of tensors, or one alone.
pub struct Tensors {
    all: Vec<AnyTensor>,
    is_one: bool,
}

fn is_sequence(object: &Bound<PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

impl FromPyObject<'_, '_> for Tensors {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_one = !is_sequence(&object);
        let listed = if is_one { vec![object.extract()?] } else { object.extract::<Vec<Any>>()? };
        Ok(Self { all: listed.into_iter().map(|any| any.0).collect(), is_one })
    }
}

impl Tensors {
    fn borrowed(&self) -> Vec<&AnyTensor> {
        self.all.iter().collect()
    }

    /// A result for each of these: alone if it came alone, and otherwise in a list.
    fn alike<'py, T: IntoPyObject<'py>>(
        &self,
        py: Python<'py>,
        results: impl IntoIterator<Item = T>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let list = Vec::from_iter(results).into_bound_py_any(py)?;
        if self.is_one { list.get_item(0) } else { Ok(list) }
    }
}

fn wrapped(tensors: impl IntoIterator<Item = impl Into<AnyTensor>>) -> Vec<Any> {
    tensors.into_iter().map(|tensor| Any(tensor.into())).collect()
}

/// Anything else, such as a NumPy array, would have left the graph.
fn returned_tensor(result: &Bound<PyAny>) -> PyResult<AnyTensor> {
    let not_a_tensor = |_| {
        PyTypeError::new_err(format!(
            "the function must return one tensor, not {}",
            result.get_type()
        ))
    };
    Ok(result.cast::<Base>().map_err(not_a_tensor)?.get().value())
}

fn call<'py>(
    py: Python<'py>,
    function: &Py<PyAny>,
    arguments: &[AnyTensor],
) -> PyResult<Bound<'py, PyAny>> {
    function.bind(py).call1(PyTuple::new(py, wrapped(arguments.to_vec()))?)
}

/// A Python function of tensors, as the library calls one.
fn of_tensors(function: Py<PyAny>) -> impl Fn(&[AnyTensor]) -> sg::Result<AnyTensor> {
    move |arguments| calling_back(|py| returned_tensor(&call(py, &function, arguments)?))
}

/// The gradient of `outputs` for each of `inputs`, in its format, or None if it is unreachable.
///
/// `grad_outputs` may be left out, or hold None, for an output of one element. With `create_graph`
/// the results can be differentiated in turn.
#[pyfunction]
#[pyo3(signature = (outputs, inputs, grad_outputs = None, create_graph = false))]
pub fn grad(
    py: Python,
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Option<&Bound<PyAny>>,
    create_graph: bool,
) -> PyResult<Vec<Option<Any>>> {
    let given = |seeds: &Bound<PyAny>| {
        if is_sequence(seeds) {
            seeds.extract::<Vec<Option<Any>>>()
        } else {
            Ok(vec![seeds.extract()?])
        }
    };
    let seeds = grad_outputs.map(given).transpose()?;
    let gradients = released(py, || {
        let or_one = |(number, seed): (usize, Option<Any>)| match (seed, outputs.all.get(number)) {
            (Some(seed), _) => Ok(seed.0),
            (None, Some(output)) if sg::Differentiable::values(output).size() == 1 => {
                output.map_values(|values| values.full_like(1.0))
            }
            _ => Err(sg::Error::Shape(format!(
                "grad: output {number} is not one element, and needs its gradient given"
            ))),
        };
        let seeds = seeds
            .map(|seeds| seeds.into_iter().enumerate().map(or_one).collect::<sg::Result<Vec<_>>>())
            .transpose()?;
        sg::grad(
            &outputs.borrowed(),
            &inputs.borrowed(),
            seeds.as_ref().map(Vec::from_iter).as_deref(),
            create_graph,
        )
    })?;
    Ok(gradients.into_iter().map(|gradient| gradient.map(Any)).collect())
}

/// Compares the derivatives of `function(*inputs)`, up to `order`, with finite differences.
///
/// Returns True, or raises a ValueError that describes the first difference. Floats must be float64.
#[pyfunction]
#[pyo3(signature = (function, inputs, order = Integer(1), eps = 1e-6, atol = 1e-5, rtol = 1e-4), text_signature = "(function, inputs, order=1, eps=1e-6, atol=1e-5, rtol=1e-4)")]
pub fn gradcheck(
    function: Py<PyAny>,
    inputs: Tensors,
    order: Integer<usize>,
    eps: f64,
    atol: f64,
    rtol: f64,
) -> PyResult<bool> {
    sg::gradcheck(
        of_tensors(function),
        &inputs.all,
        sg::GradCheck { order: order.0, eps, atol, rtol },
    )
    .map(|()| true)
    .map_err(raise)
}

/// `function(*inputs)`, and the inputs' gradients when the output's is `v`.
#[pyfunction]
#[pyo3(signature = (function, inputs, v = None))]
pub fn vjp(
    py: Python<'_>,
    function: Py<PyAny>,
    inputs: Tensors,
    v: Option<Any>,
) -> PyResult<(Any, Bound<'_, PyAny>)> {
    let (output, gradients) =
        released(py, || sg::vjp(of_tensors(function), &inputs.all, v.as_ref().map(|v| &v.0)))?;
    Ok((Any(output), inputs.alike(py, wrapped(gradients))?))
}

/// `function(*inputs)`, and how fast it changes as the inputs move along `v`.
#[pyfunction]
pub fn jvp(py: Python, function: Py<PyAny>, inputs: Tensors, v: Tensors) -> PyResult<(Any, Any)> {
    released(py, || sg::jvp(of_tensors(function), &inputs.all, &v.all))
        .map(|(output, change)| (Any(output), Any(change)))
}

/// `function(*inputs)`, which is one element, and its Hessian times `v`.
#[pyfunction]
pub fn hvp(
    py: Python<'_>,
    function: Py<PyAny>,
    inputs: Tensors,
    v: Tensors,
) -> PyResult<(Any, Bound<'_, PyAny>)> {
    let (output, products) = released(py, || sg::hvp(of_tensors(function), &inputs.all, &v.all))?;
    Ok((Any(output), inputs.alike(py, wrapped(products))?))
}

/// For each input, a dense tensor with the output's axes and then the input's. A sparse tensor
/// counts as its values.
#[pyfunction]
pub fn jacobian(
    py: Python<'_>,
    function: Py<PyAny>,
    inputs: Tensors,
) -> PyResult<Bound<'_, PyAny>> {
    inputs.alike(py, wrapped(released(py, || sg::jacobian(of_tensors(function), &inputs.all))?))
}

/// For each pair of inputs, the second derivatives of a one-element function, as `jacobian`.
#[pyfunction]
pub fn hessian(py: Python<'_>, function: Py<PyAny>, inputs: Tensors) -> PyResult<Bound<'_, PyAny>> {
    let rows = released(py, || sg::hessian(of_tensors(function), &inputs.all))?;
    inputs.alike(
        py,
        rows.into_iter().map(|row| inputs.alike(py, wrapped(row))).collect::<PyResult<Vec<_>>>()?,
    )
}

/// `function(*args)`, keeping none of its inner results: the backward pass runs it again, with the
/// same dropout masks. It returns a tensor, or a tuple of them.
#[pyfunction]
#[pyo3(signature = (function, *args))]
pub fn checkpoint<'py>(
    py: Python<'py>,
    function: Py<PyAny>,
    args: Vec<Bound<PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    // A tensor is kept as it is now, whatever is done to it in place afterwards.
    let keep = |argument: Bound<PyAny>| {
        argument
            .cast::<Base>()
            .map(|tensor| tensor.get().value())
            .map_err(|_| Arc::new(argument.clone().unbind()))
    };
    let (arguments, gave_several): (Vec<_>, _) =
        (args.into_iter().map(keep).collect(), Arc::new(AtomicBool::new(false)));
    let several = gave_several.clone();
    let run = move |arguments: &[Result<AnyTensor, Arc<Py<PyAny>>>]| {
        calling_back(|py| {
            let restore = |kept: &Result<AnyTensor, Arc<Py<PyAny>>>| {
                kept.clone().map_or_else(
                    |other| Ok(other.clone_ref(py)),
                    |tensor| Any(tensor).into_py_any(py),
                )
            };
            let result = function.bind(py).call1(PyTuple::new(
                py,
                arguments.iter().map(restore).collect::<PyResult<Vec<_>>>()?,
            )?)?;
            several.store(is_sequence(&result), Relaxed);
            if is_sequence(&result) {
                result.try_iter()?.map(|item| returned_tensor(&item?)).collect()
            } else {
                Ok(vec![returned_tensor(&result)?])
            }
        })
    };
    let outputs = PyTuple::new(py, wrapped(sg::checkpoint(run, &arguments).map_err(raise)?))?;
    if gave_several.load(Relaxed) { Ok(outputs.into_any()) } else { outputs.get_item(0) }
}

struct PythonOp {
    forward: Py<PyAny>,
    backward: Py<PyAny>,
}

impl sg::CustomOp for PythonOp {
    fn forward(&self, inputs: &[AnyTensor]) -> sg::Result<AnyTensor> {
        calling_back(|py| {
            let device = || inputs.first().map(|input| input.values().device()).unwrap_or_default();
            Ok(placed(&call(py, &self.forward, inputs)?, device)?.extract::<Any>()?.0)
        })
    }

    fn backward(
        &self,
        gradient: &AnyTensor,
        inputs: &[AnyTensor],
        output: &AnyTensor,
    ) -> sg::Result<Vec<Option<AnyTensor>>> {
        calling_back(|py| {
            let result =
                call(py, &self.backward, &[&[gradient.clone(), output.clone()], inputs].concat())?;
            let gradients = if is_sequence(&result) { result.extract()? } else { vec![result] };
            let read = |given| {
                let given: Option<Any> = placed(given, || gradient.values().device())?.extract()?;
                Ok(given.map(|given| given.0))
            };
            gradients.iter().map(read).collect()
        })
    }
}

#[pyfunction]
pub fn apply_custom_op(
    py: Python,
    forward: Py<PyAny>,
    backward: Py<PyAny>,
    inputs: Tensors,
) -> PyResult<Any> {
    computed(py, || sg::custom_op(PythonOp { forward, backward }, &inputs.all))
}

#[pyfunction]
pub fn apply_activation(
    py: Python,
    function: Py<PyAny>,
    derivative: Py<PyAny>,
    x: Any,
) -> PyResult<Any> {
    let elementwise = |function: Py<PyAny>| {
        let function = Arc::new(function);
        move |x: &sg::Tensor| {
            calling_back(|py| {
                Ok(placed(&call(py, &function, &[x.clone().into()])?, || x.device())?
                    .extract::<Dense>()?
                    .0)
            })
        }
    };
    let (function, derivative) = (elementwise(function), elementwise(derivative));
    computed(py, || {
        x.0.map("this activation", |values| {
            sg::activation(values, function.clone(), derivative.clone())
        })
    })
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
