//! Library errors as Python's built-in exceptions.

use pyo3::exceptions::{PyMemoryError, PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use sievegrad::Error;

pyo3::import_exception!(sievegrad._errors, OutOfRangeError);
pyo3::import_exception!(sievegrad._errors, LinAlgError);

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Callback(cause) => {
            cause.downcast().map_or_else(|_| PyValueError::new_err(message), |raised| *raised)
        }
        Error::DType(_) | Error::Unsupported { .. } => PyTypeError::new_err(message),
        Error::Index(_) => OutOfRangeError::new_err(message),
        Error::Numerical(_) => LinAlgError::new_err(message),
        Error::OutOfMemory(_) => PyMemoryError::new_err(message),
        Error::Io { cause, .. } if cause.raw_os_error().is_some() => {
            std::io::Error::new(cause.kind(), message).into()
        }
        Error::Io { .. } => PyOSError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Runs `work` with the GIL released.
pub fn released<T: Send>(
    py: Python,
    work: impl FnOnce() -> sievegrad::Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

/// Runs a user's Python from within the library. `raise` gives its exception back unchanged.
pub fn calling_back<T>(call: impl FnOnce(Python) -> PyResult<T>) -> sievegrad::Result<T> {
    Python::attach(call).map_err(|raised| Error::Callback(raised.into()))
}
