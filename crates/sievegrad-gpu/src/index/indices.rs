//! Gathering and scattering by checked row numbers.

use std::sync::OnceLock;

use cubecl::prelude::*;

use super::{List, Runs};
use crate::dense::Reduction;
use crate::element::{Out, Stored, convert};
use crate::error::require;
use crate::kernel::{Grid, Types, Write, lane_below, launch};
use crate::sparse::{Structure, cached};
use crate::{Buffer, Gpu, Kind, Result};

/// What is known of some row numbers, which saves a scatter from finding it out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    Distinct,
    Ascending,
    Any,
}

/// Row numbers on the device, all below a bound.
pub struct Indices {
    pub(crate) list: List,
    pub(crate) bound: usize,
    order: Order,
    /// `None` inside, if no number is repeated.
    repeats: OnceLock<Option<Repeats>>,
}

/// A scatter sums each group of equal numbers first, so that no two lanes write to one place.
struct Repeats {
    /// A row for each group, with the places that it is listed at as columns.
    groups: Structure,
    targets: List,
}

impl Indices {
    /// Checks that every number is below `bound`, and uploads them.
    pub fn upload(gpu: &'static Gpu, numbers: &[u32], bound: usize) -> Result<Self> {
        require(
            numbers.iter().all(|&number| (number as usize) < bound),
            "an index is out of range",
        )?;
        let order = match numbers.is_sorted() {
            true if numbers.is_sorted_by(|a, b| a < b) => Order::Distinct,
            true => Order::Ascending,
            false => Order::Any,
        };
        Ok(Self::trusted(List::upload(gpu, numbers)?, bound, order))
    }

    /// Consecutive numbers.
    pub fn run(gpu: &'static Gpu, numbers: std::ops::Range<usize>, bound: usize) -> Result<Self> {
        require(numbers.end <= bound && u32::try_from(bound).is_ok(), "an index is out of range")?;
        Ok(Self::trusted(
            List::counting(gpu, numbers.start, numbers.len())?,
            bound,
            Order::Distinct,
        ))
    }

    /// The integers of `numbers`, or `None` if one is out of range. With `from_the_end`, negative
    /// ones count back from `bound`.
    pub fn checked(numbers: &Buffer, bound: usize, from_the_end: bool) -> Result<Option<Self>> {
        let (gpu, len, kind) = (numbers.gpu(), numbers.len(), numbers.kind());
        require(
            matches!(kind, Kind::I32 | Kind::I64) && u32::try_from(bound).is_ok(),
            "indices are integers of 32 bits",
        )?;
        let lift = if from_the_end { bound } else { 0 };
        // SAFETY: all three have `len` elements.
        let [list, faults] = List::several(gpu, len, |[out, faults]| unsafe {
            launch!(
                gpu,
                Grid::lanes(len),
                Types::of(kind),
                narrow_indices(numbers, Write(out), Write(faults), len, bound, lift)
            )
        })?;
        Ok((faults.total()? == 0).then(|| Self::trusted(list, bound, Order::Any)))
    }

    /// Where the bools of `flags` are true.
    pub fn where_set(flags: &Buffer) -> Result<Self> {
        flags.expect(&[flags.len()], Kind::Bool)?;
        let places = List::from(flags.converted(Kind::I32)?).ones()?;
        Ok(Self::trusted(places, flags.len(), Order::Distinct))
    }

