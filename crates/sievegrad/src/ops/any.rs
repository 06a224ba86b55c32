//! Operations on tensors whose formats are known only at run time: which kernel each mix takes.

use super::reshape::{expanded, squeezed, swapped};
use super::{Axes, Factor, Operand, Select};
use crate::any_tensor::either;
use crate::error::ensure;
use crate::tensor::shape;
use crate::{AnyTensor, DType, Result, SparseTensor, Tensor, concat, concat_sparse};

/// The other side of an elementwise op on an [`AnyTensor`].
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub enum AnyOperand {
    Dense(Operand),
    Sparse(SparseTensor),
}

impl<T: Into<Operand>> From<T> for AnyOperand {
    fn from(dense: T) -> Self {
        Self::Dense(dense.into())
    }
}

impl From<&SparseTensor> for AnyOperand {
    fn from(sparse: &SparseTensor) -> Self {
        Self::Sparse(sparse.clone())
    }
}

impl From<&AnyTensor> for AnyOperand {
    fn from(any: &AnyTensor) -> Self {
        either!(any, tensor => tensor.into())
    }
}

macro_rules! reductions {
    ($($name:ident),*) => {$(
        #[doc = concat!("The dense [`", stringify!($name), "`](Tensor::", stringify!($name), ") over `axes`.")]
        pub fn $name(&self, axes: impl Into<Axes>) -> Result<Tensor> {
            either!(self, tensor => tensor.$name(axes))
        }
    )*};
}

/// Methods that both kinds of tensor have, and that keep the kind.
macro_rules! alike {
    ($($name:ident($($argument:ident: $Type:ty),*);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] or [`SparseTensor::", stringify!($name), "`].")]
        pub fn $name(&self, $($argument: $Type),*) -> Result<Self> {
            either!(self, tensor => Ok(tensor.$name($($argument),*)?.into()))
        }
    )*};
}

#[allow(clippy::should_implement_trait)]
impl AnyTensor {
    reductions!(sum, mean, max, min);

    alike! {
        t();
        permute(axes: &[isize]);
        reshape(shape: &[usize]);
        broadcast_to(shape: &[usize]);
        softmax(axis: isize);
        log_softmax(axis: isize);
    }

    /// The first position of the largest element along `axis`, or in the flattened tensor.
    pub fn argmax(&self, axis: Option<isize>) -> Result<Tensor> {
        either!(self, tensor => tensor.argmax(axis))
    }

    /// The first position of the smallest element, as [`argmax`](Self::argmax).
    pub fn argmin(&self, axis: Option<isize>) -> Result<Tensor> {
        either!(self, tensor => tensor.argmin(axis))
    }

    /// A matrix's diagonal, `offset` places above the main one.
    pub fn diagonal(&self, offset: isize) -> Result<Tensor> {
        either!(self, tensor => tensor.diagonal(offset))
    }

    /// The sum of a matrix's [`diagonal`](Self::diagonal).
    pub fn trace(&self, offset: isize) -> Result<Tensor> {
        either!(self, tensor => tensor.trace(offset))
    }

    /// `self[index]`, by NumPy's rules.
    pub fn index(&self, index: &[Select]) -> Result<Self> {
        match self {
            Self::Dense(dense) => Ok(dense.index(index)?.into()),
            Self::Sparse(sparse) => sparse.index(index),
        }
    }

    /// [`reshape`](Self::reshape), where one size may be -1 for whatever is left.
    pub fn reshape_inferring(&self, sizes: &[isize]) -> Result<Self> {
        self.reshape(&shape::infer(self.shape(), sizes)?)
    }

    /// The tensor without these `axes`, which must have size 1, or without all of that size.
    pub fn squeeze(&self, axes: impl Into<Axes>) -> Result<Self> {
        self.reshape(&squeezed(self.shape(), &axes.into())?)
    }

    /// The tensor with a new axis of size 1, which is `axis` in the result.
    pub fn expand_dims(&self, axis: isize) -> Result<Self> {
        self.reshape(&expanded(self.shape(), axis)?)
    }

    /// The tensor with two axes swapped.
    pub fn swapaxes(&self, first: isize, second: isize) -> Result<Self> {
        let order = swapped(self.shape(), first, second)?;
        either!(self, tensor => Ok(tensor.permuted(&order)?.into()))
    }

