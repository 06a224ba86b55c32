//! Leaves, and the gradients that accumulate in them.

use std::sync::{MutexGuard, PoisonError};

use super::{Differentiable, Node};
use crate::error::ensure;
use crate::{Result, Tensor};

impl Node {
    fn grad_slot(&self) -> MutexGuard<'_, Option<Tensor>> {
        self.grad.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds under the lock, so concurrent backward passes lose nothing.
    pub(super) fn accumulate(&self, gradient: Tensor) -> Result<()> {
        let mut slot = self.grad_slot();
        let total = match &*slot {
            Some(earlier) => earlier.add(&gradient)?,
            None => gradient,
        };
        *slot = Some(total.detach());
        Ok(())
    }
}

impl Tensor {
    /// This tensor as a leaf that collects gradients. One that already requires them is unchanged.
    pub fn requires_grad_(mut self) -> Result<Self> {
        let dtype = self.dtype();
        ensure!(dtype.is_float(), DType, "only float tensors can require gradients, not {dtype}");
        self.node.get_or_insert_with(|| Node::new(Default::default()));
        Ok(self)
    }

    /// Whether gradients flow back through this tensor.
    pub fn requires_grad(&self) -> bool {
        self.node.is_some()
    }

    /// Whether it is not the recorded result of an operation.
    pub fn is_leaf(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.is_leaf())
    }

    /// The same elements, without their history.
    pub fn detach(&self) -> Tensor {
        self.array.clone().into()
    }

    /// What [`backward`](Self::backward) has accumulated in this leaf.
    pub fn grad(&self) -> Option<Tensor> {
        self.node.as_ref()?.grad_slot().clone()
    }

    /// Replaces this leaf's gradient, or clears it.
    pub fn set_grad(&self, gradient: Option<&Tensor>) -> Result<()> {
        let gradient =
            gradient.map(|given| self.values_of_gradient(&given.detach())).transpose()?;
        match self.node.as_ref().filter(|node| node.is_leaf()) {
            Some(leaf) => *leaf.grad_slot() = gradient,
            None => ensure!(
                gradient.is_none(),
                Invalid,
                "only a leaf that requires gradients has a grad to set"
            ),
        }
        Ok(())
    }
}
