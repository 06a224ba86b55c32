//! Sparse x dense products.
//!
//! Every output element is one chain of multiply-adds over its row's entries in column order.
//! Plans only choose which chains run together, so no plan or thread count changes a bit.

mod blocking;
mod kernel;

use self::blocking::Blocking;
use self::kernel::{Product, Task};
use super::schedule::{rows_by_length, rows_of, total_work};
use super::tiles::block_starts;
use super::{PREFETCHED_BYTES, Structure};
use crate::context::{Destination, assert_shape, lines};
use crate::simd::run_in_strips;
use crate::{Context, OutOfMemory, Scalar};

/// Sorting rows pays while mispredicted loops cost more than memory does: for rows up to this
/// wide, and dense arrays up to this large.
const SORTED_ROW_BYTES: usize = 128;
const SORTED_DENSE_BYTES: usize = 16 << 20;
const SORTED_WINDOW: usize = 8192;

/// `out = A @ dense`, where `A` holds `values` at `structure` and the others have `width` columns.
pub fn spmm<T: Scalar>(
    cx: &Context,
    structure: &Structure,
    values: &[T],
    dense: &[T],
    width: usize,
    out: &mut [T],
) -> Result<(), OutOfMemory> {
    let [rows, cols] = structure.shape();
    assert_shape(values, structure.nnz(), 1);
    assert_shape(dense, cols, width);
    assert_shape(out, rows, width);
    if out.is_empty() {
        return Ok(());
    }
    let offsets = structure.offsets()?;
    let fits_cache = size_of_val(dense) + size_of_val(out) <= SORTED_DENSE_BYTES;
    let mut product = Product {
        starts: &offsets[..rows],
        ends: &offsets[1..],
        columns: structure.columns(),
        values,
        dense,
        order: None,
        prefetches: false,
        resumes: false,
        out: Destination::new(out),
        out_width: width,
    };
    let tasks = cx.tasks_for(total_work(offsets).saturating_mul(1 + lines::<T>(width)) / 4);
    if let Some(blocking) = Blocking::choose::<T>(cx, structure, width)
        && let Some(starts) =
            structure.plans.block_starts.get(8 * values.len(), || block_starts(structure, offsets))
    {
        return blocking.multiply(cx, tasks, product, offsets, starts);
    }
    if width * size_of::<T>() <= SORTED_ROW_BYTES && fits_cache {
        let order =
            structure.plans.row_order.get(4 * rows, || rows_by_length(offsets, SORTED_WINDOW));
        product.order = order.map(Vec::as_slice);
    } else {
        product.prefetches = size_of_val(dense) > PREFETCHED_BYTES;
    }
    cx.run(tasks, &|task| {
        run_in_strips(cx.isa, width, Task { product, turns: rows_of(offsets, tasks, task) });
    });
    Ok(())
}
