//! Analysis that a structure caches. No plan changes a bit of any result.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::spmv::Slices;
use crate::linalg::Analysis;
use crate::zeroed_vec;

/// A plan costs about as much as a few products, so that many go without.
const USES_WITHOUT_A_PLAN: u32 = 4;

/// Something that is built only once it is wanted again and again.
pub(super) struct OnReuse<T> {
    uses: AtomicU32,
    plan: OnceLock<T>,
}

impl<T> Default for OnReuse<T> {
    fn default() -> Self {
        Self { uses: AtomicU32::new(0), plan: OnceLock::new() }
    }
}

impl<T> OnReuse<T> {
    /// The plan, once it is due and there is room for it to take about `bytes`.
    pub fn get(&self, bytes: usize, build: impl FnOnce() -> T) -> Option<&T> {
        self.built().or_else(|| {
            let due = self.uses.fetch_add(1, Relaxed) >= USES_WITHOUT_A_PLAN;
            (due && zeroed_vec::<u8>(bytes).is_ok()).then(|| cached(&self.plan, build))
        })
    }

    /// The plan, for a kernel whose order of addition depends on it.
    pub fn now(&self, build: impl FnOnce() -> T) -> &T {
        cached(&self.plan, build)
    }

    pub fn built(&self) -> Option<&T> {
        self.plan.get()
    }
}

/// Builds outside the slot's lock, which a fork would leave held. Racing threads may both build.
pub(crate) fn cached<T>(slot: &OnceLock<T>, build: impl FnOnce() -> T) -> &T {
    slot.get().unwrap_or_else(|| {
        let built = build();
        slot.get_or_init(|| built)
    })
}

#[derive(Default)]
pub(crate) struct Plans {
    /// See [`rows_by_length`](super::schedule::rows_by_length).
    pub(super) row_order: OnReuse<Vec<u32>>,
    /// See [`block_starts`](super::tiles::block_starts).
    pub(super) block_starts: OnReuse<Vec<u32>>,
    /// See [`entries_by_tile`](super::tiles::entries_by_tile).
    pub(super) tile_order: OnReuse<Vec<u32>>,
    /// `None` within, if the rows are too uneven or too empty for them.
    pub(super) slices: OnceLock<Option<Slices>>,
    /// `None` within, if there was no room for it.
    pub(super) bitmask: OnceLock<Option<super::Bitmask>>,
    /// The ordering and the symbolic factorization.
    pub elimination: OnceLock<Arc<Analysis>>,
}

impl Plans {
    pub fn bytes(&self) -> usize {
        let lists = [&self.row_order, &self.block_starts, &self.tile_order];
        let slices = self.slices.get().and_then(Option::as_ref).map_or(0, Slices::bytes);
        let mask = self.bitmask.get().and_then(Option::as_ref).map_or(0, |mask| mask.bytes().len());
        let analysis = self.elimination.get().map_or(0, |analysis| analysis.bytes());
        lists
            .into_iter()
            .filter_map(OnReuse::built)
            .fold(slices + mask + analysis, |sum, list| sum + size_of_val(&list[..]))
    }
}
