//! `sievegrad.ProductQueue`

use pyo3::prelude::*;
use sievegrad as sg;

use crate::convert::{Any, Dense, Integer, Sparse};
use crate::error::{raise, released};

/// Collects up to `capacity` sparse x dense products, and runs them together.
#[pyclass(module = "sievegrad")]
pub struct ProductQueue(sg::ProductQueue);

#[pymethods]
impl ProductQueue {
    #[new]
    fn new(capacity: Integer<usize>) -> PyResult<Self> {
        sg::ProductQueue::new(capacity.0).map(Self).map_err(raise)
    }

    /// Adds `a @ x`, and returns its place among the results of the next `run`.
    fn push(&mut self, a: Sparse, x: Dense) -> PyResult<usize> {
        self.0.push(&a.0, &x.0).map_err(raise)
    }

    /// The products, in order. The queue is empty afterwards.
    fn run(&mut self, py: Python) -> PyResult<Vec<Any>> {
        Ok(released(py, || self.0.run())?.into_iter().map(|product| Any(product.into())).collect())
    }

    /// Drops the products that wait.
    fn clear(&mut self) {
        self.0.clear();
    }

    #[getter]
    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// The share of its capacity that is taken, from 0 to 1.
    #[getter]
    fn fullness(&self) -> f64 {
        self.0.fullness()
    }

    #[getter]
    fn is_full(&self) -> bool {
        self.0.is_full()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}
