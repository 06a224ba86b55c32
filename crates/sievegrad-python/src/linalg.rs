//! `sievegrad.linalg`

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use sievegrad::{self as sg, linalg};

use crate::convert::{Any, Dense, Integer, Named, computed, placed};
use crate::error::released;
use crate::pattern::Pattern;

/// How a system is solved, for `sievegrad.linalg` and its PyTorch twin alone.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct Method(pub linalg::Method);

#[pymethods]
impl Method {
    #[new]
    fn new(
        name: &str,
        preconditioner: Option<Named<linalg::Preconditioner>>,
        rtol: Option<f64>,
        maxiter: Option<Integer<usize>>,
    ) -> PyResult<Self> {
        let settings = linalg::Iteration {
            preconditioner: preconditioner.map_or(linalg::Preconditioner::None, |named| named.0),
            rtol,
            maxiter: maxiter.map(|count| count.0),
        };
        match &*name.to_ascii_lowercase() {
            "cg" => Ok(Self(linalg::Method::Cg(settings))),
            "bicgstab" => Ok(Self(linalg::Method::BiCgStab(settings))),
            "direct" if settings == Default::default() => Ok(Self(linalg::Method::Direct)),
            "direct" => Err(PyValueError::new_err(
                "solve: preconditioner, rtol and maxiter are for the methods cg and bicgstab",
            )),
            _ => Err(PyValueError::new_err(format!(
                "solve: unknown method {name:?}; use direct, cg or bicgstab"
            ))),
        }
    }

    #[staticmethod]
    fn triangular(lower: Option<bool>, unit_diagonal: bool) -> Self {
        Self(linalg::Method::Triangular { lower, unit_diagonal })
    }
}

/// What `sievegrad.linalg.Solver` wraps.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct Solver(linalg::Solver, sg::Device);

#[pymethods]
impl Solver {
    #[new]
    fn new(py: Python, a: Any, method: &Method) -> PyResult<Self> {
        let solver = released(py, || match &a.0 {
            sg::AnyTensor::Dense(a) => linalg::Solver::new(a, method.0),
            sg::AnyTensor::Sparse(a) => linalg::Solver::new(a, method.0),
        });
        Ok(Self(solver?, sg::Differentiable::values(&a.0).device()))
    }

    #[getter]
    fn method(&self) -> &'static str {
        self.0.method()
    }

    fn transposed(&self) -> Self {
        Self(self.0.t(), self.1)
    }

    fn solve(&self, b: &Bound<PyAny>, guess: &Bound<PyAny>) -> PyResult<Any> {
        let (py, Dense(b)) = (b.py(), placed(b, || self.1)?.extract()?);
        let guess: Option<Dense> = placed(guess, || self.1)?.extract()?;
        computed(py, || self.0.solve_from(&b, guess.as_ref().map(|guess| &guess.0)))
    }
}

/// Sums the matrices of finite elements into one CSR matrix of `size` rows, with no sorting per use.
///
/// Each row of `unknowns` numbers those of one element. A negative number leaves that row and column
/// of the element out, as for a value that is held at 0.
#[pyclass(frozen, module = "sievegrad.linalg")]
pub struct Assembly(linalg::Assembly, sg::Tensor);

#[pymethods]
impl Assembly {
    #[new]
    fn new(py: Python, unknowns: Dense, size: Integer<usize>) -> PyResult<Self> {
        released(py, || linalg::Assembly::new(&unknowns.0, size.0)).map(|own| Self(own, unknowns.0))
    }

    fn __getnewargs__(&self) -> (Any, usize) {
        (Any(self.1.clone().into()), self.0.pattern().shape()[0])
    }

    /// The entries of every `matrix`.
    #[getter]
    fn pattern(&self) -> Pattern {
        Pattern(self.0.pattern().clone())
    }

    /// The sum of the elements' matrices, which are (elements, k, k) or broadcast to that.
    fn matrix(&self, py: Python, elements: Dense) -> PyResult<Any> {
        computed(py, || self.0.matrix(&elements.0))
    }

    /// The sum of the elements' vectors, which are (elements, k) or broadcast to that.
    fn vector(&self, py: Python, elements: Dense) -> PyResult<Any> {
        computed(py, || self.0.vector(&elements.0))
    }

    fn _targets(&self, py: Python) -> PyResult<[Any; 2]> {
        Ok(released(py, || self.0.targets())?.map(|list| Any(list.into())))
    }
}

macro_rules! of_matrices {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[pyfunction]
        pub fn $name(py: Python, a: Dense) -> PyResult<Any> {
            computed(py, || linalg::$name(&a.0))
        }
    )*};
}

of_matrices!(
    /// The inverse. A matrix that is singular to float64's precision is an error.
    inv,
    /// The determinant. At a singular matrix it has derivatives to second order, and elsewhere to any.
    det,
    /// The lower triangular `L` for which `L @ L.T` is `a`, which is symmetric positive definite.
    cholesky,
    /// The matrix exponential.
    expm,
    /// The principal logarithm. No eigenvalue may be negative or 0.
    logm,
    /// The principal square root. No eigenvalue may be negative, and there is no gradient if one is 0.
    sqrtm
);

/// The determinant's sign and the logarithm of its magnitude: 0 and -inf at a singular matrix.
#[pyfunction]
pub fn slogdet(py: Python, a: Dense) -> PyResult<(Any, Any)> {
    Ok(released(py, || linalg::slogdet(&a.0))?.map(|part| Any(part.into())).into())
}

/// A number, or a tensor of any library that has no gradient to lose.
pub struct Exponent(pub f64);

impl FromPyObject<'_, '_> for Exponent {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.getattr_opt("requires_grad")? {
            Some(flag) if flag.is_truthy()? => Err(PyTypeError::new_err(
                "matrix_power has no gradient in its exponent; use expm(p * logm(a))",
            )),
            _ => object.extract().map(Self),
        }
    }
}

/// `a` to any real power. For one that is not whole, no eigenvalue may be negative.
#[pyfunction]
pub fn matrix_power(py: Python, a: Dense, exponent: Exponent) -> PyResult<Any> {
    computed(py, || linalg::matrix_power(&a.0, exponent.0))
}
