//! Rearranging and indexing.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PySlice, PyTuple};
use sievegrad as sg;

use super::{Base, SparseTensor};
use crate::convert::{Any, Dense, Integer, Integers, Shape, axes, exchange};

/// One part of an index.
fn select(part: &Bound<PyAny>) -> PyResult<sg::Select> {
    // Past these bounds every index is out of range, and every slice is cut, alike.
    let clamped = |number: &Bound<PyAny>| -> PyResult<isize> {
        let number = number.py().import("operator")?.call_method1("index", (number,))?;
        Ok(number.extract().unwrap_or(if number.lt(0)? { -isize::MAX } else { isize::MAX }))
    };
    Ok(if let Ok(slice) = part.cast::<PySlice>() {
        let end = |name| {
            Some(slice.getattr(name)?)
                .filter(|end| !end.is_none())
                .map(|end| end.extract().or_else(|_| clamped(&end)))
                .transpose()
        };
        sg::Select::Slice {
            start: end("start")?,
            stop: end("stop")?,
            step: end("step")?.unwrap_or(1),
        }
    } else if part.is_instance_of::<PyInt>() && !part.is_instance_of::<PyBool>() {
        sg::Select::At(part.extract().or_else(|_| clamped(part))?)
    } else if part.is_none() {
        sg::Select::NewAxis
    } else if part.is_instance_of::<PyEllipsis>() {
        sg::Select::Ellipsis
    } else {
        sg::Select::List(index_list(part)?)
    })
}

pub fn index_list(list: &Bound<PyAny>) -> PyResult<sg::Tensor> {
    let Dense(list) = match list.is_instance_of::<Base>() {
        true => list.extract()?,
        false => exchange(list.py(), "integers")?.call1((list, "ib"))?.extract()?,
    };
    Ok(list)
}

fn flattened(lists: Vec<Integers>) -> Vec<isize> {
    lists.into_iter().flat_map(|list| list.0).collect()
}

#[pymethods]
impl Base {
    /// The tensor with its axes reversed. CSR becomes CSC and back in constant time.
    #[getter(T)]
    fn reversed(&self, py: Python) -> PyResult<Any> {
        self.apply(py, sg::AnyTensor::t)
    }

    /// The tensor whose axis n is this one's `axes[n]`.
    #[pyo3(signature = (*axes))]
    fn permute(&self, py: Python, axes: Vec<Integers>) -> PyResult<Any> {
        self.apply(py, |x| x.permute(&flattened(axes)))
    }

    /// As in NumPy: `permute`, or `T` if no axes are given.
    #[pyo3(signature = (*axes))]
    fn transpose(&self, py: Python, axes: Vec<Integers>) -> PyResult<Any> {
        if axes.is_empty() { self.reversed(py) } else { self.permute(py, axes) }
    }

    fn swapaxes(&self, py: Python, axis1: Integer<isize>, axis2: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.swapaxes(axis1.0, axis2.0))
    }

    /// The same elements in another shape. One size may be -1, for whatever is left.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, py: Python, shape: Vec<Integers>) -> PyResult<Any> {
        self.apply(py, |x| x.reshape_inferring(&flattened(shape)))
    }

    fn flatten(&self, py: Python) -> PyResult<Any> {
        self.apply(py, |x| x.reshape_inferring(&[-1]))
    }

    /// The tensor without these axes of size 1, or without all of them.
    #[pyo3(signature = (axis = None))]
    fn squeeze(&self, py: Python, axis: Option<Integers>) -> PyResult<Any> {
        self.apply(py, |x| x.squeeze(axes(axis, false)))
    }

    /// The tensor with a new axis of size 1.
    fn expand_dims(&self, py: Python, axis: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.expand_dims(axis.0))
    }

    /// The tensor repeated to fill `shape`, as in NumPy.
    fn broadcast_to(&self, py: Python, shape: Shape) -> PyResult<Any> {
        self.apply(py, |x| x.broadcast_to(&shape.0))
    }

    /// A matrix's diagonal, `k` places above the main one, as a dense vector.
    #[pyo3(signature = (k = Integer(0)), text_signature = "($self, k=0)")]
    fn diagonal(&self, py: Python, k: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.diagonal(k.0))
    }

    /// The sum of `diagonal(k)`.
    #[pyo3(signature = (k = Integer(0)), text_signature = "($self, k=0)")]
    fn trace(&self, py: Python, k: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.trace(k.0))
    }

    pub(super) fn __getitem__(&self, index: &Bound<PyAny>) -> PyResult<Any> {
        if let Ok(mask) = index.cast::<SparseTensor>() {
            let mask = mask.as_super().get().value();
            return self.apply(index.py(), |x| x.masked(&mask.into_sparse()?));
        }
        let parts = match index.cast::<PyTuple>() {
            Ok(parts) => parts.iter().map(|part| select(&part)).collect::<PyResult<_>>()?,
            Err(_) => vec![select(index)?],
        };
        self.apply(index.py(), |x| x.index(&parts))
    }

    fn __len__(&self) -> PyResult<usize> {
        self.value()
            .shape()
            .first()
            .copied()
            .ok_or_else(|| PyTypeError::new_err("a tensor with no axes has no rows"))
    }
}
