//! Sampled dense x dense products.
//!
//! Each team takes eight consecutive entries whatever rows they are in, so the load is even on
//! any matrix and every lane of a subgroup reaches the shuffles together.

use cubecl::prelude::*;

use crate::kernel::{CUBE, Kernel, Quad, kernel, team_for, vector_size};
use crate::{Buffer, Precision, Result, Structure};

/// Entries per team: two quads, which is what index buffers are padded to.
const BATCH: usize = 8;

impl Structure {
    /// For each entry `(i, j)`, the dot product of row `i` of `left` with row `j` of `right`.
    pub fn sddmm(
        &self,
        left: &Buffer,
        right: &Buffer,
        width: usize,
        precision: Precision,
    ) -> Result<Buffer> {
        let gpu = self.gpu();
        left.expect(gpu, self.rows, width, precision)?;
        right.expect(gpu, self.cols, width, precision)?;
        let out = gpu.allocate(self.nnz, 1, precision)?;
        if self.nnz == 0 {
            return Ok(out);
        }

        let entry_rows = self.entry_rows()?;
        let vector = vector_size(width, precision);
        let vectors = width / vector;
        let team = team_for(vectors);
        let kernel = batches_kernel(precision, vector, team);
        let buffers = [entry_rows, &self.columns, left, right, &out];
        // SAFETY: the structure is validated, and the zeros that pad its indices are in range
        // because it has an entry. The operands' sizes were checked above.
        unsafe {
            gpu.launch(
                kernel,
                self.nnz.div_ceil(BATCH * CUBE / team),
                buffers,
                &[self.nnz, vectors],
            )?
        };
        Ok(out)
    }
}

pub(crate) fn batches_kernel(precision: Precision, vector: usize, team: usize) -> Kernel {
    kernel!(dot_batches(
        precision, vector;
        rows: input, columns: input, left: input, right: input, out: output;
        nnz, vectors;
        team
    ))
}

#[cube]
fn dot_batches<F: Float, N: Size>(
    rows: &Array<Quad<u32>>,
    columns: &Array<Quad<u32>>,
    left: &Array<Vector<F, N>>,
    right: &Array<Vector<F, N>>,
    out: &mut Array<F>,
    nnz: usize,
    vectors: usize,
    #[comptime] team: usize,
) {
    let unit = UNIT_POS as usize;
    let lane = unit % team;
    let batch = CUBE_POS * comptime![CUBE / team] + unit / team;

    // Teams past the end repeat the last batch and store nothing.
    let first_quad = min(batch, (nnz - 1) / BATCH) * 2;
    let mut left_rows = Array::<usize>::new(BATCH);
    let mut right_rows = Array::<usize>::new(BATCH);
    let mut sums = Array::<F>::new(BATCH);
    #[unroll]
    for q in 0..2usize {
        let quad_rows = rows[first_quad + q];
        let quad_columns = columns[first_quad + q];
        #[unroll]
        for j in 0..4usize {
            left_rows[q * 4 + j] = quad_rows[j] as usize * vectors;
            right_rows[q * 4 + j] = quad_columns[j] as usize * vectors;
            sums[q * 4 + j] = F::new(0.0);
        }
    }

    let mut k = lane;
    while k < vectors {
        #[unroll]
        for j in 0..BATCH {
            // Reloading a repeated row of `left` from L1 is cheaper than branching on it.
            let (a, b) = (left[left_rows[j] + k], right[right_rows[j] + k]);
            #[unroll]
            for i in 0..N::value() {
                sums[j] += a[i] * b[i];
            }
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
            out[entry] = sums[j];
        }
    }
}