    /// The `parts` one after another along `axis`. The result is sparse if any of them is; all
    /// elements of the dense ones are then stored.
    pub fn concat(parts: &[Self], axis: isize) -> Result<Self> {
        if let Some(dense) =
            parts.iter().map(|part| part.as_dense().cloned()).collect::<Option<Vec<_>>>()
        {
            return Ok(concat(&dense, axis)?.into());
        }
        let stored = |part: &Self| match part {
            Self::Dense(dense) => {
                crate::from_dense(&dense.full_like(1.0)?, 0.0)?.with_values(&dense.flatten()?)
            }
            Self::Sparse(sparse) => Ok(sparse.clone()),
        };
        Ok(concat_sparse(&parts.iter().map(stored).collect::<Result<Vec<_>>>()?, axis)?.into())
    }

    /// The `parts`, which have one shape, along a new `axis`, as [`concat`](Self::concat).
    pub fn stack(parts: &[Self], axis: isize) -> Result<Self> {
        for pair in parts.windows(2) {
            let [ours, theirs] = [pair[0].shape(), pair[1].shape()];
            ensure!(ours == theirs, Shape, "stack: shapes {ours:?} and {theirs:?} differ");
        }
        Self::concat(
            &parts.iter().map(|part| part.expand_dims(axis)).collect::<Result<Vec<_>>>()?,
            axis,
        )
    }

    /// An elementwise `function`, named `op`. A sparse tensor takes only one that keeps 0 at 0.
    pub fn map(&self, op: &str, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        match self {
            Self::Dense(dense) => Ok(function(dense)?.into()),
            Self::Sparse(sparse) => Ok(sparse.map(op, function)?.into()),
        }
    }

    /// An elementwise `function` of two operands, named `op`, such as [`Tensor::maximum`].
    ///
    /// With a dense tensor on either side the result is dense. Otherwise it is sparse, and a
    /// function that does not give 0 where nothing is stored is an error.
    pub fn zip(
        &self,
        op: &str,
        other: impl Into<AnyOperand>,
        function: fn(&Tensor, Operand) -> Result<Tensor>,
    ) -> Result<Self> {
        Ok(match (self, other.into()) {
            (Self::Dense(dense), AnyOperand::Dense(other)) => function(dense, other)?.into(),
            (Self::Dense(dense), AnyOperand::Sparse(other)) => {
                function(dense, other.to_dense()?.into())?.into()
            }
            (Self::Sparse(sparse), AnyOperand::Sparse(other)) => {
                sparse.zip(op, &other, function)?.into()
            }
            (Self::Sparse(sparse), AnyOperand::Dense(Operand::Tensor(other)))
                if other.ndim() > 0 || other.requires_grad() =>
            {
                function(&sparse.to_dense()?, other.into())?.into()
            }
            (Self::Sparse(sparse), AnyOperand::Dense(number)) => {
                sparse.map(op, |values| function(values, number.clone()))?.into()
            }
        })
    }

    /// `self + other`, as [`zip`](Self::zip).
    pub fn add(&self, other: impl Into<AnyOperand>) -> Result<Self> {
        match (self, other.into()) {
            (Self::Sparse(sparse), AnyOperand::Sparse(other)) => Ok(sparse.add(&other)?.into()),
            (_, other) => self.zip("this sum", other, |x, y| x.add(y)),
        }
    }

    /// The sum of all `terms`, as [`add_n`](crate::add_n).
    pub fn add_n(terms: &[Self]) -> Result<Self> {
        if let Some(dense) =
            terms.iter().map(|term| term.as_dense().cloned()).collect::<Option<Vec<_>>>()
        {
            return Ok(crate::add_n(&dense)?.into());
        }
        // In pairs, so that no entry is merged more than a logarithm's worth of times.
        fn total(terms: &[AnyTensor]) -> Result<AnyTensor> {
            match terms.split_at(terms.len() / 2) {
                ([], [only]) => only.map_values(Tensor::widened),
                (first, second) => total(first)?.add(&total(second)?),
            }
        }
        total(terms)?.to_dtype(terms.iter().map(Self::dtype).fold(DType::Bool, DType::promote))
    }

