use sievegrad_cpu::{
    Matrix, PackedValues, Rows, Structure, Term, convert, gather, matmul, reduce, sddmm,
    segment_softmax, softmax, spmm, spmv, union,
};

use super::sparse::structure;
use super::*;

/// Remembers the most tasks that it was given at once.
struct Wide(AtomicUsize);

// SAFETY: it runs each index once.
unsafe impl Executor for Wide {
    fn threads(&self) -> usize {
        64
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.0.fetch_max(tasks, Relaxed);
        (0..tasks).for_each(task);
    }
}

/// Takes a square matrix, and dense arrays that are 32 wide beside it.
type Kernel = fn(&Context, &Structure, &[f32], &mut [f32]);

const KERNELS: [(&str, Kernel); 11] = [
    ("spmm", |cx, a, x, out| spmm(cx, a, &x[..a.nnz()], x, 32, out).unwrap()),
    ("spmv", |cx, a, x, out| {
        let (n, values) = (a.shape()[0], (&x[..a.nnz()], &PackedValues::default()));
        spmv(cx, a, values, &x[..n], &mut out[..n]).unwrap();
    }),
    ("sddmm", |cx, a, x, out| sddmm(cx, a, x, x, 32, &mut out[..a.nnz()]).unwrap()),
    ("sparse softmax", |cx, a, x, out| {
        segment_softmax(cx, a, &x[..a.nnz()], 1, &mut out[..a.nnz()]).unwrap()
    }),
    ("transpose", |cx, a, _, _| drop(a.transpose(cx).unwrap())),
    ("union", |cx, a, _, _| drop(union(cx, [a, a]).unwrap())),
    ("gather", |cx, a, x, out| {
        gather(cx, &Rows::Narrow(a.columns()), x, [1, x.len(), 1], &mut out[..a.nnz()])
    }),
    ("convert", |cx, _, x, out| convert(cx, x, out)),
    ("softmax", |cx, _, x, out| softmax(cx, x, 32, false, out)),
    ("sum", |cx, _, x, out| {
        reduce(cx, x, [1, x.len(), 1], 0.0, Term::plus, &mut out[..1]).unwrap()
    }),
    ("dense product", |cx, a, x, out| {
        let matrix = |rows| Matrix { data: &x[..rows * 32], shape: [rows, 32], transposed: false };
        matmul(cx, matrix(a.shape()[0]), matrix(32), out).unwrap();
    }),
];

#[test]
fn on_64_threads_small_inputs_are_not_split_and_large_ones_fill_the_pool() {
    for (n, due) in [(32, 0..=0), (120_000, 64..=usize::MAX)] {
        let (a, x) = (structure([n; 2], |row| 4 + row % 9), vec![1.0; 32 * n]);
        for (name, kernel) in KERNELS {
            let executor = Wide(AtomicUsize::new(0));
            kernel(
                &Context { executor: &executor, isa: Isa::preferred() },
                &a,
                &x,
                &mut poisoned(x.len()),
            );
            let tasks = executor.0.into_inner();
            assert!(due.contains(&tasks), "{name} made {tasks} tasks of {n} rows");
        }
    }
}
