//! The little that differs between APIs: memory, and running a kernel.
//!
//! CubeCL only writes the kernels. Its runtimes queue launches to another thread, which takes
//! longer than most sparse products do, and pool memory out of sight, with a panic when it runs out.

#[cfg(feature = "cuda")]
pub(crate) mod cuda;
#[cfg(feature = "metal")]
pub(crate) mod metal;
#[cfg(feature = "cuda")]
pub(crate) mod nvrtc;
#[cfg(any(feature = "metal", all(feature = "vulkan", not(target_os = "macos"))))]
mod portable;
#[cfg(feature = "vulkan")]
#[cfg_attr(target_os = "macos", path = "no_vulkan.rs")]
pub(crate) mod vulkan;

use std::any::Any;

use cubecl::prelude::KernelDefinition;

use crate::kernel::Grid;
use crate::{Error, Result};

/// A driver's own handle to memory, which frees it when dropped.
pub(crate) type Allocation = dyn Any + Send + Sync;

/// A device's name, and the bytes of its memory.
pub(crate) type Found = (String, u64);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Bytes in all, and in one buffer.
    pub memory: u64,
    pub buffer: u64,
    pub has_f64: bool,
}

pub(crate) struct Launch<'a> {
    pub name: &'static str,
    /// Equal for launches of the same compiled kernel.
    pub key: &'a [u8],
    pub define: &'a dyn Fn() -> Result<KernelDefinition>,
    pub grid: Grid,
    /// Each with whether the kernel stores to it.
    pub buffers: &'a [(&'a Allocation, bool)],
    pub parameters: &'a [u32],
}

impl Launch<'_> {
    /// Vulkan limits each axis of a grid.
    fn axes(&self) -> [u32; 2] {
        let height = self.grid.cubes.div_ceil(u16::MAX.into());
        [self.grid.cubes.div_ceil(height) as u32, height as u32]
    }
}

/// All of a driver's work runs in the order of the calls, whichever threads make them.
pub(crate) trait Driver: Any + Send + Sync {
    fn limits(&self) -> Limits;

    /// What no process is using, if the driver says.
    fn free_bytes(&self) -> Result<Option<u64>>;

    /// `None` if there is no room.
    fn allocate(&'static self, bytes: u64) -> Result<Option<Box<Allocation>>>;

    /// Copies `contents` to the start of `target`, which is at least as long.
    fn upload(&self, contents: &[u8], target: &Allocation) -> Result<()>;

    /// Fills `host` from byte `start` of `source`, which has that many.
    fn download(&self, source: &Allocation, start: usize, host: &mut [u8]) -> Result<()>;

    /// # Safety
    /// The kernel must keep all of its accesses within its buffers.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;

    fn synchronize(&self) -> Result<()>;
}

fn own<T: 'static>(allocation: &Allocation) -> &T {
    allocation.downcast_ref().expect("operands were checked to be on this device")
}

fn no_such_device(api: &str, index: usize, found: usize) -> Error {
    Error::Unavailable(match found {
        0 => format!(
            "no {api} device was found; install a GPU's {api} driver, or use the cpu device"
        ),
        _ => format!("there is no {api} device {index}; use an index from 0 to {}", found - 1),
    })
}
