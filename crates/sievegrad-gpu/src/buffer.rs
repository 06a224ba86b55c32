//! Device memory.

use crate::driver::Allocation;
use crate::error::require;
use crate::{Error, Gpu, Result};

/// Every buffer is padded to whole quads of the widest type, so kernels may load its last
/// elements four at a time. They never use what the padding holds.
pub(crate) const PADDING: usize = 4 * size_of::<f64>();

/// Kernels index elements with 32 bits.
const MOST_BYTES: u64 = (1 << 32) * size_of::<f32>() as u64 - PADDING as u64;

/// The element type of a kernel's operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Precision {
    /// 32-bit floats.
    F32,
    /// 64-bit floats.
    F64,
}

impl Precision {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Precision::F32 => 4,
            Precision::F64 => 8,
        }
    }
}

/// Immutable bytes on a device.
pub struct Buffer {
    gpu: &'static Gpu,
    allocation: Box<Allocation>,
    bytes: usize,
}

fn padded(bytes: usize) -> Result<usize> {
    if bytes as u64 > MOST_BYTES {
        return Err(Error::OutOfMemory { requested: bytes as u64, available: MOST_BYTES });
    }
    Ok(bytes.max(1).next_multiple_of(PADDING))
}

impl Gpu {
    /// Copies `contents` to the device.
    pub fn upload(&'static self, contents: &[u8]) -> Result<Buffer> {
        let bytes = contents.len();
        Ok(Buffer { gpu: self, allocation: self.driver.upload(contents, padded(bytes)?)?, bytes })
    }

    /// A buffer for a kernel to fill with `rows` x `width` elements.
    pub(crate) fn allocate(
        &'static self,
        rows: usize,
        width: usize,
        precision: Precision,
    ) -> Result<Buffer> {
        let bytes = rows.saturating_mul(width).saturating_mul(precision.bytes());
        Ok(Buffer { gpu: self, allocation: self.driver.allocate(padded(bytes)?)?, bytes })
    }
}

impl Buffer {
    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    pub(crate) fn allocation(&self) -> &Allocation {
        &*self.allocation
    }

    /// Waits for the buffer's contents and copies them to `host`, which must be as long.
    pub fn download(&self, host: &mut [u8]) -> Result<()> {
        require(host.len() == self.bytes, "the destination's size differs from the buffer's")?;
        if host.is_empty() { Ok(()) } else { self.gpu.driver.download(self.allocation(), host) }
    }

    /// Unchecked launches rest on this: the buffer is on `gpu` and is `rows` x `width`.
    pub(crate) fn expect(
        &self,
        gpu: &Gpu,
        rows: usize,
        width: usize,
        precision: Precision,
    ) -> Result<()> {
        require(std::ptr::eq(self.gpu, gpu), "an operand is on another device")?;
        let bytes = rows.saturating_mul(width).saturating_mul(precision.bytes());
        require(bytes == self.bytes, "an operand's size does not match its shape")
    }
}
