//! The product that elimination spends its time in. faer takes the large ones. Most are small, and
//! go to a kernel that packs nothing.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::{Simd, f64x2, f64x4, f64x8};

use crate::simd::{Single, Vector, register_bytes, with_simd};
use crate::{Context, Isa};

/// Multiply-adds in a unit of work.
pub(super) const FLOPS_PER_WORK: usize = 16;

/// `out -= left @ right`, where `out` and `left` have contiguous columns.
pub(super) struct Update<'a> {
    pub out: MatMut<'a, f64>,
    pub left: MatRef<'a, f64>,
    pub right: MatRef<'a, f64>,
    /// Whether all above the diagonal of `out` may be left in any state.
    pub is_lower: bool,
}

impl Update<'_> {
    pub fn run(mut self, cx: &Context) {
        let ((rows, cols), depth) = (self.out.shape(), self.left.ncols());
        let area = rows * cols - if self.is_lower { cols * cols / 2 } else { 0 };
        let tasks = cx.tasks_for(area * depth / FLOPS_PER_WORK).min(cx.executor.threads());
        if tasks == 1 {
            return self.run_alone(cx.isa);
        }
        let mut parts = Vec::new();
        for remaining in (2..=tasks).rev() {
            let (part, rest) = self.split_off(remaining, rows >= tasks * cols);
            parts.push(part);
            self = rest;
        }
        parts.push(self);
        cx.each(&mut parts, &|part| part.run_alone(cx.isa));
    }

    /// The first of `parts` with equal work, and the rest.
    fn split_off(self, parts: usize, by_rows: bool) -> (Self, Self) {
        let (Self { out, left, right, is_lower }, parts) = (self, parts as f64);
        let (rows, cols) = (out.nrows() as f64, out.ncols() as f64);
        if by_rows {
            let at = (rows / parts) as usize;
            let ((top, bottom), lefts) = (out.split_at_row_mut(at), left.split_at_row(at));
            return (
                Self { out: top, left: lefts.0, right, is_lower },
                Self { out: bottom, left: lefts.1, right, is_lower: false },
            );
        }
        let at = match is_lower {
            true => rows - (rows * rows - cols * (2.0 * rows - cols) / parts).sqrt(),
            false => cols / parts,
        } as usize;
        let ((first, rest), rights) = (out.split_at_col_mut(at), right.split_at_col(at));
        let below = if is_lower { at.. } else { 0.. };
        let (rest, lower_left) = (rest.get_mut(below.clone(), ..), left.get(below, ..));
        (
            Self { out: first, left, right: rights.0, is_lower },
            Self { out: rest, left: lower_left, right: rights.1, is_lower },
        )
    }

    fn run_alone(&mut self, isa: Isa) {
        let Self { left, right, is_lower, .. } = *self;
        let ((rows, cols), depth) = (self.out.shape(), left.ncols());
        if rows.min(cols).min(depth) == 0 {
            return;
        }
        if depth < 32 || cols < 48 || rows * depth < 8192 {
            assert!(left.shape() == (rows, right.nrows()) && right.ncols() == cols);
            assert!(rows == 1 || self.out.row_stride() == 1 && left.row_stride() == 1);
            return with_simd!(isa, simd => choose_vector(simd, self));
        }
        let square = if is_lower { cols } else { 0 };
        let ((top, bottom), lefts) =
            (self.out.rb_mut().split_at_row_mut(square), left.split_at_row(square));
        if is_lower {
            let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
            triangular::matmul(
                top,
                lower,
                Accum::Add,
                lefts.0,
                whole,
                right,
                whole,
                -1.0,
                Par::Seq,
            );
        }
        faer::linalg::matmul::matmul(bottom, Accum::Add, lefts.1, right, -1.0, Par::Seq);
    }
}

fn choose_vector<S: Simd>(simd: S, update: &mut Update) {
    simd.vectorize(
        #[inline(always)]
        || match update.out.nrows() {
            8.. if const { register_bytes::<S>() >= 64 } => in_tiles::<S, f64x8<S>>(simd, update),
            4.. if const { register_bytes::<S>() >= 32 } => in_tiles::<S, f64x4<S>>(simd, update),
            2.. => in_tiles::<S, f64x2<S>>(simd, update),
            _ => in_tiles::<S, Single<f64>>(simd, update),
        },
    );
}

const TILE_COLUMNS: usize = 4;

/// `out` has at least a vector's worth of rows.
#[inline(always)]
fn in_tiles<S: Simd, V: Vector<S, Lane = f64>>(simd: S, update: &mut Update) {
    let (rows, cols) = update.out.shape();
    for col in (0..cols).step_by(TILE_COLUMNS) {
        let mut row = if update.is_lower { col.min(rows - V::LANES) } else { 0 };
        while row < rows {
            // A part of a vector must share a tile with the one that it overlaps.
            row += match (rows - row).div_ceil(V::LANES) {
                1 => tile::<S, V, 1>(simd, update, row, col),
                2 | 4 => tile::<S, V, 2>(simd, update, row, col),
                _ => tile::<S, V, 3>(simd, update, row, col),
            };
        }
    }
}

/// Gives the rows that it has done. What would pass an edge moves back, and repeats other elements.
#[inline(always)]
#[expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, and keep the sums in registers"
)]
fn tile<S: Simd, V: Vector<S, Lane = f64>, const VECTORS: usize>(
    simd: S,
    Update { out, left, right, .. }: &mut Update,
    row: usize,
    col: usize,
) -> usize {
    let rows: [usize; VECTORS] =
        std::array::from_fn(|n| (row + n * V::LANES).min(out.nrows() - V::LANES));
    let cols: [isize; TILE_COLUMNS] =
        std::array::from_fn(|n| (col + n).min(out.ncols() - 1) as isize);
    let column = |n: usize| out.as_ptr_mut().wrapping_offset(cols[n] * out.rb().col_stride());
    let mut sums = [[V::splat(simd, 0.0); VECTORS]; TILE_COLUMNS];
    // SAFETY: `rows` and `cols` are clamped to `out`, whose shape and strides `run_alone` has
    // asserted to fit the operands'.
    unsafe {
        for step in 0..left.ncols() as isize {
            let source = left.as_ptr().offset(step * left.col_stride());
            let mut vectors = sums[0];
            (0..VECTORS).for_each(|v| vectors[v] = V::load(simd, source.add(rows[v])));
            for c in 0..TILE_COLUMNS {
                let at = step * right.row_stride() + cols[c] * right.col_stride();
                let factor = V::splat(simd, *right.as_ptr().offset(at));
                (0..VECTORS).for_each(|v| sums[c][v] = vectors[v].mul_add(factor, sums[c][v]));
            }
        }
        for c in 0..TILE_COLUMNS {
            for v in 0..VECTORS {
                let old = V::load(simd, column(c).add(rows[v]));
                sums[c][v] = sums[c][v].mul_add(V::splat(simd, -1.0), old);
            }
        }
        for c in 0..TILE_COLUMNS {
            (0..VECTORS).for_each(|v| sums[c][v].store(column(c).add(rows[v])));
        }
    }
    VECTORS * V::LANES
}
