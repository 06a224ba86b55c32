//! Reductions and softmax over each row's stored entries. An entry holds `width` values side by
//! side, such as one per head.

use std::ops::Range;

use super::panels::in_panels;
use super::schedule::{split_rows, total_work};
use super::structure::{Structure, entries_of};
use crate::context::{assert_shape, lines};
use crate::{Context, Number, OutOfMemory, Real, Term};

/// Elements that softmax takes through its passes while they are in cache.
const CACHED: usize = 4096;
/// A long row of single values is read as this many columns.
const FOLD: usize = 16;

/// The `W` columns from `first` on, of each entry.
#[inline(always)]
fn panel<N: Copy, const W: usize>(
    entries: &[N],
    first: usize,
    width: usize,
) -> impl Iterator<Item = [N; W]> {
    entries
        .get(first..)
        .unwrap_or_default()
        .chunks(width)
        .map(|rest| std::array::from_fn(|lane| rest[..W][lane]))
}

/// Replaces each element of a panel with `change(lane, element)`.
#[inline(always)]
fn update<N: Copy, const W: usize>(
    entries: &mut [N],
    first: usize,
    width: usize,
    change: impl Fn(usize, N) -> N,
) {
    if width == 1 {
        return entries.iter_mut().for_each(|value| *value = change(0, *value));
    }
    for rest in entries.get_mut(first..).unwrap_or_default().chunks_mut(width) {
        let changed: [N; W] = std::array::from_fn(|lane| change(lane, rest[..W][lane]));
        rest[..W].copy_from_slice(&changed);
    }
}

/// Combines each column of a panel of one row, in an order that depends only on its length.
#[inline(always)]
fn fold<N: Number, A: Number, const W: usize>(
    mut entries: &[N],
    [first, width]: [usize; 2],
    identity: A,
    combine: impl Fn(A, A) -> A + Copy,
) -> [A; W] {
    let mut totals = [identity; W];
    if width == 1 {
        if entries.len() >= 2 * FOLD {
            let (groups, mut partials);
            ((groups, entries), partials) = (entries.as_chunks::<FOLD>(), [identity; FOLD]);
            for group in groups {
                partials =
                    std::array::from_fn(|lane| combine(partials[lane], A::convert(group[lane])));
            }
            totals[0] = partials.into_iter().fold(identity, combine);
        }
        totals[0] =
            entries.iter().fold(totals[0], |total, &value| combine(total, A::convert(value)));
        return totals;
    }
    for values in panel::<N, W>(entries, first, width) {
        totals = std::array::from_fn(|lane| combine(totals[lane], A::convert(values[lane])));
    }
    totals
}

fn elements(offsets: &[u32], rows: Range<usize>, width: usize) -> Range<usize> {
    offsets[rows.start] as usize * width..offsets[rows.end] as usize * width
}

/// Combines each row's entries in the type `A`. A row with none gives 0. `combine` must be
/// associative and `#[inline(always)]`.
pub fn segment_reduce<N: Number, A: Number>(
    cx: &Context,
    structure: &Structure,
    (values, width): (&[N], usize),
    identity: A,
    combine: impl Fn(A, A) -> A + Copy + Sync,
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    let offsets = structure.offsets()?;
    assert_shape(values, structure.nnz(), width);
    assert_shape(out, structure.shape()[0], width);
    let work = total_work(offsets) * lines::<N>(width);
    split_rows(cx, offsets, work, out, &|row| row * width, &|rows, out| {
        cx.isa.vectorize(
            #[inline(always)]
            || {
                for (row, out) in rows.zip(out.chunks_exact_mut(width.max(1))) {
                    let entries = &values[elements(offsets, row..row + 1, width)];
                    let identity = if entries.is_empty() { A::ZERO } else { identity };
                    in_panels!(width, first, W in [8, 4, 1] => {
                        let totals = fold::<N, A, W>(entries, [first, width], identity, combine);
                        out[first..][..W].copy_from_slice(&totals.map(N::convert));
                    });
                }
            },
        );
    });
    Ok(())
}

type FinishRun<'a, N> = dyn Fn(&[u32], Range<usize>, &mut [N]) + Sync + 'a;

