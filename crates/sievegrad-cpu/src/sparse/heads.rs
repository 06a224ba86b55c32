//! Products of one structure with several sets of values. Each head gives the same bits as it
//! would alone.

use std::ops::Range;

use fearless_simd::Simd;

use super::schedule::{split_rows, total_work};
use super::sddmm::{RUN, Task};
use super::structure::{Structure, StructureError, entries_of};
use crate::context::{assert_shape, lines};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Context, Number, OutOfMemory};

/// `out[:, h] = A_h @ dense[:, h]`, for `values` `[nnz, heads]` and the others `[_, heads, width]`.
pub fn head_spmm<N: Number>(
    cx: &Context,
    structure: &Structure,
    values: &[N],
    dense: &[N],
    [heads, width]: [usize; 2],
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    let ([rows, cols], offsets) = (structure.shape(), structure.offsets()?);
    assert_shape(values, structure.nnz(), heads);
    assert_shape(dense, cols, heads * width);
    assert_shape(out, rows, heads * width);
    let work = total_work(offsets).saturating_mul(heads * (1 + lines::<N>(width))) / 4;
    split_rows(cx, offsets, work, out, &|row| row * heads * width, &|rows, out| {
        if !out.is_empty() {
            let columns = structure.columns();
            run_in_strips(
                cx.isa,
                width,
                Heads { offsets, columns, values, dense, heads, rows, out },
            );
        }
    });
    Ok(())
}

struct Heads<'a, N> {
    offsets: &'a [u32],
    columns: &'a [u32],
    values: &'a [N],
    dense: &'a [N],
    heads: usize,
    rows: Range<usize>,
    out: &'a mut [N],
}

impl<N: Number> StripKernel<N> for Heads<'_, N> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = N>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let Self { offsets, columns, values, dense, heads, rows, out } = self;
        let (width, stride) = (strips.width, heads * strips.width);
        for (row, out) in rows.zip(out.chunks_exact_mut(stride)) {
            let entries = entries_of(offsets, row);
            for first in (0..heads).step_by(ROWS) {
                // A short last group repeats its last head.
                let group: [usize; ROWS] = std::array::from_fn(|h| (first + h).min(heads - 1));
                for column in strips.starts() {
                    let mut sums = [strips.zeros(); ROWS];
                    // SAFETY: entries come from a valid structure, and the shapes were asserted.
                    unsafe {
                        for entry in entries.clone() {
                            let source = dense
                                .as_ptr()
                                .add(*columns.get_unchecked(entry) as usize * stride + column);
                            for h in 0..ROWS {
                                let value = *values.get_unchecked(entry * heads + group[h]);
                                strips.add_scaled(
                                    &mut sums[h],
                                    value,
                                    strips.load(source.add(group[h] * width)),
                                );
                            }
                        }
                        for h in 0..ROWS {
                            strips.store(&sums[h], out.as_mut_ptr().add(group[h] * width + column));
                        }
                    }
                }
            }
        }
    }
}

/// For each entry `(i, j)` and head `h`, the dot product of `left[i, h]` with `right[j, h]`.
pub fn head_sddmm<N: Number>(
    cx: &Context,
    structure: &Structure,
    left: &[N],
    right: &[N],
    [heads, width]: [usize; 2],
    out: &mut [N],
) -> Result<(), StructureError> {
    let [rows, cols] = structure.shape();
    assert_shape(left, rows, heads * width);
    assert_shape(right, cols, heads * width);
    assert_shape(out, structure.nnz(), heads);
    if width == 0 {
        out.fill(N::ZERO);
        return Ok(());
    }
    Structure::check_count(rows.max(cols) * heads)?;
    let indices = [structure.entry_rows()?, structure.columns()];
    let (work, run) = (
        out.len().saturating_mul(1 + lines::<N>(width)) / 2,
        heads.max(1) * RUN.div_ceil(heads.max(1)),
    );
    // A head of a row is a row of the same array, read as `[rows * heads, width]`.
    cx.split(out, run, work, &|start, out| {
        let mut expanded = [vec![0; run], vec![0; run]];
        for (first, out) in (start / heads..).step_by(run / heads).zip(out.chunks_mut(run)) {
            for (expanded, indices) in expanded.iter_mut().zip(indices) {
                for (expanded, &index) in
                    expanded[..out.len()].chunks_exact_mut(heads).zip(&indices[first..])
                {
                    expanded
                        .iter_mut()
                        .zip(0..)
                        .for_each(|(row, head)| *row = index * heads as u32 + head);
                }
            }
            let [rows, columns] = expanded.each_ref().map(|expanded| &expanded[..out.len()]);
            run_in_strips(
                cx.isa,
                width,
                Task { rows, columns, left, right, prefetches: false, out },
            );
        }
    });
    Ok(())
}
