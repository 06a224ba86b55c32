//! Adam (Kingma and Ba, ICLR 2015) and AdamW (Loshchilov and Hutter, ICLR 2019).

use super::{Rule, blend, decayed, require_below};
use crate::ops::Elementwise::{BlendSquare, OverRoot};
use crate::{Result, Tensor};

/// The settings of Adam or AdamW.
#[derive(Debug, Clone, Copy)]
pub struct Adam {
    /// The learning rate.
    pub lr: f64,
    /// How slowly the averages of the gradient and of its square move.
    pub betas: (f64, f64),
    /// Added to the denominator.
    pub eps: f64,
    /// The weight of an L2 penalty or, if `decoupled`, the shrinkage per unit of `lr`.
    pub weight_decay: f64,
    /// Whether this is AdamW.
    pub decoupled: bool,
}

impl Adam {
    /// Adam with PyTorch's defaults, at rate `lr`.
    pub fn new(lr: f64) -> Self {
        Self { lr, betas: (0.9, 0.999), eps: 1e-8, weight_decay: 0.0, decoupled: false }
    }

    /// AdamW with PyTorch's defaults, at rate `lr`.
    pub fn adamw(lr: f64) -> Self {
        Self { weight_decay: 0.01, decoupled: true, ..Self::new(lr) }
    }
}

impl Rule for Adam {
    /// Running averages of the gradient and of its square, by PyTorch's names.
    fn slots(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    fn set_lr(&mut self, lr: f64) {
        self.lr = lr;
    }

    fn validate(&self) -> Result<()> {
        require_below(1.0, &[("beta 1", self.betas.0), ("beta 2", self.betas.1)])?;
        require_below(
            f64::INFINITY,
            &[("lr", self.lr), ("eps", self.eps), ("weight_decay", self.weight_decay)],
        )
    }

    fn update(
        &self,
        weight: &Tensor,
        gradient: &Tensor,
        slots: &mut [Tensor],
        step: u64,
    ) -> Result<Tensor> {
        let Self { lr, betas: (beta1, beta2), eps, weight_decay, decoupled } = *self;
        let (penalty, kept) =
            if decoupled { (0.0, 1.0 - lr * weight_decay) } else { (weight_decay, 1.0) };
        let gradient = decayed(gradient, penalty, weight)?;
        slots[0] = blend(beta1, &slots[0], 1.0 - beta1, &gradient)?;
        slots[1] = BlendSquare(beta2, 1.0 - beta2).of(&[&slots[1], &gradient])?;

        // Both bias corrections fold into the rate and eps, which saves two passes.
        let root_correction = (1.0 - beta2.powf(step as f64)).sqrt();
        let rate = lr * root_correction / (1.0 - beta1.powf(step as f64));
        blend(kept, weight, -rate, &OverRoot(eps * root_correction).of(&[&slots[0], &slots[1]])?)
    }
}
