//! Multifrontal factorization (Duff and Reid, 1983), on faer's ordering and supernodes.
//!
//! Each node of a tree gathers its own entries and its children's Schur complements in a dense
//! front, and eliminates its variables there. Small subtrees are independent, and run as one task
//! each. The top of the tree follows, and shares out the work within its large fronts.

mod analysis;
mod complements;
mod matching;
mod numeric;
mod sweep;
mod tree;

use std::ops::Range;

pub(crate) use analysis::Analysis;
pub(super) use numeric::{Method, Multifrontal};

use crate::{Context, Pool};

/// Runs `task` on each of `jobs`, with a context that keeps it on its own thread.
fn each_alone<J: Send>(cx: &Context, jobs: &mut [J], task: &(dyn Fn(&Context, &mut J) + Sync)) {
    let alone = Pool::new(1);
    cx.each(jobs, &|job| task(&Context { executor: &alone, ..*cx }, job));
}

/// Calls `fill` on runs of the columns of `out`, in parallel if it is large.
#[inline(always)]
fn in_runs(
    cx: &Context,
    out: &mut [f64],
    height: usize,
    fill: impl Fn(Range<usize>, &mut [f64]) + Sync,
) {
    match out.len() {
        0 => {}
        len @ ..16384 => fill(0..len / height, out),
        len => cx.split(out, height, len / 2, &|start, out| {
            fill(start / height..(start + out.len()) / height, out)
        }),
    }
}

#[inline(always)]
fn each_column(
    cx: &Context,
    out: &mut [f64],
    height: usize,
    fill: impl Fn(usize, &mut [f64]) + Sync,
) {
    in_runs(cx, out, height, |columns, out| {
        columns.zip(out.chunks_mut(height)).for_each(|(col, out)| fill(col, out))
    });
}