    pub(crate) fn trusted(list: List, bound: usize, order: Order) -> Self {
        Self { list, bound, order, repeats: OnceLock::new() }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// What they are all below.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// The device memory that they and their plans take, less what a structure shares.
    pub fn bytes_held(&self) -> u64 {
        let repeats = self.repeats.get().and_then(Option::as_ref);
        self.list.bytes_held_alone()
            + repeats.map_or(0, |own| own.groups.bytes_held() + own.targets.bytes_held())
    }

    /// Copies them to `host`, which must be as long.
    pub fn download(&self, host: &mut [u32]) -> Result<()> {
        self.list.download(bytemuck::cast_slice_mut(host))
    }

    /// For each `i`, the place in a flattened matrix of the element in row `i` and the column of number `i`.
    pub fn one_per_row(&self) -> Result<Self> {
        let (len, bound) = (self.count(), self.count() * self.bound);
        require(u32::try_from(bound).is_ok(), "the matrix is too large to flatten")?;
        let places =
            List::counting(self.list.gpu(), 0, len)?.blended(&self.list, [self.bound, 1, 0])?;
        Ok(Self::trusted(places, bound, Order::Distinct))
    }

    /// What undoes a permutation.
    pub fn inverse(&self) -> Result<Self> {
        let (len, gpu) = (self.count(), self.list.gpu());
        require(
            len == self.bound && self.repeats()?.is_none(),
            "only a permutation has an inverse",
        )?;
        let mut sources = gpu.allocate(&[len], Kind::I32)?;
        self.overwrite(&mut sources, &*List::counting(gpu, 0, len)?, 1)?;
        Ok(Self::trusted(sources.into(), len, Order::Distinct))
    }

    /// These rows of each slab of `x`, which is `[outer, bound, width]`.
    pub fn gather(&self, x: &Buffer, outer: usize, width: usize) -> Result<Buffer> {
        // SAFETY: the numbers are below the bound.
        unsafe { self.list.rows_of(x, [outer, self.bound, width]) }
    }

    /// Puts row `i` of `rows` in place of the row of `target` that number `i` names.
    pub fn overwrite(&self, target: &mut Buffer, rows: &Buffer, width: usize) -> Result<()> {
        require(target.kind() == rows.kind(), "the operands' types differ")?;
        self.place(&self.list, rows, target, [1, width], false)
    }

    /// `[outer, bound, width]` zeros, with each row of each slab of each part added at its number.
    pub fn scatter_add(parts: &[(&Self, &Buffer)], outer: usize, width: usize) -> Result<Buffer> {
        let (first, kind) = (parts[0].0, parts[0].1.kind());
        let mut sums = first.list.gpu().zeros(&[outer, first.bound, width], kind.wide())?;
        for &(indices, x) in parts {
            let len = indices.count();
            x.expect(&[outer, len, width], kind)?;
            let by_rows =
                (outer > 1).then(|| x.restrided(&[len, outer, width], &[width, len * width, 1]));
            let by_rows = by_rows.transpose()?;
            let x = by_rows.as_ref().unwrap_or(x);
            match indices.repeats()? {
                None => indices.place(&indices.list, x, &mut sums, [outer, width], true)?,
                Some(Repeats { groups, targets }) => {
                    let totals = groups.reduce_gathered(Reduction::Sum, x, outer * width)?;
                    indices.place(targets, &totals, &mut sums, [outer, width], true)?;
                }
            }
        }
        sums.into_kind(kind)
    }

    /// Writes, or adds, `rows`, which is `[targets, outer, width]`, to `out`, which is
    /// `[outer, bound, width]`. The targets are some of these numbers.
    fn place(
        &self,
        targets: &List,
        rows: &Buffer,
        out: &mut Buffer,
        [outer, width]: [usize; 2],
        adds: bool,
    ) -> Result<()> {
        let (count, bound) = (rows.len(), self.bound);
        rows.expect(&[targets.len(), outer, width], rows.kind())?;
        out.expect(&[outer, bound, width], out.kind())?;
        let types = if adds {
            Types::of(rows.kind()).giving(out.kind())
        } else {
            Types::of(rows.kind().bits())
        };
        // SAFETY: the targets are below the bound, and both shapes were checked.
        unsafe {
            launch!(
                out.gpu(),
                Grid::lanes(count),
                types,
                place_rows(targets, rows, Write(out), count, outer, bound, width),
                [adds]
            )
        }
    }

    fn repeats(&self) -> Result<&Option<Repeats>> {
        cached(&self.repeats, || {
            let len = self.count();
            let [numbers, places] = match self.order {
                _ if len < 2 => return Ok(None),
                Order::Distinct => return Ok(None),
                Order::Ascending => [self.list.clone(), List::counting(self.list.gpu(), 0, len)?],
                Order::Any => self.list.sorted(self.bound)?,
            };
            let runs = Runs::of([&numbers; 2])?;
            // SAFETY: a run starts within the list.
            Repeats::of(&runs, places, || unsafe { numbers.at(&runs.firsts) })
        })
    }

    /// For each of some positions, the number of its run, given the `places` that they were sorted from.
    pub(crate) fn of_runs(runs: &Runs, places: List) -> Result<Self> {
        let (gpu, len, count) = (places.gpu(), places.len(), runs.firsts.len());
        let mut numbers = gpu.allocate(&[len], Kind::I32)?;
        Self::trusted(places.clone(), len, Order::Distinct).overwrite(
            &mut numbers,
            &*runs.numbers()?,
            1,
        )?;
        let repeats = Repeats::of(runs, places, || List::counting(gpu, 0, count))?;
        Ok(Self { list: numbers.into(), bound: count, order: Order::Any, repeats: repeats.into() })
    }
}

impl Repeats {
    fn of(
        runs: &Runs,
        places: List,
        targets: impl FnOnce() -> Result<List>,
    ) -> Result<Option<Self>> {
        let shape = [runs.firsts.len(), places.len()];
        if shape[0] == shape[1] {
            return Ok(None);
        }
        Ok(Some(Self {
            groups: Structure::trusted(shape, runs.numbers()?, places)?,
            targets: targets()?,
        }))
    }
}

#[cube]
fn narrow_indices(
    numbers: &Array<Stored>,
    out: &mut Array<u32>,
    faults: &mut Array<u32>,
    len: usize,
    bound: usize,
    lift: usize,
) {
    let at = lane_below(len);
    let given = i64::cast_from(numbers[at]);
    let number = select(given < 0, given + i64::cast_from(lift), given);
    out[at] = u32::cast_from(number);
    faults[at] = select(number >= 0 && number < i64::cast_from(bound), 0u32, 1u32);
}

#[cube]
fn place_rows(
    targets: &Array<u32>,
    rows: &Array<Stored>,
    out: &mut Array<Out>,
    count: usize,
    outer: usize,
    bound: usize,
    width: usize,
    #[comptime] adds: bool,
) {
    let at = lane_below(count);
    let row = at / width;
    let place = (row % outer * bound + targets[row / outer] as usize) * width + at % width;
    if adds {
        out[place] += convert::<Stored, Out>(rows[at]);
    } else {
        out[place] = Out::cast_from(rows[at]);
    }
}
