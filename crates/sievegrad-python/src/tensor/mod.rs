//! The tensor classes. All that dense and sparse tensors share is on their base class.

mod dense;
mod math;
mod operators;
mod shape;
mod sparse;

use std::sync::{PoisonError, RwLock};

pub use dense::{Tensor, from_bytes};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sievegrad as sg;
use sievegrad::Differentiable;
use sievegrad::nn::Weight;
pub use sparse::SparseTensor;

use crate::convert::{Any, DType, Integer, Named, computed, exchange, placed};
use crate::error::{raise, released};

/// What `Tensor` and `SparseTensor` have in common.
#[pyclass(frozen, subclass, name = "TensorBase", module = "sievegrad")]
pub struct Base(RwLock<Weight>);

/// The Python object for a handle.
pub fn wrap(py: Python<'_>, weight: Weight) -> PyResult<Bound<'_, PyAny>> {
    let (is_sparse, base) =
        (weight.pattern().is_some(), PyClassInitializer::from(Base::new(weight)));
    match is_sparse {
        true => Bound::new(py, base.add_subclass(SparseTensor))?.into_bound_py_any(py),
        false => Bound::new(py, base.add_subclass(Tensor))?.into_bound_py_any(py),
    }
}

/// The handle of a tensor that `role` needs.
pub fn handle(object: &Bound<PyAny>, role: &str) -> PyResult<Weight> {
    let not_a_tensor =
        |_| PyTypeError::new_err(format!("{role} takes tensors, not {}", object.get_type()));
    Ok(object.cast::<Base>().map_err(not_a_tensor)?.get().weight())
}

impl Base {
    fn new(weight: Weight) -> Self {
        Self(RwLock::new(weight))
    }

    pub fn weight(&self) -> Weight {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn value(&self) -> sg::AnyTensor {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get()
    }

    /// An argument, on this tensor's device if it is an array or a list.
    fn beside<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        placed(object, || self.value().values().device())
    }

    fn change(&self, change: impl FnOnce(&mut Weight) -> sg::Result<()>) -> PyResult<()> {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner)).map_err(raise)
    }

    fn apply<T: Into<sg::AnyTensor> + Send>(
        &self,
        py: Python,
        op: impl FnOnce(&sg::AnyTensor) -> sg::Result<T> + Send,
    ) -> PyResult<Any> {
        computed(py, || op(&self.value()))
    }
}

#[pymethods]
impl Base {
    /// Makes `array @ tensor` and the like come here.
    #[classattr]
    fn __array_priority__() -> f64 {
        1000.0
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.value().shape())
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.value().shape().len()
    }

    /// The bytes of the values, and of a sparse format's indices.
    #[getter]
    fn nbytes(&self) -> usize {
        let weight = self.weight();
        weight.values().get().nbytes() + weight.pattern().map_or(0, sg::Pattern::nbytes)
    }

    /// A NumPy dtype, or `sievegrad.bfloat16`.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.value().dtype() {
            sg::DType::BF16 => exchange(py, "bfloat16"),
            dtype => numpy::PyArrayDescr::new(py, dtype.name()).map(Bound::into_any),
        }
    }

    #[getter]
    fn device(&self) -> String {
        self.value().values().device().to_string()
    }

    /// The tensor on a device such as "cpu" or "cuda:0".
    fn to(&self, py: Python, device: Named<sg::Device>) -> PyResult<Any> {
        self.apply(py, |x| x.to(device.0))
    }

    /// The GPU memory that it holds now: values, indices, their padding, and cached plans.
    #[getter]
    fn device_nbytes(&self) -> usize {
        self.value().device_nbytes()
    }

    /// The memory that moving it to a device takes there.
    fn nbytes_on(&self, py: Python, device: Named<sg::Device>) -> PyResult<usize> {
        released(py, || self.value().nbytes_on(device.0))
    }

    /// Raises MemoryError if `nbytes_on` is more than `budget`, or than a GPU has left.
    #[pyo3(signature = (device, budget = None))]
    fn check_fits(
        &self,
        py: Python,
        device: Named<sg::Device>,
        budget: Option<Integer<usize>>,
    ) -> PyResult<()> {
        released(py, || self.value().check_fits(device.0, budget.map(|bytes| bytes.0)))
    }

    /// The tensor with another element type.
    fn astype(&self, py: Python, dtype: DType) -> PyResult<Any> {
        self.apply(py, |x| x.to_dtype(dtype.0))
    }

    /// The tensor with all of its zeros written out.
    fn to_dense(&self, py: Python) -> PyResult<Any> {
        self.apply(py, sg::AnyTensor::to_dense)
    }

    #[getter]
    fn requires_grad(&self) -> bool {
        self.value().values().requires_grad()
    }

    #[setter]
    fn set_requires_grad(&self, required: bool) -> PyResult<()> {
        self.change(|weight| weight.set_requires_grad(required))
    }

    /// Makes this tensor collect gradients, or stop, and returns it.
    #[pyo3(signature = (requires_grad = true))]
    fn requires_grad_(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<Bound<'_, Self>> {
        this.get().set_requires_grad(requires_grad).map(|()| this)
    }

    #[getter]
    fn is_leaf(&self) -> bool {
        self.value().values().is_leaf()
    }

    /// What `backward` has accumulated in this leaf, in its format. It can be set, or cleared with None.
    #[getter]
    fn grad<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.weight().grad().map_err(raise)?.map(|gradient| wrap(py, gradient)).transpose()
    }

    #[setter]
    fn set_grad(&self, gradient: &Bound<PyAny>) -> PyResult<()> {
        let gradient: Option<Any> = self.beside(gradient)?.extract()?;
        self.weight().set_grad(gradient.map(|given| given.0).as_ref()).map_err(raise)
    }

    /// The same elements, without their history.
    fn detach(&self) -> Any {
        Any(self.value().detach())
    }

    /// Adds this tensor's gradient to every leaf behind it. `gradient` may have any format, and only
    /// one element needs none.
    #[pyo3(signature = (gradient = None))]
    fn backward(&self, py: Python, gradient: Option<&Bound<PyAny>>) -> PyResult<()> {
        let gradient = gradient.map(|given| self.beside(given)?.extract::<Any>()).transpose()?;
        let output = self.value();
        released(py, || match gradient {
            Some(given) => output.values().backward_with(&output.values_of_gradient(&given.0)?),
            None => output.values().backward(),
        })
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "reduce")?.call1((this,))
    }

    fn __repr__(&self) -> String {
        match self.value() {
            sg::AnyTensor::Dense(dense) => format!("{dense:?}"),
            sg::AnyTensor::Sparse(sparse) => format!("{sparse:?}"),
        }
    }
}
