//! Aligned, recycled memory for results.
//!
//! Faulting in fresh pages costs more than most kernels do, so large blocks are kept for the next
//! result of their size instead of going back to the system.

use std::collections::VecDeque;
use std::sync::Mutex;

use bytemuck::Pod;

use crate::{OutOfMemory, zeroed_vec};

const ALIGNMENT: usize = 64;
/// The allocator is quick enough below this size.
const RECYCLED_FROM: usize = 8 << 10;
const MOST_RECYCLED_BYTES: usize = 512 << 20;
const MOST_RECYCLED_BLOCKS: usize = 64;

/// Oldest first. Only ever `try_lock`ed, so neither contention nor a fork can block on it.
static RECYCLED: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// Bytes on a cache-line boundary. A new buffer is initialized, but to no particular value.
pub struct Buffer {
    block: Vec<u8>,
    start: usize,
    bytes: usize,
}

impl Buffer {
    /// Room for `len` elements of `T`.
    pub fn new<T: Pod>(len: usize) -> Result<Self, OutOfMemory> {
        Self::of_bytes(len.saturating_mul(size_of::<T>()))
    }

    fn of_bytes(bytes: usize) -> Result<Self, OutOfMemory> {
        let size = size_class(bytes).ok_or(OutOfMemory { bytes })?;
        let block = match take_recycled(size) {
            Some(block) => block,
            None => fresh_block(size).map_err(|_| OutOfMemory { bytes })?,
        };
        let start = block.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { block, start, bytes })
    }

    pub(crate) fn truncate(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
    }

    /// The contents as elements of `T`.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.block[self.start..][..self.bytes])
    }

    /// The contents as writable elements of `T`.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.block[self.start..][..self.bytes])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if (RECYCLED_FROM..=MOST_RECYCLED_BYTES).contains(&self.block.len())
            && let Ok(mut recycled) = RECYCLED.try_lock()
        {
            recycled.push_back(std::mem::take(&mut self.block));
            while recycled.len() > MOST_RECYCLED_BLOCKS
                || recycled.iter().map(Vec::len).sum::<usize>() > MOST_RECYCLED_BYTES
            {
                recycled.pop_front();
            }
        }
    }
}

/// Returns the blocks that are kept for reuse, at most 512 MiB, to the system.
pub fn release_recycled_memory() {
    if let Ok(mut recycled) = RECYCLED.try_lock() {
        recycled.clear();
    }
}

/// Sizes are rounded up by at most an eighth, so that similar results share blocks.
fn size_class(bytes: usize) -> Option<usize> {
    let size = bytes.checked_add(ALIGNMENT)?;
    size.checked_next_multiple_of(1 << (size.ilog2() - 3))
}

fn take_recycled(size: usize) -> Option<Vec<u8>> {
    if size < RECYCLED_FROM {
        return None;
    }
    let mut recycled = RECYCLED.try_lock().ok()?;
    let warmest = recycled.iter().rposition(|block| block.len() == size)?;
    recycled.remove(warmest)
}

fn fresh_block(size: usize) -> Result<Vec<u8>, OutOfMemory> {
    let mut block = zeroed_vec(size).or_else(|_| {
        release_recycled_memory();
        zeroed_vec(size)
    })?;
    prefer_huge_pages(&mut block);
    Ok(block)
}

/// Sparse kernels jump about in their dense operand, and small pages overflow the TLB.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(block: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skip = block.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = block.len().saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `block`, and this advice leaves its contents alone.
        unsafe { libc::madvise(block[skip..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u8]) {}
