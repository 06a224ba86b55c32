//! The random state that a checkpointed function draws on, kept so that it draws the same again.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

pub(super) type Tape = Vec<Arc<dyn Any + Send + Sync>>;

enum Run {
    First(Tape),
    Again(std::vec::IntoIter<Arc<dyn Any + Send + Sync>>),
}

// The checkpoints that this thread is inside, outermost first.
thread_local!(static RUNS: RefCell<Vec<Run>> = const { RefCell::new(Vec::new()) });

/// What `state` was at this point the first time, if a checkpoint is being recomputed.
pub(crate) fn replayed<T: Clone + Send + Sync + 'static>(state: &T) -> Option<T> {
    RUNS.with_borrow_mut(|runs| {
        let innermost_replay = runs.iter().rposition(|run| matches!(run, Run::Again(_)));
        let mut earlier: Option<T> = None;
        for run in &mut runs[innermost_replay.unwrap_or(0)..] {
            match run {
                Run::Again(tape) => {
                    earlier = tape.next().and_then(|kept| kept.downcast_ref().cloned())
                }
                Run::First(tape) => tape.push(Arc::new(earlier.as_ref().unwrap_or(state).clone())),
            }
        }
        earlier
    })
}

/// Runs `compute` again from `tape`, or for the first time, and then gives its tape.
pub(super) fn with_tape<R>(tape: Option<Tape>, compute: impl FnOnce() -> R) -> (R, Tape) {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            RUNS.with_borrow_mut(Vec::pop);
        }
    }
    RUNS.with_borrow_mut(|runs| {
        runs.push(tape.map_or(Run::First(Vec::new()), |tape| Run::Again(tape.into_iter())))
    });
    let _leave = Leave;
    let result = compute();
    RUNS.with_borrow_mut(|runs| match runs.last_mut() {
        Some(Run::First(tape)) => (result, std::mem::take(tape)),
        _ => (result, Vec::new()),
    })
}
