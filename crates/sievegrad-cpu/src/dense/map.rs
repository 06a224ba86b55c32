//! Elementwise functions with broadcasting.
//!
//! Broadcast operands are spelled out a block at a time, so each function is compiled only as one
//! flat loop, and narrow rows vectorize as well as wide ones.

use super::Strided;
use crate::context::lines;
use crate::{Context, Scalar};

/// Elements per block: a few of these stay in L1.
const BLOCK: usize = 1024;

/// `out[i] = f(each input's element i)`. `f` should be `#[inline(always)]`.
///
/// `cost` is how many times dearer `f` is than an addition.
pub fn map<T: Scalar, U: Scalar, const N: usize>(
    cx: &Context,
    inputs: [Strided<T>; N],
    out: &mut [U],
    cost: usize,
    f: impl Fn([T; N]) -> U + Sync + Copy,
) {
    in_blocks(cx, inputs, out, cost, &|inputs, out| {
        cx.isa.vectorize(
            #[inline(always)]
            move || flat_loop(inputs, out, f),
        );
    });
}

#[inline(always)]
fn flat_loop<T: Copy, U, const N: usize>(
    inputs: [&[T]; N],
    out: &mut [U],
    f: impl Fn([T; N]) -> U,
) {
    assert!(inputs.iter().all(|input| input.len() == out.len()));
    for (index, out) in out.iter_mut().enumerate() {
        // SAFETY: every input is as long as `out`.
        *out = f(std::array::from_fn(|input| unsafe { *inputs[input].get_unchecked(index) }));
    }
}

type BlockFn<'a, T, U, const N: usize> = dyn Fn([&[T]; N], &mut [U]) + Sync + 'a;

fn in_blocks<T: Scalar, U: Scalar, const N: usize>(
    cx: &Context,
    inputs: [Strided<T>; N],
    out: &mut [U],
    cost: usize,
    apply: &BlockFn<T, U, N>,
) {
    // An operand with a short period, such as a bias, is the same in every block of a multiple of
    // that period. Periods are sizes of trailing axes, so the longest is a multiple of the others.
    let periods = inputs.each_ref().map(|input| input.period().filter(|&period| period <= BLOCK));
    let period = periods.iter().flatten().max().map_or(1, |&period| period);
    let block = match inputs.iter().all(|input| input.as_contiguous().is_some()) {
        true => usize::MAX,
        false => (BLOCK / 16).div_ceil(period) * period * 16,
    };
    let unit = if block == usize::MAX { 64 } else { block };
    cx.split(out, unit, cost * lines::<T>(out.len()), &|first, out| {
        let mut spelled = inputs.each_ref().map(|input| match input.as_contiguous() {
            Some(_) => Vec::new(),
            None => vec![T::zeroed(); block.min(out.len())],
        });
        let mut start = first;
        for out in out.chunks_mut(block) {
            for ((input, spelled), period) in inputs.iter().zip(&mut spelled).zip(periods) {
                if !spelled.is_empty() && (start == first || period.is_none()) {
                    input.read(start, &mut spelled[..out.len()]);
                }
            }
            let slices = std::array::from_fn(|n| match inputs[n].as_contiguous() {
                Some(data) => &data[start..][..out.len()],
                None => &spelled[n][..out.len()],
            });
            apply(slices, out);
            start += out.len();
        }
    });
}
