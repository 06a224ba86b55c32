//! `sievegrad.Pattern`

use numpy::PyArray1;
use pyo3::prelude::*;
use sievegrad as sg;

use crate::error::released;

type IndexArrays<'py> = (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<i64>>);

/// Where a sparse tensor's entries are. Tensors that share one share its cached plans.
#[pyclass(frozen, module = "sievegrad")]
pub struct Pattern(pub sg::Pattern);

fn to_numpy<'py>(py: Python<'py>, arrays: [&[u32]; 2]) -> IndexArrays<'py> {
    arrays
        .map(|indices| PyArray1::from_iter(py, indices.iter().map(|&index| i64::from(index))))
        .into()
}

#[pymethods]
impl Pattern {
    #[getter]
    pub fn shape(&self) -> (usize, usize) {
        self.0.shape().into()
    }

    #[getter]
    fn nnz(&self) -> usize {
        self.0.nnz()
    }

    #[getter]
    pub fn format(&self) -> String {
        self.0.format().to_string()
    }

    /// Copies of the row and the column of each entry, in the format's order.
    fn coordinates<'py>(&self, py: Python<'py>) -> PyResult<IndexArrays<'py>> {
        Ok(to_numpy(py, released(py, || self.0.coordinates())?))
    }

    /// Copies of indptr and indices: by columns for CSC, and otherwise by rows.
    fn compressed<'py>(&self, py: Python<'py>) -> PyResult<IndexArrays<'py>> {
        Ok(to_numpy(py, released(py, || self.0.compressed())?))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}
