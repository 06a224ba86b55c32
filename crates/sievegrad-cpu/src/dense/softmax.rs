//! Softmax along rows, a run of them at a time while that is in cache.

use super::reduce::fold_lines;
use crate::context::lines;
use crate::{Context, Number, Real, Term};

const CACHED: usize = 4096;

/// The softmax of each row of `len` elements, or with `is_log` its logarithm.
pub fn softmax<N: Number + Real>(
    cx: &Context,
    input: &[N],
    len: usize,
    is_log: bool,
    out: &mut [N],
) {
    assert!(input.len() == out.len() && out.len().is_multiple_of(len));
    let rows = CACHED.div_ceil(len.max(1));
    cx.split(
        out,
        len,
        10 * lines::<N>(input.len()) + 4 * input.len() / len.max(1),
        &|start, out| {
            let (mut peaks, mut sums) = (Vec::new(), Vec::new());
            for (out, input) in out.chunks_mut(rows * len).zip(input[start..].chunks(rows * len)) {
                [&mut peaks, &mut sums]
                    .into_iter()
                    .for_each(|own| own.resize(out.len() / len, N::ZERO));
                cx.isa.vectorize(
                    #[inline(always)]
                    || of_run(input, [&mut peaks, &mut sums], is_log, out),
                );
            }
        },
    );
}

#[inline(always)]
fn of_run<N: Number + Real>(
    input: &[N],
    [peaks, sums]: [&mut [N]; 2],
    is_log: bool,
    out: &mut [N],
) {
    let len = out.len() / peaks.len();
    // A NaN is passed over here, and spoils the sum.
    fold_lines((input.chunks(len), len), N::LOWEST, |x| x, |a, b| if b > a { b } else { a }, peaks);
    for ((out, row), &peak) in out.chunks_mut(len).zip(input.chunks(len)).zip(&*peaks) {
        out.iter_mut().zip(row).for_each(|(out, &x)| *out = x - peak);
    }
    // Over the whole run, so that short rows fill the vectors too.
    for element in &mut *out {
        *element = element.exp();
    }
    fold_lines((out.chunks(len), len), N::ZERO, |x| x, Term::plus, sums);
    for sum in &mut *sums {
        *sum = if is_log { sum.ln() } else { N::ONE / *sum };
    }
    for (((out, row), &peak), &sum) in
        out.chunks_mut(len).zip(input.chunks(len)).zip(&*peaks).zip(&*sums)
    {
        match is_log {
            true => out.iter_mut().zip(row).for_each(|(out, &x)| *out = (x - peak) - sum),
            false => out.iter_mut().for_each(|out| *out = *out * sum),
        }
    }
}
