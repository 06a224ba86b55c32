//! Where a sparse matrix's entries are.

use std::sync::OnceLock;

use super::plan::Plans;
use super::sort::{self, Arrangement};
use crate::{Context, OutOfMemory, zeroed_vec};

/// Why indices do not make a [`Structure`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StructureError {
    /// The text names the rule that they break.
    #[error("{0}")]
    Invalid(String),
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
    columns: Vec<u32>,
    offsets: OnceLock<Vec<u32>>,
    entry_rows: OnceLock<Vec<u32>>,
    pub(super) plans: Plans,
}

/// How a valid structure's rows are given.
pub(super) enum Rows {
    Offsets(Vec<u32>),
    PerEntry(Vec<u32>),
}

type Built = Result<(Structure, Arrangement), StructureError>;

impl Structure {
    /// The largest dimension, and the most entries.
    pub const LIMIT: usize = u32::MAX as usize;

    /// From positions in any order, with repeats. The [`Arrangement`] says where each went.
    pub fn from_coordinates(
        cx: &Context,
        shape: [usize; 2],
        rows: Vec<u32>,
        columns: Vec<u32>,
    ) -> Built {
        check_columns(shape, &columns)?;
        check(rows.len() == columns.len(), || {
            format!("there are {} row indices but {} column indices", rows.len(), columns.len())
        })?;
        check_range(&rows, shape[0])?;
        let pairs = rows.iter().zip(&columns);
        if pairs.is_sorted_by(|earlier, later| earlier < later) {
            let structure = Self::trusted(shape, Rows::PerEntry(rows), columns);
            return Ok((structure, Arrangement::Unchanged));
        }
        Ok(sort::arrange(cx, shape, &rows, &columns)?)
    }

    /// From CSR arrays whose rows may be unsorted and have repeats.
    pub fn from_compressed(
        cx: &Context,
        shape: [usize; 2],
        offsets: Vec<u32>,
        columns: Vec<u32>,
    ) -> Built {
        check_columns(shape, &columns)?;
        let (len, nnz) = (offsets.len(), columns.len());
        check(len == shape[0] + 1, || format!("indptr has {len} entries, not {}", shape[0] + 1))?;
        let (first, last) = (offsets[0], offsets[len - 1]);
        check(first == 0 && last as usize == nnz, || {
            format!("indptr runs from {first} to {last}, not from 0 to the {nnz} indices")
        })?;
        if let Some(at) = offsets.windows(2).position(|pair| pair[0] > pair[1]) {
            return Err(StructureError::Invalid(format!("indptr falls at position {}", at + 1)));
        }
        let mut rows = offsets.windows(2).map(|row| &columns[row[0] as usize..row[1] as usize]);
        // A fold with no early exit vectorizes.
        if rows.all(|row| row.windows(2).fold(true, |rises, pair| rises & (pair[0] < pair[1]))) {
            let structure = Self::trusted(shape, Rows::Offsets(offsets), columns);
            return Ok((structure, Arrangement::Unchanged));
        }
        Ok(sort::arrange(cx, shape, &expand(&offsets)?, &columns)?)
    }

    pub(super) fn trusted([rows, cols]: [usize; 2], given: Rows, columns: Vec<u32>) -> Self {
        let (offsets, entry_rows) = match given {
            Rows::Offsets(offsets) => (offsets.into(), OnceLock::new()),
            Rows::PerEntry(entry_rows) => (OnceLock::new(), entry_rows.into()),
        };
        Self { rows, cols, columns, offsets, entry_rows, plans: Plans::default() }
    }

    /// The transpose, and for each of its entries the number of that entry here.
    pub fn transpose(&self, cx: &Context) -> Result<(Structure, Vec<u32>), OutOfMemory> {
        let shape = [self.cols, self.rows];
        match self.entry_rows.get() {
            Some(rows) => sort::by_position(cx, shape, &self.columns, rows),
            None => sort::by_position(cx, shape, &self.columns, &expand(self.offsets()?)?),
        }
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
        let offsets = sort::count_rows(self.rows, self.entry_rows()?)?;
        Ok(self.offsets.get_or_init(|| offsets))
    }

    /// The row of each entry.
    pub fn entry_rows(&self) -> Result<&[u32], OutOfMemory> {
        if let Some(rows) = self.entry_rows.get() {
            return Ok(rows);
        }
        let rows = expand(self.offsets()?)?;
        Ok(self.entry_rows.get_or_init(|| rows))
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

fn expand(offsets: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut rows = zeroed_vec(offsets[offsets.len() - 1] as usize)?;
    for (row, bounds) in offsets.windows(2).enumerate() {
        rows[bounds[0] as usize..bounds[1] as usize].fill(row as u32);
    }
    Ok(rows)
}

fn check(holds: bool, problem: impl FnOnce() -> String) -> Result<(), StructureError> {
    if holds { Ok(()) } else { Err(StructureError::Invalid(problem())) }
}

fn check_columns(shape: [usize; 2], columns: &[u32]) -> Result<(), StructureError> {
    let (limit, nnz) = (Structure::LIMIT, columns.len());
    check(shape[0].max(shape[1]).max(nnz) <= limit, || {
        format!("shape {shape:?} with {nnz} entries is past the limit of {limit}")
    })?;
    check_range(columns, shape[1])
}

fn check_range(indices: &[u32], bound: usize) -> Result<(), StructureError> {
    let largest = indices.iter().fold(0, |largest, &index| index.max(largest)) as usize;
    check(indices.is_empty() || largest < bound, || {
        format!("index {largest} is out of range for size {bound}")
    })
}
