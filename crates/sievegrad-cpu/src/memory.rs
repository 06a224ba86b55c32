//! Allocation that refuses instead of aborting.

use bytemuck::Zeroable;
use sysinfo::System;

/// Smaller requests are not worth asking the system about.
const CHECKED_FROM: usize = 1 << 30;

/// A request for more memory than there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("out of memory: cannot allocate {bytes} bytes")]
pub struct OutOfMemory {
    /// The size of the request, or `usize::MAX` if that overflows.
    pub bytes: usize,
}

/// `len` zeros. Large ones cost nothing until they are touched.
pub fn zeroed_vec<T: Zeroable>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    let bytes = len.saturating_mul(size_of::<T>());
    // With overcommit the allocator says yes, and the process is killed later.
    if bytes >= CHECKED_FROM && bytes as u64 > available_bytes() {
        return Err(OutOfMemory { bytes });
    }
    bytemuck::try_zeroed_vec(len).map_err(|()| OutOfMemory { bytes })
}

fn available_bytes() -> u64 {
    if !sysinfo::IS_SUPPORTED_SYSTEM {
        return u64::MAX;
    }
    let mut system = System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map(|own| own.total_memory.saturating_sub(own.rss));
    system.available_memory().min(container.unwrap_or(u64::MAX)) + system.free_swap()
}
