//! `sievegrad.Pattern`

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sievegrad as sg;

use crate::convert::{Any, Dense, Integer, computed};
use crate::error::released;

/// Where a sparse tensor's entries are. Tensors that share one share its cached plans.
///
/// Its operations take values apart from it, which may have an axis of heads: (nnz, heads).
#[pyclass(frozen, module = "sievegrad")]
pub struct Pattern(pub sg::Pattern);

fn to_numpy<'py>(py: Python<'py>, lists: &[&[u32]]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(
        py,
        lists
            .iter()
            .map(|list| PyArray1::from_iter(py, list.iter().map(|&index| i64::from(index)))),
    )
}

#[pymethods]
impl Pattern {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn nnz(&self) -> usize {
        self.0.nnz()
    }

    #[getter]
    fn format(&self) -> &'static str {
        self.0.format().name()
    }

    /// For each axis, a copy of each entry's place along it, in the format's order.
    fn coordinates<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        to_numpy(py, &released(py, || self.0.coordinates())?)
    }

    /// Copies of indptr and indices: by columns for CSC, of the blocks for BSR, and otherwise by rows.
    fn compressed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        to_numpy(py, &released(py, || self.0.compressed())?)
    }

    /// The format's own index arrays, as they are.
    fn _indices<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArray1<u32>>>> {
        let lists = released(py, || match self.0.format() {
            sg::Format::Coo => self.0.coordinates(),
            _ => self.0.compressed().map(Vec::from),
        })?;
        Ok(lists.into_iter().map(|list| PyArray1::from_slice(py, list)).collect())
    }

    /// (nnz, heads) times (cols, heads, width), or (cols, width) for all heads, is (rows, heads, width).
    fn matmul(&self, py: Python, values: Dense, x: Dense) -> PyResult<Any> {
        computed(py, || self.0.matmul(&values.0, &x.0))
    }

    /// The values of `u @ v.T` at the entries. Operands (_, heads, width) give (nnz, heads).
    fn sddmm(&self, py: Python, u: Dense, v: Dense) -> PyResult<Any> {
        computed(py, || self.0.sddmm(&u.0, &v.0))
    }

    /// The softmax of the entries along `axis`, for each head apart.
    fn softmax(&self, py: Python, values: Dense, axis: Integer<isize>) -> PyResult<Any> {
        computed(py, || self.0.softmax(&values.0, axis.0))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
