//! What `sievegrad.torch` calls: kernels that take and give torch's tensors, on torch's threads.
//!
//! Nothing here links against torch. All that is needed of it comes from `sievegrad.torch._host`.

mod checkpoint;
mod dlpack;
mod edges;
mod linalg;
mod prune;

use std::ffi::OsString;

pub use checkpoint::{Checkpoint, CheckpointWriter, smallest_nbytes};
pub use edges::{EdgeProduct, Edges, Nonzeros};
pub use linalg::{EdgeSolver, matrix_function};
pub use prune::{
    Statistics, check_pruning, global_shares, gradual_share, prune_layer, regrow, rigl_fraction,
    select_to_prune,
};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use sievegrad as sg;

use self::dlpack::Loan;
use crate::error::released;

type Object<'py> = Bound<'py, PyAny>;
type Computed<'py> = PyResult<Option<Object<'py>>>;

struct Host {
    module: Py<PyModule>,
    openmp: Option<sg::OpenMp>,
}

fn host(py: Python<'_>) -> PyResult<&Host> {
    static HOST: PyOnceLock<Host> = PyOnceLock::new();
    HOST.get_or_try_init(py, || {
        let module = py.import("sievegrad.torch._host")?;
        let library: OsString = module.getattr("LIBRARY")?.extract()?;
        // SAFETY: it is torch's extension module, which `_host` has imported.
        let openmp = unsafe { sg::OpenMp::of_library(&library) };
        Ok(Host { module: module.unbind(), openmp })
    })
}

/// Finds torch's threads now, so that a child that is forked later knows that it lacks them.
#[pyfunction]
pub fn attach_torch(py: Python) -> PyResult<()> {
    host(py).map(drop)
}

/// Runs `work` on torch's threads, with the GIL released.
fn hosted<T: Send>(py: Python, work: impl FnOnce() -> sg::Result<T> + Send) -> PyResult<T> {
    let Host { module, openmp } = host(py)?;
    let threads = module.bind(py).call_method0(intern!(py, "get_num_threads"))?.extract()?;
    released(py, || sg::on_host_threads(openmp.as_ref(), threads, work))
}

/// [`hosted`] on torch tensors. It gives `None` if one has no elements of its own to read.
fn try_reading<T: Send>(
    operands: &[&Object],
    work: impl FnOnce(&[sg::Tensor]) -> sg::Result<T> + Send,
) -> PyResult<Option<T>> {
    let loans: PyResult<Option<Vec<_>>> = operands.iter().map(|x| Loan::of(x)).collect();
    // The loans end here, where the GIL is held.
    let Some(loans) = loans? else { return Ok(None) };
    let read = || work(&loans.iter().map(Loan::tensor).collect::<sg::Result<Vec<_>>>()?);
    hosted(operands[0].py(), read).map(Some)
}

fn reading<T: Send>(
    operands: &[&Object],
    work: impl FnOnce(&[sg::Tensor]) -> sg::Result<T> + Send,
) -> PyResult<T> {
    let unreadable = || PyTypeError::new_err("this needs a plain, dense tensor on the CPU or CUDA");
    try_reading(operands, work)?.ok_or_else(unreadable)
}

/// A kernel's result as a torch tensor, or `None` if torch's dispatcher must unwrap an operand first.
fn computed<'py>(
    operands: &[&Object<'py>],
    kernel: impl FnOnce(&[sg::Tensor]) -> sg::Result<sg::Tensor> + Send,
) -> Computed<'py> {
    try_reading(operands, kernel)?.map(|result| dlpack::give(operands[0].py(), result)).transpose()
}
