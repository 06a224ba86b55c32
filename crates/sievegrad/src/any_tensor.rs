//! A tensor whose format is known only at run time.

use std::collections::BTreeMap;

use crate::{DType, Device, Differentiable, Result, SparseTensor, Tensor};

/// Tensors by name, such as a model's weights or an optimizer's state.
pub type NamedTensors = BTreeMap<String, AnyTensor>;

/// A dense or a sparse tensor, such as a file holds. Its operations take any mix of the two.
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

pub(crate) use either;

impl AnyTensor {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        either!(self, tensor => tensor.shape())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.values().dtype()
    }

    /// The same elements as `dtype`.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        self.map_values(|values| values.to_dtype(dtype))
    }

    /// The same elements, without their history.
    pub fn detach(&self) -> Self {
        either!(self, tensor => tensor.detach().into())
    }

    /// The same elements on `device`.
    pub fn to(&self, device: Device) -> Result<Self> {
        match self {
            Self::Dense(dense) => dense.to(device).map(Self::Dense),
            Self::Sparse(sparse) => sparse.to(device).map(Self::Sparse),
        }
    }

    /// `function` of the stored values, in the same format.
    pub fn map_values(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.with_values(&function(self.values())?)
    }

    /// [`Tensor::dropout`] of the stored values.
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Self> {
        self.map_values(|values| values.dropout(rate, seed))
    }

    /// This tensor, if it is dense.
    pub fn as_dense(&self) -> Option<&Tensor> {
        if let Self::Dense(dense) = self { Some(dense) } else { None }
    }

    /// The tensor with all of its zeros written out.
    pub fn to_dense(&self) -> Result<Tensor> {
        match self {
            Self::Dense(dense) => Ok(dense.clone()),
            Self::Sparse(sparse) => sparse.to_dense(),
        }
    }

    /// The tensor if it is sparse, and otherwise its nonzero elements.
    pub fn into_sparse(self) -> Result<SparseTensor> {
        match self {
            Self::Dense(dense) => crate::from_dense(&dense, 0.0),
            Self::Sparse(sparse) => Ok(sparse),
        }
    }

    /// The matrix as CSR.
    pub fn to_csr(&self) -> Result<SparseTensor> {
        self.clone().into_sparse()?.to_csr()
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
