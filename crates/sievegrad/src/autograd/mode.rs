//! Whether this thread records operations.

use std::cell::Cell;

thread_local!(static RECORDING: Cell<bool> = const { Cell::new(true) });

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
