//! Structures that are made on the device.

use cubecl::prelude::*;

use super::Structure;
use crate::error::{countable, require};
use crate::index::{Indices, List, Order, Runs};
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::{Buffer, Gpu, Kind, Result};

/// Up to this share of a matrix, random positions are drawn until enough are distinct.
const SPARSE_DRAW: f64 = 0.2;

/// Where the positions that a structure was made from went.
pub enum Arrangement {
    /// None was repeated. For each entry, the position that it came from.
    Sorted(Indices),
    /// For each position, the entry that it went to.
    Merged(Indices),
}

impl Structure {
    /// From positions in any order, with repeats.
    pub fn arranged(rows: &Indices, columns: &Indices) -> Result<(Self, Arrangement)> {
        let (structure, runs, places) =
            Self::sorting([rows.bound, columns.bound], &rows.list, &columns.list)?;
        let arrangement = match structure.nnz == places.len() {
            true => Arrangement::Sorted(Indices::trusted(places, structure.nnz, Order::Distinct)),
            false => Arrangement::Merged(Indices::of_runs(&runs, places)?),
        };
        Ok((structure, arrangement))
    }

    /// The structure of in-range positions, their runs once sorted, and the places that they came from.
    pub(super) fn sorting(
        shape: [usize; 2],
        rows: &List,
        columns: &List,
    ) -> Result<(Self, Runs, List)> {
        rows.expect(&[columns.len()], Kind::I32)?;
        let [_, places] = columns.sorted(shape[1])?;
        // SAFETY: the places are a permutation of both lists', and a run starts within them.
        unsafe {
            let [rows, places] = rows.at(&places)?.sorted_with(&places, shape[0])?;
            let columns = columns.at(&places)?;
            let runs = Runs::of([&rows, &columns])?;
            Ok((
                Self::trusted(shape, rows.at(&runs.firsts)?, columns.at(&runs.firsts)?)?,
                runs,
                places,
            ))
        }
    }

    /// The transpose, and for each of its entries the number of that entry here.
    pub fn transposed(&self) -> Result<(Self, Indices)> {
        let [rows, sources] = self.columns.sorted(self.cols)?;
        // SAFETY: the sources are a permutation of the entries.
        let columns = unsafe { self.entry_rows()?.at(&sources)? };
        let transpose = Self::trusted([self.cols, self.rows], rows, columns)?;
        Ok((transpose, Indices::trusted(sources, self.nnz, Order::Distinct)))
    }

    /// The entries where the bools of `flags` are true, and their numbers here.
    pub fn filtered(&self, flags: &Buffer) -> Result<(Self, Indices)> {
        flags.expect(&[self.nnz], Kind::Bool)?;
        let kept = Indices::where_set(flags)?;
        let [rows, columns] =
            [self.entry_rows()?, &self.columns].map(|list| kept.gather(list, 1, 1));
        Ok((Self::trusted(self.shape(), rows?.into(), columns?.into())?, kept))
    }

    /// The elements of a matrix of bools that are true, and their places in it once flattened.
    pub fn where_set(flags: &Buffer, shape: [usize; 2]) -> Result<(Self, Indices)> {
        flags.expect(&shape, Kind::Bool)?;
        let places = Indices::where_set(flags)?;
        Ok((Self::unflattened(shape, &places.list)?, places))
    }

    /// From rising places in the flattened `shape`.
    fn unflattened(shape: [usize; 2], places: &List) -> Result<Self> {
        let [rows, columns] = places.divided(shape[1])?;
        Self::trusted(shape, rows, columns)
    }

    /// `len` entries down a diagonal from `start`.
    pub fn diagonal(
        gpu: &'static Gpu,
        shape: [usize; 2],
        start: [usize; 2],
        len: usize,
    ) -> Result<Self> {
        let fits = len == 0 || (0..2).all(|axis| start[axis].saturating_add(len) <= shape[axis]);
        require(fits, "the diagonal leaves the matrix")?;
        let len = countable(len as u64)?;
        Self::trusted(
            shape,
            List::counting(gpu, start[0], len)?,
            List::counting(gpu, start[1], len)?,
        )
    }

    /// `nnz` positions, chosen evenly with the `seeds` that it draws.
    pub fn random(
        gpu: &'static Gpu,
        shape: [usize; 2],
        nnz: usize,
        mut seeds: impl FnMut() -> u64,
    ) -> Result<Self> {
        let (size, nnz) = (shape[0].saturating_mul(shape[1]), countable(nnz as u64)?);
        require(nnz <= size, "there are more entries than elements")?;
        if nnz as f64 > SPARSE_DRAW * size as f64 {
            let keys = gpu.random_list(countable(size as u64)?, u32::MAX as usize, seeds())?;
            let [_, shuffled] = keys.sorted(u32::MAX as usize)?;
            let chosen =
                List::from(gpu.join(&[crate::dense::Part { len: nnz, ..shuffled.whole() }], 1)?);
            return Self::unflattened(shape, &chosen.sorted(size)?[0]);
        }
        let mut all = Self::diagonal(gpu, shape, [0, 0], 0)?;
        while all.nnz < nnz {
            let [rows, columns] = shape.map(|bound| gpu.random_list(nnz - all.nnz, bound, seeds()));
            all = all.union(&Self::sorting(shape, &rows?, &columns?)?.0)?.0;
        }
        Ok(all)
    }

    /// How many entries each of `rows`, which it has, holds.
    pub(super) fn lengths_of(&self, rows: &List) -> Result<Buffer> {
        let (gpu, len, offsets) = (self.gpu(), rows.len(), self.offsets()?);
        let out = gpu.allocate(&[len], Kind::I32)?;
        // SAFETY: there is an offset for each row, and one more.
        unsafe {
            launch!(
                gpu,
                Grid::lanes(len),
                Types::INDICES,
                measure_rows(offsets, rows, Write(&out), len)
            )?
        };
        Ok(out)
    }
}

#[cube]
fn measure_rows(offsets: &Array<u32>, rows: &Array<u32>, out: &mut Array<u32>, len: usize) {
    let at = lane_below(len);
    out[at] = offsets[rows[at] as usize + 1] - offsets[rows[at] as usize];
}
