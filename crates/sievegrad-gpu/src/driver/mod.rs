//! The little that differs between APIs: memory, and running a kernel.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "cuda")]
mod nvrtc;
#[cfg(feature = "vulkan")]
pub(crate) mod vulkan;

use std::any::Any;

use crate::kernel::Kernel;
use crate::{Error, Result};

/// A driver's own handle to memory, which frees it when dropped.
pub(crate) type Allocation = dyn Any + Send + Sync;

pub(crate) struct Launch<'a> {
    pub kernel: Kernel,
    pub grid: [u32; 2],
    pub buffers: &'a [&'a Allocation],
    pub parameters: Vec<u64>,
}

/// All of a driver's work runs in the order of the calls, whichever threads make them.
pub(crate) trait Driver: Send + Sync {
    fn has_f64(&self) -> bool;

    fn allocate(&'static self, bytes: usize) -> Result<Box<Allocation>>;

    /// An allocation of `bytes` that starts with `contents` and ends with zeros.
    fn upload(&'static self, contents: &[u8], bytes: usize) -> Result<Box<Allocation>>;

    /// Fills `host` from the start of `source`, which is at least as long.
    fn download(&self, source: &Allocation, host: &mut [u8]) -> Result<()>;

    /// # Safety
    /// As for [`Gpu::launch`](crate::Gpu::launch).
    unsafe fn launch(&self, launch: Launch) -> Result<()>;

    fn synchronize(&self) -> Result<()>;
}

fn own<T: 'static>(allocation: &Allocation) -> &T {
    allocation.downcast_ref().expect("operands were checked to be on this device")
}

fn no_such_device(api: &str, index: usize, found: usize) -> Error {
    Error::Unavailable(format!("there is no {api} device {index}: {found} found"))
}
