//! Sparse x dense products.
//!
//! Entries are loaded as aligned quads and those outside the slot are masked, after Gale et al.,
//! "Sparse GPU Kernels for Deep Learning" (SC 2020).

use cubecl::prelude::*;

use crate::kernel::{CUBE, Kernel, Quad, kernel, team_for, vector_size};
use crate::{Buffer, Precision, Result, Structure};

/// Lanes that it takes to keep a large card busy.
const LANES_TO_FILL: usize = 200_000;

/// How an SpMM is spread over the device. It follows from sizes alone, so results repeat.
struct Tiling {
    team: usize,
    /// Output vectors that each lane holds.
    per_lane: usize,
    /// Teams that it takes to cover a row.
    tiles: usize,
    /// Rows longer than this are cut into pieces.
    piece: usize,
}

impl Tiling {
    fn choose(nnz: usize, vectors: usize) -> Self {
        let team = team_for(vectors);
        let per_lane = if vectors >= 2 * team { 2 } else { 1 };
        let tiles = vectors.div_ceil(team * per_lane);
        let piece =
            (nnz.saturating_mul(team * tiles) / LANES_TO_FILL).clamp(8, 32).next_power_of_two();
        Self { team, per_lane, tiles, piece }
    }
}

impl Structure {
    /// The `rows` x `width` product of this structure, holding `values`, with row-major `dense`.
    pub fn spmm(
        &self,
        values: &Buffer,
        dense: &Buffer,
        width: usize,
        precision: Precision,
    ) -> Result<Buffer> {
        let gpu = self.gpu();
        values.expect(gpu, self.nnz, 1, precision)?;
        dense.expect(gpu, self.cols, width, precision)?;
        let out = gpu.allocate(self.rows, width, precision)?;
        if self.rows == 0 || width == 0 {
            return Ok(out);
        }

        let vector = vector_size(width, precision);
        let vectors = width / vector;
        let Tiling { team, per_lane, tiles, piece } = Tiling::choose(self.nnz, vectors);
        let schedule = self.schedule(piece)?;
        let partials = gpu.allocate(schedule.partial_rows, width, precision)?;
        let cubes = schedule.slot_count.div_ceil(CUBE / team) * tiles;
        // SAFETY: the structure is validated, its schedule stays within its entries and rows, and
        // the operands' sizes were checked above.
        unsafe {
            gpu.launch(
                slots_kernel(precision, vector, team, per_lane, 2 / per_lane),
                cubes,
                [&schedule.slots, &self.columns, values, dense, &out, &partials],
                &[schedule.slot_count, schedule.shared_slots, self.rows, vectors, tiles],
            )?;
            gpu.launch(
                spills_kernel(precision, vector),
                (schedule.spill_count * vectors).div_ceil(CUBE),
                [&schedule.spills, &partials, &out],
                &[schedule.spill_count, vectors],
            )?;
        }
        Ok(out)
    }
}

pub(crate) fn slots_kernel(
    precision: Precision,
    vector: usize,
    team: usize,
    per_lane: usize,
    quads: usize,
) -> Kernel {
    let kernel = kernel!(sum_slots(
        precision, vector;
        slots: input, columns: input, values: input, dense: input, out: output, partials: output;
        slot_count, shared_slots, rows, vectors, tiles;
        team, per_lane, quads
    ));
    Kernel { resident_cubes: if precision == Precision::F32 { 4 } else { 3 }, ..kernel }
}

pub(crate) fn spills_kernel(precision: Precision, vector: usize) -> Kernel {
    kernel!(sum_spills(precision, vector; spills: input, partials: input, out: output; spill_count, vectors;))
}

