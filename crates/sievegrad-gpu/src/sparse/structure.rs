//! Where a sparse matrix's entries are, with the plans that its products cache.

use std::sync::{Arc, Mutex, OnceLock};

use super::batch::Stack;
use super::cached;
use super::schedule::{Cuts, Schedule};
use crate::device::lock;
use crate::error::{countable, require};
use crate::index::{Indices, List, Order};
use crate::{Buffer, Gpu, Result};

/// Unique, in-range positions in row-major order. That is what lets kernels skip checks.
///
/// It holds the row of each entry, the offset of each row, or both, and derives one from the other
/// on demand. Until offsets are asked for, its size does not depend on its shape.
pub struct Structure {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) nnz: usize,
    pub(crate) columns: List,
    offsets: OnceLock<List>,
    entry_rows: OnceLock<List>,
    schedules: Mutex<Vec<(Cuts, Arc<Schedule>)>>,
    /// The last batch that it came first in.
    pub(super) stack: Mutex<Option<Arc<Stack>>>,
}

/// How a structure's rows are given.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// Where each row's entries start, and then their number.
    Offsets(&'a [u32]),
    /// The row of each entry.
    PerEntry(&'a [u32]),
}

impl Structure {
    /// Checks the positions, and uploads them.
    pub fn upload(
        gpu: &'static Gpu,
        shape: [usize; 2],
        rows: Rows,
        columns: &[u32],
    ) -> Result<Self> {
        let nnz = countable(columns.len() as u64)?;
        let are_valid = match rows {
            Rows::Offsets(offsets) => {
                let rises = |row: &[u32]| {
                    columns[row[0] as usize..row[1] as usize].is_sorted_by(|a, b| a < b)
                };
                offsets.len() == shape[0] + 1
                    && [offsets[0], offsets[shape[0]]] == [0, nnz as u32]
                    && offsets.is_sorted()
                    && offsets.windows(2).all(rises)
            }
            Rows::PerEntry(rows) => {
                rows.len() == nnz
                    && rows.last().is_none_or(|&last| (last as usize) < shape[0])
                    && rows.iter().zip(columns).is_sorted_by(|a, b| a < b)
            }
        };
        let in_range = columns.iter().all(|&column| (column as usize) < shape[1]);
        require(are_valid && in_range, "positions must be in range, in order and unique")?;
        let columns = List::upload(gpu, columns)?;
        match rows {
            Rows::Offsets(offsets) => Self::compressed(shape, List::upload(gpu, offsets)?, columns),
            Rows::PerEntry(rows) => Self::trusted(shape, List::upload(gpu, rows)?, columns),
        }
    }

    pub(crate) fn trusted(shape: [usize; 2], entry_rows: List, columns: List) -> Result<Self> {
        Ok(Self { entry_rows: entry_rows.into(), ..Self::without_rows(shape, columns)? })
    }

    pub(super) fn compressed(shape: [usize; 2], offsets: List, columns: List) -> Result<Self> {
        Ok(Self { offsets: offsets.into(), ..Self::without_rows(shape, columns)? })
    }

    fn without_rows([rows, cols]: [usize; 2], columns: List) -> Result<Self> {
        require(u32::try_from(rows.max(cols)).is_ok(), "a shape is past the limit of 2^32 - 1")?;
        Ok(Self {
            rows,
            cols,
            nnz: countable(columns.len() as u64)?,
            columns,
            offsets: OnceLock::new(),
            entry_rows: OnceLock::new(),
            schedules: Mutex::default(),
            stack: Mutex::default(),
        })
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.nnz
    }

    /// The device memory that it and its plans take.
    pub fn bytes_held(&self) -> u64 {
        let lists = [Some(&self.columns), self.offsets.get(), self.entry_rows.get()];
        lists.into_iter().flatten().map(|list| list.bytes_held()).sum::<u64>()
            + lock(&self.schedules).iter().map(|(_, schedule)| schedule.bytes_held()).sum::<u64>()
            + lock(&self.stack).as_ref().map_or(0, |stack| stack.whole.bytes_held())
    }

    pub(crate) fn gpu(&self) -> &'static Gpu {
        self.columns.gpu()
    }

    pub(crate) fn offsets(&self) -> Result<&List> {
        cached(&self.offsets, || self.entry_rows()?.counts_below(countable(self.rows as u64)? + 1))
    }

    pub(crate) fn entry_rows(&self) -> Result<&List> {
        cached(&self.entry_rows, || self.offsets()?.spans(self.nnz))
    }

    /// Derives the offsets now, if it has none yet.
    pub fn compress(&self) -> Result<()> {
        self.offsets().map(drop)
    }

    /// Each entry's place along `axis`.
    pub fn along(&self, axis: usize) -> Result<Indices> {
        Ok(match axis {
            0 => Indices::trusted(self.entry_rows()?.clone(), self.rows, Order::Ascending),
            _ => Indices::trusted(self.columns.clone(), self.cols, Order::Any),
        })
    }

    /// Each entry's place in the flattened matrix or, if `by_columns`, in its flattened transpose.
    pub fn flattened(&self, by_columns: bool) -> Result<Indices> {
        let bound = self.rows * self.cols;
        require(u32::try_from(bound).is_ok(), "the matrix is too large to flatten")?;
        let steps = if by_columns { [1, self.rows, 0] } else { [self.cols, 1, 0] };
        Ok(Indices::trusted(
            self.entry_rows()?.blended(&self.columns, steps)?,
            bound,
            Order::Distinct,
        ))
    }

    /// How many entries each row has, as i32.
    pub fn row_lengths(&self) -> Result<Buffer> {
        self.lengths_of(&List::counting(self.gpu(), 0, self.rows)?)
    }

    /// The schedule for `cuts`, built on first use.
    pub(super) fn schedule(&self, cuts: Cuts) -> Result<Arc<Schedule>> {
        let mut kept = lock(&self.schedules);
        if let Some((_, schedule)) = kept.iter().find(|(own, _)| *own == cuts) {
            return Ok(schedule.clone());
        }
        let schedule = Arc::new(Schedule::new(self, cuts)?);
        kept.push((cuts, schedule.clone()));
        Ok(schedule)
    }
}
