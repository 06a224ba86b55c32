//! Elements on a device.

use cubecl::prelude::*;

use crate::driver::Allocation;
use crate::error::require;
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Error, Gpu, Kind, Result};

/// Every buffer is padded to whole quads of the widest type, so kernels may load and store its
/// last elements four at a time. They never use what the padding holds.
pub(crate) const PADDING: usize = 4 * size_of::<f64>();

/// Kernels index with 32 bits, and a grid has some lanes to spare.
const MOST_ELEMENTS: u64 = (1 << 32) - (1 << 24);

/// Elements of one kind. Only whoever owns a buffer alone writes to it.
pub struct Buffer {
    gpu: &'static Gpu,
    /// Taken only when it is dropped.
    allocation: Option<Box<Allocation>>,
    kind: Kind,
    len: usize,
}

impl Gpu {
    /// Copies `contents`, which are elements of `kind`, to the device.
    pub fn upload(&'static self, contents: &[u8], kind: Kind) -> Result<Buffer> {
        require(contents.len().is_multiple_of(kind.bytes()), "the bytes are not whole elements")?;
        let out = self.allocate(&[contents.len() / kind.bytes()], kind)?;
        let mut words = [0u32; 2];
        // A number travels in a launch's parameters, because a copy would wait for the device.
        if let Some(start) = bytemuck::bytes_of_mut(&mut words).get_mut(..contents.len()) {
            start.copy_from_slice(contents);
            let [low, high] = words.map(|word| word as usize);
            // SAFETY: the padding has room for two words.
            unsafe {
                launch!(self, Grid::lanes(1), Types::INDICES, write_words(Write(&out), low, high))?
            };
        } else {
            self.driver.upload(contents, out.allocation())?;
        }
        Ok(out)
    }

    /// Refuses a buffer of `shape` that could not be allocated now.
    pub fn check_room(&'static self, shape: &[usize], kind: Kind) -> Result<()> {
        let bytes = Buffer::bytes_for(element_count(shape).saturating_mul(kind.bytes()));
        self.admit(&*self.pool()?, bytes, MOST_ELEMENTS * kind.bytes() as u64)
    }

    /// A buffer of `shape` for a kernel to fill.
    pub(crate) fn allocate(&'static self, shape: &[usize], kind: Kind) -> Result<Buffer> {
        // An unsupported type would launch, and compute garbage.
        if !self.supports(kind) {
            return Err(Error::Unsupported(kind));
        }
        let len = element_count(shape);
        let bytes = Buffer::bytes_for(len.saturating_mul(kind.bytes()));
        let allocation = self.take(bytes, MOST_ELEMENTS * kind.bytes() as u64)?;
        Ok(Buffer { gpu: self, allocation: Some(allocation), kind, len })
    }
}

fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

impl Buffer {
    /// The device memory that `contents` bytes take, with their padding.
    pub fn bytes_for(contents: usize) -> u64 {
        contents.max(1).checked_next_multiple_of(PADDING).unwrap_or(usize::MAX) as u64
    }

    /// The device memory that it takes.
    pub fn bytes_held(&self) -> u64 {
        Self::bytes_for(self.len * self.kind.bytes())
    }

    /// The type of its elements.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How many elements it has.
    pub fn count(&self) -> usize {
        self.len
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    pub(crate) fn allocation(&self) -> &Allocation {
        self.allocation.as_deref().expect("it has not been dropped")
    }

    /// Waits for the buffer's contents and copies them to `host`, which must be as long.
    pub fn download(&self, host: &mut [u8]) -> Result<()> {
        let fits = host.len() == self.len * self.kind.bytes();
        require(fits, "the destination's size differs from the buffer's")?;
        self.read(0, host)
    }

    /// Fills `host` from byte `start`, which is a multiple of four.
    pub(crate) fn read(&self, start: usize, host: &mut [u8]) -> Result<()> {
        assert!(start + host.len() <= self.len * self.kind.bytes());
        self.gpu.pool()?.downloaded += host.len() as u64;
        if host.is_empty() {
            return Ok(());
        }
        self.gpu.driver.download(self.allocation(), start, host)
    }

    /// Unchecked launches rest on this.
    pub(crate) fn expect(&self, shape: &[usize], kind: Kind) -> Result<()> {
        require(self.kind == kind, "the operands' types differ")?;
        require(self.len == element_count(shape), "an operand's size does not match its shape")
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(allocation) = self.allocation.take() {
            self.gpu.give_back(allocation, self.bytes_held());
        }
    }
}

#[cube]
fn write_words(out: &mut Array<u32>, low: usize, high: usize) {
    let at = lane_below(1usize);
    out[at] = low as u32;
    out[at + 1] = high as u32;
}
