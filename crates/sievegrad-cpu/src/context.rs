//! Where kernels run, and how they split their work.

use std::marker::PhantomData;
use std::ops::Range;

use crate::threads::Installed;
use crate::{Executor, Isa};

/// Work is counted in simple operations on one cache line, which take about a nanosecond.
/// A task with less than this is not worth handing to another thread.
const LEAST_WORK_PER_TASK: usize = 2500;

/// More tasks than threads, so that a thread that is late or slow holds up little.
const TASKS_PER_THREAD: usize = 4;

/// The threads and instruction set that a kernel uses.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Runs the kernel's tasks.
    pub executor: &'a dyn Executor,
    /// Selects among the compiled copies of the kernel.
    pub isa: Isa,
}

impl Default for Context<'_> {
    /// The process's executor and the best instruction set.
    fn default() -> Self {
        Self { executor: &Installed, isa: Isa::preferred() }
    }
}

/// The work of touching `len` elements of `T`.
pub(crate) fn lines<T>(len: usize) -> usize {
    len.div_ceil(64 / size_of::<T>())
}

impl Context<'_> {
    pub(crate) fn tasks_for(&self, work: usize) -> usize {
        match (work / LEAST_WORK_PER_TASK, self.executor.threads()) {
            (0 | 1, _) | (_, 0 | 1) => 1,
            (tasks, threads) if tasks < threads => tasks,
            (tasks, threads) => (tasks / threads).min(TASKS_PER_THREAD) * threads,
        }
    }

    pub(crate) fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match tasks {
            1 => task(0),
            _ => self.executor.run(tasks, task),
        }
    }

    /// Calls `fill(start, part)` on parts of `out`, cut at multiples of `unit`, in parallel.
    pub fn split<T: Send>(
        &self,
        out: &mut [T],
        unit: usize,
        work: usize,
        fill: &(dyn Fn(usize, &mut [T]) + Sync),
    ) {
        self.split_into(self.tasks_for(work), out, unit, fill);
    }

    /// Runs each of `jobs`, in parallel if there are several.
    pub fn each<J: Send>(&self, jobs: &mut [J], run: &(dyn Fn(&mut J) + Sync)) {
        self.split_into(jobs.len(), jobs, 1, &|_, job| run(&mut job[0]));
    }

    pub(crate) fn split_into<T: Send>(
        &self,
        tasks: usize,
        out: &mut [T],
        unit: usize,
        fill: &(dyn Fn(usize, &mut [T]) + Sync),
    ) {
        let len = out.len();
        if len == 0 {
            return;
        }
        let units = len.div_ceil(unit);
        let tasks = tasks.min(units);
        let out = Destination::new(out);
        self.run(tasks, &|task| {
            let part = share(units, tasks, task);
            let (start, end) = (part.start * unit, (part.end * unit).min(len));
            // SAFETY: the tasks' shares are disjoint, and an executor runs each task once.
            fill(start, unsafe { std::slice::from_raw_parts_mut(out.at(start), end - start) });
        });
    }
}

/// The `task`th of `tasks` even parts of `0..len`.
pub(crate) fn share(len: usize, tasks: usize, task: usize) -> Range<usize> {
    let boundary = |task: usize| len / tasks * task + task.min(len % tasks);
    boundary(task)..boundary(task + 1)
}

/// Takes the first `len` elements off `slice`, to hand them to a task.
pub(crate) fn take_front<'a, T>(slice: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    slice.split_off_mut(..len).expect("the parts add up to the whole")
}

/// A slice that several tasks write, each in places that no other touches.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a, T> {
    start: *mut T,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out raw pointers; whoever writes through one answers for not overlapping.
unsafe impl<T: Send> Sync for Destination<'_, T> {}

impl<'a, T> Destination<'a, T> {
    pub fn new(out: &'a mut [T]) -> Self {
        Self { start: out.as_mut_ptr(), borrow: PhantomData }
    }

    /// The same slice, from element `count` on.
    pub fn skip(&self, count: usize) -> Self {
        Self { start: self.at(count), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> *mut T {
        self.start.wrapping_add(index)
    }
}

/// Panics unless `slice` holds `rows` x `width` elements. Unchecked kernels rest on this.
#[track_caller]
pub(crate) fn assert_shape<T>(slice: &[T], rows: usize, width: usize) {
    assert_eq!(Some(slice.len()), rows.checked_mul(width), "a slice is not {rows} x {width}");
}
