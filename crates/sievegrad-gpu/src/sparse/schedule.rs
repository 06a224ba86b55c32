//! Load balancing without atomics, for every kernel that combines the entries of each row.
//!
//! Each team takes one *slot*: a run of entries from one row. A short row is one slot. A longer
//! row is cut into 2 to 32 neighbouring slots, which meet in shared memory. A row too long even
//! for that *spills*: each chunk of it goes to a partial row, and a second kernel combines those.

use cubecl::prelude::*;

use super::Structure;
use crate::dense::{Reduction, combine_all, neutral};
use crate::element::{N, Out, Quad, Wide, convert_all};
use crate::error::countable;
use crate::index::{List, count_below};
use crate::kernel::{CUBE, Grid, LANES_TO_FILL, Types, Write, lane_below, launch, team_for};
use crate::{Buffer, Kind, Result};

/// The most slots that one row takes in a cube. Every cube holds a multiple of this.
const MOST_PIECES: usize = 32;

/// A row spills when its slots would hold more entries than this.
const LONGEST_SLOT: usize = 128;
const CHUNK: usize = MOST_PIECES * LONGEST_SLOT;

/// Rows longer than a piece are cut. Small products take shorter pieces, to fill the device.
const SHORTEST_PIECE: usize = 8;
const LONGEST_PIECE: usize = 32;

/// Short rows are sorted by length among this many, so that the teams of a subgroup finish
/// together while neighbouring rows, which tend to share columns, still share a cache.
const SORT_WINDOW: usize = 256;

/// How rows are cut into slots.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cuts {
    /// Between quads, which is how SpMM loads entries, and about this many entries apart.
    Aligned(usize),
    /// By each row's length alone, so that its result does not depend on the other rows.
    ByLength,
}

pub(super) struct Schedule {
    /// `[start, end, destination, pieces]`. The first slot of a row has the row's count of pieces
    /// and stores the result; the others have 0. Destinations past the last row are partial rows.
    slots: Buffer,
    /// Slots from here on are whole rows.
    shared_slots: usize,
    /// The rows that spill, and where each one's partial rows start.
    spills: Option<[List; 2]>,
    partial_rows: usize,
}

impl Schedule {
    pub fn new(structure: &Structure, cuts: Cuts) -> Result<Self> {
        let (gpu, rows, offsets) = (structure.gpu(), structure.rows, structure.offsets()?);
        let spills =
            (structure.nnz > CHUNK).then(|| Self::spills(structure)).transpose()?.flatten();
        let partial_rows =
            spills.as_ref().map_or(Ok(0), |[rows, starts]| starts.get(rows.len()))?;
        let (count, [spilled, starts]) =
            (rows + partial_rows, spills.as_ref().map_or([offsets; 2], <[_; 2]>::each_ref));
        let spill_count = spills.as_ref().map_or(0, |[rows, _]| rows.len());
        let (piece, alignment) = match cuts {
            // So few entries are not worth a sort.
            Cuts::Aligned(_) if structure.nnz <= LONGEST_SLOT => (LONGEST_SLOT, 4),
            Cuts::Aligned(piece) => (piece, 4),
            Cuts::ByLength => (LONGEST_PIECE, 1),
        };
        let runs = gpu.allocate(&[count, 4], Kind::I32)?;
        // SAFETY: a run is a row, or a chunk of one of the rows that spill.
        let [keys, pieces, shared] = List::several(gpu, count, |[keys, pieces, shared]| unsafe {
            launch!(
                gpu,
                Grid::lanes(count),
                Types::INDICES,
                describe_runs(
                    offsets,
                    spilled,
                    starts,
                    Write(&runs),
                    Write(keys),
                    Write(pieces),
                    Write(shared),
                    count,
                    rows,
                    spill_count,
                    piece
                )
            )
        })?;
        if structure.nnz <= piece {
            return Ok(Self { slots: runs, shared_slots: 0, spills, partial_rows });
        }

        // Longest first: the slowest cubes start early, and powers of two in falling order never
        // straddle a cube.
        let [_, order] = keys.sorted(CHUNK + count.div_ceil(SORT_WINDOW) * (piece + 1))?;
        // SAFETY: the order is a permutation of the runs.
        let firsts = unsafe { pieces.at(&order) }?.running_sums()?;
        let slots = gpu.allocate(&[countable(firsts.get(count)? as u64)?, 4], Kind::I32)?;
        // SAFETY: each run's pieces lie between its first slot and the next run's.
        unsafe {
            launch!(
                gpu,
                Grid::lanes(count),
                Types::INDICES,
                cut_runs(&runs, &order, &firsts, Write(&slots), count, alignment)
            )?
        };
        Ok(Self { slots, shared_slots: shared.total()? as usize, spills, partial_rows })
    }

