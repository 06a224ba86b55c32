//! Puts in-range positions in row-major order, by a parallel radix sort.
//!
//! One pass on the highest bits deals the positions into buckets that fit the cache, and each
//! bucket is then sorted from its lowest digit up. Time and memory do not depend on the shape.

use std::ops::{BitOr, Range, Shl, Shr};

use bytemuck::Pod;

use super::structure::{Rows, Structure, compress};
use crate::context::{Destination, share, take_front};
use crate::{Context, List, OutOfMemory};

const BUCKET_LEN: usize = 2048;
const MOST_DIGIT_BITS: u32 = 11;
/// Shorter buckets are sorted by comparison.
const RADIX_FROM: usize = 96;

/// How the positions given to a [`Structure`] became its entries.
#[derive(Debug, PartialEq)]
pub enum Arrangement {
    /// They were its entries already.
    Unchanged,
    /// They were sorted. For each entry, the number of the position that it came from.
    Sorted(List<u32>),
    /// Some were repeats. For each position, the number of the entry that it joined.
    Merged(List<u32>),
}

pub(super) fn arrange(
    cx: &Context,
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
) -> Result<(Structure, Arrangement), OutOfMemory> {
    let Sorted { lists: [mut rows, mut columns, sources], has_repeats } =
        Sort::new(shape, rows, columns, false).run(cx)?;
    if !has_repeats {
        return Ok((
            Structure::trusted(shape, Rows::PerEntry(rows), columns),
            Arrangement::Sorted(sources),
        ));
    }
    let (mut joined, rows, columns) = (List::new(sources.len())?, &mut rows[..], &mut columns[..]);
    let (entry_of, mut last, mut position) = (&mut joined[..], 0, (rows[0], columns[0]));
    for (at, &source) in sources.iter().enumerate() {
        last += usize::from(std::mem::replace(&mut position, (rows[at], columns[at])) != position);
        (rows[last], columns[last]) = position;
        entry_of[source as usize] = last as u32;
    }
    let (rows, columns) = (List::joined(&[&rows[..=last]])?, List::joined(&[&columns[..=last]])?);
    Ok((Structure::trusted(shape, Rows::PerEntry(rows), columns), Arrangement::Merged(joined)))
}

/// Sorts unique positions whose `columns` never fall, and gives the source of each entry.
pub(super) fn transpose(
    cx: &Context,
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
) -> Result<(Structure, List<u32>), OutOfMemory> {
    let [rows, columns, sources] = Sort::new(shape, rows, columns, true).run(cx)?.lists;
    let rows = match Structure::dwarfs(shape[0], rows.len()) {
        true => Rows::PerEntry(rows),
        false => Rows::Offsets(compress(shape[0], &rows)?),
    };
    Ok((Structure::trusted(shape, rows, columns), sources))
}

struct Sorted {
    /// Each position's row, column and original number.
    lists: [List<u32>; 3],
    has_repeats: bool,
}

/// What is sorted: the key's bits below those that choose the bucket, then the position's number.
trait Item:
    Pod
    + Ord
    + Send
    + Sync
    + From<u64>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
    + BitOr<Output = Self>
{
    fn low(self) -> u64;
}

impl Item for u64 {
    fn low(self) -> u64 {
        self
    }
}

impl Item for u128 {
    fn low(self) -> u64 {
        self as u64
    }
}

fn bits_for(count: usize) -> u32 {
    usize::BITS - count.saturating_sub(1).leading_zeros()
}

fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// A position's key is its row, then `column_bits` of column.
#[derive(Clone, Copy)]
struct Sort<'a> {
    rows: &'a [u32],
    columns: &'a [u32],
    column_bits: u32,
    number_bits: u32,
    /// The key's bits from here up choose the bucket.
    bucket_shift: u32,
    buckets: usize,
    /// The key's bits below this are in order already.
    ordered_bits: u32,
}

impl<'a> Sort<'a> {
    fn new(
        shape: [usize; 2],
        rows: &'a [u32],
        columns: &'a [u32],
        columns_are_in_order: bool,
    ) -> Self {
        let [row_bits, column_bits] = shape.map(bits_for);
        let ordered_bits = if columns_are_in_order { column_bits } else { 0 };
        let key_bits = row_bits + column_bits;
        let bucket_bits =
            bits_for(rows.len() / BUCKET_LEN).min(MOST_DIGIT_BITS).min(key_bits - ordered_bits);
        let (number_bits, bucket_shift) = (bits_for(rows.len()), key_bits - bucket_bits);
        Self {
            rows,
            columns,
            column_bits,
            number_bits,
            bucket_shift,
            buckets: 1 << bucket_bits,
            ordered_bits,
        }
    }

    fn run(self, cx: &Context) -> Result<Sorted, OutOfMemory> {
        match self.bucket_shift + self.number_bits {
            ..=64 => self.run_as::<u64>(cx),
            _ => self.run_as::<u128>(cx),
        }
    }

    /// The bucket, and the rest of the key, of each of these positions.
    fn keys(self, numbers: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        let rest = low_bits(self.bucket_shift);
        self.rows[numbers.clone()].iter().zip(&self.columns[numbers]).map(move |(&row, &column)| {
            let key = u64::from(row) << self.column_bits | u64::from(column);
            (key.unbounded_shr(self.bucket_shift) as usize, key & rest)
        })
    }

