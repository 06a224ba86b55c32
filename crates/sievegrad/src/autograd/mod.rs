//! Reverse-mode differentiation. It sees only dense tensors and knows no particular op.
//!
//! Gradient rules are written in ordinary ops, so recording a backward pass gives the next order.

mod checkpoint;
mod custom;
mod functional;
mod gradcheck;
mod graph;
mod leaf;
mod mode;
mod replay;
mod reverse;
mod sum;

pub use checkpoint::checkpoint;
pub use custom::{CustomOp, activation, custom_op};
pub use functional::{derivative, hessian, hvp, jacobian, jvp, vjp};
pub use gradcheck::{GradCheck, gradcheck};
pub(crate) use graph::{Gradient, Node, Recorder, record_jointly};
pub(crate) use mode::note_reading;
pub use mode::{is_grad_enabled, no_grad, set_grad_enabled};
pub(crate) use replay::replayed;
pub use reverse::grad;
pub(crate) use sum::Contribution;

use crate::error::ensure;
use crate::{Result, Tensor};

/// A tensor of any format: fixed structure around one dense tensor of values.
pub trait Differentiable: Clone {
    /// The values, which are what autograd tracks.
    fn values(&self) -> &Tensor;

    /// The same structure around other `values` of the same shape.
    fn with_values(&self, values: &Tensor) -> Result<Self>;

    /// The values of `gradient` that line up with this tensor's.
    fn values_of_gradient(&self, gradient: &Self) -> Result<Tensor>;
}

impl Differentiable for Tensor {
    fn values(&self) -> &Tensor {
        self
    }

    fn with_values(&self, values: &Tensor) -> Result<Self> {
        let (ours, theirs) = (self.shape(), values.shape());
        ensure!(ours == theirs, Shape, "values of shape {theirs:?} cannot replace {ours:?}");
        Ok(values.clone())
    }

    fn values_of_gradient(&self, gradient: &Self) -> Result<Tensor> {
        let (ours, theirs) = (self.shape(), gradient.shape());
        ensure!(
            ours == theirs,
            Shape,
            "a gradient of shape {theirs:?} does not fit shape {ours:?}"
        );
        self.array.backend_with("gradient", &gradient.array)?;
        gradient.to_dtype(self.dtype())
    }
}
