//! A table of learned vectors.

use super::Parameter;
use super::layer::layer;
use crate::error::ensure;
use crate::{DType, Result, Rng, Tensor};

/// A row per item. Its gradient, and an optimizer's step, touch only the rows that were used.
#[derive(Debug, Clone)]
pub struct Embedding {
    /// `[items, width]`
    pub weight: Parameter,
}

layer!(Embedding: weight);

impl Embedding {
    /// A table of standard normal values.
    pub fn new(items: usize, width: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        Self::from_table(&rng.normal([items, width], dtype)?)
    }

    /// A layer whose new parameter starts at `table`.
    pub fn from_table(table: &Tensor) -> Result<Self> {
        crate::tensor::shape::matrix("Embedding", table.shape())?;
        Ok(Self { weight: table.detach().requires_row_grad_()?.into() })
    }

    /// The row of each of `items`, which are integers of any shape, from 0.
    pub fn forward(&self, items: &Tensor) -> Result<Tensor> {
        ensure!(
            items.dtype().is_integer(),
            DType,
            "Embedding: items must be integers, not {}",
            items.dtype()
        );
        let lowest = items.to_vec::<i64>()?.into_iter().min().unwrap_or(0);
        ensure!(lowest >= 0, Index, "Embedding: item {lowest} is negative");
        self.weight.get().gather(items)
    }
}
