//! Sampled dense x dense products.
//!
//! Entries are taken a vector's worth at a time, whatever rows they are in: short rows cost no
//! branches, and the horizontal sums of a whole batch share one tree of shuffles. A dot product's
//! order of addition depends only on the width and the instruction set.

use fearless_simd::Simd;

use super::tiles::{BLOCK, entries_by_tile, entries_within};
use super::{PREFETCH_ENTRIES, PREFETCHED_BYTES, Structure};
use crate::context::{Destination, assert_shape, lines, share};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Context, Number, OutOfMemory, Scalar, Term};

const MOST_LANES: usize = 16;

/// Taking entries tile by tile pays for rows this wide, in a matrix this dense.
const TILED_ROW_BYTES: usize = 512;
const TILED_ENTRIES_PER_BLOCK: f64 = 2.0;

/// Entries looked up at a time, when they are taken tile by tile.
pub(super) const RUN: usize = 256;

/// For each entry `(i, j)`, the dot product of row `i` of `left` with row `j` of `right`.
pub fn sddmm<T: Scalar>(
    cx: &Context,
    structure: &Structure,
    left: &[T],
    right: &[T],
    width: usize,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let [rows, cols] = structure.shape();
    assert_shape(left, rows, width);
    assert_shape(right, cols, width);
    assert_shape(out, structure.nnz(), 1);
    if width == 0 {
        out.fill(T::zeroed());
        return Ok(());
    }
    let entry_rows = structure.entry_rows()?;
    let work = out.len().saturating_mul(1 + lines::<T>(width)) / 3;
    let columns = structure.columns();
    let Some(order) = tile_order::<T>(structure, width)? else {
        let prefetches = size_of_val(right) > PREFETCHED_BYTES;
        cx.split(out, MOST_LANES, work, &|start, out| {
            let (rows, columns) =
                (&entry_rows[start..][..out.len()], &columns[start..][..out.len()]);
            run_in_strips(cx.isa, width, Task { rows, columns, left, right, prefetches, out });
        });
        return Ok(());
    };
    let (tasks, out) = (cx.tasks_for(work), Destination::new(out));
    cx.run(tasks, &|task| {
        let (mut rows, mut picked, mut dots) = ([0; RUN], [0; RUN], [T::zeroed(); RUN]);
        for entries in order[share(order.len(), tasks, task)].chunks(RUN) {
            for (at, &entry) in entries.iter().enumerate() {
                (rows[at], picked[at]) = (entry_rows[entry as usize], columns[entry as usize]);
            }
            let (rows, columns, dots) =
                (&rows[..entries.len()], &picked[..entries.len()], &mut dots[..entries.len()]);
            run_in_strips(
                cx.isa,
                width,
                Task { rows, columns, left, right, prefetches: false, out: dots },
            );
            for (&entry, &dot) in entries.iter().zip(&*dots) {
                // SAFETY: the order is a permutation of the entries, and the tasks' shares are disjoint.
                unsafe { out.at(entry as usize).write(dot) };
            }
        }
    });
    Ok(())
}

/// The entries tile by tile, where rows are wide and reused often enough for that to pay.
fn tile_order<T>(structure: &Structure, width: usize) -> Result<Option<&Vec<u32>>, OutOfMemory> {
    let pays = width * size_of::<T>() >= TILED_ROW_BYTES
        && structure.shape()[1] > 2 * BLOCK
        && entries_within(structure, BLOCK) >= TILED_ENTRIES_PER_BLOCK;
    if !pays {
        return Ok(None);
    }
    let offsets = structure.offsets()?;
    Ok(structure.plans.tile_order.get(8 * structure.nnz(), || entries_by_tile(structure, offsets)))
}

/// `rows` and `columns` must be rows of `left` and of `right`, and as many as `out` is long.
pub(super) struct Task<'a, T> {
    pub rows: &'a [u32],
    pub columns: &'a [u32],
    pub left: &'a [T],
    pub right: &'a [T],
    pub prefetches: bool,
    pub out: &'a mut [T],
}

impl<T: Scalar> StripKernel<T::Wide> for Task<'_, T> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let Self { rows, columns, left, right, prefetches, out } = self;
        let dots = Dots::new(strips, left, right);
        let whole = out.len() / V::LANES * V::LANES;
        // A short last batch is padded by repeating its last entry.
        let padded = |indices: &[u32]| -> [u32; MOST_LANES] {
            std::array::from_fn(|lane| indices[(whole + lane).min(indices.len() - 1)])
        };
        let (last_rows, last_columns) = (padded(rows), padded(columns));
        for (first, out) in (0..).step_by(V::LANES).zip(out.chunks_mut(V::LANES)) {
            let (rows, columns) = match first < whole {
                true => (&rows[first..], &columns[first..]),
                false => (&last_rows[..], &last_columns[..]),
            };
            let later = columns
                .get(PREFETCH_ENTRIES..PREFETCH_ENTRIES + V::LANES)
                .filter(|_| prefetches && first < whole);
            // SAFETY: these are a valid structure's indices, and the shapes were asserted.
            let sums = unsafe { dots.batch(&rows[..V::LANES], &columns[..V::LANES], later) };
            if first < whole {
                // SAFETY: this chunk is a whole vector long.
                unsafe { sums.store(out.as_mut_ptr()) };
            } else {
                out.iter_mut()
                    .enumerate()
                    .for_each(|(lane, out)| *out = T::narrow(sums.lane(lane)));
            }
        }
    }
}