    fn spills(structure: &Structure) -> Result<Option<[List; 2]>> {
        let (gpu, rows, offsets) = (structure.gpu(), structure.rows, structure.offsets()?);
        // SAFETY: there is an offset for each row, and one more.
        let [flags, chunks] = List::several(gpu, rows, |[flags, chunks]| unsafe {
            launch!(
                gpu,
                Grid::lanes(rows),
                Types::INDICES,
                count_chunks(offsets, Write(flags), Write(chunks), rows)
            )
        })?;
        let spilled = flags.ones()?;
        if spilled.len() == 0 {
            return Ok(None);
        }
        // SAFETY: they are rows.
        let starts = unsafe { chunks.at(&spilled) }?.running_sums()?;
        Ok(Some([spilled, starts]))
    }

    pub fn bytes_held(&self) -> u64 {
        self.slots.bytes_held()
            + self.spills.iter().flatten().map(|list| list.bytes_held()).sum::<u64>()
    }
}

/// What a kernel that works through slots is launched with.
pub(super) struct Pass<'a> {
    pub cubes: usize,
    pub slots: &'a Buffer,
    pub out: &'a Buffer,
    pub partials: &'a Buffer,
    /// `[slots, shared slots, rows, vectors in a row, teams that cover those]`
    pub sizes: [usize; 5],
    pub team: usize,
    /// Output vectors that each lane holds.
    pub per_lane: usize,
}

impl Structure {
    /// The `rows` x `width` result of a kernel that `combines` each slot's terms and ends with
    /// [`finish_slot`]. The tiling follows from sizes alone, so results repeat.
    pub(super) fn by_slots(
        &self,
        (how, types): (Reduction, Types),
        width: usize,
        (most_per_lane, cuts): (usize, Option<Cuts>),
        combines: impl FnOnce(Pass) -> Result<()>,
    ) -> Result<Buffer> {
        let (gpu, vectors) = (self.gpu(), width / types.vector);
        let out = gpu.allocate(&[self.rows, width], types.out)?;
        if out.len() == 0 {
            return Ok(out);
        }
        let team = team_for(vectors);
        let per_lane = if vectors >= 2 * team { most_per_lane } else { 1 };
        let tiles = vectors.div_ceil(team * per_lane);
        let piece = (self.nnz.saturating_mul(team * tiles) / LANES_TO_FILL)
            .clamp(SHORTEST_PIECE, LONGEST_PIECE)
            .next_power_of_two();
        let schedule = self.schedule(cuts.unwrap_or(Cuts::Aligned(piece)))?;
        let (slots, count) = (&schedule.slots, schedule.slots.len() / 4);
        let partials = &gpu.allocate(&[schedule.partial_rows, width], types.wide)?;
        let (cubes, sizes) = (
            count.div_ceil(CUBE / team) * tiles,
            [count, schedule.shared_slots, self.rows, vectors, tiles],
        );
        combines(Pass { cubes, slots, out: &out, partials, sizes, team, per_lane })?;
        if let Some([rows, starts]) = &schedule.spills {
            let count = rows.len() * vectors;
            // SAFETY: the starts count the partial rows of these rows.
            unsafe {
                launch!(
                    gpu,
                    Grid::lanes(count),
                    types,
                    combine_spills(rows, starts, partials, Write(&out), count, vectors),
                    [how]
                )?
            };
        }
        Ok(out)
    }
}

/// This team's slot, or an empty one that stores nothing.
#[cube]
pub(super) fn own_slot(
    slots: &Array<Quad<u32>>,
    sizes: &Sequence<usize>,
    #[comptime] team: usize,
) -> Quad<u32> {
    let at = CUBE_POS / sizes[4] * comptime![CUBE / team] + UNIT_POS as usize / team;
    let mut slot = Vector::<u32, Const<4>>::new(0u32);
    if at < sizes[0] {
        slot = slots[at];
    }
    slot
}

/// The first of this lane's vectors in a row. The others are a team apart.
#[cube]
pub(super) fn own_vector(
    sizes: &Sequence<usize>,
    #[comptime] team: usize,
    #[comptime] per_lane: usize,
) -> usize {
    CUBE_POS % sizes[4] * comptime![team * per_lane] + UNIT_POS as usize % team
}

