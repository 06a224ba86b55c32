//! Whether this thread records operations, and whether numbers have left its graph.

use std::cell::Cell;

thread_local!(static RECORDING: Cell<bool> = const { Cell::new(true) });
thread_local!(static READINGS: Cell<u64> = const { Cell::new(0) });

/// Whether operations on this thread are recorded for differentiation.
pub fn is_grad_enabled() -> bool {
    RECORDING.get()
}

/// Turns recording on or off for this thread, and returns what it was. Prefer [`no_grad`].
pub fn set_grad_enabled(enabled: bool) -> bool {
    RECORDING.replace(enabled)
}

/// Runs `compute` without recording, as for evaluation.
pub fn no_grad<R>(compute: impl FnOnce() -> R) -> R {
    with_recording(false, compute)
}

pub(super) fn with_recording<R>(enabled: bool, compute: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            set_grad_enabled(self.0);
        }
    }
    let _restore = Restore(set_grad_enabled(enabled));
    compute()
}

/// Notes that a float tensor's elements were read out, where no gradient can follow them.
pub(crate) fn note_reading() {
    READINGS.set(READINGS.get() + 1);
}

/// What `compute` gives, and whether it read any float tensor's elements out.
pub(super) fn watching_for_readings<R>(compute: impl FnOnce() -> R) -> (R, bool) {
    let before = READINGS.get();
    (compute(), READINGS.get() != before)
}
