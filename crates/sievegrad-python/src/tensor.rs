//! `sievegrad.Tensor`

use numpy::{PyArrayDyn, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{PyDict, PyTuple};
use sievegrad as sg;
use sievegrad::nn::Parameter;

use crate::convert::{
    Any, DType, Dense, Integer, Integers, Operand, axes, exchange, handle, needs_dense, numpy_dtype,
};
use crate::error::{raise, released};
use crate::sparse::SparseTensor;

/// A dense array that remembers how it was computed. Make one with `sievegrad.tensor`.
#[pyclass(frozen, module = "sievegrad")]
pub struct Tensor(pub Parameter);

impl From<sg::Tensor> for Tensor {
    fn from(tensor: sg::Tensor) -> Self {
        Self(tensor.into())
    }
}

/// A copy of row-major `data`.
#[pyfunction]
pub fn from_bytes(
    py: Python,
    data: PyReadonlyArray1<u8>,
    shape: Vec<usize>,
    dtype: &str,
) -> PyResult<Tensor> {
    let bytes = data.as_slice()?;
    released(py, || sg::Tensor::from_bytes(bytes, shape, dtype.parse()?)).map(Tensor::from)
}

/// The setter of an attribute such as `weight`. After `layer.weight -= step` there is nothing to do.
pub fn assign(parameter: &Parameter, given: &Bound<PyAny>) -> PyResult<()> {
    match handle(given) {
        Some(own) if own.identity() == parameter.identity() => Ok(()),
        _ => Err(PyTypeError::new_err(
            "a parameter cannot be swapped for another; give it new elements with copy_",
        )),
    }
}

type Op<'a> = &'a (dyn Fn(&sg::Tensor) -> sg::Result<sg::Tensor> + Sync);

impl Tensor {
    pub fn value(&self) -> sg::Tensor {
        self.0.get()
    }

    fn apply(&self, py: Python, op: Op) -> PyResult<Tensor> {
        released(py, || op(&self.value())).map(Tensor::from)
    }

    /// `other` is taken raw: PyO3 would hide the reason that it cannot be converted.
    fn binary(
        &self,
        other: &Bound<PyAny>,
        op: fn(&sg::Tensor, sg::Operand) -> sg::Result<sg::Tensor>,
    ) -> PyResult<Tensor> {
        if other.is_instance_of::<SparseTensor>() {
            return Err(needs_dense("this operator takes no sparse operand"));
        }
        let Operand(operand) = other.extract()?;
        released(other.py(), || op(&self.value(), operand)).map(Tensor::from)
    }

    fn overwrite(&self, result: Tensor) -> PyResult<()> {
        self.0.overwrite(&result.value()).map_err(raise)
    }

    fn array_of<'py, T: sg::Element + numpy::Element>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let value = self.value();
        // NumPy allocates, so that its limits on rank and memory raise its own errors.
        let array = py.import("numpy")?.call_method1("zeros", (value.shape(), T::DTYPE.name()))?;
        let mut writable = array.cast::<PyArrayDyn<T>>()?.readwrite();
        let elements = writable.as_slice_mut()?;
        released(py, || value.copy_to(elements))?;
        Ok(array)
    }
}

