//! Which rows each task of a product takes, and in what order.

use std::cmp::Reverse;
use std::ops::Range;

use crate::Context;
use crate::context::take_front;

/// Finishing a row costs about as much as this many entries.
const ROW_COST: usize = 3;

/// Kernels take up to this many rows side by side, so tasks and windows hold a multiple of it.
const GROUP: usize = 8;

/// The rows, longest first within windows of about `window_work` (the σ of Kreutzer et al.'s
/// SELL-C-σ). Rows of one length run side by side to their ends, and their loops stop
/// mispredicting; small windows keep their neighbours' cache lines.
pub(super) fn rows_by_length(offsets: &[u32], window_work: usize) -> Vec<u32> {
    let mut order: Vec<u32> = (0..(offsets.len() - 1) as u32).collect();
    let windows = (total_work(offsets) / window_work).clamp(1, order.len().div_ceil(16).max(1));
    for window in 0..windows {
        let length = |row: usize| offsets[row + 1] - offsets[row];
        order[rows_of(offsets, windows, window)].sort_by_key(|&row| Reverse(length(row as usize)));
    }
    order
}

pub(super) fn total_work(offsets: &[u32]) -> usize {
    work_before(offsets, offsets.len() - 1)
}

fn work_before(offsets: &[u32], row: usize) -> usize {
    offsets[row] as usize + ROW_COST * row
}

/// The `part`th of `parts` runs of rows with about equal work. Together they hold each row once.
pub(super) fn rows_of(offsets: &[u32], parts: usize, part: usize) -> Range<usize> {
    let rows = offsets.len() - 1;
    let boundary = |part: usize| {
        if part == parts {
            return rows;
        }
        let target = total_work(offsets) / parts * part;
        let (mut low, mut high) = (0, rows);
        while low < high {
            let middle = low.midpoint(high);
            if work_before(offsets, middle) < target {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low.next_multiple_of(GROUP).min(rows)
    };
    boundary(part)..boundary(part + 1)
}

type FillRows<'a, T> = dyn Fn(Range<usize>, &mut [T]) + Sync + 'a;

/// Calls `fill` on runs of rows in parallel, each with its part of `out`, where a row's part begins
/// at `start_of(row)`.
pub(crate) fn split_rows<T: Send>(
    cx: &Context,
    offsets: &[u32],
    work: usize,
    mut out: &mut [T],
    start_of: &dyn Fn(usize) -> usize,
    fill: &FillRows<T>,
) {
    let tasks = cx.tasks_for(work);
    let job = |task| {
        let rows = rows_of(offsets, tasks, task);
        (take_front(&mut out, start_of(rows.end) - start_of(rows.start)), rows)
    };
    cx.each(&mut (0..tasks).map(job).collect::<Vec<_>>(), &|(out, rows)| fill(rows.clone(), out));
}
