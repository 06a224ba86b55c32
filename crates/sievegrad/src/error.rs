//! What can go wrong. Bad input is always an [`Error`], never a panic.

use std::path::PathBuf;

use sievegrad_cpu::{OutOfMemory, StructureError};

use crate::{DType, Device};

/// A failure, with a message that names the operation and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Shapes that do not fit together.
    #[error("{0}")]
    Shape(String),
    /// A dtype that the operation does not take.
    #[error("{0}")]
    DType(String),
    /// An index or axis out of range.
    #[error("{0}")]
    Index(String),
    /// Any other argument that makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A singular matrix, an iteration that does not converge, or a matrix outside a function's domain.
    #[error("{0}")]
    Numerical(String),
    /// A device that is missing or has failed, or operands on different devices.
    #[error("{0}")]
    Device(String),
    /// A dtype that a device lacks. Nothing moves to the CPU silently.
    #[error(
        "{dtype} is not supported on {device}; convert to float32 first, or use the cpu device"
    )]
    Unsupported {
        /// What was asked.
        dtype: DType,
        /// Where.
        device: Device,
    },
    /// A result that does not fit in memory. Nothing was allocated.
    #[error("{0}")]
    OutOfMemory(String),
    /// A file whose contents are wrong.
    #[error("{}{}: {problem}", path.display(), line.map(|n| format!(", line {n}")).unwrap_or_default())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// Counted from 1, where one line is to blame.
        line: Option<usize>,
        /// What is wrong.
        problem: String,
    },
    /// What a function of the caller's, such as a custom op, failed with.
    #[error(transparent)]
    Callback(Box<dyn std::error::Error + Send + Sync>),
    /// A file that could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: std::io::Error,
    },
}

/// The result of anything that input can make fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns `Error::$kind` with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $kind:ident, $($message:tt)+) => {
        if let false = $holds {
            return Err($crate::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Error::OutOfMemory(error.to_string())
    }
}

impl From<StructureError> for Error {
    fn from(error: StructureError) -> Self {
        match error {
            StructureError::Invalid(problem) => Error::Invalid(problem),
            StructureError::TooMany(_) => Error::OutOfMemory(error.to_string()),
            StructureError::OutOfMemory(error) => error.into(),
        }
    }
}
