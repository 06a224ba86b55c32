//! Sparse x dense products. SpMV is the case of width 1.
//!
//! Every output element is one chain of multiply-adds over its row's entries in column order.
//! Plans only choose which chains run together, so no plan or thread count changes a bit.

use std::ops::Range;

use fearless_simd::Simd;

use super::Structure;
use super::schedule::{rows_of, total_work};
use crate::context::{Destination, assert_shape, lines};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Context, OutOfMemory, Scalar};

/// Sorting rows pays while mispredicted loops cost more than memory does: for rows up to this
/// wide, and dense arrays up to this large.
const SORTED_ROW_BYTES: usize = 128;
const SORTED_DENSE_BYTES: usize = 16 << 20;

/// A dense operand larger than this is not in L2, so its rows are asked for ahead of their use.
const PREFETCHED_BYTES: usize = 1 << 20;
const PREFETCH_ENTRIES: usize = 16;

/// `out = A @ dense`, where `A` holds `values` at `structure` and the others have `width` columns.
pub fn spmm<T: Scalar>(
    cx: &Context,
    structure: &Structure,
    values: &[T],
    dense: &[T],
    width: usize,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let [rows, cols] = structure.shape();
    assert_shape(values, structure.nnz(), 1);
    assert_shape(dense, cols, width);
    assert_shape(out, rows, width);
    if out.is_empty() {
        return Ok(());
    }
    let offsets = structure.offsets()?;
    let sorts = width * size_of::<T>() <= SORTED_ROW_BYTES
        && size_of_val(dense) + size_of_val(out) <= SORTED_DENSE_BYTES;
    let product = Product {
        offsets,
        columns: structure.columns(),
        values,
        dense,
        order: if sorts { structure.row_order.on_reuse(offsets) } else { None },
        prefetches: !sorts && size_of_val(dense) > PREFETCHED_BYTES,
        out: Destination::new(out),
    };
    let tasks = cx.tasks_for(total_work(offsets).saturating_mul(1 + lines::<T>(width)) / 4);
    cx.run(tasks, &|task| {
        run_in_strips(cx.isa, width, Task { product, turns: rows_of(offsets, tasks, task) });
    });
    Ok(())
}

#[derive(Clone, Copy)]
struct Product<'a, T> {
    offsets: &'a [u32],
    columns: &'a [u32],
    values: &'a [T],
    dense: &'a [T],
    order: Option<&'a [u32]>,
    prefetches: bool,
    out: Destination<'a, T>,
}

struct Task<'a, T> {
    product: Product<'a, T>,
    /// Places in the row order. No other task has any of them.
    turns: Range<usize>,
}

impl<T: Scalar> StripKernel<T::Wide> for Task<'_, T> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let Self { product, turns } = self;
        for first in turns.clone().step_by(ROWS) {
            // A short last group repeats its last row.
            let (mut rows, mut starts, mut ends) = ([0; ROWS], [0; ROWS], [0; ROWS]);
            let mut shortest = usize::MAX;
            for r in 0..ROWS {
                let turn = (first + r).min(turns.end - 1);
                rows[r] = product.order.map_or(turn, |order| order[turn] as usize);
                starts[r] = product.offsets[rows[r]] as usize;
                ends[r] = product.offsets[rows[r] + 1] as usize;
                shortest = shortest.min(ends[r] - starts[r]);
            }
            for column in strips.starts() {
                let mut sums = [strips.zeros(); ROWS];
                // SAFETY: entries come from valid offsets, `column` starts a strip, and the order
                // is a permutation, so these rows of `out` are this task's alone.
                unsafe {
                    for step in 0..shortest {
                        for r in 0..ROWS {
                            product.add_entry(strips, &mut sums[r], starts[r] + step, column);
                        }
                    }
                    for r in 0..ROWS {
                        for entry in starts[r] + shortest..ends[r] {
                            product.add_entry(strips, &mut sums[r], entry, column);
                        }
                        strips.store(&sums[r], product.out.at(rows[r] * strips.width + column));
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
    ) {
        // SAFETY: the structure's columns are rows of `dense`, whose shape was asserted.
        unsafe {
            let dense = self.dense.as_ptr().add(column);
            if size_of::<[V; VECTORS]>() > 64
                && self.prefetches
                && let Some(&later) = self.columns.get(entry + PREFETCH_ENTRIES)
            {
                strips.prefetch(dense.add(later as usize * strips.width));
            }
            let row = *self.columns.get_unchecked(entry) as usize;
            let strip = strips.load(dense.add(row * strips.width));
            strips.add_scaled(sums, self.values.get_unchecked(entry).widen(), strip);
        }
    }
}