/// Combines the `totals` of a row's pieces, and stores them. A row with no entries gives 0.
#[cube]
pub(super) fn finish_slot(
    slot: Quad<u32>,
    totals: &mut Array<Vector<Wide, N>>,
    out: &mut Array<Vector<Out, N>>,
    partials: &mut Array<Vector<Wide, N>>,
    sizes: &Sequence<usize>,
    #[comptime] team: usize,
    #[comptime] per_lane: usize,
    #[comptime] how: Reduction,
) {
    let (unit, rows, vectors) = (UNIT_POS as usize, sizes[2], sizes[3]);
    let (destination, pieces) = (slot[2] as usize, slot[3] as usize);
    let mut shared = SharedMemory::<Vector<Wide, N>>::new(comptime![CUBE * per_lane]);
    if CUBE_POS / sizes[4] * comptime![CUBE / team] < sizes[1] {
        #[unroll]
        for k in 0..per_lane {
            shared[k * CUBE + unit] = totals[k];
        }
        sync_cube();
        for piece in 1..pieces {
            #[unroll]
            for k in 0..per_lane {
                totals[k] = combine_all(totals[k], shared[k * CUBE + unit + piece * team], how);
            }
        }
    }

    #[unroll]
    for k in 0..per_lane {
        let vector = own_vector(sizes, team, per_lane) + k * team;
        if comptime![how != Reduction::Sum] {
            totals[k] = select(slot[0] == slot[1], Vector::new(Wide::from_int(0)), totals[k]);
        }
        if pieces > 0 && vector < vectors {
            if destination < rows {
                out[destination * vectors + vector] = convert_all::<Wide, Out, N>(totals[k]);
            } else {
                partials[(destination - rows) * vectors + vector] = totals[k];
            }
        }
    }
}

#[cube]
fn count_chunks(
    offsets: &Array<u32>,
    flags: &mut Array<u32>,
    chunks: &mut Array<u32>,
    rows: usize,
) {
    let row = lane_below(rows);
    let len = (offsets[row + 1] - offsets[row]) as usize;
    flags[row] = select(len > CHUNK, 1u32, 0u32);
    chunks[row] = ((len + comptime![CHUNK - 1]) / CHUNK) as u32;
}

#[cube]
fn quad(a: usize, b: usize, c: usize, d: usize) -> Quad<u32> {
    let mut all = Vector::<u32, Const<4>>::new(a as u32);
    all[1usize] = b as u32;
    all[2usize] = c as u32;
    all[3usize] = d as u32;
    all
}

/// Each row, and then each partial row, as one slot. A row that spills has no pieces itself.
#[cube]
fn describe_runs(
    offsets: &Array<u32>,
    spilled: &Array<u32>,
    starts: &Array<u32>,
    runs: &mut Array<Quad<u32>>,
    keys: &mut Array<u32>,
    all_pieces: &mut Array<u32>,
    shared: &mut Array<u32>,
    count: usize,
    rows: usize,
    spill_count: usize,
    piece: usize,
) {
    let run = lane_below(count);
    let (mut row, mut skipped) = (run, 0usize);
    if run >= rows {
        let spill = count_below(starts, 0usize, spill_count, (run - rows + 1) as u32) - 1;
        row = spilled[spill] as usize;
        skipped = (run - rows - starts[spill] as usize) * CHUNK;
    }
    let start = offsets[row] as usize + skipped;
    let left = offsets[row + 1] as usize - start;
    let spills = run < rows && left > CHUNK;
    let (len, mut pieces) =
        (select(spills, 0usize, min(left, CHUNK)), select(spills, 0usize, 1usize));
    while pieces * piece < len && pieces < MOST_PIECES {
        pieces *= 2;
    }
    runs[run] = quad(start, start + len, run, pieces);
    keys[run] =
        (select(len > piece, CHUNK, CHUNK + run / SORT_WINDOW * (piece + 1) + piece) - len) as u32;
    all_pieces[run] = pieces as u32;
    shared[run] = select(pieces > 1, pieces, 0usize) as u32;
}

#[cube]
fn cut_runs(
    runs: &Array<Quad<u32>>,
    order: &Array<u32>,
    firsts: &Array<u32>,
    slots: &mut Array<Quad<u32>>,
    count: usize,
    alignment: usize,
) {
    let at = lane_below(count);
    let run = runs[order[at] as usize];
    let (start, end, pieces) = (run[0] as usize, run[1] as usize, run[3] as usize);
    let (first, mut from) = (firsts[at] as usize, start);
    for piece in 0..pieces {
        let to = min(
            (start + (end - start) * (piece + 1) / pieces).div_ceil(alignment) * alignment,
            end,
        );
        slots[first + piece] = quad(from, to, run[2] as usize, select(piece == 0, pieces, 0usize));
        from = to;
    }
}

#[cube]
fn combine_spills(
    rows: &Array<u32>,
    starts: &Array<u32>,
    partials: &Array<Vector<Wide, N>>,
    out: &mut Array<Vector<Out, N>>,
    count: usize,
    vectors: usize,
    #[comptime] how: Reduction,
) {
    let lane = lane_below(count);
    let (spill, vector) = (lane / vectors, lane % vectors);
    let mut total = Vector::<Wide, N>::new(neutral(how));
    for partial in starts[spill] as usize..starts[spill + 1] as usize {
        total = combine_all(total, partials[partial * vectors + vector], how);
    }
    let row = rows[spill] as usize;
    out[row * vectors + vector] = convert_all::<Wide, Out, N>(total);
}
