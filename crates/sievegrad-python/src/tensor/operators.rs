//! Python's operators. Operands are taken raw, or PyO3 would hide why one cannot be converted.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use sievegrad as sg;

use super::Base;
use crate::convert::{Any, AnyOperand};

type Elementwise = fn(&sg::Tensor, sg::Operand) -> sg::Result<sg::Tensor>;

impl Base {
    fn binary(
        &self,
        other: &Bound<PyAny>,
        op: fn(&sg::AnyTensor, sg::AnyOperand) -> sg::Result<sg::AnyTensor>,
    ) -> PyResult<Any> {
        let AnyOperand(operand) = self.beside(other)?.extract()?;
        self.apply(other.py(), |x| op(x, operand))
    }

    fn zip(&self, name: &str, other: &Bound<PyAny>, op: Elementwise) -> PyResult<Any> {
        let AnyOperand(operand) = self.beside(other)?.extract()?;
        self.apply(other.py(), |x| x.zip(name, operand, op))
    }

    fn overwrite(&self, result: PyResult<Any>) -> PyResult<()> {
        result.and_then(|result| self.change(|weight| weight.overwrite(&result.0)))
    }
}

fn no_modulus(modulo: Option<&Bound<PyAny>>) -> PyResult<()> {
    modulo.map_or(Ok(()), |_| Err(PyTypeError::new_err("pow: a modulus is not supported")))
}

/// `function` of two tensors, which must be bool.
fn logical(x: &sg::Tensor, y: sg::Operand, function: Elementwise) -> sg::Result<sg::Tensor> {
    let result = function(x, y)?;
    match result.dtype() {
        sg::DType::Bool => Ok(result),
        other => Err(sg::Error::DType(format!("&, | and ~ take bools, not {other}"))),
    }
}

#[pymethods]
impl Base {
    fn __abs__(&self, py: Python) -> PyResult<Any> {
        self.abs(py)
    }

    fn __neg__(&self, py: Python) -> PyResult<Any> {
        self.apply(py, |x| x.map_values(sg::Tensor::neg))
    }

    fn __add__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.binary(other, |x, y| x.add(y))
    }

    fn __radd__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.__add__(other)
    }

    fn __iadd__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__add__(other))
    }

    fn __sub__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.binary(other, |x, y| x.sub(y))
    }

    fn __rsub__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.zip("this difference", other, |x, y| x.rsub(y))
    }

    fn __isub__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__sub__(other))
    }

    fn __mul__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.binary(other, |x, y| x.mul(y))
    }

    fn __rmul__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.__mul__(other)
    }

    fn __imul__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__mul__(other))
    }

    fn __truediv__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.binary(other, |x, y| x.div(y))
    }

    fn __rtruediv__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.zip("this quotient", other, |x, y| x.rdiv(y))
    }

    fn __itruediv__(&self, other: &Bound<PyAny>) -> PyResult<()> {
        self.overwrite(self.__truediv__(other))
    }

    fn __pow__(&self, exponent: &Bound<PyAny>, modulo: Option<&Bound<PyAny>>) -> PyResult<Any> {
        no_modulus(modulo).and_then(|()| self.binary(exponent, |x, y| x.pow(y)))
    }

    fn __rpow__(&self, base: &Bound<PyAny>, modulo: Option<&Bound<PyAny>>) -> PyResult<Any> {
        no_modulus(modulo).and_then(|()| self.zip("this power", base, |x, y| x.rpow(y)))
    }

    fn __matmul__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        let Any(right) = self.beside(other)?.extract()?;
        self.apply(other.py(), |x| x.matmul(&right))
    }

    fn __rmatmul__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        let Any(left) = self.beside(other)?.extract()?;
        self.apply(other.py(), |x| left.matmul(x))
    }

    fn __and__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.zip("&", other, |x, y| logical(x, y, |x, y| x.mul(y)))
    }

    fn __rand__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.__and__(other)
    }

    fn __or__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.zip("|", other, |x, y| logical(x, y, |x, y| x.add(y)))
    }

    fn __ror__(&self, other: &Bound<PyAny>) -> PyResult<Any> {
        self.__or__(other)
    }

    fn __invert__(&self, py: Python) -> PyResult<Any> {
        self.apply(py, |x| x.map("~", |x| logical(x, true.into(), |x, y| x.mul(y))?.eq(false)))
    }

    fn __richcmp__(&self, other: &Bound<PyAny>, op: CompareOp) -> PyResult<Py<PyAny>> {
        let py = other.py();
        let compare: Elementwise = match op {
            CompareOp::Eq => |x, y| x.eq(y),
            CompareOp::Ne => |x, y| x.ne(y),
            CompareOp::Lt => |x, y| x.lt(y),
            CompareOp::Le => |x, y| x.le(y),
            CompareOp::Gt => |x, y| x.gt(y),
            CompareOp::Ge => |x, y| x.ge(y),
        };
        match self.beside(other).and_then(|other| other.extract::<AnyOperand>()) {
            // `x == None` is simply False.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => Ok(py.NotImplemented()),
            operand => operand
                .and_then(|operand| {
                    self.apply(py, |x| x.zip("this comparison", operand.0, compare))
                })?
                .into_py_any(py),
        }
    }

    fn __hash__(this: &Bound<Self>) -> usize {
        this.as_ptr().addr()
    }
}
