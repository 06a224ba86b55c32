//! What a tensor would take in another format, found without converting it.

use super::{Format, SparseTensor};
use crate::Result;

impl SparseTensor {
    /// The [`nbytes`](Self::nbytes) that it would have in `format`, or `None` if it does not fit that.
    pub fn nbytes_as(&self, format: Format) -> Result<Option<u128>> {
        let (index, value, nnz) =
            (size_of::<u32>() as u128, self.dtype().size() as u128, self.nnz() as u128);
        let (&[rows, cols], false) = (self.shape(), format == Format::Coo) else {
            return Ok(
                (format == Format::Coo).then_some((self.ndim() as u128 * index + value) * nnz)
            );
        };
        Ok(match format {
            Format::Bsr(size) => {
                let grid = self.pattern.tiles(size)?.0;
                let side = |axis: usize, at: u32| {
                    size[axis].min(self.shape()[axis] - at as usize * size[axis]) as u128
                };
                let elements: u128 = grid
                    .entry_rows()?
                    .iter()
                    .zip(grid.columns())
                    .map(|(&band, &at)| side(0, band) * side(1, at))
                    .sum();
                Some((grid.shape()[0] + 1 + grid.nnz()) as u128 * index + elements * value)
            }
            Format::Nm([kept, size])
                if size.is_power_of_two() && size <= 64 && (1..=size).contains(&kept) =>
            {
                let sorted = self.pattern.row_major()?.0;
                let lists = sorted.coordinates()?;
                let group = |entry: usize| (lists[0][entry], lists[1][entry] as usize / size);
                let per_row = (cols / size * kept + kept.min(cols % size)) as u128;
                (kept..self.nnz())
                    .all(|entry| group(entry - kept) != group(entry))
                    .then_some(rows as u128 * (cols.div_ceil(8) as u128 + per_row * value))
            }
            Format::Nm(_) => None,
            _ => Some(
                (if format == Format::Csc { cols } else { rows } as u128 + 1 + nnz) * index
                    + nnz * value,
            ),
        })
    }
}
