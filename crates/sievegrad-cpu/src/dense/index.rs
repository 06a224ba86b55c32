//! Gathering and scattering whole rows.

use std::any::TypeId;

use crate::context::{assert_shape, lines};
use crate::{Context, Number, OutOfMemory, Scalar, zeroed_vec};

/// A row number.
pub trait Position: Copy + Sync {
    /// The number, for indexing.
    fn get(self) -> usize;
}

macro_rules! positions {
    ($($T:ty),*) => {$(
        impl Position for $T {
            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }
        }
    )*};
}
positions!(u16, u32, usize);

/// Row `i` of `out` is row `rows[i]` of `source`. Panics if there is no such row.
pub fn gather<T: Scalar, P: Position>(
    cx: &Context,
    rows: &[P],
    source: &[T],
    width: usize,
    out: &mut [T],
) {
    assert_shape(out, rows.len(), width);
    cx.split(out, width, rows.len() * lines::<T>(width), &|start, out| {
        let rows = &rows[start / width..];
        if width == 1 {
            return out.iter_mut().zip(rows).for_each(|(out, row)| *out = source[row.get()]);
        }
        for (out, row) in out.chunks_exact_mut(width).zip(rows) {
            out.copy_from_slice(&source[row.get() * width..][..width]);
        }
    });
}

/// Row `r` of `out` is the sum of the rows `i` of `source` with `rows[i] == r`, in that order.
///
/// Each task owns a run of `out` and picks its rows from the whole list, so there are no atomics
/// and no plan to build.
pub fn scatter_add<T: Scalar, P: Position>(
    cx: &Context,
    rows: &[P],
    source: &[T],
    width: usize,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    assert_shape(source, rows.len(), width);
    if TypeId::of::<T>() == TypeId::of::<T::Wide>() {
        accumulate(cx, rows, source, width, bytemuck::cast_slice_mut(out));
    } else {
        let mut sums = zeroed_vec(out.len())?;
        accumulate(cx, rows, source, width, &mut sums);
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = T::narrow(sum));
    }
    Ok(())
}

fn accumulate<T: Scalar, P: Position>(
    cx: &Context,
    rows: &[P],
    source: &[T],
    width: usize,
    out: &mut [T::Wide],
) {
    // Every task reads the whole list, so only wide rows and clearing are worth sharing.
    let work = lines::<T>(out.len()) + rows.len() * (lines::<T>(width).saturating_sub(1));
    let tasks = cx.tasks_for(work).min(cx.executor.threads());
    cx.split_into(tasks, out, width, &|start, out| {
        out.fill(Number::ZERO);
        let (first, owned) = (start / width, out.len() / width);
        cx.isa.vectorize(
            #[inline(always)]
            move || {
                for (row, source) in rows.iter().zip(source.chunks_exact(width)) {
                    let row = row.get().wrapping_sub(first);
                    if row >= owned {
                        continue;
                    }
                    if let [value] = source {
                        out[row] = out[row].plus(value.widen());
                        continue;
                    }
                    for (sum, value) in out[row * width..][..width].iter_mut().zip(source) {
                        *sum = sum.plus(value.widen());
                    }
                }
            },
        );
    });
}
