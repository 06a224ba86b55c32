//! Substitution in a sparse triangle, and the incomplete factorization that makes two of them.

use std::ops::Range;

use super::{SolveError, Solved, are_finite, check_finite};
use crate::context::assert_shape;
use crate::sparse::entries_of;
use crate::{List, Structure};

/// One side of a square structure's diagonal, with the diagonal. The other entries are ignored.
pub struct Triangle {
    is_lower: bool,
    /// For each row, where its entries on and past the diagonal start.
    splits: List<u32>,
    /// `None` for a diagonal of ones.
    reciprocals: Option<List<f64>>,
}

impl Structure {
    /// `Some(true)` if no entry is above the diagonal, or else `Some(false)` if none is below.
    pub fn triangular_side(&self) -> Option<bool> {
        let line = |row: usize| &self.columns()[self.entries_in(row)];
        let mut rows = 0..self.shape()[0];
        if rows.clone().all(|row| line(row).last().is_none_or(|&col| col as usize <= row)) {
            return Some(true);
        }
        rows.all(|row| line(row).first().is_none_or(|&col| col as usize >= row)).then_some(false)
    }

    /// For each row, where its entries on and past the diagonal start.
    fn splits(&self) -> Solved<List<u32>> {
        let (offsets, columns) = (self.offsets()?, self.columns());
        Ok(List::collect((0..self.shape()[0]).map(|row| {
            let before =
                columns[entries_of(offsets, row)].iter().filter(|&&col| (col as usize) < row);
            offsets[row] + before.count() as u32
        }))?)
    }

    fn diagonal_entry(&self, splits: &[u32], row: usize) -> Option<usize> {
        let entry = splits[row] as usize;
        (entry < self.entries_in(row).end && self.columns()[entry] as usize == row).then_some(entry)
    }
}

impl Triangle {
    /// With `is_unit`, the diagonal is taken to be ones, whatever is stored.
    pub fn new(
        structure: &Structure,
        values: &[f64],
        is_lower: bool,
        is_unit: bool,
    ) -> Solved<Self> {
        check_finite("matrix", values)?;
        let splits = structure.splits()?;
        let reciprocals = (!is_unit).then(|| {
            let mut list = List::new(splits.len())?;
            for (row, slot) in list.iter_mut().enumerate() {
                let pivot = structure.diagonal_entry(&splits, row).map(|entry| values[entry]);
                *slot = pivot
                    .filter(|&pivot| pivot != 0.0)
                    .ok_or(SolveError::ZeroOnDiagonal(row))?
                    .recip();
            }
            Solved::Ok(list)
        });
        Ok(Self { is_lower, reciprocals: reciprocals.transpose()?, splits })
    }

    /// Replaces the right-hand sides with the solutions, for the matrix that this was made from or
    /// for its transpose.
    pub fn solve(
        &self,
        (structure, values): (&Structure, &[f64]),
        transposed: bool,
        x: &mut [f64],
        width: usize,
    ) -> Solved {
        let (offsets, columns, splits) =
            (structure.offsets()?, structure.columns(), &self.splits[..]);
        let (n, reciprocals) = (splits.len(), self.reciprocals.as_deref());
        assert_shape(x, n, width);
        check_finite("right-hand side", x)?;
        for step in 0..n {
            let row = if self.is_lower == transposed { n - 1 - step } else { step };
            let (Range { start, end }, split) = (entries_of(offsets, row), splits[row] as usize);
            let entries = match self.is_lower {
                true => start..split,
                false => split + usize::from(split < end && columns[split] as usize == row)..end,
            };
            let entries =
                columns[entries.clone()].iter().map(|&col| col as usize).zip(&values[entries]);
            let scale = reciprocals.map_or(1.0, |all| all[row]);
            match (width, transposed) {
                (1, false) => {
                    x[row] = entries.fold(x[row], |sum, (col, a)| sum - a * x[col]) * scale
                }
                (1, true) => {
                    let solved = x[row] * scale;
                    x[row] = solved;
                    entries.for_each(|(col, a)| x[col] -= a * solved);
                }
                _ => substitute_wide(x, width, (row, scale), entries, transposed),
            }
        }
        if are_finite(x) { Ok(()) } else { Err(SolveError::Overflow) }
    }
}

fn substitute_wide<'a>(
    x: &mut [f64],
    width: usize,
    (row, scale): (usize, f64),
    entries: impl Iterator<Item = (usize, &'a f64)>,
    transposed: bool,
) {
    let line = |row: usize| row * width..(row + 1) * width;
    let scaled = |x: &mut [f64]| x[line(row)].iter_mut().for_each(|element| *element *= scale);
    if transposed {
        scaled(x);
    }
    for (col, a) in entries {
        let lines = if transposed { [line(col), line(row)] } else { [line(row), line(col)] };
        let [to, from] = x.get_disjoint_mut(lines).expect("the entry is off the diagonal");
        to.iter_mut().zip(from).for_each(|(to, from)| *to -= a * *from);
    }
    if !transposed {
        scaled(x);
    }
}

/// ILU(0): the values of a unit lower factor and an upper one, on the matrix's own entries. For a
/// symmetric matrix it is incomplete Cholesky. Where a pivot vanishes or changes sign, the diagonal
/// is enlarged and it starts again (Manteuffel, 1980).
pub fn incomplete_lu(structure: &Structure, values: &[f64]) -> Solved<List<f64>> {
    check_finite("matrix", values)?;
    let (offsets, columns, splits) =
        (structure.offsets()?, structure.columns(), structure.splits()?);
    let (n, splits) = (splits.len(), &splits[..]);
    if let Some(row) =
        (0..n).find(|&row| structure.diagonal_entry(splits, row).is_none_or(|at| values[at] == 0.0))
    {
        return Err(SolveError::ZeroOnDiagonal(row));
    }
    let (mut list, mut places) = (List::new(values.len())?, List::filled(n, u32::MAX)?);
    let (factors, places) = (&mut list[..], &mut places[..]);
    let mut succeeds = |shift: f64| {
        factors.copy_from_slice(values);
        (0..n).all(|row| {
            let (entries, diagonal) = (entries_of(offsets, row), splits[row] as usize);
            entries.clone().for_each(|entry| places[columns[entry] as usize] = entry as u32);
            factors[diagonal] *= 1.0 + shift;
            for entry in entries.start..diagonal {
                let earlier = columns[entry] as usize;
                let pivot = splits[earlier] as usize;
                factors[entry] /= factors[pivot];
                for source in pivot + 1..offsets[earlier + 1] as usize {
                    let target = places[columns[source] as usize] as usize;
                    if entries.contains(&target) {
                        factors[target] -= factors[entry] * factors[source];
                    }
                }
            }
            factors[diagonal] / values[diagonal] > 1e-8 && are_finite(&factors[entries])
        })
    };
    let shifts = [0.0].into_iter().chain((-10..60).map(|power| 2f64.powi(power)));
    match shifts.into_iter().any(&mut succeeds) {
        true => Ok(list),
        false => Err(SolveError::Overflow),
    }
}
