//! Sparse x sparse products, by expanding, sorting and compressing (Bell, Dalton and Olson, 2012).
//!
//! A *path* is an entry `(i, k)` of `a` with an entry `(k, j)` of `b`. Each gets a lane, so the load
//! is even however the rows differ. Rows of `a` are taken in chunks whose paths fit the scratch space.

use std::ops::Range;

use cubecl::prelude::*;

use super::Structure;
use crate::dense::Part;
use crate::element::{Stored, Wide, convert};
use crate::error::{countable, require};
use crate::index::{Indices, List, Order, count_below};
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Kind, Result};

/// The most scratch memory that a path takes at once.
const PATH_BYTES: u64 = 128;

/// However little room there is, a chunk may have this many paths. However much, no more than that.
const FEWEST_PATHS: u64 = 1 << 14;
const MOST_PATHS: u64 = 1 << 26;

struct Paths<'a> {
    a: &'a Structure,
    b: &'a Structure,
    /// The paths before each entry of `a`. They wrap, but not within a chunk.
    starts: List,
    chunks: Vec<Chunk>,
}

/// Whole rows of `a`. One row's paths are no more than the entries of `b`.
struct Chunk {
    rows: Range<usize>,
    entries: Range<usize>,
    paths: usize,
}

impl<'a> Paths<'a> {
    /// Scratch space stays within `room` bytes, and within half of what the device has left.
    fn of(a: &'a Structure, b: &'a Structure, room: u64) -> Result<Self> {
        require(a.cols == b.rows, "the inner dimensions differ")?;
        let lengths = List::from(b.lengths_of(&a.columns)?);
        let (starts, total, usage) = (lengths.running_sums()?, lengths.total()?, a.gpu().usage()?);
        let most = (room.min(usage.available / 2) / PATH_BYTES).min(usage.largest_buffer / 32);
        let (most, mut chunks) = (most.clamp(FEWEST_PATHS, MOST_PATHS) as usize, Vec::new());
        if total <= most as u64 {
            chunks.push(Chunk { rows: 0..a.rows, entries: 0..a.nnz, paths: total as usize });
            return Ok(Self { a, b, starts, chunks });
        }
        // SAFETY: there is a start for each entry, and one more.
        let (offsets, before) =
            (a.offsets()?.to_vec()?, unsafe { starts.at(a.offsets()?) }?.to_vec()?);
        for row in 0..a.rows {
            let (paths, entries) = (
                before[row + 1].wrapping_sub(before[row]) as usize,
                offsets[row] as usize..offsets[row + 1] as usize,
            );
            match chunks.last_mut() {
                Some(last) if last.paths + paths <= most => {
                    (last.rows.end, last.entries.end, last.paths) =
                        (row + 1, entries.end, last.paths + paths);
                }
                _ => chunks.push(Chunk { rows: row..row + 1, entries, paths }),
            }
        }
        Ok(Self { a, b, starts, chunks })
    }

    /// Each path's entry of `a`, and of `b`.
    fn entries(&self, chunk: &Chunk) -> Result<[List; 2]> {
        let (gpu, count, Range { start, end }) = (self.a.gpu(), chunk.paths, chunk.entries.clone());
        let offsets = self.b.offsets()?;
        // SAFETY: the starts count the entries of the rows of `b` that `a` names.
        List::several(gpu, count, |[in_a, in_b]| unsafe {
            launch!(
                gpu,
                Grid::lanes(count),
                Types::INDICES,
                trace_paths(
                    &self.starts,
                    &self.a.columns,
                    offsets,
                    Write(in_a),
                    Write(in_b),
                    count,
                    start,
                    end
                )
            )
        })
    }

    /// The product's entries in a chunk's rows, which are numbered from its first.
    fn ends(&self, chunk: &Chunk) -> Result<Structure> {
        let [in_a, in_b] = self.entries(chunk)?;
        // SAFETY: they are entries.
        let (rows, columns) =
            unsafe { (self.a.entry_rows()?.at(&in_a)?, self.b.columns.at(&in_b)?) };
        drop((in_a, in_b));
        let rows = rows.blended(&rows, [1, 0, chunk.rows.start.wrapping_neg()])?;
        Ok(Structure::sorting([chunk.rows.len(), self.b.cols], &rows, &columns)?.0)
    }

    fn row_lengths(&self) -> Result<List> {
        let mut lengths = self.a.gpu().allocate(&[self.a.rows], Kind::I32)?;
        for chunk in &self.chunks {
            lengths
                .write_at(chunk.rows.start, List::from(self.ends(chunk)?.row_lengths()?).whole())?;
        }
        Ok(lengths.into())
    }
}

impl Structure {
    /// How many paths `self @ other` has.
    pub fn paths_into(&self, other: &Self) -> Result<u64> {
        require(self.cols == other.rows, "the inner dimensions differ")?;
        List::from(other.lengths_of(&self.columns)?).total()
    }

    /// Fills `lengths` with how many entries each row of `self @ other` has, found within `room` bytes.
    pub fn product_row_lengths(&self, other: &Self, room: u64, lengths: &mut [u32]) -> Result<()> {
        Paths::of(self, other, room)?.row_lengths()?.download(bytemuck::cast_slice_mut(lengths))
    }