/// One team per slot and tile of columns.
#[cube]
fn sum_slots<F: Float, N: Size>(
    slots: &Array<Quad<u32>>,
    columns: &Array<Quad<u32>>,
    values: &Array<Quad<F>>,
    dense: &Array<Vector<F, N>>,
    out: &mut Array<Vector<F, N>>,
    partials: &mut Array<Vector<F, N>>,
    slot_count: usize,
    shared_slots: usize,
    rows: usize,
    vectors: usize,
    tiles: usize,
    #[comptime] team: usize,
    #[comptime] per_lane: usize,
    #[comptime] quads: usize,
) {
    let unit = UNIT_POS as usize;
    let first_slot = CUBE_POS / tiles * comptime![CUBE / team];
    let first_vector = CUBE_POS % tiles * comptime![team * per_lane] + unit % team;
    let mut slot = Vector::<u32, Const<4>>::new(0u32);
    if first_slot + unit / team < slot_count {
        slot = slots[first_slot + unit / team];
    }
    let start = slot[0] as usize;
    let end = slot[1] as usize;
    let zero = Vector::<F, N>::new(F::new(0.0));

    // Lanes past the row's end repeat its last vector and store nothing.
    let mut lanes = Array::<usize>::new(per_lane);
    let mut sums = Array::<Vector<F, N>>::new(per_lane);
    #[unroll]
    for k in 0..per_lane {
        lanes[k] = min(first_vector + k * team, vectors - 1);
        sums[k] = zero;
    }

    let mut quad = start / 4;
    while quad * 4 < end {
        // All loads are issued before the first is used.
        let mut weights = Array::<F>::new(comptime![4 * quads]);
        let mut loaded = Array::<Vector<F, N>>::new(comptime![4 * quads * per_lane]);
        #[unroll]
        for q in 0..quads {
            let at = min(quad + q, (end - 1) / 4);
            let quad_columns = columns[at];
            let quad_values = values[at];
            #[unroll]
            for j in 0..4usize {
                let entry = (quad + q) * 4 + j;
                let inside = entry >= start && entry < end;
                weights[q * 4 + j] = select(inside, quad_values[j], F::new(0.0));
                let row = quad_columns[j] as usize * vectors;
                #[unroll]
                for k in 0..per_lane {
                    let mut vector = zero;
                    if inside {
                        vector = dense[row + lanes[k]];
                    }
                    loaded[(q * 4 + j) * per_lane + k] = vector;
                }
            }
        }
        #[unroll]
        for j in 0..comptime![4 * quads] {
            #[unroll]
            for k in 0..per_lane {
                sums[k] += Vector::new(weights[j]) * loaded[j * per_lane + k];
            }
        }
        quad += quads;
    }

    let pieces = slot[3] as usize;
    let mut shared = SharedMemory::<Vector<F, N>>::new(comptime![CUBE * per_lane]);
    if first_slot < shared_slots {
        #[unroll]
        for k in 0..per_lane {
            shared[k * CUBE + unit] = sums[k];
        }
        sync_cube();
        for piece in 1..pieces {
            #[unroll]
            for k in 0..per_lane {
                sums[k] += shared[k * CUBE + unit + piece * team];
            }
        }
    }

    let destination = slot[2] as usize;
    #[unroll]
    for k in 0..per_lane {
        if pieces > 0 && first_vector + k * team < vectors {
            if destination < rows {
                out[destination * vectors + lanes[k]] = sums[k];
            } else {
                partials[(destination - rows) * vectors + lanes[k]] = sums[k];
            }
        }
    }
}

/// One lane per vector of each row that spilled.
#[cube]
fn sum_spills<F: Float, N: Size>(
    spills: &Array<Quad<u32>>,
    partials: &Array<Vector<F, N>>,
    out: &mut Array<Vector<F, N>>,
    spill_count: usize,
    vectors: usize,
) {
    let position = CUBE_POS * CUBE + UNIT_POS as usize;
    if position < spill_count * vectors {
        let spill = spills[position / vectors];
        let (row, lane) = (spill[2] as usize, position % vectors);
        let mut sum = Vector::<F, N>::new(F::new(0.0));
        for partial in spill[0] as usize..spill[1] as usize {
            sum += partials[partial * vectors + lane];
        }
        out[row * vectors + lane] = sum;
    }
}
