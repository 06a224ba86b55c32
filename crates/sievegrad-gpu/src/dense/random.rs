//! Hashes of a seed and a position, which need no state and no order among lanes.

use cubecl::prelude::*;

use super::Reduction;
use super::formula::{from_words, halves, words};
use crate::element::{Out, Stored, Wide, convert, kind_of};
use crate::index::List;
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Gpu, Kind, Result};

impl Buffer {
    /// Zeroes each element with probability `rate`, and scales the rest by `1 / (1 - rate)`. The
    /// mask for a `seed` is the CPU's.
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Buffer> {
        let (count, types) = (self.len(), Types::of(self.kind()));
        let out = self.gpu().allocate(&[count], self.kind())?;
        let [low, high] = words(if rate < 1.0 { 1.0 / (1.0 - rate) } else { 0.0 }, types.wide);
        let scale = [low, high, 0];
        let (seed, threshold) = (halves(seed), (rate * (1u64 << 32) as f64) as u32 as usize);
        // SAFETY: both have `count` elements.
        unsafe {
            launch!(
                self.gpu(),
                Grid::lanes(count),
                types,
                drop_elements(self, Write(&out), count, &seed[..], threshold, &scale[..])
            )?
        };
        Ok(out)
    }

    /// A hash of the elements' bits, in their order.
    pub fn checksum(&self) -> Result<u32> {
        let (count, types) = (self.len(), Types::of(self.kind().bits()));
        // SAFETY: both have `count` elements.
        let hashes = List::made(self.gpu(), count, |out| unsafe {
            launch!(self.gpu(), Grid::lanes(count), types, hash_elements(self, Write(out), count))
        })?;
        List::from(hashes.reduce(Reduction::Sum, [1, count, 1], Kind::I32)?)
            .get(0)
            .map(|sum| sum as u32)
    }
}

impl Gpu {
    /// `count` elements spread evenly from 0 to 1 or, if they are integers, from 1 to 100.
    pub fn random_values(&'static self, count: usize, kind: Kind, seed: u64) -> Result<Buffer> {
        let (out, seed) = (self.allocate(&[count], kind)?, halves(seed));
        // SAFETY: it has `count` elements.
        unsafe {
            launch!(
                self,
                Grid::lanes(count),
                Types::of(kind),
                draw_values(Write(&out), count, &seed[..])
            )?
        };
        Ok(out)
    }

    /// `count` numbers spread evenly below `bound`.
    pub(crate) fn random_list(
        &'static self,
        count: usize,
        bound: usize,
        seed: u64,
    ) -> Result<List> {
        let seed = halves(seed);
        // SAFETY: it has `count` elements.
        List::made(self, count, |out| unsafe {
            launch!(
                self,
                Grid::lanes(count),
                Types::INDICES,
                draw_numbers(Write(out), count, bound, &seed[..])
            )
        })
    }
}

#[cube]
fn mix(bits: u64) -> u64 {
    let z = (bits ^ (bits >> 30)) * 0xbf58_476d_1ce4_e5b9u64;
    let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11ebu64;
    z ^ (z >> 31)
}

/// Output number `index` of SplitMix64 (Steele, Lea and Flood).
#[cube]
fn draw(seed: &Sequence<usize>, index: usize) -> u64 {
    let state = (u64::cast_from(seed[1]) << 32) | u64::cast_from(seed[0]);
    mix(mix(state) + (u64::cast_from(index) + 1) * 0x9e37_79b9_7f4a_7c15u64)
}

#[cube]
fn drop_elements(
    x: &Array<Stored>,
    out: &mut Array<Stored>,
    count: usize,
    seed: &Sequence<usize>,
    threshold: usize,
    scale: &Sequence<usize>,
) {
    let at = lane_below(count);
    let keys = draw(seed, at / 1024);
    let hash = at as u32 + u32::cast_from(keys);
    let hash = ((hash ^ (hash >> 16)) * 0x7feb_352d) ^ u32::cast_from(keys >> 32);
    let is_kept = (hash ^ (hash >> 15)) * 0x846c_a68bu32 >= threshold as u32;
    // The zero comes as a parameter, so that no compiler drops the product and with it a NaN.
    let factor =
        from_words(select(is_kept, scale[0], scale[2]), select(is_kept, scale[1], scale[2]));
    out[at] = convert::<Wide, Stored>(convert::<Stored, Wide>(x[at]) * factor);
}

#[cube]
fn hash_elements(x: &Array<Stored>, out: &mut Array<u32>, count: usize) {
    let at = lane_below(count);
    out[at] = u32::cast_from(mix(mix(u64::cast_from(x[at])) + u64::cast_from(at)));
}

#[cube]
fn draw_values(out: &mut Array<Out>, count: usize, seed: &Sequence<usize>) {
    let (at, kind) = (lane_below(count), kind_of::<Wide>());
    let digits = comptime![if kind == Kind::F64 { 53u64 } else { 24u64 }];
    let value = if comptime![kind.is_float()] {
        Wide::cast_from(draw(seed, at) >> comptime![64 - digits])
            / Wide::from_int(comptime![1 << digits])
    } else {
        Wide::cast_from(draw(seed, at) % 100 + 1)
    };
    out[at] = convert::<Wide, Out>(value);
}

#[cube]
fn draw_numbers(out: &mut Array<u32>, count: usize, bound: usize, seed: &Sequence<usize>) {
    let at = lane_below(count);
    out[at] = u32::cast_from(draw(seed, at) % u64::cast_from(bound));
}
