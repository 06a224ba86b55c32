//! Dense products, in tiles staged through shared memory.

use cubecl::prelude::*;

use super::Reduction;
use crate::element::{Out, Stored, Wide, convert};
use crate::kernel::{CUBE, Grid, LANES_TO_FILL, Types, Write, launch};
use crate::{Buffer, Gpu, Result};

/// A cube makes a square of this side, and each of its lanes `EACH` x `EACH` elements of that.
const TILE: usize = 64;
const EACH: usize = 4;
const ACROSS: usize = TILE / EACH;

/// How much of the inner dimension is staged at once.
const STEP: usize = 16;

/// One more than a tile, so that a column's elements fall in different banks.
const PITCH: usize = TILE + 1;

/// A product with few tiles, such as a weight's gradient, is cut into parts at least this deep.
const SHALLOWEST_PART: usize = 256;

impl Gpu {
    /// `[batch, rows, depth] x [batch, depth, cols]`, for matrices that may be stored transposed.
    pub fn matmul(
        &'static self,
        operands: [(&Buffer, bool); 2],
        sizes: [usize; 4],
    ) -> Result<Buffer> {
        let ([(a, a_flipped), (b, b_flipped)], [batch, rows, depth, cols]) = (operands, sizes);
        let kind = a.kind();
        a.expect(&[batch, rows, depth], kind)?;
        b.expect(&[batch, depth, cols], kind)?;
        let tiles = batch.saturating_mul(rows.div_ceil(TILE)).saturating_mul(cols.div_ceil(TILE));
        let parts = (LANES_TO_FILL / CUBE / tiles.max(1)).min(depth / SHALLOWEST_PART).max(1);
        let out = self
            .allocate(&[batch, parts, rows, cols], if parts == 1 { kind } else { kind.wide() })?;
        let (cubes, span) = (tiles * parts, depth.div_ceil(parts).next_multiple_of(STEP));
        let (a_by_depth, b_by_depth) = (usize::from(!a_flipped), usize::from(b_flipped));
        // SAFETY: the shapes were checked, and the kernel tests each place against them.
        unsafe {
            launch!(
                self,
                Grid::cubes(cubes),
                Types::of(kind).giving(out.kind()),
                multiply_tiles(
                    a,
                    b,
                    Write(&out),
                    cubes,
                    rows,
                    depth,
                    cols,
                    parts,
                    span,
                    a_by_depth,
                    b_by_depth
                )
            )?
        };
        if parts == 1 {
            Ok(out)
        } else {
            out.reduce(Reduction::Sum, [batch, parts, rows * cols], kind)
        }
    }
}

/// Copies `TILE` of a matrix's `lines` from `line` on, at `STEP` depths from `from` on, with zeros
/// past its edges. If it is stored `by_depth`, neighbours in memory are in the same line.
#[cube]
fn stage(
    tile: &mut SharedMemory<Wide>,
    matrix: &Array<Stored>,
    start: usize,
    line: usize,
    lines: usize,
    from: usize,
    depth: usize,
    by_depth: bool,
) {
    #[unroll]
    for turn in 0..comptime![TILE * STEP / CUBE] {
        let at = turn * CUBE + UNIT_POS as usize;
        let (i, k) =
            (select(by_depth, at / STEP, at % TILE), select(by_depth, at % STEP, at / TILE));
        let mut element = Wide::from_int(0);
        if line + i < lines && from + k < depth {
            let place =
                select(by_depth, (line + i) * depth + from + k, (from + k) * lines + line + i);
            element = convert::<Stored, Wide>(matrix[start + place]);
        }
        tile[k * PITCH + i] = element;
    }
}

#[cube]
fn multiply_tiles(
    a: &Array<Stored>,
    b: &Array<Stored>,
    out: &mut Array<Out>,
    cubes: usize,
    rows: usize,
    depth: usize,
    cols: usize,
    parts: usize,
    span: usize,
    a_by_depth: usize,
    b_by_depth: usize,
) {
    if CUBE_POS >= cubes {
        terminate!();
    }
    let (down, across) = ((rows - 1) / TILE + 1, (cols - 1) / TILE + 1);
    let (row, col) = (CUBE_POS / across % down * TILE, CUBE_POS % across * TILE);
    let (slab, y, x) =
        (CUBE_POS / across / down, UNIT_POS as usize / ACROSS, UNIT_POS as usize % ACROSS);
    let mut left = SharedMemory::<Wide>::new(comptime![STEP * PITCH]);
    let mut right = SharedMemory::<Wide>::new(comptime![STEP * PITCH]);
    let mut sums = Array::<Wide>::new(comptime![EACH * EACH]);
    #[unroll]
    for n in 0..comptime![EACH * EACH] {
        sums[n] = Wide::from_int(0);
    }

    let mut from = slab % parts * span;
    let end = min(from + span, depth);
    while from < end {
        stage(&mut left, a, slab / parts * rows * depth, row, rows, from, depth, a_by_depth == 1);
        stage(&mut right, b, slab / parts * depth * cols, col, cols, from, depth, b_by_depth == 1);
        sync_cube();
        for k in 0..min(end - from, STEP) {
            #[unroll]
            for i in 0..EACH {
                let factor = left[k * PITCH + i * ACROSS + y];
                #[unroll]
                for j in 0..EACH {
                    sums[i * EACH + j] += factor * right[k * PITCH + j * ACROSS + x];
                }
            }
        }
        sync_cube();
        from += STEP;
    }

    #[unroll]
    for i in 0..EACH {
        #[unroll]
        for j in 0..EACH {
            let (r, c) = (row + i * ACROSS + y, col + j * ACROSS + x);
            if r < rows && c < cols {
                out[(slab * rows + r) * cols + c] = convert::<Wide, Out>(sums[i * EACH + j]);
            }
        }
    }
}
