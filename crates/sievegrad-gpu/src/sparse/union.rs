//! The union of two structures. Each entry finds its place by a search in the other, so the load
//! is even and no offsets are needed.

use cubecl::prelude::*;

use super::Structure;
use crate::error::{countable, require};
use crate::index::{Indices, List, Order};
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Kind, Result};

impl Structure {
    /// The entries that either has, and the place among those of each one's entries.
    pub fn union(&self, other: &Self) -> Result<(Self, [Indices; 2])> {
        require(self.shape() == other.shape(), "the operands' shapes differ")?;
        let (gpu, [ours_below, _], [theirs_below, are_new]) =
            (self.gpu(), self.find_in(other)?, other.find_in(self)?);
        let new_before = are_new.running_sums()?;
        let nnz = countable((self.nnz + new_before.get(other.nnz)?) as u64)?;
        // An entry comes after some of ours, and after some that only the other has.
        let place = |ours: &List, theirs: &List| {
            // SAFETY: there is a running sum for each count of the other's entries.
            let places = ours.blended(&unsafe { new_before.at(theirs) }?, [1, 1, 0])?;
            Ok::<_, crate::Error>(Indices::trusted(places, nnz, Order::Distinct))
        };
        let places = [
            place(&List::counting(gpu, 0, self.nnz)?, &ours_below)?,
            place(&theirs_below, &List::counting(gpu, 0, other.nnz)?)?,
        ];
        let merged = |lists: [&List; 2]| {
            let mut out = gpu.allocate(&[nnz], Kind::I32)?;
            places
                .iter()
                .zip(lists)
                .try_for_each(|(places, list)| places.overwrite(&mut out, list, 1))?;
            Ok::<_, crate::Error>(List::from(out))
        };
        let rows = merged([self.entry_rows()?, other.entry_rows()?])?;
        Ok((Self::trusted(self.shape(), rows, merged([&self.columns, &other.columns])?)?, places))
    }

    /// For each entry, how many of `other`'s come before it, and 1 if `other` lacks it.
    fn find_in(&self, other: &Self) -> Result<[List; 2]> {
        let (gpu, rows, other_rows) = (self.gpu(), self.entry_rows()?, other.entry_rows()?);
        // SAFETY: a search stays among the other's entries.
        List::several(gpu, self.nnz, |[below, are_new]| unsafe {
            launch!(
                gpu,
                Grid::lanes(self.nnz),
                Types::INDICES,
                find_entries(
                    rows,
                    &self.columns,
                    other_rows,
                    &other.columns,
                    Write(below),
                    Write(are_new),
                    self.nnz,
                    other.nnz
                )
            )
        })
    }
}

#[cube]
fn position(rows: &Array<u32>, columns: &Array<u32>, entry: usize) -> u64 {
    (u64::cast_from(rows[entry]) << 32) | u64::cast_from(columns[entry])
}

#[cube]
fn find_entries(
    rows: &Array<u32>,
    columns: &Array<u32>,
    other_rows: &Array<u32>,
    other_columns: &Array<u32>,
    below: &mut Array<u32>,
    are_new: &mut Array<u32>,
    nnz: usize,
    other_nnz: usize,
) {
    let entry = lane_below(nnz);
    let wanted = position(rows, columns, entry);
    let (mut low, mut high, mut is_new) = (0usize, other_nnz, 1u32);
    while low < high {
        let middle = (low + high) / 2;
        let found = position(other_rows, other_columns, middle);
        is_new = select(found == wanted, 0u32, is_new);
        low = select(found < wanted, middle + 1, low);
        high = select(found < wanted, high, middle);
    }
    below[entry] = low as u32;
    are_new[entry] = is_new;
}
