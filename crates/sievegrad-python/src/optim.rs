//! `sievegrad.optim`

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sievegrad::optim::{self, Rule};

use crate::convert::{Any, named_tensors, to_dict};
use crate::error::{raise, released};
use crate::tensor::{Base, handle};

type WithAnyRule = Box<optim::Optimizer<dyn Rule + Send>>;

/// Updates dense tensors, and the values of sparse ones, along their gradients.
#[pyclass(frozen, subclass, module = "sievegrad.optim")]
pub struct Optimizer(Mutex<WithAnyRule>);

impl Optimizer {
    fn locked(&self) -> MutexGuard<'_, WithAnyRule> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Optimizer {
    /// Updates every parameter that has a gradient.
    fn step(&self, py: Python) -> PyResult<()> {
        released(py, || self.locked().step())
    }

    /// Clears every parameter's gradient.
    fn zero_grad(&self) -> PyResult<()> {
        self.locked().zero_grad().map_err(raise)
    }

    /// The learning rate, which may be changed between steps.
    #[getter]
    fn lr(&self) -> f64 {
        self.locked().rule.lr()
    }

    #[setter]
    fn set_lr(&self, lr: f64) {
        self.locked().rule.set_lr(lr);
    }

    /// The learning rate, and each parameter's step count and averages, ready for `save`.
    fn state_dict(&self) -> PyResult<BTreeMap<String, Any>> {
        self.locked().state_dict().map(to_dict).map_err(raise)
    }

    /// Carries on from a `state_dict`. One that does not fit changes nothing.
    fn load_state_dict(&self, state: &Bound<PyAny>) -> PyResult<()> {
        let state = named_tensors(state)?;
        self.locked().load_state_dict(&state).map_err(raise)
    }
}

fn base(
    params: &Bound<PyAny>,
    rule: impl Rule + Send + 'static,
) -> PyResult<PyClassInitializer<Optimizer>> {
    if params.is_instance_of::<Base>() {
        return Err(PyTypeError::new_err("an optimizer takes a list of tensors, not one tensor"));
    }
    let parameters =
        params.try_iter()?.map(|item| Ok(handle(&item?, "an optimizer")?.values().clone()));
    let optimizer =
        optim::Optimizer::new(parameters.collect::<PyResult<Vec<_>>>()?, rule).map_err(raise)?;
    Ok(Optimizer(Mutex::new(Box::new(optimizer))).into())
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
        Ok(base(params, optim::Sgd { lr, momentum, nesterov, weight_decay })?.add_subclass(Self))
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
                Ok(base(params, rule)?.add_subclass(Self))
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
