//! The one mutable thing: a shared name for a tensor that an optimizer keeps replacing.

use std::sync::{Arc, PoisonError, RwLock};

use crate::error::ensure;
use crate::{Device, Differentiable, Result, Tensor, is_grad_enabled, no_grad};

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

    /// A handle to the gradient. Changes made through it reach the leaf, until a backward pass or
    /// a clearing replaces that gradient.
    pub fn grad(&self) -> Option<Parameter> {
        let leaf = self.get();
        Some(Self { value: Self::from(leaf.grad()?).value, gradient_of: Some(leaf) })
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
        let current = self.get();
        let (dtype, wider) = (current.dtype(), result.dtype());
        ensure!(
            dtype.promote_weakly(wider) == dtype,
            DType,
            "a {wider} result cannot be stored in place as {dtype}"
        );
        if current.requires_grad() && current.is_leaf() {
            ensure!(
                !is_grad_enabled(),
                Invalid,
                "a leaf that requires gradients changes in place only under no_grad"
            );
            return self.set(result);
        }
        ensure!(
            is_grad_enabled() || current.is_leaf(),
            Invalid,
            "changing a recorded result under no_grad would cut it from the graph"
        );
        self.update(|current| current.with_values(result)?.to_dtype(dtype))
    }

    /// A new parameter with this one's elements, on `device`.
    pub fn to(&self, device: Device) -> Result<Self> {
        let current = self.get();
        let moved = Self::from(current.detach().to(device)?);
        moved.set_requires_grad(current.requires_grad())?;
        Ok(moved)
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

    fn update(&self, next: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
        let mut current = self.value.write().unwrap_or_else(PoisonError::into_inner);
        let next = next(&current)?;
        if let Some(leaf) = &self.gradient_of
            && leaf
                .grad()
                .is_some_and(|gradient| gradient.array.shares_elements_with(&current.array))
        {
            leaf.set_grad(Some(&next))?;
        }
        *current = next;
        Ok(())
    }

    /// A number that is the same for clones of this handle, and for no other live one.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.value).addr()
    }
}
