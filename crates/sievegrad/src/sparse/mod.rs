//! Sparse tensors: a pattern plus values.

mod build;
mod convert;
mod pattern;

use std::fmt;

pub(crate) use build::assemble;
pub use build::{Index, coo, csc, csr, from_dense};
pub(crate) use pattern::Layout;
pub use pattern::{Format, Pattern};

use crate::error::ensure;
use crate::{DType, Device, Differentiable, Result, Tensor};

/// A matrix whose absent entries are zero. Its gradient has its pattern. Cloning is cheap.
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

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape()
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

    /// The bytes of cached transposes and plans.
    pub fn plan_nbytes(&self) -> usize {
        self.pattern.plan_nbytes() + self.values.array.cached_bytes()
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

impl fmt::Debug for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (format, shape, nnz) = (self.format(), self.shape(), self.nnz());
        write!(f, "SparseTensor(format={format}, shape={shape:?}, nnz={nnz}, ")?;
        self.values.write_summary(f)?;
        write!(f, ")")
    }
}
