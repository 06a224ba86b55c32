//! Diagonals of dense matrices.

use std::sync::Arc;

use super::IndexMap;
use crate::tensor::shape;
use crate::{Error, Result, Tensor};

/// Where the diagonal `offset` places above the main one starts, and how long it is.
pub(crate) fn diagonal_of([rows, cols]: [usize; 2], offset: isize) -> ([usize; 2], usize) {
    let start = if offset < 0 { [offset.unsigned_abs(), 0] } else { [0, offset.unsigned_abs()] };
    (start, rows.saturating_sub(start[0]).min(cols.saturating_sub(start[1])))
}

fn places(matrix: [usize; 2], offset: isize) -> Result<Arc<IndexMap>> {
    let ([row, col], len) = diagonal_of(matrix, offset);
    let bound = shape::element_count(&matrix)?;
    IndexMap::collect((0..len).map(|step| (row + step) * matrix[1] + col + step), bound)
}

impl Tensor {
    /// A matrix's diagonal, `offset` places above the main one.
    pub fn diagonal(&self, offset: isize) -> Result<Tensor> {
        let matrix = shape::matrix("diagonal", self.shape())?;
        self.in_shape([self.size()])?.gather_by(&places(matrix, offset)?)
    }

    /// A matrix's [`diagonal`](Self::diagonal), or the square matrix with a vector there.
    pub fn diag(&self, offset: isize) -> Result<Tensor> {
        match *self.shape() {
            [_, _] => self.diagonal(offset),
            [len] => {
                let matrix = [len + offset.unsigned_abs(); 2];
                self.scatter_by(&places(matrix, offset)?)?.in_shape(matrix)
            }
            _ => Err(Error::Shape(format!(
                "diag: shape {:?} is not a vector or a matrix",
                self.shape()
            ))),
        }
    }

    /// The sum of a matrix's [`diagonal`](Self::diagonal).
    pub fn trace(&self, offset: isize) -> Result<Tensor> {
        self.diagonal(offset)?.sum(None)
    }
}
