//! Python arguments as the library's types. Arrays go through `sievegrad._exchange`.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};
use sievegrad as sg;

use crate::error::raise;
use crate::sparse::SparseTensor;
use crate::tensor::Tensor;

pub fn exchange<'py>(py: Python<'py>, function: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("sievegrad._exchange")?.getattr(function)
}

/// Defines an argument type that wraps `$Inner`, and how it is read from an object.
macro_rules! argument {
    ($(#[$doc:meta])* $Name:ident($Inner:ty), |$object:ident| $read:expr) => {
        $(#[$doc])*
        pub struct $Name(pub $Inner);

        impl FromPyObject<'_, '_> for $Name {
            type Error = PyErr;

            fn extract($object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                Ok(Self($read))
            }
        }
    };
}

argument!(
    /// A dense tensor, or anything that `tensor` takes.
    Dense(sg::Tensor),
    |object| match object.cast::<Tensor>() {
        Ok(tensor) => tensor.get().value(),
        Err(_) => exchange(object.py(), "tensor")?.call1((object,))?.cast::<Tensor>()?.get().value(),
    }
);

argument!(
    /// A tensor of any format.
    Any(sg::AnyTensor),
    |object| match object.cast::<SparseTensor>() {
        Ok(sparse) => sparse.get().value().into(),
        Err(_) => object.extract::<Dense>()?.0.into(),
    }
);

argument!(
    /// A number or a dense tensor.
    Operand(sg::Operand),
    |object| if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        object.extract::<Integer<i64>>()?.0.into()
    } else if let Ok(float) = object.cast::<PyFloat>() {
        float.value().into()
    } else {
        object.extract::<Dense>()?.0.into()
    }
);

argument!(
    /// Anything that `numpy.dtype` takes.
    DType(sg::DType),
    |object| {
        let name = numpy::PyArrayDescr::new(object.py(), object)?.getattr("name")?;
        name.extract::<&str>()?.parse().map_err(raise)?
    }
);

argument!(
    /// One integer or a sequence of them.
    Integers(Vec<isize>),
    |object| match object.try_iter() {
        Ok(items) => items.map(|item| Ok(item?.extract::<Integer<isize>>()?.0)).collect::<PyResult<_>>()?,
        Err(_) => vec![object.extract::<Integer<isize>>()?.0],
    }
);

argument!(
    /// Sizes, none negative.
    Shape(Vec<usize>),
    |object| {
        let sizes = object.extract::<Integers>()?.0;
        let checked: Result<_, _> = sizes.iter().map(|&size| usize::try_from(size)).collect();
        checked.map_err(|_| PyValueError::new_err(format!("shape {sizes:?} has a negative size")))?
    }
);

/// An integer whose being out of range is a `ValueError`, as other bad values are.
pub struct Integer<T>(pub T);

impl<'py, T: for<'a> FromPyObject<'a, 'py, Error = PyErr>> FromPyObject<'_, 'py> for Integer<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        object.extract().map(Self).map_err(|error: PyErr| {
            match error.is_instance_of::<PyOverflowError>(object.py()) {
                true => PyValueError::new_err(format!(
                    "{} is negative or too large for this argument",
                    *object
                )),
                false => error,
            }
        })
    }
}

impl<'py> IntoPyObject<'py> for Any {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self.0 {
            sg::AnyTensor::Dense(dense) => Tensor::from(dense).into_bound_py_any(py),
            sg::AnyTensor::Sparse(sparse) => SparseTensor::from(sparse).into_bound_py_any(py),
        }
    }
}

/// The handle to the values of a dense or sparse tensor, if `object` is one.
pub fn handle(object: &Bound<PyAny>) -> Option<sg::nn::Parameter> {
    match object.cast::<Tensor>() {
        Ok(dense) => Some(dense.get().0.clone()),
        Err(_) => Some(object.cast::<SparseTensor>().ok()?.get().parameter()),
    }
}

pub fn axes(axis: Option<Integers>, keepdims: bool) -> sg::Axes {
    let axes = axis.map(|listed| sg::Axes::from(&listed.0[..])).unwrap_or_default();
    if keepdims { axes.keep() } else { axes }
}

pub fn numpy_dtype(py: Python<'_>, dtype: sg::DType) -> PyResult<Bound<'_, numpy::PyArrayDescr>> {
    numpy::PyArrayDescr::new(py, dtype.name())
}

/// The error for an op that takes no sparse operand there.
pub fn needs_dense(op: &str) -> PyErr {
    PyTypeError::new_err(format!("{op}; use map_values for the stored entries alone, or to_dense"))
}
