//! The primitives that a device supplies. Everything else is composed from them in `ops`.

mod cpu;
#[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), path = "no_gpu.rs")]
pub(crate) mod gpu;
mod reference;

use crate::ops::{Elementwise, Extreme, IndexMap, Reduction};
use crate::sparse::Layout;
use crate::tensor::{Array, Memory};
use crate::{DType, Device, Error, Result};

pub(crate) type Backend = &'static dyn Primitives;

/// Callers have checked shapes, indices, dtypes and devices, and know the result's shape. Unless a
/// method says otherwise, operands and result have one dtype. What a device leaves out is an error.
pub(crate) trait Primitives: Sync {
    fn device(&self) -> Device;

    fn upload(&self, bytes: &[u8]) -> Result<Memory> {
        let mut buffer = sievegrad_cpu::Buffer::new::<u8>(bytes.len())?;
        buffer.as_mut_slice().copy_from_slice(bytes);
        Ok(Memory::Host(buffer))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn cast(&self, _x: &Array, _to: DType) -> Result<Memory> {
        Err(self.unsupported("to_dtype"))
    }

    /// `op` of the inputs, each broadcast to `shape`.
    fn map(&self, op: Elementwise, _inputs: &[&Array], _shape: &[usize]) -> Result<Memory> {
        Err(self.unsupported(op.name()))
    }

    /// `x` read as `shape` through `strides`.
    fn restride(&self, _x: &Array, _shape: &[usize], _strides: &[usize]) -> Result<Memory> {
        Err(self.unsupported("transposing or broadcasting a dense tensor"))
    }

    /// Reduces the middle of `[outer, len, inner]`.
    fn reduce(&self, op: Reduction, _x: &Array, _shape: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported(op.name()))
    }

    /// The first position of the extreme along the middle of `[outer, len, inner]`, as i64.
    fn locate(&self, _which: Extreme, _x: &Array, _shape: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported("argmax or argmin"))
    }

    /// The `[rows, depth] x [depth, cols]` product of matrices that may be stored transposed.
    fn matmul(&self, _operands: [(&Array, bool); 2], _sizes: [usize; 3]) -> Result<Memory> {
        Err(self.unsupported("dense matmul"))
    }

    fn dropout(&self, _x: &Array, _rate: f64, _seed: u64) -> Result<Memory> {
        Err(self.unsupported("dropout"))
    }

    /// Row `i` of the result is row `map[i]` of `x`.
    fn gather(&self, map: &IndexMap, x: &Array, width: usize) -> Result<Memory>;

    /// Row `i` of `x` is added to row `map[i]` of zeros.
    fn scatter_add(&self, _map: &IndexMap, _x: &Array, _width: usize) -> Result<Memory> {
        Err(self.unsupported("scatter_add"))
    }

    fn spmm(&self, layout: &Layout, values: &Array, x: &Array, width: usize) -> Result<Memory>;

    fn sddmm(&self, layout: &Layout, left: &Array, right: &Array, width: usize) -> Result<Memory>;

    fn unsupported(&self, operation: &str) -> Error {
        Error::Unsupported { operation: operation.into(), device: self.device() }
    }
}

impl Device {
    pub(crate) fn backend(self) -> Result<Backend> {
        match self {
            Device::Cpu => Ok(&cpu::Cpu),
            Device::Reference => Ok(&reference::Reference),
            Device::Cuda(_) | Device::Vulkan(_) => gpu::open(self),
        }
    }

    fn not_built(self) -> Error {
        let feature = if let Device::Cuda(_) = self { "cuda" } else { "vulkan" };
        Error::Device(format!("{self} needs a build of sievegrad with the `{feature}` feature"))
    }
}