struct Dots<'a, T, S, V, const VECTORS: usize> {
    strips: Strips<S, V, VECTORS>,
    left: &'a [T],
    right: &'a [T],
    /// 1 in the lanes of a row's last vector that no earlier vector has counted.
    uncounted: V,
}

impl<'a, T: Scalar, S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize>
    Dots<'a, T, S, V, VECTORS>
{
    #[inline(always)]
    fn new(strips: Strips<S, V, VECTORS>, left: &'a [T], right: &'a [T]) -> Self {
        let overlap = strips.width.next_multiple_of(V::LANES) - strips.width;
        let uncounted = V::from_fn(strips.simd, |lane| Number::from_i64((lane >= overlap).into()));
        Self { strips, left, right, uncounted }
    }

    /// One dot product per lane. The rows `later` of `right` are asked for along the way.
    ///
    /// # Safety
    /// `rows` and `columns` must be rows of `left`, and rows of `right`.
    #[inline(always)]
    unsafe fn batch(&self, rows: &[u32], columns: &[u32], later: Option<&[u32]>) -> V {
        let width = self.strips.width;
        let zero = V::splat(self.strips.simd, Term::ZERO);
        let mut sums = [zero; MOST_LANES];
        // SAFETY: the caller's promise; every vector lies within its row.
        unsafe {
            let left = |lane: usize| self.left.as_ptr().add(rows[lane] as usize * width);
            let right = |lane: usize| self.right.as_ptr().add(columns[lane] as usize * width);
            let look_ahead = |lane: usize| {
                if let Some(later) = later.filter(|_| size_of::<[V; VECTORS]>() > 128) {
                    self.strips.prefetch(self.right.as_ptr().add(later[lane] as usize * width));
                }
            };
            if 2 * VECTORS > 8 && width > VECTORS * V::LANES {
                for first in (0..V::LANES).step_by(4) {
                    let lanes = [0, 1, 2, 3].map(|lane| (first + lane).min(V::LANES - 1));
                    let dots = if all_equal(&lanes.map(|lane| rows[lane])) {
                        self.wide_dots([left(first); 4], lanes.map(right))
                    } else {
                        self.wide_dots(lanes.map(left), lanes.map(right))
                    };
                    sums[first..first + 4].copy_from_slice(&dots);
                }
            } else if all_equal(rows) {
                let row = self.strips.load(left(0));
                for (lane, sum) in sums[..V::LANES].iter_mut().enumerate() {
                    look_ahead(lane);
                    *sum = self.dot(row, self.strips.load(right(lane)));
                }
            } else {
                for (lane, sum) in sums[..V::LANES].iter_mut().enumerate() {
                    look_ahead(lane);
                    *sum = self.dot(self.strips.load(left(lane)), self.strips.load(right(lane)));
                }
            }
        }
        for round in 1..=V::LANES.ilog2() {
            for pair in 0..V::LANES >> round {
                let (even, odd) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
                sums[pair] = even.plus(odd);
            }
        }
        sums[0]
    }

    /// Lane-wise partial sums for rows of one strip.
    #[inline(always)]
    fn dot(&self, left: [V; VECTORS], right: [V; VECTORS]) -> V {
        let mut sum = V::splat(self.strips.simd, Term::ZERO);
        for vector in 0..VECTORS {
            let next = left[vector].mul_add(right[vector], sum);
            let may_overlap = vector + 1 == VECTORS && VECTORS > 1 && V::LANES > 1;
            sum = if may_overlap { next.blend(self.uncounted, sum) } else { next };
        }
        sum
    }

    /// Lane-wise partial sums for four pairs of rows too wide for registers.
    ///
    /// # Safety
    /// Each pointer must start a readable row.
    #[inline(always)]
    unsafe fn wide_dots(&self, left: [*const T; 4], right: [*const T; 4]) -> [V; 4] {
        let (simd, last) = (self.strips.simd, self.strips.width - V::LANES);
        let mut sums = [V::splat(simd, Term::ZERO); 4];
        // SAFETY: no vector starts after `last`.
        unsafe {
            for at in (0..last).step_by(V::LANES) {
                for e in 0..4 {
                    sums[e] = V::load(simd, left[e].add(at))
                        .mul_add(V::load(simd, right[e].add(at)), sums[e]);
                }
            }
            for e in 0..4 {
                let next = V::load(simd, left[e].add(last))
                    .mul_add(V::load(simd, right[e].add(last)), sums[e]);
                sums[e] = next.blend(self.uncounted, sums[e]);
            }
        }
        sums
    }
}

#[inline(always)]
fn all_equal(rows: &[u32]) -> bool {
    rows.iter().fold(0, |differences, row| differences | (row ^ rows[0])) == 0
}
