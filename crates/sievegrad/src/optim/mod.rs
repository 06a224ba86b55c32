//! Optimizers. They see only dense tensors, so a sparse parameter's state has the size of its values.

mod adam;
mod sgd;

use std::collections::HashSet;

pub use adam::Adam;
pub use sgd::Sgd;

use crate::error::ensure;
use crate::nn::Parameter;
use crate::ops::Elementwise::Blend;
use crate::{Result, Tensor, no_grad};

/// How one parameter moves along its gradient.
pub trait Rule {
    /// What is remembered per parameter between steps.
    type State: Default;

    /// Refuses settings that make no sense.
    fn validate(&self) -> Result<()>;

    /// The next value of `weight`, and the next state.
    fn update(
        &self,
        weight: &Tensor,
        gradient: &Tensor,
        state: &Self::State,
    ) -> Result<(Tensor, Self::State)>;
}

/// Applies a [`Rule`] to parameters. See [`Parameter`] for an example.
pub struct Optimizer<R: Rule> {
    /// The settings, which may be changed between steps.
    pub rule: R,
    parameters: Vec<(Parameter, R::State)>,
}

impl<R: Rule> Optimizer<R> {
    /// An optimizer of `parameters`, which must be leaves. One that is listed twice steps once.
    pub fn new(parameters: impl IntoIterator<Item = Parameter>, rule: R) -> Result<Self> {
        rule.validate()?;
        let (mut seen, mut unique) = (HashSet::new(), Vec::new());
        for (number, parameter) in parameters.into_iter().enumerate() {
            ensure!(
                parameter.get().is_leaf(),
                Invalid,
                "parameter {number} is computed from others; optimize those"
            );
            if seen.insert(parameter.identity()) {
                unique.push((parameter, R::State::default()));
            }
        }
        ensure!(!unique.is_empty(), Invalid, "an optimizer needs at least one parameter");
        Ok(Self { rule, parameters: unique })
    }

    /// Updates every parameter that has a gradient.
    pub fn step(&mut self) -> Result<()> {
        self.rule.validate()?;
        no_grad(|| {
            for (parameter, state) in &mut self.parameters {
                let weight = parameter.get();
                if let Some(gradient) = weight.grad() {
                    let (next, next_state) = self.rule.update(&weight, &gradient, state)?;
                    parameter.set(&next)?;
                    *state = next_state;
                }
            }
            Ok(())
        })
    }

    /// Clears every parameter's gradient.
    pub fn zero_grad(&self) -> Result<()> {
        self.parameters.iter().try_for_each(|(parameter, _)| parameter.get().set_grad(None))
    }
}

/// `p * a + q * b`, in one pass.
fn blend(p: f64, a: &Tensor, q: f64, b: &Tensor) -> Result<Tensor> {
    Blend(p, q).of(&[a, b])
}

/// The gradient with that of an L2 penalty added.
fn decayed(gradient: &Tensor, decay: f64, weight: &Tensor) -> Result<Tensor> {
    if decay == 0.0 { Ok(gradient.clone()) } else { blend(1.0, gradient, decay, weight) }
}

fn require_below(limit: f64, settings: &[(&str, f64)]) -> Result<()> {
    for (name, value) in settings {
        ensure!(
            (0.0..limit).contains(value),
            Invalid,
            "{name} must be at least 0 and below {limit}, not {value}"
        );
    }
    Ok(())
}
