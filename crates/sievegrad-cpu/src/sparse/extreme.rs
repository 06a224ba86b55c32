//! Products that take the largest or smallest term instead of the sum, and their gradients.
//!
//! The winning terms are found again by comparing with the saved result, so nothing of size
//! nnz x width exists.

use super::panels::in_panels;
use super::schedule::{split_rows, total_work};
use super::structure::{Structure, entries_of};
use crate::context::{assert_shape, lines};
use crate::{Context, Number, OutOfMemory};

/// `W` elements of row `row`, from column `first` on.
#[inline(always)]
fn panel<N, const W: usize>(matrix: &[N], row: usize, [first, width]: [usize; 2]) -> &[N; W] {
    matrix[row * width + first..].first_chunk().expect("the shape was asserted")
}

/// Runs `fill(row, out)` for each row, in parallel and vectorized.
fn by_rows<N: Number>(
    cx: &Context,
    (offsets, width): (&[u32], usize),
    out: &mut [N],
    start_of: impl Fn(usize) -> usize + Sync,
    fill: impl Fn(usize, &mut [N]) + Sync,
) {
    let work = total_work(offsets).saturating_mul(1 + lines::<N>(width));
    split_rows(cx, offsets, work, out, &start_of, &|rows, out| {
        let first = start_of(rows.start);
        cx.isa.vectorize(
            #[inline(always)]
            || {
                for row in rows {
                    fill(row, &mut out[start_of(row) - first..start_of(row + 1) - first]);
                }
            },
        );
    });
}

/// `out[i, d]` is the best of `values[e] * dense[j, d]` over row `i`'s entries, or 0 if it has
/// none. `best_of` must be `#[inline(always)]`.
pub fn spmm_extreme<N: Number>(
    cx: &Context,
    structure: &Structure,
    values: &[N],
    (dense, width): (&[N], usize),
    (worst, best_of): (N, impl Fn(N, N) -> N + Sync),
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    let ([rows, cols], offsets, columns) =
        (structure.shape(), structure.offsets()?, structure.columns());
    assert_shape(values, structure.nnz(), 1);
    assert_shape(dense, cols, width);
    assert_shape(out, rows, width);
    by_rows(
        cx,
        (offsets, width),
        out,
        |row| row * width,
        #[inline(always)]
        |row, out| {
            let entries = entries_of(offsets, row);
            in_panels!(width, first, W in [32, 8, 1] => {
                let mut best = [if entries.is_empty() { N::ZERO } else { worst }; W];
                for (&column, &value) in columns[entries.clone()].iter().zip(&values[entries.clone()]) {
                    let x = panel::<N, W>(dense, column as usize, [first, width]);
                    for lane in 0..W {
                        best[lane] = best_of(best[lane], value.times(x[lane]));
                    }
                }
                out[first..][..W].copy_from_slice(&best);
            });
        },
    );
    Ok(())
}

/// The operands and result of [`spmm_extreme`], which say which terms won. Tied terms all win.
#[derive(Clone, Copy)]
pub struct Winners<'a, N> {
    /// In the order of the structure that they are used with.
    pub values: &'a [N],
    /// A row per column of the matrix.
    pub dense: &'a [N],
    /// A row per row of the matrix.
    pub best: &'a [N],
    /// The columns of `dense` and `best`.
    pub width: usize,
}

/// `term` if `value * x` is the best or a NaN, and otherwise 0.
#[inline(always)]
fn if_won<N: Number>(value: N, x: N, best: N, term: N) -> N {
    let product = value.times(x);
    if (product == best) | product.is_nan() { term } else { N::ZERO }
}

impl<N: Number> Winners<'_, N> {
    /// A product that sums only the winning terms. If `transposed`, `structure` is that of the
    /// matrix's transpose, and so is the product.
    pub fn spmm(
        self,
        cx: &Context,
        (structure, transposed): (&Structure, bool),
        values: &[N],
        dense: &[N],
        out: &mut [N],
    ) -> Result<(), OutOfMemory> {
        let ([rows, cols], offsets, columns, width) =
            (structure.shape(), structure.offsets()?, structure.columns(), self.width);
        assert!(values.len() == structure.nnz() && self.values.len() == values.len());
        assert_shape(dense, cols, width);
        assert_shape(out, rows, width);
        by_rows(
            cx,
            (offsets, width),
            out,
            |row| row * width,
            #[inline(always)]
            |row, out| {
                in_panels!(width, first, W in [32, 8, 1] => {
                    let mut sums = [N::ZERO; W];
                    for entry in entries_of(offsets, row) {
                        let (column, at) = (columns[entry] as usize, [first, width]);
                        let (i, j) = if transposed { (column, row) } else { (row, column) };
                        let (x, best, other) = (panel::<N, W>(self.dense, j, at), panel::<N, W>(self.best, i, at), panel::<N, W>(dense, column, at));
                        let (value, factor) = (self.values[entry], values[entry]);
                        for lane in 0..W {
                            sums[lane] = sums[lane].plus(if_won(value, x[lane], best[lane], factor.times(other[lane])));
                        }
                    }
                    out[first..][..W].copy_from_slice(&sums);
                });
            },
        );
        Ok(())
    }

    /// For each entry `(i, j)`, the sum of `left[i, d] * right[j, d]` over the columns that it won.
    pub fn sddmm(
        self,
        cx: &Context,
        structure: &Structure,
        left: &[N],
        right: &[N],
        out: &mut [N],
    ) -> Result<(), OutOfMemory> {
        let ([rows, cols], offsets, columns, width) =
            (structure.shape(), structure.offsets()?, structure.columns(), self.width);
        assert!(out.len() == structure.nnz() && self.values.len() == out.len());
        assert_shape(left, rows, width);
        assert_shape(right, cols, width);
        by_rows(
            cx,
            (offsets, width),
            out,
            |row| offsets[row] as usize,
            #[inline(always)]
            |row, out| {
                out.fill(N::ZERO);
                in_panels!(width, first, W in [32, 8, 1] => {
                    let at = [first, width];
                    let (best, left) = (panel::<N, W>(self.best, row, at), panel::<N, W>(left, row, at));
                    for (entry, out) in entries_of(offsets, row).zip(&mut *out) {
                        let (column, value) = (columns[entry] as usize, self.values[entry]);
                        let (x, right) = (panel::<N, W>(self.dense, column, at), panel::<N, W>(right, column, at));
                        let mut terms = [N::ZERO; W];
                        for lane in 0..W {
                            terms[lane] = if_won(value, x[lane], best[lane], left[lane].times(right[lane]));
                        }
                        for half in (0..W.ilog2()).rev().map(|level| 1 << level) {
                            for lane in 0..half {
                                terms[lane] = terms[lane].plus(terms[lane + half]);
                            }
                        }
                        *out = out.plus(terms[0]);
                    }
                });
            },
        );
        Ok(())
    }
}
