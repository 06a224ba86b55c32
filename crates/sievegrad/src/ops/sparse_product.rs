//! SpMM and SDDMM. Their gradients are written in each other, so every order stays sparse.

use super::matmul::{Sizes, promoted};
use super::{Factor, rule};
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::{Format, Pattern, Result, SparseTensor, Tensor};

impl SparseTensor {
    /// `self @ dense`, for a dense matrix or vector.
    ///
    /// An absent entry contributes nothing, even against NaN. A stored zero is a number like any other.
    pub fn matmul(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(&self.shape(), dense.shape())?;
        let [values, dense] = promoted("matmul", self.values(), dense)?;
        spmm(self.pattern(), &values, &dense.in_shape([sizes.depth, sizes.cols])?)?
            .in_shape(sizes.result)
    }
}

impl Factor for SparseTensor {
    fn times_dense(&self, dense: &Tensor) -> Result<Tensor> {
        self.matmul(dense)
    }

    fn dense_times(&self, dense: &Tensor) -> Result<Tensor> {
        let sizes = Sizes::of(dense.shape(), &self.shape())?;
        let [dense, values] = promoted("matmul", dense, self.values())?;
        let by_columns = dense.in_shape([sizes.rows, sizes.depth])?.t()?;
        spmm(&self.pattern().transposed_view(), &values, &by_columns)?.t()?.in_shape(sizes.result)
    }
}

/// `u @ v.T` at the entries of `a`, whose values are not used.
pub fn sddmm(a: &SparseTensor, u: &Tensor, v: &Tensor) -> Result<SparseTensor> {
    let ([rows, cols], left, right) = (a.shape(), u.shape(), v.shape());
    ensure!(
        matches!((left, right), (&[m, k], &[n, l]) if (m, n, k) == (rows, cols, l)),
        Shape,
        "sddmm: shape {:?} needs operands [{rows}, k] and [{cols}, k], not {left:?} and {right:?}",
        a.shape()
    );
    let [u, v] = promoted("sddmm", u, v)?;
    a.with_values(&sampled(a.pattern(), &u, &v)?)
}

fn spmm(pattern: &Pattern, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (backend, width) = (x.array.backend()?, x.shape()[1]);
    let memory = if pattern.format() == Format::Csc {
        let (by_rows, order) = pattern.in_other_order()?;
        let values = values.array.reordered(order.id, || order.pick(&values.array))?;
        backend.spmm(by_rows.layout(), &values, &x.array, width)?
    } else {
        backend.spmm(pattern.layout(), &values.array, &x.array, width)?
    };
    Ok(Recorder::new(x.array.sibling(memory, &[pattern.shape()[0], width]))
        .input(values, rule!([pattern, x] | g | sampled(&pattern, g, &x)))
        .input(x, rule!([pattern, values] | g | spmm(&pattern.transposed_view(), &values, g)))
        .finish())
}

fn sampled(pattern: &Pattern, u: &Tensor, v: &Tensor) -> Result<Tensor> {
    let (major, minor) = if pattern.format() == Format::Csc { (v, u) } else { (u, v) };
    let memory =
        u.array.backend()?.sddmm(pattern.layout(), &major.array, &minor.array, u.shape()[1])?;
    Ok(Recorder::new(u.array.sibling(memory, &[pattern.nnz()]))
        .input(u, rule!([pattern, v] | g | spmm(&pattern, g, &v)))
        .input(v, rule!([pattern, u] | g | spmm(&pattern.transposed_view(), g, &u)))
        .finish())
}
