//! Devices and their memory.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use sievegrad as sg;

use crate::convert::{Integer, Named};
use crate::error::released;

/// A device's `name`, and a GPU's `memory` in bytes.
#[pyclass(frozen, get_all, module = "sievegrad")]
pub struct DeviceInfo {
    name: String,
    memory: Option<u64>,
}

#[pymethods]
impl DeviceInfo {
    fn __repr__(&self) -> String {
        let memory = self.memory.map_or("None".into(), |bytes| bytes.to_string());
        format!("DeviceInfo(name={:?}, memory={memory})", self.name)
    }
}

/// Each device that this build can use here, by what `to` takes.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    let describe = |found: sg::DeviceInfo| {
        (found.device.to_string(), DeviceInfo { name: found.name, memory: found.memory })
    };
    py.detach(sg::devices).into_iter().map(describe).into_py_dict(py)
}

/// A GPU's bytes: its "total", what is "available", its "largest_buffer", what this process has
/// "used" now and at its "peak", and all that it has "downloaded".
#[pyfunction]
pub fn device_memory(py: Python<'_>, device: Named<sg::Device>) -> PyResult<Bound<'_, PyDict>> {
    let own = released(py, || device.0.memory())?;
    let named = [
        ("total", own.total),
        ("available", own.available),
        ("largest_buffer", own.largest_buffer),
        ("used", own.used),
        ("peak", own.peak),
        ("downloaded", own.downloaded),
    ];
    named.into_py_dict(py)
}

/// Refuses whatever would take this process past `nbytes` on a GPU. None lifts the limit.
#[pyfunction]
pub fn set_memory_limit(
    py: Python,
    device: Named<sg::Device>,
    nbytes: Option<Integer<u64>>,
) -> PyResult<()> {
    released(py, || device.0.set_memory_limit(nbytes.map_or(u64::MAX, |bytes| bytes.0)))
}

/// Sends half-precision 2:4 products to sparse tensor cores, or stops. Returns whether there are any.
#[pyfunction]
#[pyo3(signature = (device, uses = true))]
pub fn use_tensor_cores(py: Python, device: Named<sg::Device>, uses: bool) -> PyResult<bool> {
    released(py, || device.0.use_tensor_cores(uses))
}

/// Waits for the work queued on a device.
#[pyfunction]
pub fn synchronize(py: Python, device: Named<sg::Device>) -> PyResult<()> {
    released(py, || device.0.synchronize())
}
