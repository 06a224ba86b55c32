//! Stochastic gradient descent, with PyTorch's form of momentum.

use super::{Rule, blend, decayed, require_below};
use crate::error::ensure;
use crate::{Result, Tensor};

/// The settings of SGD.
#[derive(Debug, Clone, Copy)]
pub struct Sgd {
    /// The learning rate.
    pub lr: f64,
    /// How much of the last step's direction is kept.
    pub momentum: f64,
    /// Whether to look ahead along the momentum.
    pub nesterov: bool,
    /// The weight of an L2 penalty.
    pub weight_decay: f64,
}

impl Sgd {
    /// Plain descent at rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self { lr, momentum: 0.0, nesterov: false, weight_decay: 0.0 }
    }
}

impl Rule for Sgd {
    /// The velocity.
    type State = Option<Tensor>;

    fn validate(&self) -> Result<()> {
        ensure!(!self.nesterov || self.momentum > 0.0, Invalid, "nesterov needs a momentum");
        let Self { lr, momentum, weight_decay, .. } = *self;
        require_below(
            f64::INFINITY,
            &[("lr", lr), ("momentum", momentum), ("weight_decay", weight_decay)],
        )
    }

    fn update(
        &self,
        weight: &Tensor,
        gradient: &Tensor,
        velocity: &Self::State,
    ) -> Result<(Tensor, Self::State)> {
        let gradient = decayed(gradient, self.weight_decay, weight)?;
        let velocity = match velocity {
            Some(earlier) => blend(self.momentum, earlier, 1.0, &gradient)?,
            None => gradient.clone(),
        };
        let direction = if self.nesterov {
            blend(1.0, &gradient, self.momentum, &velocity)?
        } else {
            velocity.clone()
        };
        Ok((blend(1.0, weight, -self.lr, &direction)?, (self.momentum > 0.0).then_some(velocity)))
    }
}
