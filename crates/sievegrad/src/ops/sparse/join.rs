//! Making one sparse tensor of several.

use sievegrad_cpu::{List, Structure};

use crate::error::ensure;
use crate::ops::IndexMap;
use crate::ops::join::joined_shape;
use crate::sparse::{assemble, check_shape};
use crate::{Format, Result, SparseTensor, concat};

/// The `parts` one after another along `axis`.
pub fn concat_sparse(parts: &[SparseTensor], axis: isize) -> Result<SparseTensor> {
    let (axis, shape) =
        joined_shape(&parts.iter().map(SparseTensor::shape).collect::<Vec<_>>(), axis)?;
    placed("concat", parts, &shape, |along| along == axis)
}

/// The matrices down the diagonal of one.
pub fn block_diag(blocks: &[SparseTensor]) -> Result<SparseTensor> {
    ensure!(!blocks.is_empty(), Invalid, "block_diag: there is nothing to join");
    let mut shape = [0; 2];
    for block in blocks {
        let [rows, cols] = block.pattern().matrix("block_diag")?;
        shape = [shape[0] + rows, shape[1] + cols];
    }
    placed("block_diag", blocks, &shape, |_| true)
}

/// Each part begins where the last one ended, along the axes on which they `advance`.
fn placed(
    op: &str,
    parts: &[SparseTensor],
    shape: &[usize],
    advance: impl Fn(usize) -> bool,
) -> Result<SparseTensor> {
    check_shape(op, shape)?;
    let nnz = parts.iter().map(SparseTensor::nnz).sum();
    Structure::check_count(nnz)?;
    let mut lists = shape.iter().map(|_| List::new(nnz)).collect::<Result<Vec<_>, _>>()?;
    let (mut values, mut corner, mut filled) = (Vec::new(), vec![0; shape.len()], 0);
    for part in parts {
        let part = part.row_major()?;
        for (axis, places) in part.pattern().coordinates()?.into_iter().enumerate() {
            let first = corner[axis];
            lists[axis][filled..]
                .iter_mut()
                .zip(places)
                .for_each(|(slot, place)| *slot = first + place);
            corner[axis] += if advance(axis) { part.shape()[axis] as u32 } else { 0 };
        }
        filled += part.nnz();
        values.push(part.values().clone());
    }
    assemble(
        shape,
        lists,
        &concat(&values, 0)?,
        Format::of_result(parts.iter().map(SparseTensor::format)),
    )
}

/// The Kronecker product of two matrices: a copy of `b` for each entry of `a`, scaled by it.
pub fn kron(a: &SparseTensor, b: &SparseTensor) -> Result<SparseTensor> {
    let (outer, inner) = (a.pattern().matrix("kron")?, b.pattern().matrix("kron")?);
    let (shape, nnz) = ([outer[0] * inner[0], outer[1] * inner[1]], a.nnz() * b.nnz());
    check_shape("kron", &shape)?;
    Structure::check_count(nnz)?;
    let (format, a, b) =
        (Format::of_result([a.format(), b.format()]), a.row_major()?, b.row_major()?);
    let (ours, theirs) = (a.pattern().coordinates()?, b.pattern().coordinates()?);
    let runs = |rows: &[u32]| {
        let ends = rows
            .chunk_by(|a, b| a == b)
            .scan(0, |end, run| Some(std::mem::replace(end, *end + run.len())..*end));
        ends.collect::<Vec<_>>()
    };
    let mut lists = [List::new(nnz)?, List::new(nnz)?, List::new(nnz)?, List::new(nnz)?];
    let ([rows, cols, left, right], inner_runs, mut len) =
        (lists.each_mut().map(|list| &mut list[..]), runs(theirs[0]), 0);
    // Row by row of the result, so that it needs no sorting.
    for (outer_run, inner_run) in
        runs(ours[0]).iter().flat_map(|run| inner_runs.iter().map(move |inner| (run, inner)))
    {
        let row = ours[0][outer_run.start] * inner[0] as u32 + theirs[0][inner_run.start];
        for i in outer_run.clone() {
            for j in inner_run.clone() {
                (rows[len], cols[len]) = (row, ours[1][i] * inner[1] as u32 + theirs[1][j]);
                (left[len], right[len], len) = (i as u32, j as u32, len + 1);
            }
        }
    }
    let [rows, cols, left, right] = lists;
    let values = a
        .values()
        .gather_by(&IndexMap::narrow(left, a.nnz()))?
        .mul(b.values().gather_by(&IndexMap::narrow(right, b.nnz()))?)?;
    assemble(&shape, vec![rows, cols], &values, format)
}
