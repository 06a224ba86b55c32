//! A tensor whose format is known only at run time.

use crate::{Differentiable, Factor, Operand, Result, SparseTensor, Tensor};

/// A dense or a sparse tensor, such as a file holds.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum AnyTensor {
    Dense(Tensor),
    Sparse(SparseTensor),
}

impl From<Tensor> for AnyTensor {
    fn from(dense: Tensor) -> Self {
        Self::Dense(dense)
    }
}

impl From<SparseTensor> for AnyTensor {
    fn from(sparse: SparseTensor) -> Self {
        Self::Sparse(sparse)
    }
}

/// Evaluates `$body` for whichever tensor this is.
macro_rules! either {
    ($any:expr, $tensor:ident => $body:expr) => {
        match $any {
            AnyTensor::Dense($tensor) => $body,
            AnyTensor::Sparse($tensor) => $body,
        }
    };
}

impl AnyTensor {
    /// The size of each axis.
    pub fn shape(&self) -> Vec<usize> {
        either!(self, tensor => tensor.shape().to_vec())
    }

    /// `function` of the stored values, in the same format.
    pub fn map_values(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.with_values(&function(self.values())?)
    }

    /// [`Tensor::dropout`] of the stored values.
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Self> {
        self.map_values(|values| values.dropout(rate, seed))
    }

    /// The elementwise product, in the same format.
    #[allow(clippy::should_implement_trait)]
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Self> {
        either!(self, tensor => Ok(tensor.mul(other)?.into()))
    }

    /// The dense sum over `axes`.
    pub fn sum(&self, axes: impl Into<crate::Axes>) -> Result<Tensor> {
        either!(self, tensor => tensor.sum(axes))
    }

    /// The tensor with all of its zeros written out.
    pub fn to_dense(&self) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => Ok(dense.clone()),
            Self::Sparse(sparse) => sparse.to_dense(),
        }
    }

    /// The matrix as CSR.
    pub fn to_csr(&self) -> Result<SparseTensor> {
        match self {
            Self::Dense(dense) => crate::from_dense(dense, 0.0),
            Self::Sparse(sparse) => sparse.to_csr(),
        }
    }
}

impl Factor for AnyTensor {
    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        either!(self, tensor => tensor.times_dense(dense))
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        either!(self, tensor => tensor.dense_times(dense))
    }

    fn as_dense(&self) -> Option<&Tensor> {
        either!(self, tensor => tensor.as_dense())
    }
}

impl Differentiable for AnyTensor {
    fn values(&self) -> &Tensor {
        either!(self, tensor => tensor.values())
    }

    fn with_values(&self, values: &Tensor) -> Result<Self> {
        either!(self, tensor => Ok(tensor.with_values(values)?.into()))
    }

    fn values_of_gradient(&self, gradient: &Self) -> Result<Tensor> {
        let aligned = match self {
            Self::Dense(_) => gradient.to_dense()?,
            Self::Sparse(sparse) => either!(gradient, given => given.values_at(sparse.pattern())?),
        };
        self.values().values_of_gradient(&aligned)
    }
}
