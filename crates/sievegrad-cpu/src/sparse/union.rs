//! The entries that either of two structures has.

use std::ops::Range;

use super::schedule::rows_of;
use super::structure::{Rows, Structure, StructureError, entries_of};
use crate::context::take_front;
use crate::{Context, List};

/// The result of [`union`].
pub struct Union {
    /// Every position of either.
    pub structure: Structure,
    /// For each of the two, the number that each of its entries has here. These rise.
    pub places: [List<u32>; 2],
}

/// A run of rows, merged as if nothing came before it.
struct Part<'a> {
    rows: Range<usize>,
    ends: &'a mut [u32],
    places: [&'a mut [u32]; 2],
    columns: &'a mut [u32],
    len: usize,
}

/// Merges two structures of one shape, row by row.
pub fn union(cx: &Context, both: [&Structure; 2]) -> Result<Union, StructureError> {
    let ([a, b], shape) = (both, both[0].shape());
    assert_eq!(shape, b.shape());
    let offsets = [a.offsets()?, b.offsets()?];
    let (mut ends, mut merged) = (List::new(shape[0] + 1)?, List::new(a.nnz() + b.nnz())?);
    let mut places = [List::new(a.nnz())?, List::new(b.nnz())?];
    ends[0] = 0;

    let tasks = cx.tasks_for(2 * merged.len() + 4 * shape[0]);
    let (mut later_ends, mut later_columns) = (&mut ends[1..], &mut merged[..]);
    let mut later_places = places.each_mut().map(|list| &mut list[..]);
    let part = |task| {
        let rows = rows_of(offsets[usize::from(b.nnz() > a.nnz())], tasks, task);
        let counts = offsets.map(|offsets| (offsets[rows.end] - offsets[rows.start]) as usize);
        Part {
            ends: take_front(&mut later_ends, rows.len()),
            places: [0, 1].map(|side| take_front(&mut later_places[side], counts[side])),
            columns: take_front(&mut later_columns, counts[0] + counts[1]),
            rows,
            len: 0,
        }
    };
    let mut parts: Vec<_> = (0..tasks).map(part).collect();
    cx.each(&mut parts, &|part| part.merge(offsets, both.map(Structure::columns)));

    let nnz = parts.iter().map(|part| part.len).sum();
    Structure::check_count(nnz)?;
    let mut columns = List::new(nnz)?;
    let (mut later, mut before) = (&mut columns[..], 0);
    let placed = parts.into_iter().map(|part| {
        before += part.len;
        ((before - part.len) as u32, take_front(&mut later, part.len), part)
    });
    cx.each(&mut placed.collect::<Vec<_>>(), &|(before, columns, part)| {
        columns.copy_from_slice(&part.columns[..part.len]);
        let ([ours, theirs], before) = (&mut part.places, *before);
        for numbers in [&mut part.ends, ours, theirs] {
            numbers.iter_mut().for_each(|number| *number += before);
        }
    });
    Ok(Union { structure: Structure::trusted(shape, Rows::Offsets(ends), columns), places })
}

impl Part<'_> {
    fn merge(&mut self, offsets: [&[u32]; 2], columns: [&[u32]; 2]) {
        let firsts = offsets.map(|offsets| offsets[self.rows.start] as usize);
        let [a, b] = [0, 1].map(|side| &columns[side][firsts[side]..][..self.places[side].len()]);
        let ([a_places, b_places], out) = (&mut self.places, &mut *self.columns);
        let (a_places, b_places) = (&mut a_places[..a.len()], &mut b_places[..b.len()]);
        let (mut i, mut j, mut len) = (0, 0, 0);
        for (row, end) in self.rows.clone().zip(&mut *self.ends) {
            let [a_end, b_end] =
                [0, 1].map(|side| entries_of(offsets[side], row).end - firsts[side]);
            let (a, b) = (&a[..a_end], &b[..b_end]);
            // Nothing here branches on the columns: a place that is not due yet is written again.
            while i < a.len() && j < b.len() {
                let (ours, theirs) = (a[i], b[j]);
                (out[len], a_places[i], b_places[j]) = (ours.min(theirs), len as u32, len as u32);
                (i, j, len) =
                    (i + usize::from(ours <= theirs), j + usize::from(theirs <= ours), len + 1);
            }
            while i < a.len() {
                (out[len], a_places[i]) = (a[i], len as u32);
                (i, len) = (i + 1, len + 1);
            }
            while j < b.len() {
                (out[len], b_places[j]) = (b[j], len as u32);
                (j, len) = (j + 1, len + 1);
            }
            *end = len as u32;
        }
        self.len = len;
    }
}
