//! Dropout whose mask is a hash of the seed and the position. It is never stored, and is the same
//! on any number of threads.

use crate::context::lines;
use crate::{Context, Scalar, Term};

/// Whether dropout with this `seed` and `rate` keeps element `index`.
pub fn dropout_keeps(seed: u64, rate: f64, index: usize) -> bool {
    draw(keys(seed, index), index as u32) >= threshold(rate)
}

/// Zeroes each element with probability `rate`, and scales the rest by `1 / (1 - rate)`.
pub fn dropout<T: Scalar>(cx: &Context, input: &[T], seed: u64, rate: f64, out: &mut [T]) {
    assert_eq!(input.len(), out.len());
    let scale = T::Wide::from_f64(if rate < 1.0 { 1.0 / (1.0 - rate) } else { 0.0 });
    let threshold = threshold(rate);
    cx.split(out, RUN, 3 * lines::<T>(out.len()), &|first, out| {
        for (start, out) in (first..).step_by(RUN).zip(out.chunks_mut(RUN)) {
            let (input, keys) = (&input[start..][..out.len()], keys(seed, start));
            cx.isa.vectorize(
                #[inline(always)]
                move || {
                    for (offset, (out, value)) in out.iter_mut().zip(input).enumerate() {
                        let kept =
                            draw(keys, (start as u32).wrapping_add(offset as u32)) >= threshold;
                        *out =
                            T::narrow(value.widen().times(if kept { scale } else { Term::ZERO }));
                    }
                },
            );
        }
    });
}

/// Elements that share a pair of keys.
const RUN: usize = 1024;

fn threshold(rate: f64) -> u32 {
    (rate * (1u64 << 32) as f64) as u32
}

/// SplitMix64 (Steele, Lea and Flood), so that neighbouring seeds give unrelated masks.
fn keys(seed: u64, index: usize) -> [u32; 2] {
    let mix = |mut z: u64| {
        z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    };
    let step = ((index / RUN) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let key = mix(mix(seed).wrapping_add(step));
    [key as u32, (key >> 32) as u32]
}

/// Wellons' `lowbias32` hash with a key before each multiplication. 32-bit lanes vectorize well.
#[inline(always)]
fn draw(keys: [u32; 2], index: u32) -> u32 {
    let mut x = index.wrapping_add(keys[0]);
    x = (x ^ x >> 16).wrapping_mul(0x7feb_352d) ^ keys[1];
    (x ^ x >> 15).wrapping_mul(0x846c_a68b)
}
