//! `sievegrad._core`: glue between Python and the library, with no logic of its own.

mod autograd;
mod construct;
mod convert;
mod device;
mod error;
mod functions;
mod linalg;
mod nn;
mod optim;
mod pattern;
mod queue;
mod tensor;
mod torch;

use pyo3::prelude::*;

#[pymodule]
mod _core {
    use std::path::PathBuf;

    use pyo3::IntoPyObjectExt;
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pyo3::types::PyMapping;
    use sievegrad as sg;
    use sievegrad::io::Contents;

    #[pymodule_export]
    use crate::autograd::{
        apply_activation, apply_custom_op, checkpoint, grad, gradcheck, hessian, hvp,
        is_grad_enabled, jacobian, jvp, set_grad_enabled, vjp,
    };
    #[pymodule_export]
    use crate::construct::{Builder, Rng, coo_of, diags, eye, from_dense, from_parts, random};
    use crate::convert::{Any, Integer, named_tensors, to_dict};
    #[pymodule_export]
    use crate::device::{
        DeviceInfo, device_memory, devices, set_memory_limit, synchronize, use_tensor_cores,
    };
    use crate::error::released;
    #[pymodule_export]
    use crate::functions::{
        add_n, attention, batched_matmul, block_diag, choose, concat, cross_entropy, kron,
        masked_matmul, sddmm, stack,
    };
    #[pymodule_export]
    use crate::linalg::{
        Assembly, Method, Solver, cholesky, det, expm, inv, logm, matrix_power, slogdet, sqrtm,
    };
    #[pymodule_export]
    use crate::nn::{
        add_self_loops, embedding, gat_conv, gcn_conv, gcn_normalize, initial_weights, linear,
        load_weights, move_weights, normalize_rows, sage_conv,
    };
    #[pymodule_export]
    use crate::optim::{Adam, AdamW, Optimizer, Sgd};
    #[pymodule_export]
    use crate::pattern::Pattern;
    #[pymodule_export]
    use crate::queue::ProductQueue;
    #[pymodule_export]
    use crate::tensor::{Base, SparseTensor, Tensor, from_bytes};
    #[pymodule_export]
    use crate::torch::{
        Checkpoint, CheckpointWriter, EdgeProduct, EdgeSolver, Edges, Nonzeros, Statistics,
        attach_torch, check_pruning, global_shares, gradual_share, matrix_function, prune_layer,
        regrow, rigl_fraction, select_to_prune, smallest_nbytes,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The tensor in a file, or a dict if its tensors have names. The file's ending gives its kind.
    #[pyfunction]
    fn load(py: Python, path: PathBuf) -> PyResult<Py<PyAny>> {
        match released(py, || sg::io::read(path))? {
            Contents::One(tensor) => Any(tensor).into_py_any(py),
            Contents::Named(tensors) => to_dict(tensors).into_py_any(py),
        }
    }

    /// Writes a tensor, or a dict of them, whole or not at all.
    ///
    /// The path ends in .safetensors, .npz or .npy, or in .mtx, .csv, .tsv, .txt or .edges and
    /// perhaps .gz or .bz2.
    #[pyfunction]
    fn save(py: Python, path: PathBuf, tensors: &Bound<PyAny>) -> PyResult<()> {
        let contents = match tensors.cast::<PyMapping>() {
            Ok(_) => Contents::Named(named_tensors(tensors)?),
            Err(_) => Contents::One(tensors.extract::<Any>()?.0),
        };
        released(py, || sg::save(path, contents))
    }

    /// The bytes of the patterns of sums and products that are kept for their operands' next use.
    #[pyfunction]
    fn cache_nbytes() -> usize {
        sg::cache_nbytes()
    }

    /// Sets the bound on `cache_nbytes`, which is 1 GiB at first, and returns what it was.
    #[pyfunction]
    fn set_cache_limit(nbytes: Integer<usize>) -> usize {
        sg::set_cache_limit(nbytes.0)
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

    /// Returns the memory that is kept for reuse to the system.
    #[pyfunction]
    fn release_recycled_memory() {
        sg::release_recycled_memory();
    }
}
