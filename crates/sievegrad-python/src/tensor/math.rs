//! Elementwise functions, reductions and products.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sievegrad as sg;

use super::Base;
use crate::convert::{Any, AnyOperand, DType, Integer, Integers, Named, axes};

macro_rules! functions {
    ($($name:ident),*) => {
        #[pymethods]
        impl Base {$(
            /// This function of each element. A sparse tensor has it only if it keeps 0 at 0.
            pub(super) fn $name(&self, py: Python) -> PyResult<Any> {
                self.apply(py, |x| x.map(stringify!($name), sg::Tensor::$name))
            }
        )*}
    };
}
functions!(abs, sign, sqrt, exp, expm1, log, log1p, sin, cos, tanh, sigmoid, relu, gelu);

macro_rules! reductions {
    ($($name:ident),*) => {
        #[pymethods]
        impl Base {$(
            /// A dense result, in which absent entries count as zeros. Ties share a gradient evenly.
            #[pyo3(signature = (axis = None, keepdims = false))]
            fn $name(&self, py: Python, axis: Option<Integers>, keepdims: bool) -> PyResult<Any> {
                self.apply(py, |x| x.$name(axes(axis, keepdims)))
            }
        )*}
    };
}
reductions!(sum, mean, max, min);

#[pymethods]
impl Base {
    #[pyo3(signature = (slope = 0.01))]
    fn leaky_relu(&self, py: Python, slope: f64) -> PyResult<Any> {
        self.apply(py, |x| x.map_values(|values| values.leaky_relu(slope)))
    }

    #[pyo3(signature = (alpha = 1.0))]
    fn elu(&self, py: Python, alpha: f64) -> PyResult<Any> {
        self.apply(py, |x| x.map_values(|values| values.elu(alpha)))
    }

    /// Zeroes each stored element with probability `rate` and scales up the rest. A seed fixes the mask.
    fn dropout(&self, py: Python, rate: f64, seed: Integer<u64>) -> PyResult<Any> {
        self.apply(py, |x| x.dropout(rate, seed.0))
    }

    /// The larger of each pair.
    fn maximum(&self, py: Python, other: AnyOperand) -> PyResult<Any> {
        self.apply(py, |x| x.zip("this maximum", other.0, |x, y| x.maximum(y)))
    }

    /// The smaller of each pair.
    fn minimum(&self, py: Python, other: AnyOperand) -> PyResult<Any> {
        self.apply(py, |x| x.zip("this minimum", other.0, |x, y| x.minimum(y)))
    }

    /// The first position of the largest element, which may be an absent one.
    #[pyo3(signature = (axis = None))]
    fn argmax(&self, py: Python, axis: Option<Integer<isize>>) -> PyResult<Any> {
        self.apply(py, |x| x.argmax(axis.map(|axis| axis.0)))
    }

    /// The first position of the smallest element, which may be an absent one.
    #[pyo3(signature = (axis = None))]
    fn argmin(&self, py: Python, axis: Option<Integer<isize>>) -> PyResult<Any> {
        self.apply(py, |x| x.argmin(axis.map(|axis| axis.0)))
    }

    /// As `numpy.linalg.norm`, without the norms that need singular values.
    #[pyo3(signature = (ord = None, axis = None, keepdims = false))]
    fn norm(
        &self,
        py: Python,
        ord: Option<&Bound<PyAny>>,
        axis: Option<Integers>,
        keepdims: bool,
    ) -> PyResult<Any> {
        let norm = match ord.map(|order| (order.extract::<&str>(), order)) {
            None | Some((Ok("fro"), _)) => sg::Norm::Euclidean,
            Some((Ok(name), _)) => {
                return Err(PyValueError::new_err(format!(
                    "norm: order {name:?} is not supported"
                )));
            }
            Some((_, order)) => sg::Norm::Order(order.extract()?),
        };
        self.apply(py, |x| x.norm(norm, axes(axis, keepdims)))
    }

    /// Of a sparse tensor, only the stored entries take part.
    fn softmax(&self, py: Python, axis: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.softmax(axis.0))
    }

    /// The logarithm of `softmax`, without its underflow.
    fn log_softmax(&self, py: Python, axis: Integer<isize>) -> PyResult<Any> {
        self.apply(py, |x| x.log_softmax(axis.0))
    }

    /// `self @ other`, rounded once to `dtype`.
    ///
    /// For sparse @ dense, `reduce` combines the terms of each row's stored entries by "sum", "mean",
    /// "max" or "min". For sparse @ sparse, a product of over `memory_limit` bytes is refused.
    #[pyo3(signature = (other, reduce = None, *, dtype = None, memory_limit = None))]
    fn matmul(
        &self,
        py: Python,
        other: &Bound<PyAny>,
        reduce: Option<Named<sg::Aggregate>>,
        dtype: Option<DType>,
        memory_limit: Option<Integer<usize>>,
    ) -> PyResult<Any> {
        use sg::AnyTensor::{Dense, Sparse};
        let other: Any = self.beside(other)?.extract()?;
        let reduce = reduce.map(|reduce| reduce.0).filter(|&reduce| reduce != sg::Aggregate::Sum);
        let product = |a: &sg::AnyTensor, b: &sg::AnyTensor| match (a, b, reduce, &memory_limit) {
            (_, _, None, None) => a.matmul(b),
            (Sparse(a), Dense(x), Some(reduce), None) => Ok(a.matmul_reduce(x, reduce)?.into()),
            (Sparse(a), Sparse(b), None, Some(limit)) => Ok(a.matmul_within(b, limit.0)?.into()),
            _ => Err(sg::Error::DType(
                "matmul: reduce is for sparse @ dense, and memory_limit for sparse @ sparse".into(),
            )),
        };
        self.apply(py, |x| match dtype {
            Some(dtype) if reduce.is_none() && memory_limit.is_none() => {
                x.matmul_as(&other.0, dtype.0)
            }
            Some(dtype) => x.product_as(&other.0, dtype.0, product),
            None => product(x, &other.0),
        })
    }
}
