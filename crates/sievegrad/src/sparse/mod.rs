//! Sparse tensors: a pattern plus values.

mod build;
mod cache;
mod convert;
mod coordinates;
mod display;
mod footprint;
mod generate;
mod layout;
mod listing;
mod merge;
mod packed;
mod pattern;

use std::sync::OnceLock;

pub use build::{Builder, Index, bsr, coo, coo_nd, coo_of, csc, csr, nm};
pub(crate) use build::{arranged_pattern, assemble, check_shape, in_range, offsets_within};
pub(crate) use cache::{Plan, for_pair};
pub use cache::{cache_nbytes, set_cache_limit};
pub(crate) use coordinates::{Keys, borrowed, entries_of_rows, join, numbers_where, picked};
pub use generate::{diags, eye, eye_on, from_dense, random, random_on};
pub(crate) use layout::Layout;
pub(crate) use listing::{Listing, Ordered};
pub(crate) use merge::Merge;
pub(crate) use packed::Packed;
pub(crate) use pattern::Kind;
pub use pattern::{Format, Pattern};

use crate::error::ensure;
use crate::{DType, Device, Differentiable, Result, Tensor};

/// `OnceLock::get_or_try_init`, except that racing threads may both compute.
pub(crate) fn cached<T>(slot: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = slot.get() {
        return Ok(value);
    }
    let value = compute()?;
    Ok(slot.get_or_init(|| value))
}

/// A tensor whose absent entries are zero. Its gradient has its pattern. Cloning is cheap.
#[derive(Clone)]
pub struct SparseTensor {
    pattern: Pattern,
    values: Tensor,
}

impl SparseTensor {
    /// `values` at the entries of `pattern`, in its order.
    pub fn new(pattern: &Pattern, values: &Tensor) -> Result<Self> {
        let (nnz, shape) = (pattern.nnz(), values.shape());
        ensure!(shape == [nnz], Shape, "{nnz} entries need values of shape [{nnz}], not {shape:?}");
        Ok(Self { pattern: pattern.clone(), values: values.clone() })
    }

    /// The same pattern and cached plans with other values, in constant time.
    pub fn with_values(&self, values: &Tensor) -> Result<Self> {
        Self::new(&self.pattern, values)
    }

    /// Where the entries are.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The stored values, in the format's order and on the autograd graph.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.pattern.shape()
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    fn dense_size(&self) -> f64 {
        self.shape().iter().map(|&size| size as f64).product()
    }

    /// The share of the elements that are stored.
    pub fn density(&self) -> f64 {
        self.nnz() as f64 / self.dense_size().max(1.0)
    }

    /// The share of the elements that are absent.
    pub fn sparsity(&self) -> f64 {
        1.0 - self.density()
    }

    /// The share of the dense tensor's bytes that this one does without. It is negative if this
    /// one is larger.
    pub fn saving(&self) -> f64 {
        1.0 - self.nbytes() as f64 / (self.dense_size() * self.dtype().size() as f64).max(1.0)
    }

    /// `function` of the stored values alone, on the same pattern.
    pub fn map_values(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.with_values(&function(self.values())?)
    }

    /// The number of stored entries, zeros included.
    pub fn nnz(&self) -> usize {
        self.pattern.nnz()
    }

    /// How the entries are listed.
    pub fn format(&self) -> Format {
        self.pattern.format()
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    /// Where the values are.
    pub fn device(&self) -> Device {
        self.values.device()
    }

    /// The bytes of the values and the format's indices.
    pub fn nbytes(&self) -> usize {
        self.pattern.nbytes() + self.values.nbytes()
    }

    /// The host memory of cached views and plans.
    pub fn plan_nbytes(&self) -> usize {
        self.pattern.plan_nbytes()
            + self.values.array.held().host.saturating_sub(self.values.nbytes())
    }

    /// Lets go of its cached views and plans. Their memory is freed once no other tensor shares them.
    pub fn clear_plans(&mut self) -> Result<()> {
        (self.pattern, self.values.array) =
            (self.pattern.bare(self.device())?, self.values.array.copy()?);
        Ok(())
    }

    /// This tensor as a leaf that collects gradients.
    pub fn requires_grad_(self) -> Result<Self> {
        Ok(Self { values: self.values.requires_grad_()?, ..self })
    }

    /// Whether gradients flow back through this tensor.
    pub fn requires_grad(&self) -> bool {
        self.values.requires_grad()
    }

    /// Whether it is not the recorded result of an operation.
    pub fn is_leaf(&self) -> bool {
        self.values.is_leaf()
    }

    /// The same entries, without their history.
    pub fn detach(&self) -> Self {
        Self { pattern: self.pattern.clone(), values: self.values.detach() }
    }

    /// What `backward` has accumulated in this leaf, on its pattern.
    pub fn grad(&self) -> Option<Self> {
        Some(Self { pattern: self.pattern.clone(), values: self.values.grad()? })
    }

    /// Replaces this leaf's gradient with what `gradient` holds at this pattern, or clears it.
    pub fn set_grad(&self, gradient: Option<&Self>) -> Result<()> {
        self.values
            .set_grad(gradient.map(|given| self.values_of_gradient(given)).transpose()?.as_ref())
    }

    /// [`Tensor::backward_with`] from a sparse result. `gradient` may have any format and pattern.
    pub fn backward_with(&self, gradient: &Self) -> Result<()> {
        self.values.backward_with(&self.values_of_gradient(gradient)?)
    }
}

impl Differentiable for SparseTensor {
    fn values(&self) -> &Tensor {
        &self.values
    }

    fn with_values(&self, values: &Tensor) -> Result<Self> {
        self.with_values(values)
    }

    fn values_of_gradient(&self, gradient: &Self) -> Result<Tensor> {
        self.values.values_of_gradient(&gradient.values_at(&self.pattern)?)
    }
}