/// Calls `finish(offsets, place, out)` on runs of rows that fit the cache, where `out` is their
/// part of the result, and `place` is where that lies.
fn in_cached_runs<N: Number + Real>(
    cx: &Context,
    structure: &Structure,
    (out, width): (&mut [N], usize),
    finish: &FinishRun<N>,
) -> Result<(), OutOfMemory> {
    let offsets = structure.offsets()?;
    assert_shape(out, structure.nnz(), width);
    let work = 3 * total_work(offsets) * lines::<N>(width);
    split_rows(
        cx,
        offsets,
        work,
        out,
        &|row| offsets[row] as usize * width,
        &|mut rows, mut out| {
            while !out.is_empty() {
                let reach = offsets[rows.start] as usize + CACHED / width;
                let fitting =
                    offsets[rows.start + 1..rows.end].partition_point(|&end| end as usize <= reach);
                let run = rows.start..rows.start + fitting.max(1);
                let place = elements(offsets, run.clone(), width);
                finish(
                    &offsets[run.start..=run.end],
                    place.clone(),
                    crate::context::take_front(&mut out, place.len()),
                );
                rows.start = run.end;
            }
        },
    );
    Ok(())
}

/// Each row's part of a run whose offsets are `ends`.
#[inline(always)]
fn rows_within(ends: &[u32], width: usize) -> impl Iterator<Item = Range<usize>> {
    (0..ends.len() - 1).map(move |row| {
        let (entries, first) = (entries_of(ends, row), ends[0] as usize);
        (entries.start - first) * width..(entries.end - first) * width
    })
}

/// The softmax of each row's entries. A row that is all minus infinity gives zeros.
pub fn segment_softmax<N: Number + Real>(
    cx: &Context,
    structure: &Structure,
    values: &[N],
    width: usize,
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    assert_eq!(values.len(), out.len());
    in_cached_runs(cx, structure, (out, width), &|ends, place, out| {
        out.copy_from_slice(&values[place]);
        cx.isa.vectorize(
            #[inline(always)]
            || {
                for row in rows_within(ends, width) {
                    let row = &mut out[row];
                    in_panels!(width, first, W in [8, 4, 1] => {
                        let larger = |a: N, b: N| if a > b { a } else { b };
                        let peaks = fold::<N, N, W>(row, [first, width], N::LOWEST, larger);
                        let peaks = peaks.map(|peak| if peak == N::LOWEST { N::ZERO } else { peak });
                        update::<N, W>(row, first, width, #[inline(always)] |lane, x| x - peaks[lane]);
                    });
                }
                // Over the whole run, so that short rows fill the vectors too.
                for value in &mut *out {
                    *value = value.exp();
                }
                for row in rows_within(ends, width) {
                    let row = &mut out[row];
                    in_panels!(width, first, W in [8, 4, 1] => {
                        // The peak adds 1, so only a row of zeros is below that.
                        let sums = fold::<N, f64, W>(row, [first, width], 0.0, f64::plus);
                        let scales = sums.map(|sum| N::ONE / N::from_f64(sum).larger(N::ONE));
                        update::<N, W>(row, first, width, #[inline(always)] |lane, x| x * scales[lane]);
                    });
                }
            },
        );
    })
}

/// `y * (g - sum of g * y over the row)`: the gradient behind a softmax `y` whose own is `g`.
pub fn segment_softmax_gradient<N: Number + Real>(
    cx: &Context,
    structure: &Structure,
    [y, g]: [&[N]; 2],
    width: usize,
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    assert!(y.len() == out.len() && g.len() == out.len());
    in_cached_runs(cx, structure, (out, width), &|ends, place, out| {
        let (y, g) = (&y[place.clone()], &g[place]);
        cx.isa.vectorize(
            #[inline(always)]
            || {
                out.iter_mut().zip(y).zip(g).for_each(|((out, &y), &g)| *out = y * g);
                for row in rows_within(ends, width) {
                    let row = &mut out[row];
                    in_panels!(width, first, W in [8, 4, 1] => {
                        let sums = fold::<N, f64, W>(row, [first, width], 0.0, f64::plus).map(N::from_f64);
                        update::<N, W>(row, first, width, #[inline(always)] |lane, _| sums[lane]);
                    });
                }
                out.iter_mut().zip(y).zip(g).for_each(|((out, &y), &g)| *out = y * (g - *out));
            },
        );
    })
}
