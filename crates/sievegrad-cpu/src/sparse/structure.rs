//! Where a sparse matrix's entries are.

use std::ops::Range;
use std::sync::OnceLock;

use super::plan::Plans;
use super::schedule::split_rows;
use super::sort::{self, Arrangement};
use crate::{Context, List, OutOfMemory};

/// Why indices do not make a [`Structure`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StructureError {
    /// The text names the rule that they break.
    #[error("{0}")]
    Invalid(String),
    /// There would be at least this many entries.
    #[error("{0} entries or more are past the limit of {limit}", limit = Structure::LIMIT)]
    TooMany(usize),
    /// There is no room to sort them.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

/// Unique, in-range positions in row-major order. Kernels index by them without checks.
///
/// It holds the row of each entry (COO), the offset of each row (CSR), or both, and derives one
/// from the other on demand. Until offsets are asked for, its size need not depend on its shape.
pub struct Structure {
    rows: usize,
    cols: usize,
    columns: List<u32>,
    offsets: OnceLock<List<u32>>,
    entry_rows: OnceLock<List<u32>>,
    pub(crate) plans: Plans,
}

/// How a valid structure's rows are given.
pub(super) enum Rows {
    Offsets(List<u32>),
    PerEntry(List<u32>),
}

type Built = Result<(Structure, Arrangement), StructureError>;

impl Structure {
    /// The largest dimension, and the most entries.
    pub const LIMIT: usize = u32::MAX as usize;

    /// Refuses a number of entries that is past the limit.
    pub fn check_count(nnz: usize) -> Result<(), StructureError> {
        if nnz <= Self::LIMIT { Ok(()) } else { Err(StructureError::TooMany(nnz)) }
    }

    pub(super) fn check_shape(shape: [usize; 2]) -> Result<(), StructureError> {
        check(shape[0].max(shape[1]) <= Self::LIMIT, || {
            format!("shape {shape:?} is past the limit of {} per axis", Self::LIMIT)
        })
    }

    /// From positions in any order, with repeats. The [`Arrangement`] says where each went.
    pub fn from_coordinates(
        cx: &Context,
        shape: [usize; 2],
        rows: List<u32>,
        columns: List<u32>,
    ) -> Built {
        check_columns(cx, shape, &columns)?;
        check(rows.len() == columns.len(), || {
            format!("there are {} row indices but {} column indices", rows.len(), columns.len())
        })?;
        check_range(cx, &rows, shape[0])?;
        if are_in_order(cx, &rows, &columns) {
            let structure = Self::trusted(shape, Rows::PerEntry(rows), columns);
            return Ok((structure, Arrangement::Unchanged));
        }
        Ok(sort::arrange(cx, shape, &rows, &columns)?)
    }

    /// From CSR arrays whose rows may be unsorted and have repeats.
    pub fn from_compressed(
        cx: &Context,
        shape: [usize; 2],
        offsets: List<u32>,
        columns: List<u32>,
    ) -> Built {
        check_columns(cx, shape, &columns)?;
        let (len, nnz) = (offsets.len(), columns.len());
        check(len == shape[0] + 1, || format!("indptr has {len} entries, not {}", shape[0] + 1))?;
        let (first, last) = (offsets[0], offsets[len - 1]);
        check(first == 0 && last as usize == nnz, || {
            format!("indptr runs from {first} to {last}, not from 0 to the {nnz} indices")
        })?;
        if let Some(at) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
            return Err(StructureError::Invalid(format!("indptr falls at position {}", at + 1)));
        }
        if rows_rise(cx, &offsets, &columns) {
            let structure = Self::trusted(shape, Rows::Offsets(offsets), columns);
            return Ok((structure, Arrangement::Unchanged));
        }
        Ok(sort::arrange(cx, shape, &expand(cx, &offsets)?, &columns)?)
    }

    pub(super) fn trusted([rows, cols]: [usize; 2], given: Rows, columns: List<u32>) -> Self {
        let (offsets, entry_rows) = match given {
            Rows::Offsets(offsets) => (offsets.into(), OnceLock::new()),
            Rows::PerEntry(entry_rows) => (OnceLock::new(), entry_rows.into()),
        };
        Self { rows, cols, columns, offsets, entry_rows, plans: Plans::default() }
    }

    /// A copy, with nothing derived or planned. It has offsets if it should `compress` its rows.
    pub fn bare(&self, compress: bool) -> Result<Self, OutOfMemory> {
        let rows = match self.offsets.get().filter(|_| compress) {
            Some(offsets) => Rows::Offsets(List::joined(&[offsets])?),
            None => Rows::PerEntry(List::joined(&[self.entry_rows()?])?),
        };
        Ok(Self::trusted(self.shape(), rows, List::joined(&[&self.columns])?))
    }

    /// The transpose, and for each of its entries the number of that entry here.
    pub fn transpose(&self, cx: &Context) -> Result<(Structure, List<u32>), OutOfMemory> {
        let shape = [self.cols, self.rows];
        match self.entry_rows.get() {
            Some(rows) => sort::transpose(cx, shape, &self.columns, rows),
            None => sort::transpose(cx, shape, &self.columns, &expand(cx, self.offsets()?)?),
        }
    }

    /// Whether offsets for `count` rows would cost far more than `entries` do.
    pub fn dwarfs(count: usize, entries: usize) -> bool {
        count / 8 > entries + 4096
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.columns.len()
    }

    /// The column of each entry.
    pub fn columns(&self) -> &[u32] {
        &self.columns
    }

    /// Where each row's entries start, and then `nnz`.
    pub fn offsets(&self) -> Result<&[u32], OutOfMemory> {
        if let Some(offsets) = self.offsets.get() {
            return Ok(offsets);
        }
        let offsets = compress(self.rows, self.entry_rows()?)?;
        Ok(self.offsets.get_or_init(|| offsets))
    }

    /// The row of each entry.
    pub fn entry_rows(&self) -> Result<&[u32], OutOfMemory> {
        if let Some(rows) = self.entry_rows.get() {
            return Ok(rows);
        }
        let rows = expand(&Context::default(), self.offsets()?)?;
        Ok(self.entry_rows.get_or_init(|| rows))
    }

    /// The entries of `row`. It costs nothing that depends on the shape.
    pub fn entries_in(&self, row: usize) -> Range<usize> {
        match (self.offsets.get(), self.entry_rows.get()) {
            (Some(offsets), _) => entries_of(offsets, row),
            (_, rows) => {
                let before =
                    |row| rows.map_or(0, |rows| rows.partition_point(|&r| (r as usize) < row));
                before(row)..before(row + 1)
            }
        }
    }

    /// The bytes held now: indices, and whatever has been derived from them.
    pub fn bytes_held(&self) -> usize {
        let lists = [Some(&self.columns), self.offsets.get(), self.entry_rows.get()];
        lists
            .into_iter()
            .flatten()
            .fold(self.plans.bytes(), |sum, list| sum + size_of_val(&list[..]))
    }
}

