//! Sparse ops that are dense ops on the values, so they need no gradient rules.

use super::{Axes, Operand};
use crate::error::ensure;
use crate::tensor::shape;
use crate::{DType, Format, Result, SparseTensor, Tensor};

#[allow(clippy::should_implement_trait)]
impl SparseTensor {
    /// `function` of the stored values alone, on the same pattern.
    pub fn map_values(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.with_values(&function(self.values())?)
    }

    /// Each stored entry times a number, or times its place in a dense tensor that broadcasts to
    /// this shape.
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Self> {
        let factors = match other.into() {
            Operand::Tensor(dense) if dense.ndim() > 0 => {
                let (ours, theirs) = (self.shape(), dense.shape());
                let fits = shape::broadcast("mul", &ours, theirs)?[..] == ours;
                ensure!(
                    fits,
                    Shape,
                    "mul: shape {theirs:?} does not stretch to the sparse {ours:?}"
                );
                let positions = self.pattern().positions_in(theirs)?;
                dense.in_shape([dense.size()])?.gather_by(&positions)?.into()
            }
            number => number,
        };
        self.map_values(|values| values.mul(factors))
    }

    /// `-self`
    pub fn neg(&self) -> Result<Self> {
        self.map_values(Tensor::neg)
    }

    /// The absolute values.
    pub fn abs(&self) -> Result<Self> {
        self.map_values(Tensor::abs)
    }

    /// [`Tensor::dropout`] of the stored values. Dropped entries stay stored, as zeros.
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Self> {
        self.map_values(|values| values.dropout(rate, seed))
    }

    /// The dense sum over `axes`.
    pub fn sum(&self, axes: impl Into<Axes>) -> Result<Tensor> {
        let (axes, shape) = (axes.into(), self.shape());
        let reduced = axes.select("sum", &shape)?;
        let dtype = self.dtype().promote(DType::I64);
        // A row adds up in one chain, which would drift in f32.
        let chained = if dtype.is_float() && reduced.contains(&false) { DType::F64 } else { dtype };
        let values = self.values().to_dtype(chained)?;
        let sums = match reduced[..] {
            [true, true] => values.sum(None)?,
            // Entries that lie together add up fastest as a product, if its ones cost little.
            [false, true] if self.format() == Format::Csr && shape[1] <= self.nnz() => {
                let ones = Tensor::ones([shape[1]], values.dtype())?.to(self.device())?;
                self.with_values(&values)?.matmul(&ones)?
            }
            _ => {
                let kept = axes.clone().keep().result_shape(&shape, &reduced);
                values.scatter_by(&self.pattern().positions_in(&kept)?)?
            }
        };
        sums.to_dtype(dtype)?.in_shape(axes.result_shape(&shape, &reduced))
    }
}
