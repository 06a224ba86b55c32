//! Sampled dense x dense products.
//!
//! Each team takes eight consecutive entries whatever rows they are in, so the load is even on
//! any matrix and every lane of a subgroup reaches the shuffles together.

use cubecl::prelude::*;

use super::segments::has_won;
use super::{Structure, Winners};
use crate::element::{N, Quad, Stored, Wide, convert, convert_all};
use crate::kernel::{CUBE, Grid, Types, Write, lane_below, launch, team_for};
use crate::{Buffer, Kind, Result};

/// Entries per team: two quads, which is what index buffers are padded to.
const BATCH: usize = 8;

impl Structure {
    /// For each entry `(i, j)` and head, the dot product of row `i` of the first operand with row
    /// `j` of the second. With `winners`, only the terms that won count.
    pub fn sddmm(
        &self,
        [left, right]: [&Buffer; 2],
        [heads, width]: [usize; 2],
        winners: Option<Winners>,
    ) -> Result<Buffer> {
        let (gpu, kind, rows) = (self.gpu(), left.kind(), self.entry_rows()?);
        left.expect(&[self.rows, heads, width], kind)?;
        right.expect(&[self.cols, heads, width], kind)?;
        winners.map_or(Ok(()), |won| won.check(self.nnz, self.shape(), heads * width, kind))?;
        let out = gpu.allocate(&[self.nnz, heads], kind)?;
        let types = Types::of(kind).across(if winners.is_some() { 1 } else { width });
        let (count, vectors) = (out.len(), width / types.vector);
        // SAFETY: the structure is valid, and the operands' sizes were checked above.
        unsafe {
            // Metal cannot shuffle 64-bit integers.
            if heads == 1 && winners.is_none() && kind != Kind::I64 {
                let team = team_for(vectors);
                let grid = Grid::cubes(count.div_ceil(BATCH * CUBE / team));
                launch!(
                    gpu,
                    grid,
                    types,
                    dot_batches(rows, &self.columns, left, right, Write(&out), count, vectors),
                    [team]
                )?;
            } else {
                let won =
                    winners.map_or(Vec::new(), |Winners { values, x, best }| vec![values, x, best]);
                launch!(
                    gpu,
                    Grid::lanes(count),
                    types,
                    dot_each(
                        rows,
                        &self.columns,
                        left,
                        right,
                        &won[..],
                        Write(&out),
                        count,
                        heads,
                        vectors
                    ),
                    [winners.is_some()]
                )?;
            }
        }
        Ok(out)
    }
}

#[cube]
fn add_dot(sum: Wide, a: Vector<Stored, N>, b: Vector<Stored, N>) -> Wide {
    let (a, b) = (convert_all::<Stored, Wide, N>(a), convert_all::<Stored, Wide, N>(b));
    let mut total = sum;
    #[unroll]
    for i in 0..N::value() {
        total += a[i] * b[i];
    }
    total
}

#[cube]
fn dot_batches(
    rows: &Array<Quad<u32>>,
    columns: &Array<Quad<u32>>,
    left: &Array<Vector<Stored, N>>,
    right: &Array<Vector<Stored, N>>,
    out: &mut Array<Stored>,
    nnz: usize,
    vectors: usize,
    #[comptime] team: usize,
) {
    let unit = UNIT_POS as usize;
    let lane = unit % team;
    let batch = CUBE_POS * comptime![CUBE / team] + unit / team;

    // Teams past the end repeat the last batch, entries past it read row 0, and neither is stored.
    let first_quad = min(batch, (nnz - 1) / BATCH) * 2;
    let mut left_rows = Array::<usize>::new(BATCH);
    let mut right_rows = Array::<usize>::new(BATCH);
    let mut sums = Array::<Wide>::new(BATCH);
    #[unroll]
    for q in 0..2usize {
        let quad_rows = rows[first_quad + q];
        let quad_columns = columns[first_quad + q];
        #[unroll]
        for j in 0..4usize {
            let step = select((first_quad + q) * 4 + j < nnz, vectors, 0usize);
            left_rows[q * 4 + j] = quad_rows[j] as usize * step;
            right_rows[q * 4 + j] = quad_columns[j] as usize * step;
            sums[q * 4 + j] = Wide::from_int(0);
        }
    }

    let mut k = lane;
    while k < vectors {
        #[unroll]
        for j in 0..BATCH {
            // Reloading a repeated row of `left` from L1 is cheaper than branching on it.
            sums[j] = add_dot(sums[j], left[left_rows[j] + k], right[right_rows[j] + k]);
        }
        k += team;
    }

    // Each round, a lane hands half of its sums to a partner and adds the partner's other half.
    #[unroll]
    for round in 0..comptime![team.ilog2() as usize] {
        let distance = comptime![team >> (round + 1)];
        let half = comptime![BATCH >> (round + 1)];
        let upper = lane & distance != 0;
        #[unroll]
        for j in 0..half {
            let kept = select(upper, sums[half + j], sums[j]);
            let handed = select(upper, sums[j], sums[half + j]);
            sums[j] = kept + plane_shuffle_xor(handed, comptime![distance as u32]);
        }
    }
    #[unroll]
    for j in 0..comptime![BATCH / team] {
        let entry = batch * BATCH + lane * comptime![BATCH / team] + j;
        if entry < nnz {
            out[entry] = convert::<Wide, Stored>(sums[j]);
        }
    }
}

/// One lane per entry and head. Heads are narrow, and lie side by side.
#[cube]
fn dot_each(
    rows: &Array<u32>,
    columns: &Array<u32>,
    left: &Array<Vector<Stored, N>>,
    right: &Array<Vector<Stored, N>>,
    won: &Sequence<Array<Stored>>,
    out: &mut Array<Stored>,
    count: usize,
    heads: usize,
    vectors: usize,
    #[comptime] has_winners: bool,
) {
    let lane = lane_below(count);
    let (entry, head) = (lane / heads, lane % heads);
    let a = (rows[entry] as usize * heads + head) * vectors;
    let b = (columns[entry] as usize * heads + head) * vectors;
    let mut sum = Wide::from_int(0);
    for k in 0..vectors {
        let with_term = add_dot(sum, left[a + k], right[b + k]);
        if has_winners {
            sum = select(has_won(won, entry, b + k, a + k), with_term, sum);
        } else {
            sum = with_term;
        }
    }
    out[lane] = convert::<Wide, Stored>(sum);
}
