//! Finding and opening devices.

use std::sync::{Mutex, PoisonError};

use crate::driver::{self, Driver, Launch};
use crate::error::require;
use crate::kernel::Kernel;
use crate::{Buffer, Precision, Result};

/// The driver interface through which a device is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// NVIDIA's driver, with NVRTC as the compiler.
    #[cfg(feature = "cuda")]
    Cuda,
    /// Any Vulkan adapter with subgroup operations.
    #[cfg(feature = "vulkan")]
    Vulkan,
}

impl Api {
    /// The names of the devices present, by index. Empty where there is no driver.
    pub fn device_names(self) -> Vec<String> {
        match self {
            #[cfg(feature = "cuda")]
            Api::Cuda => driver::cuda::device_names(),
            #[cfg(feature = "vulkan")]
            Api::Vulkan => driver::vulkan::device_names(),
        }
    }
}

/// An open device. It stays open for the life of the process, and runs its work in order.
pub struct Gpu {
    pub(crate) driver: Box<dyn Driver>,
}

impl Gpu {
    /// Opens device `index` of `api`, or returns the one already open.
    pub fn open(api: Api, index: usize) -> Result<&'static Gpu> {
        static OPEN: Mutex<Vec<(Api, usize, &Gpu)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(.., gpu)) = open.iter().find(|seen| (seen.0, seen.1) == (api, index)) {
            return Ok(gpu);
        }
        let driver: Box<dyn Driver> = match api {
            #[cfg(feature = "cuda")]
            Api::Cuda => Box::new(driver::cuda::Cuda::open(index)?),
            #[cfg(feature = "vulkan")]
            Api::Vulkan => Box::new(driver::vulkan::Vulkan::open(index)?),
        };
        let gpu = Box::leak(Box::new(Gpu { driver }));
        open.push((api, index, gpu));
        Ok(gpu)
    }

    /// Waits for all queued work, and reports any failure in it.
    pub fn synchronize(&self) -> Result<()> {
        self.driver.synchronize()
    }

    /// Whether the device has f64 arithmetic.
    pub fn has_f64(&self) -> bool {
        self.driver.has_f64()
    }

    /// Queues at least `cubes` cubes of `kernel`, which must ignore any surplus.
    ///
    /// # Safety
    /// Nothing is bounds-checked: the arguments must match the kernel's parameters, and keep all of
    /// its accesses within `buffers`.
    pub(crate) unsafe fn launch<const BUFFERS: usize>(
        &self,
        kernel: Kernel,
        cubes: usize,
        buffers: [&Buffer; BUFFERS],
        sizes: &[usize],
    ) -> Result<()> {
        // An unsupported type would launch, and compute garbage.
        require(
            kernel.variant.precision != Precision::F64 || self.has_f64(),
            "this device has no f64",
        )?;
        if cubes == 0 {
            return Ok(());
        }
        // CubeCL's parameter block: the sizes, then two lengths per array, which no kernel reads.
        let mut parameters = vec![0u64; sizes.len().div_ceil(2) + BUFFERS];
        let slots: &mut [u32] = bytemuck::cast_slice_mut(&mut parameters);
        slots.iter_mut().zip(sizes).for_each(|(slot, &size)| *slot = size as u32);
        // Vulkan limits each axis of a grid.
        let height = cubes.div_ceil(u16::MAX.into());
        let grid = [cubes.div_ceil(height) as u32, height as u32];
        let buffers = &buffers.map(Buffer::allocation);
        // SAFETY: the caller's promise.
        unsafe { self.driver.launch(Launch { kernel, grid, buffers, parameters }) }
    }
}
