//! Leaves, and the gradients that accumulate in them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::graph::Role;
use super::sum::Sum;
use super::{Contribution, Differentiable, Node};
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{Result, Tensor};

impl Node {
    fn grad_slot(&self) -> Option<MutexGuard<'_, Option<Contribution>>> {
        let Role::Leaf { grad, .. } = &self.role else { return None };
        Some(grad.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn keeps_rows(&self) -> bool {
        matches!(self.role, Role::Leaf { by_rows: true, .. })
    }

    /// Adds under the lock, so concurrent backward passes lose nothing.
    pub(super) fn accumulate(&self, gradient: Contribution) -> Result<()> {
        let mut slot = self.grad_slot().expect("only leaves accumulate");
        let mut sum = Sum::new(self.keeps_rows());
        slot.iter().cloned().chain([gradient]).try_for_each(|part| sum.add(part))?;
        *slot = sum.take()?.map(|total| total.with_values(total.values().detach()));
        Ok(())
    }
}

impl Tensor {
    /// This tensor as a leaf that collects gradients. One that already requires them is unchanged.
    pub fn requires_grad_(self) -> Result<Self> {
        self.into_leaf(false)
    }

    /// [`requires_grad_`](Self::requires_grad_) for a table that is read by [`gather`](Self::gather).
    /// Its gradient holds only the rows that were read, and optimizers step only those.
    pub fn requires_row_grad_(self) -> Result<Self> {
        if self.keeps_row_grad() { Ok(self) } else { self.detach().into_leaf(true) }
    }

    fn into_leaf(mut self, by_rows: bool) -> Result<Self> {
        let dtype = self.dtype();
        ensure!(dtype.is_float(), DType, "only float tensors can require gradients, not {dtype}");
        self.node.get_or_insert_with(|| {
            Node::new(Default::default(), Role::Leaf { grad: Mutex::new(None), by_rows })
        });
        Ok(self)
    }

    /// Whether it was made by [`requires_row_grad_`](Self::requires_row_grad_).
    pub fn keeps_row_grad(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.keeps_rows())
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

    /// What [`backward`](Self::backward) has accumulated in this leaf, unless that is held as a
    /// [`row_grad`](Self::row_grad).
    pub fn grad(&self) -> Option<Tensor> {
        match self.accumulated()? {
            Contribution::Whole(gradient) => Some(gradient),
            Contribution::Rows(..) => None,
        }
    }

    /// The rising numbers of the rows that have a gradient, and a row of gradient for each.
    pub fn row_grad(&self) -> Option<(Vec<usize>, Tensor)> {
        match self.accumulated()? {
            Contribution::Whole(_) => None,
            Contribution::Rows(rows, values) => Some((rows.rows().ok()?.iter().collect(), values)),
        }
    }

    pub(crate) fn accumulated(&self) -> Option<Contribution> {
        self.node.as_ref()?.grad_slot()?.clone()
    }

    /// Replaces this leaf's gradient, or clears it.
    pub fn set_grad(&self, gradient: Option<&Tensor>) -> Result<()> {
        let gradient =
            gradient.map(|given| self.values_of_gradient(&given.detach())).transpose()?;
        self.set_accumulated(gradient.map(Contribution::Whole))
    }

    /// Replaces this leaf's gradient with `values` in the rising, unique `rows`.
    pub(crate) fn set_row_grad(&self, rows: Arc<IndexMap>, values: &Tensor) -> Result<()> {
        self.array.backend_with("gradient", &values.array)?;
        self.set_accumulated(Some(Contribution::Rows(
            rows,
            values.detach().to_dtype(self.dtype())?,
        )))
    }

    pub(crate) fn set_accumulated(&self, gradient: Option<Contribution>) -> Result<()> {
        match self.node.as_ref().and_then(|node| node.grad_slot()) {
            Some(mut slot) => *slot = gradient,
            None => ensure!(
                gradient.is_none(),
                Invalid,
                "only a leaf that requires gradients has a grad to set"
            ),
        }
        Ok(())
    }
}
