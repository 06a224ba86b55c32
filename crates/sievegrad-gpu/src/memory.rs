//! Counting a device's memory, and keeping freed blocks for reuse.

use std::collections::VecDeque;

use crate::driver::Allocation;
use crate::{Error, Gpu, Result};

const MOST_SPARE_BLOCKS: usize = 256;

/// What a device holds, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// All of its memory.
    pub total: u64,
    /// What could be allocated now.
    pub available: u64,
    /// The most that one buffer may take.
    pub largest_buffer: u64,
    /// What this process's buffers take.
    pub used: u64,
    /// The most that they have taken since the limit was last set.
    pub peak: u64,
    /// All that has been copied back to the host.
    pub downloaded: u64,
}

pub(crate) struct Pool {
    limit: u64,
    used: u64,
    peak: u64,
    pub downloaded: u64,
    /// Oldest first. Work runs in order, so a freed block can be reused at once.
    spare: VecDeque<(u64, Box<Allocation>)>,
    spare_bytes: u64,
}

impl Pool {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0, peak: 0, downloaded: 0, spare: VecDeque::new(), spare_bytes: 0 }
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    fn reuse(&mut self, bytes: u64) -> Option<Box<Allocation>> {
        let at = self.spare.iter().rposition(|block| block.0 == bytes)?;
        self.spare_bytes -= bytes;
        self.spare.remove(at).map(|block| block.1)
    }

    fn trim(&mut self, most_bytes: u64) {
        while (self.spare.len() > MOST_SPARE_BLOCKS || self.spare_bytes > most_bytes)
            && let Some((bytes, _)) = self.spare.pop_front()
        {
            self.spare_bytes -= bytes;
        }
    }
}

impl Gpu {
    /// The state of its memory.
    pub fn usage(&self) -> Result<Usage> {
        self.check_owner()?;
        let (free, limits) = (self.driver.free_bytes()?, self.driver.limits());
        let pool = self.pool()?;
        let free = free.map_or(u64::MAX, |free| free + pool.spare_bytes);
        Ok(Usage {
            total: limits.memory,
            available: pool.room().min(free),
            largest_buffer: limits.buffer,
            used: pool.used,
            peak: pool.peak,
            downloaded: pool.downloaded,
        })
    }

    /// Refuses what would take this process's buffers past `bytes`, or past the device's memory.
    pub fn set_memory_limit(&self, bytes: u64) -> Result<()> {
        let mut pool = self.pool()?;
        (pool.limit, pool.peak) = (bytes.min(self.driver.limits().memory), pool.used);
        pool.trim(0);
        Ok(())
    }

    /// Gives the freed blocks that are kept for reuse back to the driver.
    pub fn release_spare_memory(&self) {
        // Frees are queued too. A failure stays, for the next call to report.
        let _ = self.pool().map(|mut pool| pool.trim(0)).and_then(|()| self.synchronize());
    }

    pub(crate) fn admit(&self, pool: &Pool, requested: u64, most: u64) -> Result<()> {
        let (room, largest) = (pool.room(), most.min(self.driver.limits().buffer));
        if requested > room {
            return Err(Error::OutOfMemory { requested, available: room });
        }
        if requested > largest { Err(Error::TooLarge { requested, largest }) } else { Ok(()) }
    }

    /// A block of `requested` bytes, which may be no more than `most`.
    pub(crate) fn take(&'static self, requested: u64, most: u64) -> Result<Box<Allocation>> {
        let mut pool = self.pool()?;
        self.admit(&pool, requested, most)?;
        let mut block = pool.reuse(requested);
        if block.is_none() {
            let room = pool.room();
            pool.trim(room - requested);
            block = self.driver.allocate(requested)?;
        }
        if block.is_none() {
            pool.trim(0);
            self.driver.synchronize()?;
            block = self.driver.allocate(requested)?;
        }
        let Some(block) = block else {
            let available = self.driver.free_bytes()?.unwrap_or(0);
            return Err(Error::OutOfMemory { requested, available });
        };
        pool.used += requested;
        pool.peak = pool.peak.max(pool.used);
        Ok(block)
    }

    pub(crate) fn give_back(&self, block: Box<Allocation>, bytes: u64) {
        let Ok(mut pool) = self.pool() else { return std::mem::forget(block) };
        pool.used -= bytes;
        pool.spare_bytes += bytes;
        pool.spare.push_back((bytes, block));
        let most_bytes = pool.limit / 16;
        pool.trim(most_bytes);
    }
}