#[pymethods]
impl Tensor {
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
        self.value().ndim()
    }

    #[getter]
    fn size(&self) -> usize {
        self.value().size()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.value().nbytes()
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, numpy::PyArrayDescr>> {
        numpy_dtype(py, self.value().dtype())
    }

    #[getter]
    fn device(&self) -> String {
        self.value().device().to_string()
    }

    /// A copy of the elements, which is yours to write to.
    pub fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.value().dtype() {
            sg::DType::Bool => self.array_of::<bool>(py),
            sg::DType::I32 => self.array_of::<i32>(py),
            sg::DType::I64 => self.array_of::<i64>(py),
            sg::DType::F64 => self.array_of::<f64>(py),
            _ => self.array_of::<f32>(py),
        }
    }

    /// The only element, as a Python number.
    fn item<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let value = self.value();
        if value.size() != 1 {
            return Err(PyValueError::new_err(format!(
                "shape {:?} is not one element",
                value.shape()
            )));
        }
        self.numpy(py)?.call_method0("item")
    }

    /// The elements as nested lists.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.numpy(py)?.call_method0("tolist")
    }

    /// The tensor on a device such as "cpu" or "cuda:0".
    fn to(&self, py: Python, device: &str) -> PyResult<Tensor> {
        self.apply(py, &|x| x.to(device.parse()?))
    }

    /// The tensor with another element type.
    fn astype(&self, py: Python, dtype: DType) -> PyResult<Tensor> {
        self.apply(py, &|x| x.to_dtype(dtype.0))
    }

    #[getter]
    fn requires_grad(&self) -> bool {
        self.value().requires_grad()
    }

    #[setter]
    fn set_requires_grad(&self, required: bool) -> PyResult<()> {
        self.0.set_requires_grad(required).map_err(raise)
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

    /// What `backward` has accumulated in this leaf. It can be set, or cleared with None.
    #[getter]
    fn grad(&self) -> Option<Tensor> {
        self.0.grad().map(Tensor)
    }

    #[setter]
    fn set_grad(&self, gradient: Option<Any>) -> PyResult<()> {
        crate::autograd::set_grad(self.value().into(), gradient)
    }

    /// The same elements, without their history.
    fn detach(&self) -> Tensor {
        self.value().detach().into()
    }

    /// Adds this tensor's gradient to every leaf behind it. Only one element needs no `gradient`.
    #[pyo3(signature = (gradient = None))]
    fn backward(&self, py: Python, gradient: Option<Any>) -> PyResult<()> {
        crate::autograd::backward(py, self.value().into(), gradient)
    }

    /// Gives this parameter, or gradient, new elements off the graph, and returns it.
    fn copy_(this: Bound<'_, Self>, values: Dense) -> PyResult<Bound<'_, Self>> {
        if !this.get().0.is_trained() {
            let why = "copy_ is for leaves that require gradients, and their gradients: other tensors are not views";
            return Err(PyValueError::new_err(why));
        }
        this.get().0.set(&values.0).map_err(raise).map(|()| this)
    }

    /// The tensor with its axes reversed.
    #[getter(T)]
    fn transposed(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::t)
    }

    /// The same elements in another shape. One size may be -1, for whatever is left.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, py: Python, shape: Vec<Integers>) -> PyResult<Tensor> {
        let sizes: Vec<isize> = shape.into_iter().flat_map(|sizes| sizes.0).collect();
        self.apply(py, &|x| x.reshape_inferring(&sizes))
    }

    /// The tensor repeated to fill `shape`, as in NumPy.
    fn broadcast_to(&self, py: Python, shape: crate::convert::Shape) -> PyResult<Tensor> {
        self.apply(py, &|x| x.broadcast_to(&shape.0))
    }

    /// The given rows: integers of any shape, or one bool per row.
    fn gather(&self, py: Python, rows: &Bound<PyAny>) -> PyResult<Tensor> {
        self.__getitem__(py, rows)
    }

    /// `count` rows of zeros, with each row i of this tensor added to row `rows[i]`.
    fn scatter_add(
        &self,
        py: Python,
        rows: &Bound<PyAny>,
        count: Integer<usize>,
    ) -> PyResult<Tensor> {
        let Dense(rows) = exchange(py, "row_indices")?.call1((rows, count.0))?.extract()?;
        self.apply(py, &|x| x.scatter_add(&rows, count.0))
    }

    #[pyo3(signature = (axis = None, keepdims = false))]
    fn sum(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Tensor> {
        released(py, || self.value().sum(axes(axis, keepdims))).map(Tensor::from)
    }

    #[pyo3(signature = (axis = None, keepdims = false))]
    fn mean(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Tensor> {
        released(py, || self.value().mean(axes(axis, keepdims))).map(Tensor::from)
    }

    /// The largest element. Ties share the gradient evenly.
    #[pyo3(signature = (axis = None, keepdims = false))]
    fn max(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Tensor> {
        released(py, || self.value().max(axes(axis, keepdims))).map(Tensor::from)
    }

    /// The smallest element. Ties share the gradient evenly.
    #[pyo3(signature = (axis = None, keepdims = false))]
    fn min(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Tensor> {
        released(py, || self.value().min(axes(axis, keepdims))).map(Tensor::from)
    }

    #[pyo3(signature = (axis = None))]
    fn argmax(&self, py: Python, axis: Option<Integer<isize>>) -> PyResult<Tensor> {
        self.apply(py, &|x| x.argmax(axis.as_ref().map(|axis| axis.0)))
    }

    #[pyo3(signature = (axis = None))]
    fn argmin(&self, py: Python, axis: Option<Integer<isize>>) -> PyResult<Tensor> {
        self.apply(py, &|x| x.argmin(axis.as_ref().map(|axis| axis.0)))
    }

    fn softmax(&self, py: Python, axis: Integer<isize>) -> PyResult<Tensor> {
        self.apply(py, &|x| x.softmax(axis.0))
    }

    fn log_softmax(&self, py: Python, axis: Integer<isize>) -> PyResult<Tensor> {
        self.apply(py, &|x| x.log_softmax(axis.0))
    }

    /// Zeroes each element with probability `rate` and scales up the rest. A seed fixes the mask.
    fn dropout(&self, py: Python, rate: f64, seed: Integer<u64>) -> PyResult<Tensor> {
        self.apply(py, &|x| x.dropout(rate, seed.0))
    }

    #[pyo3(signature = (slope = 0.01))]
    fn leaky_relu(&self, py: Python, slope: f64) -> PyResult<Tensor> {
        self.apply(py, &|x| x.leaky_relu(slope))
    }

    fn relu(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::relu)
    }

    fn sigmoid(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::sigmoid)
    }

    fn tanh(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::tanh)
    }

    fn exp(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::exp)
    }

    fn log(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::log)
    }

    fn sqrt(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::sqrt)
    }

    fn abs(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::abs)
    }

    fn __abs__(&self, py: Python) -> PyResult<Tensor> {
        self.abs(py)
    }

    fn __neg__(&self, py: Python) -> PyResult<Tensor> {
        self.apply(py, &sg::Tensor::neg)
    }

    fn __add__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.add(y))
    }

    fn __radd__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.__add__(other)
    }

    fn __iadd__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__add__(other)?)
    }

    fn __sub__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.sub(y))
    }

    fn __rsub__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.rsub(y))
    }

    fn __isub__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__sub__(other)?)
    }

    fn __mul__(this: &Bound<Self>, other: &Bound<PyAny>) -> PyResult<Any> {
        match other.cast::<SparseTensor>() {
            Ok(sparse) => Ok(Any(sparse.get().__mul__(this)?.value().into())),
            Err(_) => Ok(Any(this.get().__rmul__(other)?.value().into())),
        }
    }

    fn __rmul__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.mul(y))
    }

    fn __imul__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__rmul__(other)?)
    }

    fn __truediv__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.div(y))
    }

    fn __rtruediv__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        self.binary(other, |x, y| x.rdiv(y))
    }

    fn __itruediv__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__truediv__(other)?)
    }

    fn __pow__(&self, exponent: &Bound<PyAny>, modulo: Option<&Bound<PyAny>>) -> PyResult<Tensor> {
        if modulo.is_some() {
            return Err(PyTypeError::new_err("pow: a modulus is not supported"));
        }
        self.binary(exponent, |x, exponent| x.pow(exponent))
    }

    /// `number ** x`
    fn __rpow__(&self, base: &Bound<PyAny>, _modulo: Option<&Bound<PyAny>>) -> PyResult<Tensor> {
        Err(PyTypeError::new_err(format!(
            "pow: the exponent must be an int or a float; use (x * log({base})).exp()"
        )))
    }

    fn __matmul__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        let Any(right) = other.extract()?;
        self.apply(other.py(), &|x| x.matmul(&right))
    }

    fn __rmatmul__(&self, other: &Bound<PyAny>) -> PyResult<Tensor> {
        let Dense(left) = other.extract()?;
        self.apply(other.py(), &|x| left.matmul(x))
    }

    fn __richcmp__(&self, other: &Bound<PyAny>, op: CompareOp) -> PyResult<Py<PyAny>> {
        let py = other.py();
        let compared = match op {
            CompareOp::Eq => self.binary(other, |x, y| x.eq(y)),
            CompareOp::Ne => self.binary(other, |x, y| x.ne(y)),
            CompareOp::Lt => self.binary(other, |x, y| x.lt(y)),
            CompareOp::Le => self.binary(other, |x, y| x.le(y)),
            CompareOp::Gt => self.binary(other, |x, y| x.gt(y)),
            CompareOp::Ge => self.binary(other, |x, y| x.ge(y)),
        };
        match compared {
            // `x == None` is simply False.
            Err(error)
                if error.is_instance_of::<PyTypeError>(py)
                    && !other.is_instance_of::<SparseTensor>() =>
            {
                Ok(py.NotImplemented())
            }
            compared => Ok(Py::new(py, compared?)?.into_any()),
        }
    }

    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr().addr()
    }

    fn __getitem__(&self, py: Python, rows: &Bound<PyAny>) -> PyResult<Tensor> {
        let Dense(rows) = match rows.is_instance_of::<Tensor>() {
            true => rows.extract()?,
            false => exchange(py, "row_indices")?.call1((rows, self.__len__()?))?.extract()?,
        };
        self.apply(py, &|x| x.gather(&rows))
    }

    fn __len__(&self) -> PyResult<usize> {
        self.value()
            .shape()
            .first()
            .copied()
            .ok_or_else(|| PyTypeError::new_err("a tensor with no axes has no rows"))
    }

    fn __bool__(&self, py: Python) -> PyResult<bool> {
        self.item(py)?.is_truthy()
    }

    fn __float__(&self, py: Python) -> PyResult<f64> {
        self.item(py)?.extract()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.item(py)?.call_method0("__int__")
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err(
                "a tensor shares no memory with NumPy; it must be copied",
            ));
        }
        if self.requires_grad() && sg::is_grad_enabled() {
            return Err(PyTypeError::new_err(
                "NumPy would lose this tensor's gradient; use its numpy or detach method",
            ));
        }
        let options = PyDict::new(py);
        options.set_item("dtype", dtype)?;
        py.import("numpy")?.call_method("asarray", (self.numpy(py)?,), Some(&options))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        exchange(this.py(), "reduce_tensor")?.call1((this,))
    }

    fn __format__<'py>(this: &Bound<'py, Self>, spec: &str) -> PyResult<Bound<'py, PyAny>> {
        match spec {
            "" => Ok(this.repr()?.into_any()),
            _ => this.get().item(this.py())?.call_method1("__format__", (spec,)),
        }
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.value())
    }
}
