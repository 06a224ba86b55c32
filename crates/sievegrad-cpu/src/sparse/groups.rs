//! N:M matrices, which keep N entries in each group of M columns. A bit per element says which.

use std::ops::Range;

use fearless_simd::Simd;

use super::panels::Panels;
use super::structure::{Rows, Structure, StructureError, entries_of};
use crate::context::{Destination, assert_shape, lines, share};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Context, List, Number, OutOfMemory};

/// As much of a panel as stays in L1 while a sweep of rows uses it.
const CACHED_BYTES: usize = 32 << 10;
const ROWS_PER_SWEEP: usize = 64;

/// Where an N:M matrix's entries are. They come in row-major order. A short last group keeps N
/// entries too, or all of its columns if they are fewer.
pub struct Groups {
    shape: [usize; 2],
    kept: usize,
    size: usize,
    /// Rows of whole bytes, with the first column in the lowest bit.
    mask: List<u8>,
}

impl Groups {
    /// Keeps the entries of `structure`, and the first other columns of groups that have too few.
    pub fn around(structure: &Structure, [kept, size]: [usize; 2]) -> Result<Self, StructureError> {
        let (shape, offsets) = (structure.shape(), structure.offsets()?);
        let mut groups = Self::unchecked(shape, [kept, size], Vec::new().into())?;
        let mut mask = List::filled(shape[0] * groups.row_bytes(), 0)?;
        for (row, bytes) in mask.chunks_exact_mut(groups.row_bytes().max(1)).enumerate() {
            let mut columns = &structure.columns()[entries_of(offsets, row)];
            for (word, bytes) in bytes.chunks_mut(8).enumerate() {
                let mut bits = 0u64;
                while let Some((&column, later)) =
                    columns.split_first().filter(|next| *next.0 as usize / 64 == word)
                {
                    (bits, columns) = (bits | 1 << (column % 64), later);
                }
                for (group, due) in groups.within(word) {
                    for _ in (bits & group).count_ones()..due {
                        bits |= 1 << (group & !bits).trailing_zeros();
                    }
                }
                bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
            }
        }
        groups.mask = mask;
        groups.checked()
    }

    /// The matrix with this [`mask`](Self::mask).
    pub fn from_mask(
        shape: [usize; 2],
        ratio: [usize; 2],
        mask: List<u8>,
    ) -> Result<Self, StructureError> {
        Self::unchecked(shape, ratio, mask)?.checked()
    }

    fn unchecked(
        shape: [usize; 2],
        [kept, size]: [usize; 2],
        mask: List<u8>,
    ) -> Result<Self, StructureError> {
        if !(size.is_power_of_two() && size <= 64 && (1..=size).contains(&kept)) {
            let rule = "M must be a power of two up to 64, and N from 1 to M";
            return Err(StructureError::Invalid(format!(
                "{kept}:{size} is no N:M pattern: {rule}"
            )));
        }
        Structure::check_shape(shape)?;
        let groups = Self { shape, kept, size, mask };
        Structure::check_count(groups.nnz())?;
        Ok(groups)
    }

    fn checked(self) -> Result<Self, StructureError> {
        let (kept, size, bytes) = (self.kept, self.size, self.shape[0] * self.row_bytes());
        if self.mask.len() != bytes {
            return Err(StructureError::Invalid(format!(
                "the mask has {} bytes, not {bytes}",
                self.mask.len()
            )));
        }
        for (row, word) in
            (0..self.shape[0]).flat_map(|row| (0..self.words()).map(move |word| (row, word)))
        {
            let mut bits = self.word(row, word);
            for (group, due) in self.within(word) {
                let (found, first) =
                    ((bits & group).count_ones(), 64 * word + group.trailing_zeros() as usize);
                if found != due {
                    return Err(StructureError::Invalid(format!(
                        "the matrix is not {kept}:{size}: row {row} has {found} entries in the {size} columns from {first}"
                    )));
                }
                bits &= !group;
            }
            if bits != 0 {
                return Err(StructureError::Invalid(format!(
                    "the mask runs past the end of row {row}"
                )));
            }
        }
        Ok(self)
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// N and M.
    pub fn ratio(&self) -> [usize; 2] {
        [self.kept, self.size]
    }

    /// A bit per element, in rows of whole bytes, with the first column in the lowest bit.
    pub fn mask(&self) -> &[u8] {
        &self.mask
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.shape[0] * self.kept_before(self.shape[1])
    }

    fn row_bytes(&self) -> usize {
        self.shape[1].div_ceil(8)
    }

    fn words(&self) -> usize {
        self.shape[1].div_ceil(64)
    }

    /// A row's entries before `column`, which starts a group or ends the row.
    #[inline(always)]
    fn kept_before(&self, column: usize) -> usize {
        (column >> self.size.trailing_zeros()) * self.kept + self.kept.min(column & (self.size - 1))
    }

    /// The bits of each group in a word, and how many of them are set.
    fn within(&self, word: usize) -> impl Iterator<Item = (u64, u32)> {
        let len = 64.min(self.shape[1] - 64 * word);
        (0..len).step_by(self.size).map(move |first| {
            let size = self.size.min(len - first);
            (u64::MAX >> (64 - size) << first, self.kept.min(size) as u32)
        })
    }

    #[inline(always)]
    fn word(&self, row: usize, word: usize) -> u64 {
        let bytes = &self.mask[row * self.row_bytes()..][..self.row_bytes()][8 * word..];
        match bytes.first_chunk() {
            Some(&whole) => u64::from_le_bytes(whole),
            None => bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)),
        }
    }

    /// The same entries, in the same order.
    pub fn by_rows(&self) -> Result<Structure, OutOfMemory> {
        let per_row = self.kept_before(self.shape[1]);
        let offsets = List::collect((0..self.shape[0] + 1).map(|row| (row * per_row) as u32))?;
        let mut columns = List::new(self.nnz())?;
        for (row, columns) in columns.chunks_exact_mut(per_row.max(1)).enumerate() {
            for (word, columns) in columns.chunks_mut(self.kept_before(64)).enumerate() {
                let mut bits = self.word(row, word);
                for column in columns {
                    *column = 64 * word as u32 + bits.trailing_zeros();
                    bits &= bits - 1;
                }
            }
        }
        Ok(Structure::trusted(self.shape, Rows::Offsets(offsets), columns))
    }
}

