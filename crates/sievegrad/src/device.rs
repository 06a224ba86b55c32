//! Where a tensor's memory is, and so which back end computes on it.

use std::fmt;
use std::str::FromStr;

use crate::backend::gpu;
use crate::{Error, Result};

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
    /// A Vulkan adapter, with the `vulkan` feature.
    Vulkan(usize),
}

/// The devices that this build can use here, each with a description.
pub fn devices() -> Vec<(Device, String)> {
    let (isa, threads) = (sievegrad_cpu::Isa::preferred(), crate::num_threads());
    let mut found = vec![(Device::Cpu, format!("{}, {threads} threads", isa.name()))];
    found.extend(gpu::devices());
    found
}

impl Device {
    /// Waits for the work queued on this device.
    pub fn synchronize(self) -> Result<()> {
        self.backend()?.synchronize()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => write!(f, "cpu"),
            Device::Reference => write!(f, "reference"),
            Device::Cuda(index) => write!(f, "cuda:{index}"),
            Device::Vulkan(index) => write!(f, "vulkan:{index}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, index) = text.split_once(':').unwrap_or((text, "0"));
        match (kind.to_ascii_lowercase().as_str(), index.parse()) {
            ("cpu", Ok(0)) => Ok(Device::Cpu),
            ("reference", Ok(0)) => Ok(Device::Reference),
            ("cuda", Ok(index)) => Ok(Device::Cuda(index)),
            ("vulkan", Ok(index)) => Ok(Device::Vulkan(index)),
            _ => Err(Error::Device(format!(
                "unknown device {text:?}; use cpu, cuda[:N], vulkan[:N] or reference"
            ))),
        }
    }
}