    /// `self - other`, as [`zip`](Self::zip).
    pub fn sub(&self, other: impl Into<AnyOperand>) -> Result<Self> {
        match (self, other.into()) {
            (Self::Sparse(sparse), AnyOperand::Sparse(other)) => Ok(sparse.sub(&other)?.into()),
            (_, other) => self.zip("this difference", other, |x, y| x.sub(y)),
        }
    }

    /// The elementwise product, which is sparse if either side is.
    pub fn mul(&self, other: impl Into<AnyOperand>) -> Result<Self> {
        match (self, other.into()) {
            (Self::Sparse(sparse), AnyOperand::Sparse(other)) => {
                Ok(sparse.mul_sparse(&other)?.into())
            }
            (Self::Dense(dense), AnyOperand::Sparse(other)) => Ok(other.mul(dense)?.into()),
            (_, AnyOperand::Dense(other)) => either!(self, tensor => Ok(tensor.mul(other)?.into())),
        }
    }

    /// `self / other`. Over a dense operand, a sparse tensor keeps its pattern.
    pub fn div(&self, other: impl Into<AnyOperand>) -> Result<Self> {
        match other.into() {
            AnyOperand::Dense(other) => either!(self, tensor => Ok(tensor.div(other)?.into())),
            sparse => self.zip("this quotient", sparse, |x, y| x.div(y)),
        }
    }

    /// `self ** exponent`. To one positive power, a sparse tensor keeps its pattern.
    pub fn pow(&self, exponent: impl Into<AnyOperand>) -> Result<Self> {
        match (self, exponent.into()) {
            (Self::Sparse(sparse), AnyOperand::Dense(Operand::Tensor(one))) if one.ndim() == 0 => {
                Ok(sparse.pow(one)?.into())
            }
            (_, exponent) => self.zip("this power", exponent, |x, y| x.pow(y)),
        }
    }

    /// The elements where a sparse `mask` of bools, of the same shape, is true, in row-major order.
    pub fn masked(&self, mask: &SparseTensor) -> Result<Tensor> {
        let dtype = mask.dtype();
        crate::error::ensure!(
            dtype == DType::Bool,
            DType,
            "a sparse index is a mask of bools, not {dtype}"
        );
        let chosen = mask.drop_small(0.0)?;
        match self {
            Self::Dense(dense) => dense.values_at(chosen.pattern()),
            Self::Sparse(sparse) => sparse.values_at(chosen.pattern()),
        }
    }

    /// `self @ other`, which is sparse if both are and it has an axis.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        match self {
            Self::Sparse(sparse) if sparse.ndim() == 1 && other.shape().len() == 1 => {
                Ok(sparse.matmul(other)?.to_dense()?.reshape([])?.into())
            }
            Self::Dense(dense) => Ok(dense.matmul(other)?.into()),
            Self::Sparse(sparse) => sparse.matmul(other),
        }
    }

    /// [`matmul`](Self::matmul), summed at least as precisely as `dtype` and rounded to it once.
    pub fn matmul_as(&self, other: &Self, dtype: DType) -> Result<Self> {
        if let (Self::Sparse(a), Self::Dense(x), DType::F32) =
            (self, other, self.dtype().promote(dtype))
            && let Some(product) = a.widening_matmul(x)?
        {
            return Ok(product.to_dtype(dtype)?.into());
        }
        self.product_as(other, dtype, Self::matmul)
    }

    /// [`matmul_as`](Self::matmul_as) for any other `product`, such as one with a reduction.
    pub fn product_as(
        &self,
        other: &Self,
        dtype: DType,
        product: impl FnOnce(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let working = match self.dtype().promote(other.dtype()) {
            exact if !exact.is_float() && dtype.is_float() => DType::I64,
            common => common.promote(dtype),
        };
        product(&self.to_dtype(working)?, &other.to_dtype(working)?)?.to_dtype(dtype)
    }
}

impl Factor for AnyTensor {
    type WithSparse = AnyTensor;

    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        either!(self, tensor => tensor.times_dense(dense))
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        either!(self, tensor => tensor.dense_times(dense))
    }

    fn sparse_times(&self, sparse: &SparseTensor) -> Result<AnyTensor> {
        either!(self, tensor => Ok(tensor.sparse_times(sparse)?.into()))
    }

    fn to_any(&self) -> AnyTensor {
        self.clone()
    }
}
