//! `sievegrad.SparseTensor`

use std::sync::{PoisonError, RwLock};

use numpy::PyReadonlyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sievegrad as sg;
use sievegrad::nn::Parameter;

use crate::convert::{
    Any, DType, Dense, Integer, Integers, Operand, Shape, axes, exchange, needs_dense, numpy_dtype,
};
use crate::error::{raise, released};
use crate::pattern::Pattern;
use crate::tensor::{Tensor, assign};

/// A matrix whose absent entries are zero: a pattern plus values. Its gradient has its pattern.
#[pyclass(frozen, module = "sievegrad")]
pub struct SparseTensor {
    pattern: sg::Pattern,
    values: RwLock<Parameter>,
}

impl From<sg::SparseTensor> for SparseTensor {
    fn from(sparse: sg::SparseTensor) -> Self {
        Self::sharing(sparse.pattern(), sparse.values().clone().into())
    }
}

impl SparseTensor {
    /// `values` has one element per entry, which no update of a parameter can change.
    pub fn sharing(pattern: &sg::Pattern, values: Parameter) -> Self {
        Self { pattern: pattern.clone(), values: RwLock::new(values) }
    }

    pub fn parameter(&self) -> Parameter {
        self.values.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn value(&self) -> sg::SparseTensor {
        sg::SparseTensor::new(&self.pattern, &self.parameter().get())
            .expect("a parameter keeps its shape")
    }

    fn apply(
        &self,
        py: Python,
        op: impl FnOnce(&sg::SparseTensor) -> sg::Result<sg::SparseTensor> + Send,
    ) -> PyResult<Self> {
        released(py, || op(&self.value())).map(Self::from)
    }
}

#[pymethods]
impl SparseTensor {
    /// `values` at the entries of `pattern`. A Tensor is shared, so training it trains this.
    #[new]
    fn new(pattern: &Pattern, values: &Bound<PyAny>) -> PyResult<Self> {
        let values = match values.cast::<Tensor>() {
            Ok(tensor) => tensor.get().0.clone(),
            Err(_) => values.extract::<Dense>()?.0.into(),
        };
        sg::SparseTensor::new(&pattern.0, &values.get()).map_err(raise)?;
        Ok(Self::sharing(&pattern.0, values))
    }

    /// Makes `array @ sparse` and the like come here.
    #[classattr]
    fn __array_priority__() -> f64 {
        1000.0
    }

    /// The same pattern and cached plans with other values, in constant time.
    fn with_values(&self, values: &Bound<PyAny>) -> PyResult<Self> {
        Self::new(&self.pattern(), values)
    }

    /// `function` of the stored values alone, on the same pattern.
    fn map_values(&self, function: &Bound<PyAny>) -> PyResult<Self> {
        self.with_values(&function.call1((self.values(),))?)
    }

    /// The stored values, in the format's order and on the autograd graph.
    #[getter]
    fn values(&self) -> Tensor {
        Tensor(self.parameter())
    }

    #[setter]
    fn set_values(&self, given: &Bound<PyAny>) -> PyResult<()> {
        assign(&self.parameter(), given)
    }

    #[getter]
    fn pattern(&self) -> Pattern {
        Pattern(self.pattern.clone())
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.pattern().shape()
    }

    #[getter]
    fn ndim(&self) -> usize {
        self.pattern.shape().len()
    }

    #[getter]
    fn nnz(&self) -> usize {
        self.pattern.nnz()
    }

    /// "coo", "csr" or "csc"
    #[getter]
    fn format(&self) -> String {
        self.pattern().format()
    }

    /// The bytes of the values and the format's indices.
    #[getter]
    fn nbytes(&self) -> usize {
        self.value().nbytes()
    }

    /// The bytes of cached transposes and plans.
    #[getter]
    fn plan_nbytes(&self) -> usize {
        self.value().plan_nbytes()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, numpy::PyArrayDescr>> {
        numpy_dtype(py, self.value().dtype())
    }

    #[getter]
    fn device(&self) -> String {
        self.value().device().to_string()
    }

    #[getter]
    fn requires_grad(&self) -> bool {
        self.value().requires_grad()
    }

    #[setter]
    fn set_requires_grad(&self, required: bool) -> PyResult<()> {
        let mut values = self.values.write().unwrap_or_else(PoisonError::into_inner);
        if values.get().requires_grad() != required {
            // Others that share the values keep them as they are.
            let own = Parameter::from(values.get());
            own.set_requires_grad(required).map_err(raise)?;
            *values = own;
        }
        Ok(())
    }

    /// Makes this tensor collect gradients, or stop, and returns it.
    #[pyo3(signature = (requires_grad = true))]
    fn requires_grad_(this: Bound<'_, Self>, requires_grad: bool) -> PyResult<Bound<'_, Self>> {
        this.get().set_requires_grad(requires_grad).map(|()| this)
    }

    #[getter]
    fn is_leaf(&self) -> bool {
        self.value().is_leaf()
    }

    /// What `backward` has accumulated in this leaf, on its pattern. It can be set, or cleared.
    #[getter]
    fn grad(&self) -> Option<Self> {
        Some(Self::sharing(&self.pattern, self.parameter().grad()?))
    }

    #[setter]
    fn set_grad(&self, gradient: Option<Any>) -> PyResult<()> {
        crate::autograd::set_grad(self.value().into(), gradient)
    }

    /// The same entries, without their history.
    fn detach(&self) -> Self {
        self.value().detach().into()
    }

    /// Adds this tensor's gradient to every leaf behind it. `gradient` may have any format.
    #[pyo3(signature = (gradient = None))]
    fn backward(&self, py: Python, gradient: Option<Any>) -> PyResult<()> {
        crate::autograd::backward(py, self.value().into(), gradient)
    }

    /// The transpose. CSR becomes CSC and back in constant time; COO stays COO.
    #[getter(T)]
    fn transposed(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::t)
    }

    fn to_coo(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::to_coo)
    }