    /// The entries of `self @ other`. If its paths need more than `room` bytes, it is counted first.
    pub fn product(&self, other: &Self, room: u64) -> Result<Self> {
        let paths = Paths::of(self, other, room)?;
        if let [whole] = &paths.chunks[..] {
            return paths.ends(whole);
        }
        let lengths = paths.row_lengths()?;
        let (mut columns, mut filled) =
            (self.gpu().allocate(&[countable(lengths.total()?)?], Kind::I32)?, 0);
        for chunk in &paths.chunks {
            filled = columns.write_at(filled, paths.ends(chunk)?.columns.whole())?;
        }
        Self::compressed([self.rows, other.cols], lengths.running_sums()?, columns.into())
    }

    /// For matrices `a`, `b` and `c`: given the values of `a` and `b`, `a @ b` at the entries of `c`.
    /// Or, as its `gradient`, given those of `c` and `b`, `c @ b.T` at the entries of `a`.
    pub fn masked_product(
        [a, b, c]: [&Self; 3],
        [x, y]: [&Buffer; 2],
        gradient: bool,
        room: u64,
    ) -> Result<Buffer> {
        let (gpu, kind, [given, wanted]) =
            (a.gpu(), x.kind(), if gradient { [c, a] } else { [a, c] });
        require(c.shape() == [a.rows, b.cols], "the mask does not fit the product")?;
        x.expect(&[given.nnz], kind)?;
        y.expect(&[b.nnz], kind)?;
        let (paths, rows, offsets) = (Paths::of(a, b, room)?, a.entry_rows()?, c.offsets()?);
        let (mut out, mut first) = (gpu.allocate(&[wanted.nnz], kind)?, 0);
        for chunk in &paths.chunks {
            let end = if chunk.rows.end == a.rows {
                wanted.nnz
            } else {
                wanted.offsets()?.get(chunk.rows.end)?
            };
            let ([in_a, in_b], count, len) = (paths.entries(chunk)?, chunk.paths, end - first);
            let terms = gpu.allocate(&[count], kind.wide())?;
            // SAFETY: paths name entries, and a search stays within a row of `c`.
            let targets = List::made(gpu, count, |targets| unsafe {
                launch!(
                    gpu,
                    Grid::lanes(count),
                    Types::of(kind),
                    multiply_paths(
                        &in_a,
                        &in_b,
                        rows,
                        &b.columns,
                        offsets,
                        &c.columns,
                        x,
                        y,
                        Write(targets),
                        Write(&terms),
                        count,
                        first,
                        len
                    ),
                    [gradient]
                )
            })?;
            drop((in_a, in_b));
            let targets = Indices::trusted(
                targets,
                len + 1,
                if gradient { Order::Ascending } else { Order::Any },
            );
            let sums = Indices::scatter_add(&[(&targets, &terms)], 1, 1)?.into_kind(kind)?;
            first = out.write_at(first, Part { buffer: &sums, len, shift: 0 })?;
        }
        Ok(out)
    }
}

#[cube]
fn trace_paths(
    starts: &Array<u32>,
    a_columns: &Array<u32>,
    b_offsets: &Array<u32>,
    in_a: &mut Array<u32>,
    in_b: &mut Array<u32>,
    count: usize,
    first: usize,
    end: usize,
) {
    let path = lane_below(count);
    let (base, mut low, mut high) = (starts[first], first, end);
    while high - low > 1 {
        let middle = (low + high) / 2;
        let has_begun = starts[middle] - base <= path as u32;
        low = select(has_begun, middle, low);
        high = select(has_begun, high, middle);
    }
    in_a[path] = low as u32;
    in_b[path] = b_offsets[a_columns[low] as usize] + path as u32 - (starts[low] - base);
}

/// Each path's term, and which of the `len` results from `first` on it goes to. A path that ends
/// outside `c` has a term of 0, and in a product goes to one past them.
#[cube]
fn multiply_paths(
    in_a: &Array<u32>,
    in_b: &Array<u32>,
    a_rows: &Array<u32>,
    b_columns: &Array<u32>,
    c_offsets: &Array<u32>,
    c_columns: &Array<u32>,
    x: &Array<Stored>,
    y: &Array<Stored>,
    targets: &mut Array<u32>,
    terms: &mut Array<Wide>,
    count: usize,
    first: usize,
    len: usize,
    #[comptime] gradient: bool,
) {
    let path = lane_below(count);
    let (ours, theirs) = (in_a[path] as usize, in_b[path] as usize);
    let (row, column) = (a_rows[ours] as usize, b_columns[theirs]);
    let end = c_offsets[row + 1] as usize;
    let in_c = count_below(c_columns, c_offsets[row] as usize, end, column);
    let (mut term, mut target) = (Wide::from_int(0), len);
    if in_c < end {
        let found = c_columns[in_c];
        if found == column {
            let given = if gradient { in_c } else { ours };
            term = convert::<Stored, Wide>(x[given]) * convert::<Stored, Wide>(y[theirs]);
            target = in_c - first;
        }
    }
    if gradient {
        target = ours - first;
    }
    targets[path] = target as u32;
    terms[path] = term;
}
