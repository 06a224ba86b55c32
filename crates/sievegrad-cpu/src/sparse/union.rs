//! The entries that either of two structures has.
//!
//! A step of a merge waits for the comparison before it, and the ends of rows mispredict. So a run of
//! rows is merged as two flat lists of keys, with no branches, in several places at once. That gives
//! only a tag per entry, and vectors make the rest from those.

use std::ops::Range;

use fearless_simd::Simd;

use super::schedule::rows_of;
use super::structure::{Rows, Structure, StructureError};
use crate::context::take_front;
use crate::simd::marks::{GROUP, Marks, store};
use crate::simd::with_simd;
use crate::{Context, List};

/// Entries per run. Their keys stay in L1.
const RUN: usize = 3072;
/// Independent merges, which fill each other's waits.
const STREAMS: usize = 3;
/// Keys written per row whether it has them or not, to spare a mispredicted loop.
const OVERRUN: usize = 16;

/// The result of [`union`].
pub struct Union {
    /// Every position of either.
    pub structure: Structure,
    /// For each of the two, the number that each of its entries has here. These rise.
    pub places: [List<u32>; 2],
    /// For each entry here: 1 if the first has it, plus 2 if the second does.
    pub tags: List<u8>,
}

/// One task's rows of both structures.
struct Part<'a> {
    offsets: [&'a [u32]; 2],
    /// From the first of those rows to the end of the structure.
    columns: [&'a [u32]; 2],
    tags: &'a mut [u8],
}

fn entries(offsets: &[u32]) -> Range<usize> {
    offsets[0] as usize..offsets[offsets.len() - 1] as usize
}

/// Merges two structures of one shape.
pub fn union(cx: &Context, both: [&Structure; 2]) -> Result<Union, StructureError> {
    let ([a, b], shape) = (both, both[0].shape());
    assert_eq!(shape, b.shape());
    let (offsets, mut scratch) = ([a.offsets()?, b.offsets()?], List::new(a.nnz() + b.nnz())?);
    let (tasks, mut room) = (cx.tasks_for(scratch.len() + 4 * shape[0]), &mut scratch[..]);
    let part = |task| {
        let rows = rows_of(offsets[usize::from(b.nnz() > a.nnz())], tasks, task);
        let offsets = offsets.map(|offsets| &offsets[rows.start..=rows.end]);
        let columns = [0, 1].map(|side| &both[side].columns()[entries(offsets[side]).start..]);
        Part {
            offsets,
            columns,
            tags: take_front(&mut room, entries(offsets[0]).len() + entries(offsets[1]).len()),
        }
    };
    let mut parts: Vec<_> = (0..tasks).map(part).collect();
    cx.each(&mut parts, &|part| {
        cx.isa.vectorize(
            #[inline(always)]
            || part.find_tags(),
        )
    });

    let nnz = parts.iter().map(|part| part.tags.len()).sum();
    Structure::check_count(nnz)?;
    let mut lists =
        [List::new(shape[0] + 1)?, List::new(nnz)?, List::new(a.nnz())?, List::new(b.nnz())?];
    let (mut later, mut before) = (lists.each_mut().map(|list| &mut list[..]), 0);
    take_front(&mut later[0], 1)[0] = 0;
    let job = |part: &Part| {
        let lens = [
            part.offsets[0].len() - 1,
            part.tags.len(),
            entries(part.offsets[0]).len(),
            entries(part.offsets[1]).len(),
        ];
        before += lens[1];
        (
            (before - lens[1]) as u32,
            [0, 1, 2, 3].map(|list| take_front(&mut later[list], lens[list])),
        )
    };
    cx.each(&mut parts.iter().map(job).zip(&parts).collect::<Vec<_>>(), &|((before, out), part)| {
        with_simd!(cx.isa, simd => simd.vectorize(#[inline(always)] || part.write(simd, *before, out)));
    });
    let tags = List::joined(&parts.iter().map(|part| &*part.tags).collect::<Vec<_>>())?;
    let [ends, columns, places @ ..] = lists;
    Ok(Union { structure: Structure::trusted(shape, Rows::Offsets(ends), columns), places, tags })
}

impl Part<'_> {
    #[inline(always)]
    fn find_tags(&mut self) {
        let (offsets, mut len) = (self.offsets, 0);
        let (mut rows, [mut a, mut b]) = (0..offsets[0].len() - 1, [Vec::new(), Vec::new()]);
        let before = |row: usize| offsets[0][row] as usize + offsets[1][row] as usize;
        while !rows.is_empty() {
            let mut count = 1;
            while 2 * count <= rows.len()
                && before(rows.start + 2 * count) - before(rows.start) <= RUN
            {
                count *= 2;
            }
            let [ours, theirs] = [0, 1].map(|side| {
                let bounds = &offsets[side][rows.start..=rows.start + count];
                (bounds, &self.columns[side][(bounds[0] - offsets[side][0]) as usize..])
            });
            len +=
                merge([fill_keys(&mut a, ours), fill_keys(&mut b, theirs)], &mut self.tags[len..]);
            rows.start += count;
        }
        self.tags = take_front(&mut self.tags, len);
    }

    /// Its share of the result, which has so many entries `before` it.
    #[inline(always)]
    fn write<S: Simd>(
        &self,
        simd: S,
        before: u32,
        [ends, columns, a_places, b_places]: &mut [&mut [u32]; 4],
    ) {
        let (mut i, mut j) = (0, 0);
        for at in (0..columns.len()).step_by(GROUP) {
            let (ours, theirs) =
                (Marks::new(simd, &self.tags[at..], 1), Marks::new(simd, &self.tags[at..], 2));
            let (a, b) = (ours.spread(&self.columns[0][i..]), theirs.spread(&self.columns[1][j..]));
            store(std::array::from_fn(|n| a[n] | b[n]), &mut columns[at..]);
            store(ours.places(before + at as u32), &mut a_places[i..]);
            store(theirs.places(before + at as u32), &mut b_places[j..]);
            (i, j) = (i + ours.count(), j + theirs.count());
        }
        let reached = |places: &[u32], count: u32| {
            places.get((count as usize).wrapping_sub(1)).map_or(before, |last| last + 1)
        };
        let [a, b] = self.offsets;
        for ((end, a_end), b_end) in ends.iter_mut().zip(&a[1..]).zip(&b[1..]) {
            *end = reached(a_places, a_end - a[0]).max(reached(b_places, b_end - b[0]));
        }
    }
}

/// Each entry of the rows within `bounds`, which `columns` starts with, as its row above its column.
#[inline(always)]
fn fill_keys<'k>(keys: &'k mut Vec<u64>, (bounds, columns): (&[u32], &[u32])) -> &'k [u64] {
    let Range { start: first, end: last } = entries(bounds);
    keys.resize(keys.len().max(last - first + OVERRUN), 0);
    let keys = &mut keys[..];
    for (row, pair) in bounds.windows(2).enumerate() {
        let (mut at, end) = (pair[0] as usize - first, pair[1] as usize - first);
        let key = |column: u32| (row as u64) << 32 | u64::from(column);
        loop {
            match (keys[at..].first_chunk_mut::<OVERRUN>(), columns[at..].first_chunk::<OVERRUN>())
            {
                (Some(keys), Some(columns)) => *keys = std::array::from_fn(|n| key(columns[n])),
                _ => (at..end).for_each(|at| keys[at] = key(columns[at])),
            }
            at += OVERRUN;
            if at >= end {
                break;
            }
        }
    }
    &keys[..last - first]
}

