//! Every kernel against its definition, on every instruction set and way of splitting.

mod dense;
mod math;
mod patterns;
mod pool;
mod solves;
mod sparse;
mod splitting;
mod values;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use half::{bf16, f16};
use sievegrad_cpu::{Context, Executor, Isa, Number, Scalar};

/// Claims many threads, and runs the tasks backwards on one.
struct Backwards {
    threads: usize,
}

// SAFETY: it runs each index once.
unsafe impl Executor for Backwards {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).rev().for_each(task);
    }
}

fn in_every_context(mut test: impl FnMut(&Context)) {
    for isa in Isa::available() {
        for threads in [1, 7] {
            test(&Context { executor: &Backwards { threads }, isa });
        }
    }
}

fn hash(index: usize, salt: usize) -> usize {
    let mixed = ((index + 1 + (salt << 32)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as usize
}

/// Small integers, whose sums are exact in any order.
fn integers(len: usize, salt: usize) -> Vec<i64> {
    (0..len).map(|index| (hash(index, salt) % 15) as i64 - 7).collect()
}

fn stored<T: Scalar>(integers: &[i64]) -> Vec<T> {
    integers.iter().map(|&value| T::convert(value)).collect()
}

/// A destination whose every element is wrong until it is written.
fn poisoned<T: Scalar>(len: usize) -> Vec<T> {
    vec![T::narrow(Number::HIGHEST); len]
}

/// `got` must be `want` rounded once to `T`.
#[track_caller]
fn assert_exact<T: Scalar>(got: &[T], want: &[i64], case: impl std::fmt::Debug) {
    let same = got.iter().map(|x| x.widen()).eq(stored::<T>(want).iter().map(|x| x.widen()));
    assert!(same, "{} differs on {case:?}", std::any::type_name::<T>());
}
