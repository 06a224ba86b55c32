//! Python arguments as the library's types. Arrays go through `sievegrad._exchange`.

use std::str::FromStr;

use numpy::PyArrayDescrMethods;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use sievegrad as sg;

use crate::error::raise;
use crate::tensor::{Base, SparseTensor, wrap};

pub fn exchange<'py>(py: Python<'py>, function: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("sievegrad._exchange")?.getattr(function)
}

/// An array or a list as a tensor on the `device` of what it meets. Tensors and numbers stay as they are.
pub fn placed<'py>(
    object: &Bound<'py, PyAny>,
    device: impl FnOnce() -> sg::Device,
) -> PyResult<Bound<'py, PyAny>> {
    let is_number = object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>();
    let is_data = !(is_number || object.is_instance_of::<Base>() || object.is_none());
    match is_data.then(device).filter(|device| device.is_gpu()) {
        Some(device) => {
            let Any(tensor) = object.extract()?;
            computed(object.py(), || tensor.to(device))?.into_pyobject(object.py())
        }
        None => Ok(object.clone()),
    }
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
    |object| match object.extract::<Any>()?.0 {
        sg::AnyTensor::Dense(dense) => dense,
        sg::AnyTensor::Sparse(_) => return Err(PyTypeError::new_err("a dense tensor is needed here; use to_dense or values")),
    }
);

argument!(
    /// A sparse tensor.
    Sparse(sg::SparseTensor),
    |object| object.cast::<SparseTensor>()?.as_super().get().value().into_sparse().map_err(raise)?
);

argument!(
    /// A tensor of any format, or anything that `tensor` takes.
    Any(sg::AnyTensor),
    |object| match object.cast::<Base>() {
        Ok(tensor) => tensor.get().value(),
        Err(_) => exchange(object.py(), "tensor")?.call1((object,))?.cast::<Base>()?.get().value(),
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
    /// A number or a tensor of any format.
    AnyOperand(sg::AnyOperand),
    |object| match object.cast::<Base>() {
        Ok(tensor) => (&tensor.get().value()).into(),
        Err(_) => object.extract::<Operand>()?.0.into(),
    }
);

argument!(
    /// "bfloat16", or anything that `numpy.dtype` takes.
    DType(sg::DType),
    |object| if let Some(named) = object.cast::<PyString>().ok().and_then(|name| name.to_str().ok()?.parse().ok()) {
        named
    } else if let Some(known) = object.cast::<numpy::PyArrayDescr>().ok().and_then(|own| of_numpy(&own)) {
        known
    } else {
        let name = numpy::PyArrayDescr::new(object.py(), object)?.getattr("name")?;
        name.extract::<&str>()?.parse().map_err(raise)?
    }
);

/// NumPy works a dtype's name out in Python, which takes longer than a small op.
fn of_numpy(dtype: &Bound<numpy::PyArrayDescr>) -> Option<sg::DType> {
    match (dtype.kind(), dtype.itemsize()) {
        (b'f', 4) => Some(sg::DType::F32),
        (b'f', 8) => Some(sg::DType::F64),
        _ => None,
    }
}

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

/// Something that is given by its name, such as a device.
pub struct Named<T>(pub T);

impl<T: FromStr<Err = sg::Error>> FromPyObject<'_, '_> for Named<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract::<&str>()?.parse().map(Self).map_err(raise)
    }
}

impl<'py> IntoPyObject<'py> for Any {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        wrap(py, self.0.into())
    }
}

/// A tensor's result, computed with the GIL released.
pub fn computed<T: Into<sg::AnyTensor> + Send>(
    py: Python,
    work: impl FnOnce() -> sg::Result<T> + Send,
) -> PyResult<Any> {
    crate::error::released(py, work).map(|tensor| Any(tensor.into()))
}

/// Tensors by name, from a mapping.
pub fn named_tensors(mapping: &Bound<PyAny>) -> PyResult<sg::NamedTensors> {
    let entry = |item: PyResult<Bound<PyAny>>| {
        let (name, value) = item?.extract::<(String, Bound<PyAny>)>()?;
        if value.cast::<pyo3::types::PyMapping>().is_ok() {
            let problem =
                format!("{name:?} holds a dict; flatten it to names such as \"{name}.weight\"");
            return Err(pyo3::exceptions::PyTypeError::new_err(problem));
        }
        Ok((name, value.extract::<Any>()?.0))
    };
    mapping.cast::<pyo3::types::PyMapping>()?.items()?.try_iter()?.map(entry).collect()
}

pub fn to_dict(tensors: sg::NamedTensors) -> std::collections::BTreeMap<String, Any> {
    tensors.into_iter().map(|(name, tensor)| (name, Any(tensor))).collect()
}

pub fn matrix_shape(Shape(sizes): Shape) -> PyResult<[usize; 2]> {
    sizes
        .try_into()
        .map_err(|sizes| PyValueError::new_err(format!("shape {sizes:?} is not a matrix")))
}

pub fn axes(axis: Option<Integers>, keepdims: bool) -> sg::Axes {
    let axes = axis.map(|listed| sg::Axes::from(&listed.0[..])).unwrap_or_default();
    if keepdims { axes.keep() } else { axes }
}
