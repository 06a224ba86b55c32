/// Why a device could not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The device, its driver or its compiler is missing. The text says what to do.
    #[error("{0}")]
    Unavailable(String),
    /// A buffer does not fit.
    #[error("out of device memory: {requested} bytes requested, {available} available")]
    OutOfMemory {
        /// Bytes asked for.
        requested: u64,
        /// The most that one buffer could take now.
        available: u64,
    },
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