    fn to_csr(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::to_csr)
    }

    fn to_csc(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::to_csc)
    }

    fn to_dense(&self, py: Python) -> PyResult<Tensor> {
        released(py, || self.value().to_dense()).map(Tensor::from)
    }

    /// A copy as the SciPy array of the same format.
    fn to_scipy<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "to_scipy")?.call1((this,))
    }

    /// The tensor on a device such as "cpu" or "cuda:0".
    fn to(&self, py: Python, device: &str) -> PyResult<Self> {
        self.apply(py, |a| a.to(device.parse()?))
    }

    /// The tensor with another element type.
    fn astype(&self, py: Python, dtype: DType) -> PyResult<Self> {
        self.apply(py, |a| a.to_dtype(dtype.0))
    }

    /// The dense sum.
    #[pyo3(signature = (axis = None, keepdims = false))]
    fn sum(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Tensor> {
        released(py, || self.value().sum(axes(axis, keepdims))).map(Tensor::from)
    }

    /// Dropout of the stored values. Dropped entries stay stored, as zeros.
    fn dropout(&self, py: Python, rate: f64, seed: Integer<u64>) -> PyResult<Self> {
        self.apply(py, |a| a.dropout(rate, seed.0))
    }

    /// Always an error, because exp(0) is not 0.
    fn exp(&self) -> PyResult<()> {
        Err(needs_dense("exp of a sparse tensor is not sparse"))
    }

    /// Always an error, because log(0) is not 0.
    fn log(&self) -> PyResult<()> {
        Err(needs_dense("log of a sparse tensor is not sparse"))
    }

    /// Always an error, because sigmoid(0) is not 0.
    fn sigmoid(&self) -> PyResult<()> {
        Err(needs_dense("sigmoid of a sparse tensor is not sparse"))
    }

    #[pyo3(signature = (*_args, **_options))]
    fn __array__(&self, _args: &Bound<PyAny>, _options: Option<&Bound<PyAny>>) -> PyResult<()> {
        Err(needs_dense("NumPy takes no sparse tensor"))
    }

    fn __bool__(&self) -> PyResult<bool> {
        Err(needs_dense("a sparse tensor is neither true nor false"))
    }

    fn __richcmp__(
        &self,
        other: &Bound<PyAny>,
        _op: pyo3::pyclass::CompareOp,
    ) -> PyResult<Py<PyAny>> {
        match other.is_none() {
            true => Ok(other.py().NotImplemented()),
            false => Err(needs_dense("sparse tensors cannot be compared")),
        }
    }

    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr().addr()
    }

    fn __abs__(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::abs)
    }

    fn __neg__(&self, py: Python) -> PyResult<Self> {
        self.apply(py, sg::SparseTensor::neg)
    }

    pub fn __mul__(&self, other: &Bound<PyAny>) -> PyResult<Self> {
        let Operand(factor) = other.extract()?;
        self.apply(other.py(), |a| a.mul(factor))
    }

    fn __rmul__(&self, other: &Bound<PyAny>) -> PyResult<Self> {
        self.__mul__(other)
    }

    fn __imul__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.parameter().overwrite(&self.__mul__(other)?.parameter().get()).map_err(raise)
    }

    fn __matmul__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        let Dense(right) = other.extract()?;
        released(other.py(), || self.value().matmul(&right)).map(Tensor::from)
    }

    fn __rmatmul__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        let Dense(left) = other.extract()?;
        released(other.py(), || left.matmul(&self.value())).map(Tensor::from)
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "reduce_sparse")?.call1((this,))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.value())
    }
}

/// Two contiguous index arrays of one type.
#[derive(FromPyObject)]
pub enum IndexPair<'py> {
    Narrow(PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>),
}

/// The constructor behind `coo`, `csr` and `csc`.
#[pyfunction]
pub fn build_sparse(
    py: Python,
    format: &str,
    indices: IndexPair,
    values: Dense,
    shape: Shape,
) -> PyResult<SparseTensor> {
    fn build<I: sg::Index + Sync>(
        py: Python,
        format: &str,
        [first, second]: [&[I]; 2],
        values: Dense,
        shape: [usize; 2],
    ) -> PyResult<SparseTensor> {
        let constructor = match format {
            "csr" => sg::csr,
            "csc" => sg::csc,
            _ => sg::coo,
        };
        released(py, || constructor(first, second, &values.0, shape)).map(SparseTensor::from)
    }
    let shape = shape.0.try_into().map_err(|shape| {
        PyValueError::new_err(format!("{format}: shape {shape:?} is not a matrix"))
    })?;
    match &indices {
        IndexPair::Narrow(first, second) => {
            build(py, format, [first.as_slice()?, second.as_slice()?], values, shape)
        }
        IndexPair::Wide(first, second) => {
            build(py, format, [first.as_slice()?, second.as_slice()?], values, shape)
        }
    }
}

/// The entries of a matrix whose magnitude is above `threshold`, and any NaNs, as CSR.
#[pyfunction]
#[pyo3(signature = (x, threshold = 0.0))]
pub fn from_dense(py: Python, x: Dense, threshold: f64) -> PyResult<SparseTensor> {
    released(py, || sg::from_dense(&x.0, threshold)).map(SparseTensor::from)
}

/// `u @ v.T` at the entries of `a`, whose values are not used.
#[pyfunction]
pub fn sddmm(py: Python, a: &SparseTensor, u: Dense, v: Dense) -> PyResult<SparseTensor> {
    a.apply(py, |a| sg::sddmm(a, &u.0, &v.0))
}
