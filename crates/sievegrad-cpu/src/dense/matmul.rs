//! Dense products, split over the executor. faer multiplies each part of a large float product;
//! skinny products and other types take a strip kernel, which has no packing to pay for.

use std::any::TypeId;
use std::ops::Range;
use std::sync::OnceLock;

use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use fearless_simd::Simd;

use super::{reduce, transpose};
use crate::context::{Destination, assert_shape, lines, share};
use crate::simd::{StripKernel, Strips, Vector, run_in_strips};
use crate::{Buffer, Context, Number, OutOfMemory, Pool, Scalar, Term};

/// Results up to this wide are faster without faer.
const SKINNY_COLUMNS: usize = 32;

/// A product with an output this small and a long inner dimension is split along that.
const SMALL_OUTPUT: usize = 4096;
const DEPTH_PER_PART: usize = 512;

/// An operand of [`matmul`].
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    /// Row-major, or column-major if `transposed`.
    pub data: &'a [T],
    /// Rows and columns as the product sees them.
    pub shape: [usize; 2],
    /// Whether `data` holds the transpose.
    pub transposed: bool,
}

impl<'a, T> Matrix<'a, T> {
    fn nth(self, number: usize) -> Self {
        let len = self.shape[0] * self.shape[1];
        Self { data: &self.data[number * len..][..len], ..self }
    }

    fn view(&self) -> MatRef<'a, T> {
        let [rows, cols] = self.shape;
        match self.transposed {
            true => MatRef::from_column_major_slice(self.data, rows, cols),
            false => MatRef::from_row_major_slice(self.data, rows, cols),
        }
    }
}

