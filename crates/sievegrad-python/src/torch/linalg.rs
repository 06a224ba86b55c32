//! Solves and matrix functions on torch's tensors.

use pyo3::prelude::*;
use sievegrad::{self as sg, linalg};

use super::{Computed, Edges, Object, computed};
use crate::linalg::{Exponent, Method};

/// Solves with a torch matrix, for `sievegrad.torch` alone.
#[pyclass(frozen, module = "sievegrad._core")]
pub struct EdgeSolver(sg::EdgeSolver);

#[pymethods]
impl EdgeSolver {
    #[new]
    fn new(edges: &Edges, method: &Method) -> Self {
        Self(sg::EdgeSolver::new(edges.0.clone(), method.0))
    }

    fn forget(&self) {
        self.0.forget();
    }

    /// A `guess` of integers stands for none.
    fn solve<'py>(
        &self,
        axis: usize,
        _keeper: &Object<'py>,
        guess: &Object<'py>,
        values: &Object<'py>,
        b: &Object<'py>,
    ) -> Computed<'py> {
        computed(&[values, b, guess], |x| {
            self.0.solve(axis, &x[0], &x[1], x[2].dtype().is_float().then_some(&x[2]))
        })
    }
}

/// The function `name` of the first of `tensors`, differentiated along the others. If `is_weighted`,
/// the second holds the weights of a gradient instead.
#[pyfunction]
pub fn matrix_function<'py>(
    name: &str,
    exponent: Exponent,
    is_weighted: bool,
    tensors: Vec<Object<'py>>,
) -> Computed<'py> {
    let function = |a: &sg::Tensor| match name {
        "inv" => linalg::inv(a),
        "det" => linalg::det(a),
        "slogdet" => sg::stack(&linalg::slogdet(a)?, -1),
        "cholesky" => linalg::cholesky(a),
        "expm" => linalg::expm(a),
        "logm" => linalg::logm(a),
        "sqrtm" => linalg::sqrtm(a),
        _ => linalg::matrix_power(a, exponent.0),
    };
    let Some(first) = tensors.get(..1 + usize::from(is_weighted)) else { return Ok(None) };
    let fixed = first.len();
    computed(&Vec::from_iter(&tensors), |x| {
        sg::derivative(function, &x[0], x[..fixed].get(1), &x[fixed..])
    })
}