#[inline(always)]
pub(crate) fn entries_of(offsets: &[u32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// The offsets of `rows` rows, from the rising row of each entry.
pub(super) fn compress(rows: usize, entry_rows: &[u32]) -> Result<List<u32>, OutOfMemory> {
    let mut list = List::filled(rows + 1, 0)?;
    let offsets = &mut list[..];
    for (entry, &row) in entry_rows.iter().enumerate() {
        offsets[row as usize + 1] = entry as u32 + 1;
    }
    let mut reached = 0;
    for offset in offsets {
        reached = reached.max(*offset);
        *offset = reached;
    }
    Ok(list)
}

fn expand(cx: &Context, offsets: &[u32]) -> Result<List<u32>, OutOfMemory> {
    const OVERRUN: usize = 16;
    let mut list = List::new(offsets[offsets.len() - 1] as usize)?;
    let work = list.len() / 4 + offsets.len();
    split_rows(cx, offsets, work, &mut list, &|row| offsets[row] as usize, &|rows, out| {
        let first = offsets[rows.start] as usize;
        for row in rows {
            let (entries, mark) = (entries_of(offsets, row), row as u32);
            let out = &mut out[entries.start - first..];
            // A fixed length does not mispredict, and later rows overwrite the excess.
            match out.first_chunk_mut::<OVERRUN>() {
                Some(run) if entries.len() <= OVERRUN => *run = [mark; OVERRUN],
                _ => out[..entries.len()].fill(mark),
            }
        }
    });
    Ok(list)
}

/// Whether columns fall only where a row ends. Counting both has no branch for each row to mispredict.
fn rows_rise(cx: &Context, offsets: &[u32], columns: &[u32]) -> bool {
    let falls = cx.isa.vectorize(
        #[inline(always)]
        || columns.windows(2).fold(0u32, |count, pair| count + u32::from(pair[0] >= pair[1])),
    );
    let falls_before = |row: &[u32]| match columns.get((row[0] as usize).wrapping_sub(1)..) {
        Some([last, first, ..]) => u32::from((row[0] < row[1]) & (last >= first)),
        _ => 0,
    };
    falls == offsets.windows(2).map(falls_before).sum()
}

fn are_in_order(cx: &Context, rows: &[u32], columns: &[u32]) -> bool {
    const RUN: usize = 1024;
    (1..rows.len()).step_by(RUN).all(|start| {
        let run = start - 1..rows.len().min(start + RUN);
        let (rows, columns) = (&rows[run.clone()], &columns[run]);
        cx.isa.vectorize(
            #[inline(always)]
            || {
                rows.windows(2).zip(columns.windows(2)).fold(true, |rises, (r, c)| {
                    rises & ((r[0] < r[1]) | (r[0] == r[1]) & (c[0] < c[1]))
                })
            },
        )
    })
}

fn check(holds: bool, problem: impl FnOnce() -> String) -> Result<(), StructureError> {
    if holds { Ok(()) } else { Err(StructureError::Invalid(problem())) }
}

fn check_columns(cx: &Context, shape: [usize; 2], columns: &[u32]) -> Result<(), StructureError> {
    Structure::check_shape(shape)?;
    Structure::check_count(columns.len())?;
    check_range(cx, columns, shape[1])
}

fn check_range(cx: &Context, indices: &[u32], bound: usize) -> Result<(), StructureError> {
    let largest = cx.isa.vectorize(
        #[inline(always)]
        || indices.iter().fold(0, |largest, &index| index.max(largest)),
    ) as usize;
    check(indices.is_empty() || largest < bound, || {
        format!("index {largest} is out of range for size {bound}")
    })
}