/// One of the merges: what is left of both lists, and room for that many tags.
struct Stream<'a> {
    keys: [&'a [u64]; 2],
    tags: &'a mut [u8],
}

/// Writes the tags of the merged `keys`, and counts them.
#[inline(always)]
fn merge(mut keys: [&[u64]; 2], tags: &mut [u8]) -> usize {
    let (longer, mut room) = (keys[usize::from(keys[1].len() > keys[0].len())], &mut *tags);
    let mut streams: [_; STREAMS] = std::array::from_fn(|n| {
        let next = longer.get(longer.len() * (n + 1) / STREAMS);
        let own = keys.each_mut().map(|keys| {
            keys.split_off(..next.map_or(keys.len(), |next| keys.partition_point(|key| key < next)))
                .unwrap_or_default()
        });
        Stream { keys: own, tags: take_front(&mut room, own[0].len() + own[1].len()) }
    });
    let rooms = streams.each_ref().map(|stream| stream.tags.len());
    advance(&mut streams);
    let unused = streams.map(|mut stream| {
        advance(std::array::from_mut(&mut stream));
        let [ours, theirs] = stream.keys.map(<[u64]>::len);
        take_front(&mut stream.tags, ours + theirs).fill(if ours > 0 { 1 } else { 2 });
        stream.tags.len()
    });
    let (mut start, mut len) = (0, 0);
    for (room, unused) in rooms.into_iter().zip(unused) {
        tags.copy_within(start..start + room - unused, len);
        (start, len) = (start + room, len + room - unused);
    }
    len
}

/// Steps the `streams` together until one has run out of a list.
#[inline(always)]
fn advance<const N: usize>(streams: &mut [Stream; N]) {
    while let Some(steps @ 1..) =
        streams.iter().flat_map(|stream| stream.keys.map(<[u64]>::len)).min()
    {
        let mut heads = streams.each_ref().map(|stream| stream.keys.map(<[u64]>::as_ptr));
        let tags =
            streams.each_mut().map(|stream| take_front(&mut stream.tags, steps).as_mut_ptr());
        for step in 0..steps {
            for n in 0..N {
                // SAFETY: each list has at least `steps` keys, and a step moves on by at most one.
                unsafe {
                    let (ours, theirs) = (*heads[n][0], *heads[n][1]);
                    let takes = [usize::from(ours <= theirs), usize::from(theirs <= ours)];
                    tags[n].add(step).write((takes[0] + 2 * takes[1]) as u8);
                    heads[n] = [heads[n][0].add(takes[0]), heads[n][1].add(takes[1])];
                }
            }
        }
        for (keys, head) in
            streams.iter_mut().flat_map(|stream| &mut stream.keys).zip(heads.as_flattened())
        {
            *keys = &keys[(head.addr() - keys.as_ptr().addr()) / size_of::<u64>()..];
        }
    }
}
