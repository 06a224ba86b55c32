//! The executor seam: kernels ask for "these n tasks" and do not know whose threads run them.

mod pool;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

pub use pool::Pool;

/// Runs a kernel's tasks. Implement it to put kernels on a thread pool of your own.
///
/// # Safety
///
/// [`run`](Executor::run) must call `task` exactly once with each index below `tasks`, and with
/// no other. Tasks write to memory that only their index entitles them to.
pub unsafe trait Executor: Send + Sync {
    /// How many tasks can run at once.
    fn threads(&self) -> usize;

    /// Runs the tasks in any order, and returns when all have finished.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

static INSTALLED: RwLock<Option<Arc<dyn Executor>>> = RwLock::new(None);

/// The installed executor's thread count, or 0 before there is one. It spares small ops the lock.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// Runs all later kernels on `executor`.
pub fn set_executor(executor: Arc<dyn Executor>) {
    let mut installed = INSTALLED.write().unwrap_or_else(PoisonError::into_inner);
    THREADS.store(executor.threads().max(1), Relaxed);
    *installed = Some(executor);
}

/// Runs all later kernels on a [`Pool`] of `threads`, the caller included.
pub fn set_num_threads(threads: usize) {
    set_executor(Arc::new(Pool::new(threads)));
}

/// How many threads kernels use: at first `SIEVEGRAD_NUM_THREADS`, or one per core.
pub fn num_threads() -> usize {
    match THREADS.load(Relaxed) {
        0 => installed().threads(),
        threads => threads,
    }
}

fn installed() -> Arc<dyn Executor> {
    if let Some(executor) = &*INSTALLED.read().unwrap_or_else(PoisonError::into_inner) {
        return executor.clone();
    }
    let mut installed = INSTALLED.write().unwrap_or_else(PoisonError::into_inner);
    let executor = installed.get_or_insert_with(|| {
        let asked = std::env::var("SIEVEGRAD_NUM_THREADS").ok().and_then(|n| n.parse().ok());
        let threads = asked.or_else(|| std::thread::available_parallelism().ok());
        Arc::new(Pool::new(threads.map_or(1, usize::from)))
    });
    THREADS.store(executor.threads(), Relaxed);
    executor.clone()
}

/// Whichever executor is installed at the time of the call.
pub(crate) struct Installed;

// SAFETY: it forwards to another executor.
unsafe impl Executor for Installed {
    fn threads(&self) -> usize {
        num_threads()
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        installed().run(tasks, task);
    }
}
