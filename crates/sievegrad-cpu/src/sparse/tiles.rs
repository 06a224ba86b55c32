//! Cache blocking for fairly dense matrices, such as pruned weights.
//!
//! Taken row by row, each entry fetches its row of the dense operand from L2. Taken a block of
//! columns at a time, the block's rows stay in L1 while many sparse rows use them.

use super::Structure;

/// Columns per block.
pub(super) const BLOCK: usize = 32;

/// Rows per tile of [`entries_by_tile`].
const TILE_ROWS: usize = 64;

/// How many entries a row has in `columns` columns, on average.
pub(super) fn entries_within(structure: &Structure, columns: usize) -> f64 {
    let [rows, cols] = structure.shape();
    structure.nnz() as f64 / (rows as f64 * cols as f64) * columns.min(cols) as f64
}

/// For each block and one more, then for each row: the row's first entry in that block or later.
pub(super) fn block_starts(structure: &Structure, offsets: &[u32]) -> Vec<u32> {
    let ([rows, cols], columns) = (structure.shape(), structure.columns());
    let mut starts = offsets[..rows].to_vec();
    for block in 0..cols.div_ceil(BLOCK) {
        for row in 0..rows {
            let start = starts[block * rows + row];
            let rest = &columns[start as usize..offsets[row + 1] as usize];
            let within = rest.iter().take(BLOCK).filter(|&&col| col as usize / BLOCK == block);
            starts.push(start + within.count() as u32);
        }
    }
    starts
}

/// A permutation of the entries: tile by tile, and row by row within a tile.
pub(super) fn entries_by_tile(structure: &Structure, offsets: &[u32]) -> Vec<u32> {
    let (rows, starts) = (structure.shape()[0], block_starts(structure, offsets));
    let mut order = Vec::with_capacity(structure.nnz());
    for first in (0..rows).step_by(TILE_ROWS) {
        for block in 0..starts.len() / rows - 1 {
            for row in first..rows.min(first + TILE_ROWS) {
                order.extend(starts[block * rows + row]..starts[(block + 1) * rows + row]);
            }
        }
    }
    order
}
