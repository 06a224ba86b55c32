//! `sprs`'s compressed matrices. CSC stays CSC, and all else becomes CSR.

use ::sprs::{CsMat, CsMatViewI, SpIndex};

use crate::{Element, Error, Format, Index, Result, SparseTensor, Tensor, csc, csr};

impl<T: Element, I: SpIndex + Index> TryFrom<CsMatViewI<'_, T, I>> for SparseTensor {
    type Error = Error;

    fn try_from(matrix: CsMatViewI<T, I>) -> Result<Self> {
        let build = if matrix.is_csc() { csc } else { csr };
        build(
            &matrix.proper_indptr(),
            matrix.indices(),
            &Tensor::new(matrix.data(), [matrix.nnz()])?,
            matrix.shape().into(),
        )
    }
}

impl<T: Element> TryFrom<&SparseTensor> for CsMat<T> {
    type Error = Error;

    fn try_from(matrix: &SparseTensor) -> Result<Self> {
        let by_columns = matrix.format() == Format::Csc;
        let (matrix, build): (_, fn(_, _, _, _) -> Self) = if by_columns {
            (matrix.clone(), Self::new_csc)
        } else {
            (matrix.to_csr()?, Self::new)
        };
        let [indptr, indices] = super::index_vectors(&matrix)?;
        Ok(build(
            matrix.pattern().matrix("sprs")?.into(),
            indptr,
            indices,
            matrix.values().to_vec()?,
        ))
    }
}
