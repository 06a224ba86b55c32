//! Prefix sums, and keeping what they count.

use cubecl::prelude::*;

use super::List;
use crate::Result;
use crate::error::countable;
use crate::kernel::{CUBE, Grid, Types, Write, lane_below, launch};

const PER_LANE: usize = 4;
const TILE: usize = CUBE * PER_LANE;

impl List {
    /// The sum of the numbers before each, and then of all. Sums wrap.
    pub fn running_sums(&self) -> Result<Self> {
        let (gpu, len) = (self.gpu(), self.len());
        let tiles = (len + 1).div_ceil(TILE);
        Self::made(gpu, len + 1, |out| {
            // SAFETY: the kernel tests each place against `len`, and each cube against `tiles`.
            let totals = Self::made(gpu, tiles, |totals| unsafe {
                launch!(
                    gpu,
                    Grid::cubes(tiles),
                    Types::INDICES,
                    sum_tiles(self, Write(out), Write(totals), len, tiles)
                )
            })?;
            if tiles == 1 {
                return Ok(());
            }
            let (starts, count) = (totals.running_sums()?, len + 1);
            // SAFETY: there is a start for each tile of `out`.
            unsafe {
                launch!(
                    gpu,
                    Grid::lanes(count),
                    Types::INDICES,
                    add_starts(&starts, Write(out), count)
                )
            }
        })
    }

    /// The places of the ones among zeros and ones.
    pub fn ones(&self) -> Result<Self> {
        let (gpu, len, before) = (self.gpu(), self.len(), self.running_sums()?);
        // SAFETY: the ones before a one are fewer than all.
        Self::made(gpu, countable(before.get(len)? as u64)?, |out| unsafe {
            launch!(gpu, Grid::lanes(len), Types::INDICES, list_ones(&before, Write(out), len))
        })
    }
}

/// The sum of `own` over this cube's lanes up to and with this one (Hillis and Steele's scan).
#[cube]
pub(super) fn sum_through_lane(own: u32) -> u32 {
    let mut sums = SharedMemory::<u32>::new(comptime![2 * CUBE]);
    let (unit, mut sum) = (UNIT_POS as usize, own);
    #[unroll]
    for round in 0..comptime![CUBE.ilog2() as usize] {
        // The halves take turns, so that one barrier a round is enough.
        let (half, distance) = (comptime![round % 2 * CUBE], comptime![1usize << round]);
        sums[half + unit] = sum;
        sync_cube();
        if unit >= distance {
            sum += sums[half + unit - distance];
        }
    }
    sum
}

#[cube]
fn sum_tiles(
    list: &Array<u32>,
    out: &mut Array<u32>,
    totals: &mut Array<u32>,
    len: usize,
    tiles: usize,
) {
    let first = CUBE_POS * TILE + UNIT_POS as usize * PER_LANE;
    let (mut before, mut own) = (Array::<u32>::new(PER_LANE), 0u32);
    #[unroll]
    for k in 0..PER_LANE {
        before[k] = own;
        if first + k < len {
            own += list[first + k];
        }
    }
    let through = sum_through_lane(own);
    #[unroll]
    for k in 0..PER_LANE {
        if first + k <= len {
            out[first + k] = through - own + before[k];
        }
    }
    if UNIT_POS as usize == CUBE - 1 && CUBE_POS < tiles {
        totals[CUBE_POS] = through;
    }
}

#[cube]
fn add_starts(starts: &Array<u32>, out: &mut Array<u32>, count: usize) {
    let at = lane_below(count);
    out[at] += starts[at / TILE];
}

#[cube]
fn list_ones(before: &Array<u32>, out: &mut Array<u32>, len: usize) {
    let at = lane_below(len);
    let rank = before[at];
    if before[at + 1] > rank {
        out[rank as usize] = at as u32;
    }
}