/// [`matmul`] for each of `batch` pairs of matrices, which lie one after another in their `data`.
pub fn batched_matmul<T: Scalar>(
    cx: &Context,
    batch: usize,
    left: Matrix<T>,
    right: Matrix<T>,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let len = left.shape[0] * right.shape[1];
    assert_shape(out, batch, len);
    // With enough matrices for every thread, none of them is split.
    let (alone, work) =
        (Pool::new(1), left.data.len().saturating_mul(lines::<T>(right.shape[1])) / 4);
    let (inner, work) = match batch >= 4 * cx.executor.threads() {
        true => (Context { executor: &alone, ..*cx }, work.saturating_add(50 * batch)),
        false => (*cx, 0),
    };
    let failure = OnceLock::new();
    cx.split(out, len, work, &|start, out| {
        for (number, out) in (start / len..).zip(out.chunks_mut(len)) {
            if let Err(error) = matmul(&inner, left.nth(number), right.nth(number), out) {
                failure.get_or_init(|| error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// `out = left @ right`
pub fn matmul<T: Scalar>(
    cx: &Context,
    left: Matrix<T>,
    right: Matrix<T>,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let ([rows, depth], cols) = (left.shape, right.shape[1]);
    assert_shape(left.data, rows, depth);
    assert_shape(right.data, depth, cols);
    assert_shape(out, rows, cols);
    if out.is_empty() || depth == 0 {
        out.fill(T::zeroed());
        return Ok(());
    }
    let gemm = faer_for::<T>().filter(|_| !(2..=SKINNY_COLUMNS).contains(&cols));
    if gemm.is_none() && right.transposed {
        let mut by_rows = Buffer::new::<T>(right.data.len())?;
        transpose(cx, right.data, [cols, depth], by_rows.as_mut_slice());
        return matmul(
            cx,
            left,
            Matrix { data: by_rows.as_slice(), transposed: false, ..right },
            out,
        );
    }

    let (left, right) = (left.view(), right.view());
    let multiply = |left: MatRef<T>, right: MatRef<T>, out: MatMut<T>| match gemm {
        Some(gemm) => gemm(left, right, out),
        None => run_in_strips(cx.isa, out.ncols(), Skinny { left, right, out }),
    };
    let work = (rows * depth).saturating_mul(lines::<T>(cols)) / 4;

    if out.len() <= SMALL_OUTPUT && depth >= 4 * DEPTH_PER_PART && is::<T, T::Wide>() {
        let parts = (depth / DEPTH_PER_PART).min(64);
        let mut partials = Buffer::new::<T>(parts * out.len())?;
        cx.split(partials.as_mut_slice(), rows * cols, work, &|start, partials: &mut [T]| {
            for (part, partial) in (start / (rows * cols)..).zip(partials.chunks_mut(rows * cols)) {
                let inner = share(depth, parts, part);
                let partial = MatMut::from_row_major_slice_mut(partial, rows, cols);
                multiply(left.get(.., inner.clone()), right.get(inner, ..), partial);
            }
        });
        let shape = [1, parts, out.len()];
        return reduce(cx, partials.as_slice(), shape, Term::ZERO, Term::plus, out);
    }

    // Each of faer's calls packs the whole of the operand that is not split, so make few.
    let most_tasks = if gemm.is_some() { cx.executor.threads() } else { usize::MAX };
    let tasks = cx.tasks_for(work).min(most_tasks).min(rows.max(cols).div_ceil(16)).max(1);
    let out = Destination::new(out);
    cx.run(tasks, &|task| {
        let part = |len: usize| -> Range<usize> {
            let blocks = share(len.div_ceil(16), tasks, task);
            blocks.start * 16..len.min(blocks.end * 16)
        };
        let (down, across) =
            if rows >= cols { (part(rows), 0..cols) } else { (0..rows, part(cols)) };
        let corner = out.at(down.start * cols + across.start);
        // SAFETY: the tasks' blocks are disjoint, and lie within `out`.
        let block = unsafe {
            MatMut::from_raw_parts_mut(corner, down.len(), across.len(), cols as isize, 1)
        };
        multiply(left.get(down, ..), right.get(.., across), block);
    });
    Ok(())
}

fn is<T: 'static, U: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<U>()
}

type Gemm<T> = fn(MatRef<T>, MatRef<T>, MatMut<T>);

fn faer_for<T: Scalar>() -> Option<Gemm<T>> {
    fn gemm<F: ComplexField + Number>(left: MatRef<F>, right: MatRef<F>, out: MatMut<F>) {
        faer::linalg::matmul::matmul(out, Accum::Replace, left, right, F::ONE, Par::Seq);
    }
    let known: [&dyn std::any::Any; 2] = [&(gemm::<f32> as Gemm<f32>), &(gemm::<f64> as Gemm<f64>)];
    known.into_iter().find_map(|gemm| gemm.downcast_ref().copied())
}

/// `right` and `out` have contiguous rows.
struct Skinny<'a, T> {
    left: MatRef<'a, T>,
    right: MatRef<'a, T>,
    out: MatMut<'a, T>,
}

impl<T: Scalar> StripKernel<T::Wide> for Skinny<'_, T> {
    #[inline(always)]
    fn run<S: Simd, V: Vector<S, Lane = T::Wide>, const VECTORS: usize, const ROWS: usize>(
        self,
        strips: Strips<S, V, VECTORS>,
    ) {
        let Self { left, right, out } = self;
        assert!(right.col_stride() == 1 && out.col_stride() == 1);
        assert!(left.shape() == (out.nrows(), right.nrows()) && right.ncols() == strips.width);
        for column in strips.starts() {
            for first in (0..left.nrows()).step_by(ROWS) {
                // A short last group repeats its last row.
                let rows: [isize; ROWS] =
                    std::array::from_fn(|r| (first + r).min(left.nrows() - 1) as isize);
                let mut sums = [strips.zeros(); ROWS];
                // SAFETY: every row and step is within the shapes asserted above.
                unsafe {
                    for step in 0..left.ncols() as isize {
                        let strip = strips
                            .load(right.as_ptr().offset(step * right.row_stride()).add(column));
                        let factors = left.as_ptr().offset(step * left.col_stride());
                        for r in 0..ROWS {
                            let factor = *factors.offset(rows[r] * left.row_stride());
                            strips.add_scaled(&mut sums[r], factor.widen(), strip);
                        }
                    }
                    for r in 0..ROWS {
                        strips.store(
                            &sums[r],
                            out.as_ptr_mut().offset(rows[r] * out.row_stride()).add(column),
                        );
                    }
                }
            }
        }
    }
}
