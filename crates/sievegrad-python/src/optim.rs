//! `sievegrad.optim`

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sievegrad::nn::Parameter;
use sievegrad::optim;

use crate::convert::handle;
use crate::error::{raise, released};

enum Kind {
    Sgd(optim::Optimizer<optim::Sgd>),
    Adam(optim::Optimizer<optim::Adam>),
}

/// Updates dense tensors, and the values of sparse ones, along their gradients.
#[pyclass(frozen, subclass, module = "sievegrad.optim")]
pub struct Optimizer(Mutex<Kind>);

/// Evaluates `$body` on the locked optimizer, whatever its rule.
macro_rules! with_optimizer {
    ($this:expr, $optimizer:ident => $body:expr) => {
        match &mut *$this.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Kind::Sgd($optimizer) => $body,
            Kind::Adam($optimizer) => $body,
        }
    };
}

#[pymethods]
impl Optimizer {
    /// Updates every parameter that has a gradient.
    fn step(&self, py: Python) -> PyResult<()> {
        released(py, || with_optimizer!(self, optimizer => optimizer.step()))
    }

    /// Clears every parameter's gradient.
    fn zero_grad(&self) -> PyResult<()> {
        with_optimizer!(self, optimizer => optimizer.zero_grad()).map_err(raise)
    }

    /// The learning rate, which may be changed between steps.
    #[getter]
    fn lr(&self) -> f64 {
        with_optimizer!(self, optimizer => optimizer.rule.lr)
    }

    #[setter]
    fn set_lr(&self, lr: f64) {
        with_optimizer!(self, optimizer => optimizer.rule.lr = lr);
    }
}

fn base<R: optim::Rule>(
    params: &Bound<PyAny>,
    rule: R,
    kind: fn(optim::Optimizer<R>) -> Kind,
) -> PyResult<PyClassInitializer<Optimizer>> {
    let parameter = |item: Bound<PyAny>| {
        handle(&item).ok_or_else(|| {
            PyTypeError::new_err(format!("an optimizer takes tensors, not {}", item.get_type()))
        })
    };
    if handle(params).is_some() {
        return Err(PyTypeError::new_err("an optimizer takes a list of tensors, not one tensor"));
    }
    let parameters =
        params.try_iter()?.map(|item| parameter(item?)).collect::<PyResult<Vec<Parameter>>>()?;
    Ok(Optimizer(Mutex::new(kind(optim::Optimizer::new(parameters, rule).map_err(raise)?))).into())
}

/// Stochastic gradient descent, as in PyTorch.
#[pyclass(frozen, extends = Optimizer, name = "SGD", module = "sievegrad.optim")]
pub struct Sgd;

#[pymethods]
impl Sgd {
    #[new]
    #[pyo3(signature = (params, lr = 1e-3, momentum = 0.0, *, weight_decay = 0.0, nesterov = false))]
    fn new(
        params: &Bound<PyAny>,
        lr: f64,
        momentum: f64,
        weight_decay: f64,
        nesterov: bool,
    ) -> PyResult<PyClassInitializer<Self>> {
        Ok(base(params, optim::Sgd { lr, momentum, nesterov, weight_decay }, Kind::Sgd)?
            .add_subclass(Self))
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $Name:ident, weight_decay $decay:tt, decoupled $decoupled:literal) => {
        $(#[$doc])*
        #[pyclass(frozen, extends = Optimizer, module = "sievegrad.optim")]
        pub struct $Name;

        #[pymethods]
        impl $Name {
            #[new]
            #[pyo3(signature = (params, lr = 1e-3, betas = [0.9, 0.999], eps = 1e-8, weight_decay = $decay))]
            fn new(params: &Bound<PyAny>, lr: f64, betas: [f64; 2], eps: f64, weight_decay: f64) -> PyResult<PyClassInitializer<Self>> {
                let rule = optim::Adam { lr, betas: betas.into(), eps, weight_decay, decoupled: $decoupled };
                Ok(base(params, rule, Kind::Adam)?.add_subclass(Self))
            }
        }
    };
}

adam!(
    /// Adam, as in PyTorch. Its `weight_decay` is an L2 penalty.
    Adam, weight_decay 0.0, decoupled false
);
adam!(
    /// Adam with weight decay apart from the gradient, as in PyTorch.
    AdamW, weight_decay 0.01, decoupled true
);
