//! Positions as a list per axis, and ordering them in O(nnz) whatever their rank and shape.

use sievegrad_cpu::{Arrangement, Context, List, Structure};

use super::cache::Identity;
use crate::Result;

/// The sorted, unique entries of a tensor that is not a matrix.
pub(crate) struct Coordinates {
    pub lists: Vec<List<u32>>,
    pub identity: Identity,
}

/// A number below `bound` for each position. They are in the positions' row-major order, and equal
/// only where those are.
pub(crate) struct Keys {
    pub keys: List<u32>,
    pub bound: usize,
}

impl Keys {
    /// Each position's place in the flattened shape, for as long as that fits.
    fn flattening(sizes: &[usize], lists: &[&[u32]], len: usize) -> Result<Self> {
        let mut all = Self { keys: List::filled(len, 0)?, bound: 1 };
        for (&size, list) in sizes.iter().zip(lists) {
            if all.bound * size <= Structure::LIMIT {
                all.keys
                    .iter_mut()
                    .zip(*list)
                    .for_each(|(key, &place)| *key = *key * size as u32 + place);
                all.bound *= size;
            } else {
                all = Self::of_pairs([all.bound, size], all.keys, List::joined(&[list])?)?;
            }
        }
        Ok(all)
    }

    /// Keys with a bound that is not far above `len`. They are the places in the flattened shape
    /// if that is so small.
    pub fn compact(sizes: &[usize], lists: &[&[u32]], len: usize) -> Result<Self> {
        let all = Self::flattening(sizes, lists, len)?;
        if Structure::dwarfs(all.bound, len) { all.ranked() } else { Ok(all) }
    }

    /// Each position's place in the flattened shape, which must be within the limit.
    pub fn flat(sizes: &[usize], lists: &[&[u32]], len: usize) -> Result<Self> {
        Structure::check_count(
            sizes.iter().fold(1, |count, &size| usize::saturating_mul(count, size)),
        )?;
        Self::flattening(sizes, lists, len)
    }

    /// Keys that leave no number out.
    pub fn ranks(sizes: &[usize], lists: &[&[u32]], len: usize) -> Result<Self> {
        Self::flattening(sizes, lists, len)?.ranked()
    }

    fn ranked(self) -> Result<Self> {
        Self::of_pairs([1, self.bound], List::filled(self.keys.len(), 0)?, self.keys)
    }

    fn of_pairs(shape: [usize; 2], rows: List<u32>, columns: List<u32>) -> Result<Self> {
        let (structure, arrangement) =
            Structure::from_coordinates(&Context::default(), shape, rows, columns)?;
        let bound = structure.nnz();
        let keys = match arrangement {
            Arrangement::Merged(entries) => entries,
            Arrangement::Unchanged => List::collect(0..bound as u32)?,
            Arrangement::Sorted(sources) => {
                let mut keys = List::new(bound)?;
                sources.iter().zip(0..).for_each(|(&source, entry)| keys[source as usize] = entry);
                keys
            }
        };
        Ok(Self { keys, bound })
    }

    /// For each number below the bound, what `list` holds at the positions with that key.
    pub fn representatives(&self, list: &[u32]) -> Result<List<u32>> {
        let mut found = List::filled(self.bound, 0)?;
        let slots = &mut found[..];
        self.keys.iter().zip(list).for_each(|(&key, &place)| slots[key as usize] = place);
        Ok(found)
    }

    /// A matrix with an entry per position, in the row of its key and the column of its number.
    pub fn grouped(self) -> Result<(Structure, Arrangement)> {
        let (shape, numbers) =
            ([self.bound, self.keys.len()], List::collect(0..self.keys.len() as u32)?);
        Ok(Structure::from_coordinates(&Context::default(), shape, self.keys, numbers)?)
    }
}

/// The lists of two sets of positions, each pair end to end.
pub(crate) fn end_to_end(ours: &[&[u32]], theirs: &[&[u32]]) -> Result<Vec<List<u32>>> {
    ours.iter().zip(theirs).map(|(ours, theirs)| Ok(List::joined(&[ours, theirs])?)).collect()
}

pub(crate) fn borrowed(lists: &[List<u32>]) -> Vec<&[u32]> {
    lists.iter().map(|list| &list[..]).collect()
}

/// What `list` holds at each of `numbers`.
pub(crate) fn picked(list: &[u32], numbers: &[u32]) -> Result<List<u32>> {
    let mut out = List::new(numbers.len())?;
    sievegrad_cpu::gather(
        &Context::default(),
        &sievegrad_cpu::Rows::Narrow(numbers),
        list,
        [1, list.len(), 1],
        &mut out,
    );
    Ok(out)
}

/// Every pair of equal positions from two sets, as a list of numbers in each. They come in the
/// order of the first set, and then of the second.
pub(crate) fn join(
    sizes: &[usize],
    sets: [&[&[u32]]; 2],
    lens: [usize; 2],
) -> Result<[List<u32>; 2]> {
    Structure::check_count(lens[0] + lens[1])?;
    let all = Keys::compact(sizes, &borrowed(&end_to_end(sets[0], sets[1])?), lens[0] + lens[1])?;
    let (ours, theirs) = all.keys.split_at(lens[0]);
    let (groups, _) = Keys { keys: List::joined(&[theirs])?, bound: all.bound }.grouped()?;
    groups.offsets()?;
    let [ours, entries] = entries_of_rows(&groups, ours)?;
    Ok([ours, picked(groups.columns(), &entries)?])
}

/// For each entry in each of `rows`: which of those it is in, and its number. They are counted first.
pub(crate) fn entries_of_rows(structure: &Structure, rows: &[u32]) -> Result<[List<u32>; 2]> {
    let runs = || rows.iter().map(|&row| structure.entries_in(row as usize));
    let count = runs().map(|run| run.len()).sum();
    Structure::check_count(count)?;
    let mut lists = [List::new(count)?, List::new(count)?];
    let ([owners, entries], mut len) = (lists.each_mut().map(|list| &mut list[..]), 0);
    for (run, number) in runs().zip(0..) {
        for entry in run {
            (owners[len], entries[len], len) = (number, entry as u32, len + 1);
        }
    }
    Ok(lists)
}

/// The numbers below `len` that are `wanted`.
pub(crate) fn numbers_where(len: usize, wanted: impl Fn(usize) -> bool) -> Result<List<u32>> {
    let (mut list, mut count) = (List::new(len)?, 0);
    let numbers = &mut list[..];
    for number in 0..len {
        numbers[count] = number as u32;
        count += usize::from(wanted(number));
    }
    Ok(List::joined(&[&numbers[..count]])?)
}
