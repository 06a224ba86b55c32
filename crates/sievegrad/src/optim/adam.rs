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

/// Running averages of the gradient and of its square.
pub struct Moments {
    steps: u64,
    mean: Tensor,
    square: Tensor,
}

impl Rule for Adam {
    type State = Option<Moments>;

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
        state: &Self::State,
    ) -> Result<(Tensor, Self::State)> {
        let Self { lr, betas: (beta1, beta2), eps, weight_decay, decoupled } = *self;
        let (penalty, kept) =
            if decoupled { (0.0, 1.0 - lr * weight_decay) } else { (weight_decay, 1.0) };
        let gradient = decayed(gradient, penalty, weight)?;
        let earlier = match state {
            Some(moments) => moments,
            None => {
                &Moments { steps: 0, mean: weight.full_like(0.0)?, square: weight.full_like(0.0)? }
            }
        };
        let steps = earlier.steps + 1;
        let mean = blend(beta1, &earlier.mean, 1.0 - beta1, &gradient)?;
        let square = BlendSquare(beta2, 1.0 - beta2).of(&[&earlier.square, &gradient])?;

        // Both bias corrections fold into the rate and eps, which saves two passes.
        let root_correction = (1.0 - beta2.powf(steps as f64)).sqrt();
        let rate = lr * root_correction / (1.0 - beta1.powf(steps as f64));
        let direction = OverRoot(eps * root_correction).of(&[&mean, &square])?;
        Ok((blend(kept, weight, -rate, &direction)?, Some(Moments { steps, mean, square })))
    }
}
