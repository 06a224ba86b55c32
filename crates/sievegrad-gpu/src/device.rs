//! Finding and opening devices.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::driver::{self, Driver, Found};
use crate::memory::Pool;
use crate::{Error, Kind, Result};

/// The driver interface through which a device is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    /// NVIDIA's driver, with NVRTC as the compiler.
    #[cfg(feature = "cuda")]
    Cuda,
    /// Apple's, on macOS.
    #[cfg(feature = "metal")]
    Metal,
    /// Vulkan 1.2, on all but macOS.
    #[cfg(feature = "vulkan")]
    Vulkan,
}

impl Api {
    /// The name and the bytes of memory of each device, by index. Empty where there is no driver.
    pub fn devices(self) -> Vec<Found> {
        match self {
            #[cfg(feature = "cuda")]
            Api::Cuda => driver::cuda::devices(),
            #[cfg(feature = "metal")]
            Api::Metal => driver::metal::devices(),
            #[cfg(feature = "vulkan")]
            Api::Vulkan => driver::vulkan::devices(),
        }
    }
}

/// An open device. It stays open for the life of the process, and runs its work in order.
pub struct Gpu {
    pub(crate) driver: Box<dyn Driver>,
    pool: Mutex<Pool>,
    /// The process that opened it.
    owner: u32,
    has_f64: bool,
    pub(crate) uses_tensor_cores: AtomicBool,
}

impl Gpu {
    /// Opens device `index` of `api`, or returns the one already open.
    pub fn open(api: Api, index: usize) -> Result<&'static Gpu> {
        static OPEN: Mutex<Vec<(Api, usize, &Gpu)>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(&(.., gpu)) = open.iter().find(|seen| (seen.0, seen.1) == (api, index)) {
            return Ok(gpu);
        }
        let driver = match api {
            #[cfg(feature = "cuda")]
            Api::Cuda => driver::cuda::open(index)?,
            #[cfg(feature = "metal")]
            Api::Metal => driver::metal::open(index)?,
            #[cfg(feature = "vulkan")]
            Api::Vulkan => driver::vulkan::open(index)?,
        };
        let pool = Mutex::new(Pool::new(driver.limits().memory));
        // So that what runs on Metal can be tried on any device.
        let has_f64 =
            driver.limits().has_f64 && std::env::var_os("SIEVEGRAD_GPU_WITHOUT_F64").is_none();
        let gpu = Box::leak(Box::new(Gpu {
            driver,
            pool,
            owner: std::process::id(),
            has_f64,
            uses_tensor_cores: false.into(),
        }));
        open.push((api, index, gpu));
        Ok(gpu)
    }

    /// Waits for all queued work, and reports any failure in it.
    pub fn synchronize(&self) -> Result<()> {
        self.check_owner()?;
        self.driver.synchronize()
    }

    /// A forked child has none of the driver's threads, and would wait for them for ever.
    pub(crate) fn check_owner(&self) -> Result<()> {
        let problem = "a forked process cannot use its parent's GPU; start workers with \"spawn\"";
        if self.owner == std::process::id() {
            Ok(())
        } else {
            Err(Error::Unavailable(problem.into()))
        }
    }

    /// Every allocation and download starts here.
    pub(crate) fn pool(&self) -> Result<MutexGuard<'_, Pool>> {
        self.check_owner().map(|()| lock(&self.pool))
    }

    /// Whether the device can hold and compute with `kind`. Some have no f64.
    pub fn supports(&self, kind: Kind) -> bool {
        kind != Kind::F64 || self.has_f64
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
