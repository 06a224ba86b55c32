//! `sievegrad._core`: glue between Python and the library, with no logic of its own.

mod autograd;
mod convert;
mod error;
mod nn;
mod optim;
mod pattern;
mod sparse;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use std::path::PathBuf;

    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use sievegrad as sg;

    #[pymodule_export]
    use crate::autograd::{grad, gradcheck, is_grad_enabled, set_grad_enabled};
    use crate::convert::{Any, Dense};
    use crate::error::released;
    #[pymodule_export]
    use crate::nn::{GcnConv, Linear, Rng, gcn_normalize, normalize_rows};
    #[pymodule_export]
    use crate::optim::{Adam, AdamW, Optimizer, Sgd};
    #[pymodule_export]
    use crate::pattern::Pattern;
    #[pymodule_export]
    use crate::sparse::{SparseTensor, build_sparse, from_dense, sddmm};
    #[pymodule_export]
    use crate::tensor::{Tensor, from_bytes};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The mean of -log(softmax(logits)) at each row's label.
    #[pyfunction]
    fn cross_entropy(py: Python, logits: Dense, labels: Dense) -> PyResult<Tensor> {
        released(py, || sg::cross_entropy(&logits.0, &labels.0)).map(Tensor::from)
    }

    /// Reads a Matrix Market file: coordinates as a COO tensor, an array as a dense one.
    #[pyfunction]
    fn load(py: Python, path: PathBuf) -> PyResult<Any> {
        released(py, || sg::load(path)).map(Any)
    }

    /// Sets how many threads kernels use.
    #[pyfunction]
    fn set_num_threads(threads: i64) -> PyResult<()> {
        if !(1..=4096).contains(&threads) {
            return Err(PyValueError::new_err(format!(
                "set_num_threads: {threads} is not from 1 to 4096"
            )));
        }
        sg::set_num_threads(threads as usize);
        Ok(())
    }

    /// How many threads kernels use.
    #[pyfunction]
    fn get_num_threads() -> usize {
        sg::num_threads()
    }

    /// A description of each device that this build can use here, by name.
    #[pyfunction]
    fn devices(py: Python<'_>) -> PyResult<Bound<'_, pyo3::types::PyDict>> {
        let named = sg::devices().into_iter().map(|(device, about)| (device.to_string(), about));
        pyo3::types::IntoPyDict::into_py_dict(named, py)
    }

    /// Waits for the work queued on a device.
    #[pyfunction]
    fn synchronize(py: Python, device: &str) -> PyResult<()> {
        released(py, || device.parse::<sg::Device>()?.synchronize())
    }

    /// Returns the memory that is kept for reuse to the system.
    #[pyfunction]
    fn release_recycled_memory() {
        sg::release_recycled_memory();
    }
}