    /// The items bucket by bucket, each in their original order, and where each bucket starts.
    fn deal<I: Item>(
        self,
        cx: &Context,
        tasks: usize,
    ) -> Result<(List<I>, Vec<usize>), OutOfMemory> {
        let len = self.rows.len();
        let mut hands: Vec<_> =
            (0..tasks).map(|task| (share(len, tasks, task), vec![0usize; self.buckets])).collect();
        cx.each(&mut hands, &|(numbers, counts)| {
            self.keys(numbers.clone()).for_each(|(bucket, _)| counts[bucket] += 1)
        });
        let (mut starts, mut total) = (vec![0], 0);
        for bucket in 0..self.buckets {
            for (_, counts) in &mut hands {
                total += std::mem::replace(&mut counts[bucket], total);
            }
            starts.push(total);
        }
        let mut items = List::<I>::new(len)?;
        let out = Destination::new(&mut items);
        cx.each(&mut hands, &|(numbers, next)| {
            let (this, next) = (self, &mut next[..]);
            for ((bucket, rest), number) in this.keys(numbers.clone()).zip(numbers.clone()) {
                // SAFETY: the counts gave each task its own run in each bucket, of just this length.
                unsafe {
                    out.at(next[bucket])
                        .write(I::from(rest) << this.number_bits | I::from(number as u64))
                };
                next[bucket] += 1;
            }
        });
        Ok((items, starts))
    }

    fn run_as<I: Item>(self, cx: &Context) -> Result<Sorted, OutOfMemory> {
        let len = self.rows.len();
        let tasks = cx.tasks_for(4 * len);
        let (mut items, starts) = self.deal::<I>(cx, tasks)?;
        let mut lists = [List::new(len)?, List::new(len)?, List::new(len)?];
        let (mut unsorted, mut unwritten) =
            (&mut items[..], lists.each_mut().map(|list| &mut list[..]));
        let mut jobs = Vec::new();
        for part in (0..tasks).map(|task| share(len, tasks, task)) {
            let [first, end] =
                [part.start, part.end].map(|at| starts.partition_point(|&start| start < at));
            let longest =
                (first..end).map(|bucket| starts[bucket + 1] - starts[bucket]).max().unwrap_or(0);
            let count = starts[end] - starts[first];
            let out = unwritten.each_mut().map(|list| take_front(list, count));
            jobs.push((
                first..end,
                take_front(&mut unsorted, count),
                List::<I>::new(longest)?,
                out,
                false,
            ));
        }
        cx.each(&mut jobs, &|(buckets, items, spare, out, has_repeats)| {
            let mut rows_suffice =
                self.ordered_bits < self.column_bits && self.column_bits < self.bucket_shift;
            for bucket in buckets {
                let count = starts[bucket + 1] - starts[bucket];
                let sorted = self.sort_bucket(
                    take_front(items, count),
                    &mut spare[..count],
                    &mut rows_suffice,
                );
                let out = out.each_mut().map(|list| take_front(list, count));
                *has_repeats |= cx.isa.vectorize(
                    #[inline(always)]
                    || self.unpack(bucket, sorted, out),
                );
            }
        });
        let has_repeats = jobs.into_iter().any(|job| job.4);
        Ok(Sorted { lists, has_repeats })
    }

    /// In a file that goes by columns, each row's entries are in order already. So for as long as
    /// sorting by rows alone has sufficed, it is tried first.
    fn sort_bucket<'b, I: Item>(
        self,
        items: &'b mut [I],
        spare: &'b mut [I],
        rows_suffice: &mut bool,
    ) -> &'b [I] {
        if items.len() < RADIX_FROM || items.is_sorted() {
            items.sort_unstable();
            return items;
        }
        let mut lists = [items, spare];
        if *rows_suffice {
            lists = self.sort_from(self.column_bits, lists);
            *rows_suffice = lists[0].is_sorted();
        }
        let [sorted, _] =
            if *rows_suffice { lists } else { self.sort_from(self.ordered_bits, lists) };
        sorted
    }

    /// Sorts the first list by the key's bits from `lowest` up. The second is spare, in and out.
    fn sort_from<I: Item>(
        self,
        lowest: u32,
        [mut items, mut spare]: [&mut [I]; 2],
    ) -> [&mut [I]; 2] {
        let bits = self.bucket_shift - lowest;
        let passes = bits.div_ceil(items.len().ilog2().min(MOST_DIGIT_BITS));
        let digit_bits = bits.div_ceil(passes.max(1));
        let (mut next, mask) =
            ([0u32; 1 << MOST_DIGIT_BITS], low_bits(digit_bits) as usize % (1 << MOST_DIGIT_BITS));
        for pass in 0..passes {
            let shift = self.number_bits + lowest + pass * digit_bits;
            let digit = |item: I| (item >> shift).low() as usize & mask;
            next[..=mask].fill(0);
            items.iter().for_each(|&item| next[digit(item)] += 1);
            next[..=mask]
                .iter_mut()
                .fold(0, |total, count| total + std::mem::replace(count, total));
            for &item in &*items {
                let place = &mut next[digit(item)];
                spare[*place as usize] = item;
                *place += 1;
            }
            (items, spare) = (spare, items);
        }
        [items, spare]
    }

    /// Writes a sorted bucket out, and says whether it holds a position twice.
    #[inline(always)]
    fn unpack<I: Item>(
        self,
        bucket: usize,
        items: &[I],
        [rows, columns, numbers]: [&mut [u32]; 3],
    ) -> bool {
        let high = (bucket as u64).unbounded_shl(self.bucket_shift);
        let rest = |item: I| (item >> self.number_bits).low();
        for (((&item, row), column), number) in items.iter().zip(rows).zip(columns).zip(numbers) {
            let key = high | rest(item);
            (*row, *column) =
                ((key >> self.column_bits) as u32, (key & low_bits(self.column_bits)) as u32);
            *number = (item.low() & low_bits(self.number_bits)) as u32;
        }
        items.windows(2).fold(false, |found, pair| found | (rest(pair[0]) == rest(pair[1])))
    }
}
