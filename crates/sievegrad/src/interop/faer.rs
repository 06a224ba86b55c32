//! `faer`'s dense matrices, and its sparse ones by columns.

use ::faer::sparse::{SparseColMat, SparseColMatRef, SymbolicSparseColMat};
use ::faer::{Mat, MatRef};

use crate::tensor::shape;
use crate::{Element, Error, Result, SparseTensor, Tensor, csc};

impl<T: Element> TryFrom<MatRef<'_, T>> for Tensor {
    type Error = Error;

    fn try_from(matrix: MatRef<T>) -> Result<Self> {
        let (rows, cols) = matrix.shape();
        Tensor::from_fn([rows, cols], |at| matrix[(at / cols, at % cols)])
    }
}

impl<T: Element> TryFrom<&Tensor> for Mat<T> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self> {
        let ([rows, cols], elements) = (shape::matrix("faer", tensor.shape())?, tensor.to_vec()?);
        Ok(Mat::from_fn(rows, cols, |row, col| elements[row * cols + col]))
    }
}

impl<T: Element, I: ::faer::Index> TryFrom<SparseColMatRef<'_, I, T>> for SparseTensor {
    type Error = Error;

    fn try_from(matrix: SparseColMatRef<I, T>) -> Result<Self> {
        // A column may have unused room after its entries.
        let (mut indptr, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for col in 0..matrix.ncols() {
            indices.extend(matrix.row_idx_of_col(col));
            values.extend_from_slice(matrix.val_of_col(col));
            indptr.push(indices.len());
        }
        csc(&indptr, &indices, &Tensor::new(&values, [values.len()])?, matrix.shape().into())
    }
}

impl<T: Element> TryFrom<&SparseTensor> for SparseColMat<usize, T> {
    type Error = Error;

    fn try_from(matrix: &SparseTensor) -> Result<Self> {
        let (matrix, [rows, cols]) = (matrix.to_csc()?, matrix.pattern().matrix("faer")?);
        let [indptr, indices] = super::index_vectors(&matrix)?;
        Ok(Self::new(
            SymbolicSparseColMat::new_checked(rows, cols, indptr, None, indices),
            matrix.values().to_vec()?,
        ))
    }
}
