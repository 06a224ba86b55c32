//! The one mutable thing: a shared name for a tensor that an optimizer keeps replacing.

use std::sync::{Arc, PoisonError, RwLock};

use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{DType, Device, Differentiable, Result, Tensor, is_grad_enabled, no_grad};

/// A handle to the current value of a weight. Clones see each other's updates.
///
/// To train a sparse tensor, make its values the parameter:
///
/// ```
/// use sievegrad::optim::{Optimizer, Sgd};
/// use sievegrad::{Tensor, coo, nn::Parameter};
///
/// let a = coo(&[0, 1], &[1, 0], &Tensor::new(&[1.0, 2.0], [2])?, [2, 2])?;
/// let weights = Parameter::new(a.values())?;
/// let mut optimizer = Optimizer::new([weights.clone()], Sgd::new(0.25))?;
///
/// a.with_values(&weights.get())?.sum(None)?.backward()?;
/// optimizer.step()?;
/// assert_eq!(weights.get().to_vec::<f64>()?, [0.75, 1.75]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Parameter {
    value: Arc<RwLock<Tensor>>,
    /// The leaf whose gradient this is a handle to.
    gradient_of: Option<Tensor>,
}

/// A handle to `tensor` as it is, which is frozen unless it requires gradients.
impl From<Tensor> for Parameter {
    fn from(tensor: Tensor) -> Self {
        Self { value: Arc::new(RwLock::new(tensor)), gradient_of: None }
    }
}

impl Parameter {
    /// A new leaf that starts at `initial` and requires gradients.
    pub fn new(initial: &Tensor) -> Result<Self> {
        Ok(initial.detach().requires_grad_()?.into())
    }

    /// The current value. Later updates do not change it, or any graph built on it.
    pub fn get(&self) -> Tensor {
        self.value.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A handle to `values`, which are the elements of this leaf's gradient. Changes made through
    /// it reach the leaf, until a backward pass or a clearing replaces that gradient.
    pub(super) fn gradient_handle(&self, values: Tensor) -> Parameter {
        Self { value: Self::from(values).value, gradient_of: Some(self.get()) }
    }

    /// Whether this is a leaf that requires gradients, or the gradient of one.
    pub fn is_trained(&self) -> bool {
        let current = self.get();
        self.gradient_of.is_some() || current.requires_grad() && current.is_leaf()
    }

    /// Replaces the elements with `values`, in this parameter's dtype and on its device. It stays
    /// the same leaf, with the same gradient.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        self.update(|current| {
            ensure!(current.is_leaf(), Invalid, "only a leaf can be assigned to");
            let values = current.with_values(values)?;
            let values = no_grad(|| values.to_dtype(current.dtype())?.to(current.device()))?;
            Ok(Tensor { array: values.array, node: current.node.clone() })
        })
    }

    /// Does PyTorch's `x -= y` and the like: `result` takes the place of the current value. A leaf
    /// that requires gradients stays that leaf, which is only sound under [`no_grad`].
    pub fn overwrite(&self, result: &Tensor) -> Result<()> {
        self.check_overwrite(result.dtype())?;
        let current = self.get();
        if current.requires_grad() && current.is_leaf() {
            return self.set(result);
        }
        self.update(|current| current.with_values(result)?.to_dtype(current.dtype()))
    }

    pub(super) fn check_overwrite(&self, result: DType) -> Result<()> {
        let current = self.get();
        let dtype = current.dtype();
        ensure!(
            dtype.promote_weakly(result) == dtype,
            DType,
            "a {result} result cannot be stored in place as {dtype}"
        );
        let (is_trained, recording) =
            (current.is_leaf() && current.requires_grad(), is_grad_enabled());
        ensure!(
            !(is_trained && recording),
            Invalid,
            "a leaf that requires gradients changes in place only under no_grad"
        );
        ensure!(
            recording || current.is_leaf(),
            Invalid,
            "changing a recorded result under no_grad would cut it from the graph"
        );
        Ok(())
    }

    /// Makes this a new leaf that keeps [row gradients](Tensor::requires_row_grad_), unless it is one.
    pub fn require_row_grad(&self) -> Result<()> {
        self.update(|current| {
            ensure!(current.is_leaf(), Invalid, "only a leaf can keep row gradients; use detach");
            current.clone().requires_row_grad_()
        })
    }

    /// Moves a leaf to `device`, for all clones of this handle. Its gradient is dropped.
    pub fn move_to(&self, device: Device) -> Result<()> {
        self.update(|current| {
            ensure!(current.is_leaf(), Invalid, "only a leaf can be moved in place");
            match current.detach().to(device)? {
                moved if current.keeps_row_grad() => moved.requires_row_grad_(),
                moved if current.requires_grad() => moved.requires_grad_(),
                moved => Ok(moved),
            }
        })
    }

    /// Replaces the rows that `map` names, at a cost that does not depend on the others unless a
    /// tensor from [`get`](Self::get) is still alive.
    pub(crate) fn set_rows(&self, map: &IndexMap, rows: &Tensor) -> Result<()> {
        let mut current = self.value.write().unwrap_or_else(PoisonError::into_inner);
        let rows = rows.to_dtype(current.dtype())?;
        current.array.overwrite_rows(map, &rows.array)
    }

    /// Freezes or unfreezes a leaf. Freezing drops its gradient.
    pub fn set_requires_grad(&self, required: bool) -> Result<()> {
        self.update(|current| {
            ensure!(
                required || current.is_leaf(),
                Invalid,
                "only a leaf can stop requiring gradients; use detach"
            );
            if required { current.clone().requires_grad_() } else { Ok(current.detach()) }
        })
    }

    pub(super) fn update(&self, next: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
        let mut current = self.value.write().unwrap_or_else(PoisonError::into_inner);
        let next = next(&current)?;
        if let Some(leaf) = &self.gradient_of
            && let Some(gradient) = leaf.accumulated()
            && gradient.values().array.shares_elements_with(&current.array)
        {
            let values = next.detach().in_shape(gradient.values().shape())?;
            leaf.set_accumulated(Some(gradient.with_values(values)))?;
        }
        *current = next;
        Ok(())
    }

    /// A number that is the same for clones of this handle, and for no other live one.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.value).addr()
    }
}
