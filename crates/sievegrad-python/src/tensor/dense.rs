//! What only dense tensors have.

use numpy::{PyArrayDyn, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use sievegrad as sg;
use sievegrad::nn::Parameter;

use super::Base;
use super::shape::index_list;
use crate::convert::{Any, Dense, Integer, Integers, Named, axes, computed};
use crate::error::{raise, released};

/// A dense array that remembers how it was computed. Make one with `sievegrad.tensor`.
#[pyclass(frozen, extends = Base, module = "sievegrad")]
pub struct Tensor;

type This<'py> = Bound<'py, Tensor>;

/// A copy of row-major `data`.
#[pyfunction]
pub fn from_bytes(
    py: Python,
    data: PyReadonlyArray1<u8>,
    shape: Vec<usize>,
    dtype: Named<sg::DType>,
) -> PyResult<Any> {
    let bytes = data.as_slice()?;
    computed(py, || sg::Tensor::from_bytes(bytes, shape, dtype.0))
}

fn parameter(this: &This) -> Parameter {
    this.as_super().get().weight().values().clone()
}

fn apply(
    this: &This,
    op: impl FnOnce(&sg::Tensor) -> sg::Result<sg::Tensor> + Send,
) -> PyResult<Any> {
    let value = parameter(this).get();
    computed(this.py(), || op(&value))
}

fn array_of<'py, T: sg::Element + numpy::Element>(
    py: Python<'py>,
    value: &sg::Tensor,
) -> PyResult<Bound<'py, PyAny>> {
    // NumPy allocates, so that its limits on rank and memory raise its own errors.
    let array = py.import("numpy")?.call_method1("zeros", (value.shape(), T::DTYPE.name()))?;
    let mut writable = array.cast::<PyArrayDyn<T>>()?.readwrite();
    let elements = writable.as_slice_mut()?;
    released(py, || value.copy_to(elements))?;
    Ok(array)
}

#[pymethods]
impl Tensor {
    #[getter]
    fn size(this: &Bound<Self>) -> usize {
        parameter(this).get().size()
    }

    /// A copy of the elements, which is yours to write to. bfloat16 comes as float32.
    fn numpy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, value) = (this.py(), &parameter(this).get());
        match value.dtype() {
            sg::DType::Bool => array_of::<bool>(py, value),
            sg::DType::I32 => array_of::<i32>(py, value),
            sg::DType::I64 => array_of::<i64>(py, value),
            sg::DType::F16 => array_of::<sg::f16>(py, value),
            sg::DType::F64 => array_of::<f64>(py, value),
            _ => array_of::<f32>(py, value),
        }
    }

    /// The only element, as a Python number.
    fn item<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let value = parameter(this).get();
        if value.size() != 1 {
            return Err(PyValueError::new_err(format!(
                "shape {:?} is not one element",
                value.shape()
            )));
        }
        Self::numpy(this)?.call_method0("item")
    }

    /// The elements as nested lists.
    fn tolist<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::numpy(this)?.call_method0("tolist")
    }

    /// Gives this parameter, or gradient, new elements off the graph, and returns it.
    fn copy_<'py>(this: Bound<'py, Self>, values: &Bound<PyAny>) -> PyResult<Bound<'py, Self>> {
        let values: Dense = this.as_super().get().beside(values)?.extract()?;
        if !parameter(&this).is_trained() {
            let why = "copy_ is for leaves that require gradients, and their gradients: other tensors are not views";
            return Err(PyValueError::new_err(why));
        }
        parameter(&this).set(&values.0).map_err(raise).map(|()| this)
    }

    /// Makes this table's gradient sparse, holding only the rows that were indexed, and returns it.
    fn requires_row_grad_(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        parameter(&this).require_row_grad().map_err(raise).map(|()| this)
    }

    #[getter]
    fn keeps_row_grad(this: &Bound<Self>) -> bool {
        parameter(this).get().keeps_row_grad()
    }

    #[pyo3(signature = (axis = None, keepdims = false))]
    fn prod(this: &Bound<Self>, axis: Option<Integers>, keepdims: bool) -> PyResult<Any> {
        apply(this, |x| x.prod(axes(axis, keepdims)))
    }

    /// A matrix's diagonal, `k` places above the main one, or the square matrix with a vector there.
    #[pyo3(signature = (k = Integer(0)), text_signature = "($self, k=0)")]
    fn diag(this: &Bound<Self>, k: Integer<isize>) -> PyResult<Any> {
        apply(this, |x| x.diag(k.0))
    }

    /// The given rows: integers of any shape, or one bool per row.
    fn gather(this: &Bound<Self>, rows: &Bound<PyAny>) -> PyResult<Any> {
        let rows = index_list(rows)?;
        apply(this, |x| x.gather(&rows))
    }

    /// `count` rows of zeros, with each row i of this tensor added to row `rows[i]`.
    fn scatter_add(
        this: &Bound<Self>,
        rows: &Bound<PyAny>,
        count: Integer<usize>,
    ) -> PyResult<Any> {
        let rows = index_list(rows)?;
        apply(this, |x| x.scatter_add(&rows, count.0))
    }

    fn __bool__(this: &Bound<Self>) -> PyResult<bool> {
        Self::item(this)?.is_truthy()
    }

    fn __float__(this: &Bound<Self>) -> PyResult<f64> {
        Self::item(this)?.extract()
    }

    fn __int__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::item(this)?.call_method0("__int__")
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(
                "a tensor shares no memory with NumPy; it must be copied",
            ));
        }
        if parameter(this).get().requires_grad() && sg::is_grad_enabled() {
            return Err(PyTypeError::new_err(
                "NumPy would lose this tensor's gradient; use its numpy or detach method",
            ));
        }
        let options = PyDict::new(this.py());
        options.set_item("dtype", dtype)?;
        this.py().import("numpy")?.call_method("asarray", (Self::numpy(this)?,), Some(&options))
    }

    fn __format__<'py>(this: &Bound<'py, Self>, spec: &str) -> PyResult<Bound<'py, PyAny>> {
        match spec {
            "" => Ok(this.repr()?.into_any()),
            _ => Self::item(this)?.call_method1("__format__", (spec,)),
        }
    }
}
