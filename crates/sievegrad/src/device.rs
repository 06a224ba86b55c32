//! Where a tensor's memory is, and so which back end computes on it.

use std::fmt;
use std::str::FromStr;

use crate::backend::{Resident, gpu};
use crate::{DType, Error, Result};

/// A place to compute. It parses from, and prints as, `cpu`, `cuda:0` and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Device {
    /// SIMD kernels on all cores.
    #[default]
    Cpu,
    /// Slow, plain loops in f64 on the CPU, which the other back ends are checked against.
    Reference,
    /// An NVIDIA card, with the `cuda` feature.
    Cuda(usize),
    /// A Mac's GPU, with the `metal` feature.
    Metal(usize),
    /// A Vulkan adapter, with the `vulkan` feature.
    Vulkan(usize),
}

/// A device that is present.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What to pass to `to`.
    pub device: Device,
    /// A GPU's own name, or the CPU's instruction set and threads.
    pub name: String,
    /// A GPU's memory, in bytes.
    pub memory: Option<u64>,
}

/// The state of a GPU's memory, in bytes.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// All of it.
    pub total: u64,
    /// What could be allocated now.
    pub available: u64,
    /// The most that one tensor's values, or one list of indices, may take.
    pub largest_buffer: u64,
    /// What this process's tensors and plans take.
    pub used: u64,
    /// The most that they have taken since the limit was last set.
    pub peak: u64,
    /// All that has been copied back to the host.
    pub downloaded: u64,
}

/// The devices that this build can use here.
pub fn devices() -> Vec<DeviceInfo> {
    let name =
        format!("{}, {} threads", sievegrad_cpu::Isa::preferred().name(), crate::num_threads());
    [DeviceInfo { device: Device::Cpu, name, memory: None }]
        .into_iter()
        .chain(gpu::devices())
        .collect()
}

/// Returns the freed buffers that are kept for reuse, on the host and on every GPU.
pub fn release_recycled_memory() {
    sievegrad_cpu::release_recycled_memory();
    gpu::release_spare_memory();
}

impl Device {
    /// Whether it has memory of its own.
    pub fn is_gpu(self) -> bool {
        !matches!(self, Device::Cpu | Device::Reference)
    }

    /// Waits for the work queued on this device.
    pub fn synchronize(self) -> Result<()> {
        self.backend()?.synchronize()
    }

    /// Whether it can hold and compute with `dtype`. Metal, for one, has no f64.
    pub fn supports(self, dtype: DType) -> Result<bool> {
        Ok(self.resident()?.is_none_or(|gpu| gpu.supports(dtype)))
    }

    /// The state of a GPU's memory.
    pub fn memory(self) -> Result<DeviceMemory> {
        self.gpu("memory")?.memory()
    }

    /// Refuses whatever would take this process past `bytes` on a GPU. `u64::MAX` lifts the limit.
    pub fn set_memory_limit(self, bytes: u64) -> Result<()> {
        self.gpu("set_memory_limit")?.set_memory_limit(bytes)
    }

    /// Sends half-precision 2:4 products to sparse tensor cores, or stops, and gives whether the
    /// device has any. They are off at first, because that kernel has not been checked on a card.
    pub fn use_tensor_cores(self, uses: bool) -> Result<bool> {
        Ok(self.resident()?.is_some_and(|gpu| gpu.use_tensor_cores(uses)))
    }

    fn gpu(self, op: &str) -> Result<&'static dyn Resident> {
        self.resident()?.ok_or_else(|| Error::Device(format!("{op}: {self} is not a GPU")))
    }

    /// Where the patterns of its tensors are worked on.
    pub(crate) fn home(self) -> Device {
        if self.is_gpu() { self } else { Device::Cpu }
    }

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Device::Cpu => "cpu",
            Device::Reference => "reference",
            Device::Cuda(_) => "cuda",
            Device::Metal(_) => "metal",
            Device::Vulkan(_) => "vulkan",
        }
    }

    pub(crate) fn index(self) -> usize {
        match self {
            Device::Cuda(index) | Device::Metal(index) | Device::Vulkan(index) => index,
            _ => 0,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_gpu() {
            write!(f, "{}:{}", self.kind(), self.index())
        } else {
            f.write_str(self.kind())
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
        let named = |index| {
            [
                Device::Cpu,
                Device::Reference,
                Device::Cuda(index),
                Device::Metal(index),
                Device::Vulkan(index),
            ]
            .into_iter()
            .find(|device| device.kind().eq_ignore_ascii_case(kind) && device.index() == index)
        };
        index.parse().ok().and_then(named).ok_or_else(|| {
            Error::Device(format!(
                "unknown device {text:?}; use cpu, cuda[:N], metal[:N], vulkan[:N] or reference"
            ))
        })
    }
}
