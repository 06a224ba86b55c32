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
    fn slots(&self) -> &'static [&'static str] {
        if self.momentum > 0.0 { &["momentum_buffer"] } else { &[] }
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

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
        slots: &mut [Tensor],
        _step: u64,
    ) -> Result<Tensor> {
        let mut direction = decayed(gradient, self.weight_decay, weight)?;
        if let [velocity] = slots {
            *velocity = blend(self.momentum, velocity, 1.0, &direction)?;
            direction = if self.nesterov {
                blend(1.0, &direction, self.momentum, velocity)?
            } else {
                velocity.clone()
            };
        }
        blend(1.0, weight, -self.lr, &direction)
    }
}
