//! A stable radix sort, and the runs of equal keys that it leaves.

use cubecl::prelude::*;

use super::List;
use super::scan::sum_through_lane;
use crate::error::countable;
use crate::kernel::{CUBE, Grid, Types, Write, lane_below, launch};
use crate::{Kind, Result};

const DIGIT_BITS: usize = 4;
const DIGITS: usize = 1 << DIGIT_BITS;
const PER_LANE: usize = 8;
const TILE: usize = CUBE * PER_LANE;

/// Up to this many keys are each compared with all the others, in one launch.
const FEW: usize = 512;

/// The runs of equal pairs in two lists.
pub(crate) struct Runs {
    /// Where each starts.
    pub firsts: List,
    len: usize,
}

impl Runs {
    pub fn of([major, minor]: [&List; 2]) -> Result<Self> {
        let (gpu, len) = (major.gpu(), major.len());
        minor.expect(&[len], Kind::I32)?;
        // SAFETY: all three have `len` numbers.
        let starts = List::made(gpu, len, |out| unsafe {
            launch!(
                gpu,
                Grid::lanes(len),
                Types::INDICES,
                mark_starts(major, minor, Write(out), len)
            )
        })?;
        starts.ones().map(|firsts| Self { firsts, len })
    }

    /// The run that each place is in.
    pub fn numbers(&self) -> Result<List> {
        self.firsts.spans(self.len)
    }
}

impl List {
    /// The numbers, which are below `bound`, in rising order, and `tags` in the same order.
    pub fn sorted_with(&self, tags: &List, bound: usize) -> Result<[Self; 2]> {
        let (gpu, len) = (self.gpu(), countable(self.len() as u64)?);
        tags.expect(&[len], Kind::I32)?;
        if len <= FEW {
            // SAFETY: the keys that go before one are fewer than all.
            return Self::several(gpu, len, |[out, out_tags]| unsafe {
                launch!(
                    gpu,
                    Grid::lanes(len),
                    Types::INDICES,
                    place_by_rank(self, tags, Write(out), Write(out_tags), len)
                )
            });
        }
        let (mut pair, tiles) = ([self.clone(), tags.clone()], len.div_ceil(TILE));
        let bits = bound.checked_next_power_of_two().map_or(32, usize::ilog2).min(32);
        for shift in (0..bits as usize).step_by(DIGIT_BITS) {
            let ([keys, tags], grid) = (&pair, Grid::cubes(tiles));
            // SAFETY: the kernel tests each place against `len`, and each cube against `tiles`.
            let starts = Self::made(gpu, DIGITS * tiles, |counts| unsafe {
                launch!(
                    gpu,
                    grid,
                    Types::INDICES,
                    count_digits(keys, Write(counts), len, tiles, shift)
                )
            })?
            .running_sums()?;
            // SAFETY: the starts count these same digits, so the new places are a permutation.
            pair = Self::several(gpu, len, |[out, out_tags]| unsafe {
                launch!(
                    gpu,
                    grid,
                    Types::INDICES,
                    place_by_digit(
                        keys,
                        tags,
                        &starts,
                        Write(out),
                        Write(out_tags),
                        len,
                        tiles,
                        shift
                    )
                )
            })?;
        }
        Ok(pair)
    }

    /// The numbers, which are below `bound`, in rising order, and the place that each came from.
    pub fn sorted(&self, bound: usize) -> Result<[Self; 2]> {
        self.sorted_with(&Self::counting(self.gpu(), 0, self.len())?, bound)
    }
}

#[cube]
fn mark_starts(major: &Array<u32>, minor: &Array<u32>, out: &mut Array<u32>, len: usize) {
    let at = lane_below(len);
    let last = max(at, 1usize) - 1;
    out[at] = select(at == 0 || major[at] != major[last] || minor[at] != minor[last], 1u32, 0u32);
}

#[cube]
fn place_by_rank(
    keys: &Array<u32>,
    tags: &Array<u32>,
    out: &mut Array<u32>,
    out_tags: &mut Array<u32>,
    len: usize,
) {
    let at = lane_below(len);
    let (key, mut rank) = (keys[at], 0usize);
    for other in 0..len {
        rank += select(keys[other] < key || (keys[other] == key && other < at), 1usize, 0usize);
    }
    out[rank] = key;
    out_tags[rank] = tags[at];
}

#[cube]
fn digit_of(key: u32, shift: usize) -> usize {
    (key >> shift as u32) as usize % DIGITS
}

/// For each digit and then each lane, how many of the tile's keys go before that lane's keys with
/// that digit. A last number counts them all.
#[cube]
fn rank_tile(keys: &Array<u32>, len: usize, shift: usize) -> SharedMemory<u32> {
    let mut ranks = SharedMemory::<u32>::new(comptime![DIGITS * CUBE + 1]);
    let unit = UNIT_POS as usize;
    let first = CUBE_POS * TILE + unit * PER_LANE;
    for digit in 0..DIGITS {
        ranks[digit * CUBE + unit] = 0u32;
    }
    for at in first..min(first + PER_LANE, len) {
        let digit = digit_of(keys[at], shift);
        ranks[digit * CUBE + unit] += 1u32;
    }
    sync_cube();
    let mut own = 0u32;
    for k in 0..DIGITS {
        own += ranks[unit * DIGITS + k];
    }
    let mut before = sum_through_lane(own) - own;
    for k in 0..DIGITS {
        let count = ranks[unit * DIGITS + k];
        ranks[unit * DIGITS + k] = before;
        before += count;
    }
    if unit == CUBE - 1 {
        ranks[comptime![DIGITS * CUBE]] = before;
    }
    sync_cube();
    ranks
}

#[cube]
fn count_digits(
    keys: &Array<u32>,
    counts: &mut Array<u32>,
    len: usize,
    tiles: usize,
    shift: usize,
) {
    let (ranks, digit) = (rank_tile(keys, len, shift), UNIT_POS as usize);
    if digit < DIGITS && CUBE_POS < tiles {
        counts[digit * tiles + CUBE_POS] = ranks[(digit + 1) * CUBE] - ranks[digit * CUBE];
    }
}

#[cube]
fn place_by_digit(
    keys: &Array<u32>,
    tags: &Array<u32>,
    starts: &Array<u32>,
    out: &mut Array<u32>,
    out_tags: &mut Array<u32>,
    len: usize,
    tiles: usize,
    shift: usize,
) {
    let (ranks, unit) = (rank_tile(keys, len, shift), UNIT_POS as usize);
    let first = CUBE_POS * TILE + unit * PER_LANE;
    // Four bits for each digit: how many of it this lane has placed.
    let mut placed = 0u64;
    for at in first..min(first + PER_LANE, len) {
        let digit = digit_of(keys[at], shift);
        let field = u64::cast_from(4 * digit);
        let in_tile = ranks[digit * CUBE + unit] - ranks[digit * CUBE]
            + (u32::cast_from(placed >> field) & 15);
        let place = (starts[digit * tiles + CUBE_POS] + in_tile) as usize;
        placed += u64::cast_from(1u32) << field;
        out[place] = keys[at];
        out_tags[place] = tags[at];
    }
}