/// `out = A @ dense`, where `A` holds `values` in `groups`. It gives the same bits as [`spmm`].
///
/// [`spmm`]: super::spmm()
pub fn group_spmm<N: Number>(
    cx: &Context,
    groups: &Groups,
    values: &[N],
    dense: &[N],
    width: usize,
    out: &mut [N],
) -> Result<(), OutOfMemory> {
    let [rows, cols] = groups.shape;
    assert_shape(values, groups.nnz(), 1);
    assert_shape(dense, cols, width);
    assert_shape(out, rows, width);
    if out.is_empty() || cols == 0 {
        out.fill(N::ZERO);
        return Ok(());
    }
    let panels = Panels::pack(cx, dense, width, cx.isa.tile_bytes() / size_of::<N>())?;
    let tasks = cx.tasks_for(values.len().saturating_mul(1 + lines::<N>(width)) / 4);
    let out = Destination::new(out);
    cx.run(tasks, &|task| {
        let rows = share(rows, tasks, task);
        for (columns, dense) in (0..panels.count()).map(|panel| panels.get(panel)) {
            let step = (CACHED_BYTES / (64 * columns.len() * size_of::<N>())).max(1);
            for first in rows.clone().step_by(ROWS_PER_SWEEP) {
                for word in (0..groups.words()).step_by(step) {
                    let (rows, words) = (
                        first..rows.end.min(first + ROWS_PER_SWEEP),
                        word..groups.words().min(word + step),
                    );
                    let out = out.skip(columns.start);
                    run_in_strips(
                        cx.isa,
                        columns.len(),
                        Tile { groups, values, dense, rows, words, out, out_width: width },
                    );
                }
            }
        }
    });
    Ok(())
}

/// Some words of rows that no other task has, times one panel. Sums rest in `out` between tiles.
struct Tile<'a, N> {
    groups: &'a Groups,
    values: &'a [N],
    dense: &'a [N],
    rows: Range<usize>,
    words: Range<usize>,
    out: Destination<'a, N>,
    out_width: usize,
}

impl<N: Number> StripKernel<N> for Tile<'_, N> {
    const MOST_VECTORS: usize = 4;

    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = N>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let (groups, cols) = (self.groups, self.groups.shape[1]);
        let per_row = groups.kept_before(cols);
        for first in self.rows.clone().step_by(ROWS) {
            // A short last group repeats its last row.
            let rows: [usize; ROWS] = std::array::from_fn(|r| (first + r).min(self.rows.end - 1));
            let mut sums = [strips.zeros(); ROWS];
            // SAFETY: each word has as many bits as entries, all within the row, as `checked`
            // found. The operands' shapes were asserted, and the panel is one strip.
            unsafe {
                if self.words.start > 0 {
                    for r in 0..ROWS {
                        sums[r] = strips.load(self.out.at(rows[r] * self.out_width));
                    }
                }
                for word in self.words.clone() {
                    let dense = self.dense.as_ptr().add(64 * word * strips.width);
                    let mut bits = [0; ROWS];
                    for r in 0..ROWS {
                        bits[r] = groups.word(rows[r], word);
                    }
                    for entry in
                        groups.kept_before(64 * word)..groups.kept_before(cols.min(64 * word + 64))
                    {
                        for r in 0..ROWS {
                            let strip = strips
                                .load(dense.add(bits[r].trailing_zeros() as usize * strips.width));
                            strips.add_scaled(
                                &mut sums[r],
                                *self.values.get_unchecked(rows[r] * per_row + entry),
                                strip,
                            );
                            bits[r] &= bits[r].wrapping_sub(1);
                        }
                    }
                }
                for r in 0..ROWS {
                    strips.store(&sums[r], self.out.at(rows[r] * self.out_width));
                }
            }
        }
    }
}
