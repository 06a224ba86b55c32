use crate::Kind;

/// Why a device could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The device, its driver or its compiler is missing. The text says what to do.
    #[error("{0}")]
    Unavailable(String),
    /// The device has no arithmetic in this type.
    #[error("the device has no {0:?}")]
    Unsupported(Kind),
    /// A buffer does not fit.
    #[error("out of device memory: {requested} bytes requested, {available} available")]
    OutOfMemory {
        /// Bytes asked for.
        requested: u64,
        /// Bytes that are left.
        available: u64,
    },
    /// There is room, but not in one buffer.
    #[error("out of device memory: {requested} bytes requested in one buffer, {largest} available")]
    TooLarge {
        /// Bytes asked for.
        requested: u64,
        /// The most that a buffer of that type may take.
        largest: u64,
    },
    /// A list would have this many entries or rows, which is more than kernels can number.
    #[error("{0} entries or rows are past a GPU's limit of 2^31 - 1")]
    TooMany(u64),
    /// The arguments contradict each other.
    #[error("{0}")]
    Invalid(&'static str),
    /// The driver reported a failure.
    #[error("the device failed: {0}")]
    Driver(String),
}

/// The result of a device call.
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Error::Invalid(otherwise))
}

/// `count`, if kernels can add two such without overflow.
pub(crate) fn countable(count: u64) -> Result<usize> {
    if count <= i32::MAX as u64 { Ok(count as usize) } else { Err(Error::TooMany(count)) }
}
