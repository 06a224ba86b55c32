//! Puts in-range positions in row-major order.

use super::structure::{Rows, Structure};
use crate::context::{Destination, share};
use crate::{Context, OutOfMemory, zeroed_vec};

/// How the positions given to a [`Structure`] became its entries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Arrangement {
    /// They were its entries already.
    Unchanged,
    /// They were sorted. For each entry, the number of the position that it came from.
    Sorted(Vec<u32>),
    /// Some were repeats. For each position, the number of the entry that it joined.
    Merged(Vec<u32>),
}

pub(super) fn arrange(
    cx: &Context,
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
) -> Result<(Structure, Arrangement), OutOfMemory> {
    let (sorted, sources) = by_position(cx, shape, rows, columns)?;
    let sorted_columns = sorted.columns();
    let repeats_the_last = |entry: usize| {
        entry > 0
            && sorted_columns[entry] == sorted_columns[entry - 1]
            && rows[sources[entry] as usize] == rows[sources[entry - 1] as usize]
    };
    if !(0..sources.len()).any(repeats_the_last) {
        return Ok((sorted, Arrangement::Sorted(sources)));
    }
    let mut joined = zeroed_vec(sources.len())?;
    let (mut unique_rows, mut unique_columns) = (Vec::new(), Vec::new());
    for (entry, &source) in sources.iter().enumerate() {
        if !repeats_the_last(entry) {
            unique_rows.push(rows[source as usize]);
            unique_columns.push(sorted_columns[entry]);
        }
        joined[source as usize] = unique_rows.len() as u32 - 1;
    }
    let merged = Structure::trusted(shape, Rows::PerEntry(unique_rows), unique_columns);
    Ok((merged, Arrangement::Merged(joined)))
}

/// A stable sort that keeps repeats, with the source of each entry.
pub(super) fn by_position(
    cx: &Context,
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
) -> Result<(Structure, Vec<u32>), OutOfMemory> {
    let nnz = rows.len();
    let (mut sorted_columns, mut sources) = (zeroed_vec(nnz)?, zeroed_vec(nnz)?);

    // Counting costs a word per row, which a few entries in a huge shape must not pay.
    if shape[0] / 8 > nnz {
        sources.iter_mut().zip(0..).for_each(|(source, number)| *source = number);
        sources.sort_by_key(|&source: &u32| (rows[source as usize], columns[source as usize]));
        let sorted = |indices: &[u32]| sources.iter().map(|&at| indices[at as usize]).collect();
        let structure = Structure::trusted(shape, Rows::PerEntry(sorted(rows)), sorted(columns));
        return Ok((structure, sources));
    }

    let offsets = count_rows(shape[0], rows)?;
    let mut next = offsets.clone();
    for (source, (&row, &column)) in rows.iter().zip(columns).enumerate() {
        let entry = &mut next[row as usize];
        sorted_columns[*entry as usize] = column;
        sources[*entry as usize] = source as u32;
        *entry += 1;
    }
    // A transpose's columns arrive in order.
    if !columns.is_sorted() {
        sort_each_row(cx, &offsets, &mut sorted_columns, &mut sources);
    }
    Ok((Structure::trusted(shape, Rows::Offsets(offsets), sorted_columns), sources))
}

/// CSR offsets for entries in these rows.
pub(super) fn count_rows(rows: usize, entry_rows: &[u32]) -> Result<Vec<u32>, OutOfMemory> {
    let mut offsets: Vec<u32> = zeroed_vec(rows + 1)?;
    for &row in entry_rows {
        offsets[row as usize + 1] += 1;
    }
    let mut total = 0;
    for offset in &mut offsets {
        total += *offset;
        *offset = total;
    }
    Ok(offsets)
}

fn sort_each_row(cx: &Context, offsets: &[u32], columns: &mut [u32], sources: &mut [u32]) {
    let nnz = columns.len();
    let tasks = cx.tasks_for(4 * nnz);
    let (columns, sources) = (Destination::new(columns), Destination::new(sources));
    cx.run(tasks, &|task| {
        let entries = share(nnz, tasks, task);
        let row_at = |entry| offsets.partition_point(|&offset| (offset as usize) < entry);
        let mut keys = Vec::new();
        for row in row_at(entries.start)..row_at(entries.end) {
            let (start, len) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
            // SAFETY: a row belongs to the one task whose share holds its first entry.
            let [columns, sources] = [columns, sources]
                .map(|all| unsafe { std::slice::from_raw_parts_mut(all.at(start), len) });
            if !columns.is_sorted() {
                keys.clear();
                keys.extend(
                    columns.iter().zip(&*sources).map(|(&c, &s)| u64::from(c) << 32 | u64::from(s)),
                );
                keys.sort_unstable();
                for (entry, key) in keys.iter().enumerate() {
                    (columns[entry], sources[entry]) = ((key >> 32) as u32, *key as u32);
                }
            }
        }
    });
}
