//! The inner loops of SpMM: a few rows at a time, each summed in registers and stored once.

use std::ops::Range;

use fearless_simd::Simd;

use crate::Scalar;
use crate::context::Destination;
use crate::simd::{StripKernel, Strips, Vector};
use crate::sparse::PREFETCH_ENTRIES;

/// Only `spmm` makes these, from a valid structure and operands whose shapes it has asserted.
#[derive(Clone, Copy)]
pub(super) struct Product<'a, T> {
    /// Each row's run of entries.
    pub starts: &'a [u32],
    pub ends: &'a [u32],
    pub columns: &'a [u32],
    pub values: &'a [T],
    /// A row for each column of the structure, as wide as the strips cover.
    pub dense: &'a [T],
    pub order: Option<&'a [u32]>,
    pub prefetches: bool,
    /// Whether to carry on from the sums in `out`. A row must then be one strip.
    pub resumes: bool,
    pub out: Destination<'a, T>,
    pub out_width: usize,
}

pub(super) struct Task<'a, T> {
    pub product: Product<'a, T>,
    /// Places in the row order. No other task has any of them, for these columns of `out`.
    pub turns: Range<usize>,
}

impl<T: Scalar> StripKernel<T::Wide> for Task<'_, T> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        // One copy of the loops for each, so that neither tests the flag per entry.
        if size_of::<[V; VECTORS]>() > 64 && self.product.prefetches {
            self.rows::<S, V, VECTORS, ROWS, true>(strips);
        } else {
            self.rows::<S, V, VECTORS, ROWS, false>(strips);
        }
    }
}

impl<T: Scalar> Task<'_, T> {
    #[inline(always)]
    fn rows<
        S: Simd,
        V: Vector<S, Lane = T::Wide>,
        const VECTORS: usize,
        const ROWS: usize,
        const PREFETCH: bool,
    >(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let Self { product, turns } = self;
        assert!(turns.end <= product.starts.len());
        for first in turns.clone().step_by(ROWS) {
            // A short last group repeats its last row.
            let (mut starts, mut ends, mut out) = ([0; ROWS], [0; ROWS], [product.out.at(0); ROWS]);
            let mut shortest = usize::MAX;
            for r in 0..ROWS {
                let turn = (first + r).min(turns.end - 1);
                // SAFETY: turns are rows, as asserted, and the order is a permutation of them.
                unsafe {
                    let row =
                        product.order.map_or(turn, |order| *order.get_unchecked(turn) as usize);
                    starts[r] = *product.starts.get_unchecked(row) as usize;
                    ends[r] = *product.ends.get_unchecked(row) as usize;
                    out[r] = product.out.at(row * product.out_width);
                }
                shortest = shortest.min(ends[r] - starts[r]);
            }
            for column in strips.starts() {
                let mut sums = [strips.zeros(); ROWS];
                // SAFETY: entries come from a valid structure, `column` starts a strip, and the
                // order is a permutation, so these parts of `out` are this task's alone.
                unsafe {
                    if product.resumes {
                        for r in 0..ROWS {
                            sums[r] = strips.load(out[r].add(column));
                        }
                    }
                    for step in 0..shortest {
                        for r in 0..ROWS {
                            product.add_entry(
                                strips,
                                &mut sums[r],
                                starts[r] + step,
                                column,
                                PREFETCH,
                            );
                        }
                    }
                    for r in 0..ROWS {
                        for entry in starts[r] + shortest..ends[r] {
                            product.add_entry(strips, &mut sums[r], entry, column, PREFETCH);
                        }
                        strips.store(&sums[r], out[r].add(column));
                    }
                }
            }
        }
    }
}

impl<T: Scalar> Product<'_, T> {
    /// # Safety
    /// `entry` must be below nnz, and `column` must start a strip.
    #[inline(always)]
    unsafe fn add_entry<S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize>(
        &self,
        strips: Strips<S, V, VECTORS>,
        sums: &mut [V; VECTORS],
        entry: usize,
        column: usize,
        prefetches: bool,
    ) {
        // SAFETY: the structure's columns are rows of `dense`, whose shape was asserted.
        unsafe {
            let dense = self.dense.as_ptr().add(column);
            if prefetches && let Some(&later) = self.columns.get(entry + PREFETCH_ENTRIES) {
                strips.prefetch(dense.add(later as usize * strips.width));
            }
            let row = *self.columns.get_unchecked(entry) as usize;
            let strip = strips.load(dense.add(row * strips.width));
            strips.add_scaled(sums, self.values.get_unchecked(entry).widen(), strip);
        }
    }
}
