//! Multifrontal factorization (Duff and Reid, 1983), on faer's ordering and supernodes.
//!
//! Each node of a tree gathers its own entries and its children's Schur complements in a dense
//! front, and eliminates its variables there. Small subtrees are independent, and run as one task
//! each. The top of the tree follows, and shares out the work within its large fronts.

mod analysis;
mod matching;
mod numeric;
mod sweep;
mod tree;

pub(crate) use analysis::Analysis;
pub(super) use numeric::{Method, Multifrontal};

use crate::{Context, Pool};

/// Runs `task` on each of `jobs`, with a context that keeps it on its own thread.
fn each_alone<J: Send>(cx: &Context, jobs: &mut [J], task: &(dyn Fn(&Context, &mut J) + Sync)) {
    let alone = Pool::new(1);
    cx.each(jobs, &|job| task(&Context { executor: &alone, ..*cx }, job));
}
