//! Constructors. They sort, sum duplicates, and refuse what is out of range.

use std::fmt::Display;

use sievegrad_cpu::{Arrangement, Context, Number, Scalar, Structure, zeroed_vec};

use super::{Format, Pattern, SparseTensor};
use crate::dtype::with_dtype;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::{Device, Error, Result, Tensor};

/// Any integer type.
pub trait Index: Copy + Display + TryInto<u32> {}

impl<T: Copy + Display + TryInto<u32>> Index for T {}

/// A COO tensor with `values[i]` at `(rows[i], cols[i])`.
///
/// Gradients reach `values` in the order given here, and each duplicate gets the whole gradient.
pub fn coo<I: Index>(
    rows: &[I],
    cols: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    check_values("coo", values, cols.len())?;
    let rows = in_range("coo", "row", rows, shape[0], shape)?;
    assemble(rows, in_range("coo", "column", cols, shape[1], shape)?, values, shape)
}

/// A CSR tensor whose row `r` has the `indices` and `values` from `indptr[r]` to `indptr[r + 1]`.
pub fn csr<I: Index>(
    indptr: &[I],
    indices: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    compressed(Format::Csr, indptr, indices, values, shape)
}

/// A CSC tensor: as [`csr`], by columns.
pub fn csc<I: Index>(
    indptr: &[I],
    indices: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    compressed(Format::Csc, indptr, indices, values, shape)
}

/// The entries of a matrix whose magnitude is above `threshold`, and any NaNs, as CSR.
pub fn from_dense(dense: &Tensor, threshold: f64) -> Result<SparseTensor> {
    let &[rows, cols] = dense.shape() else {
        return Err(Error::Shape(format!("from_dense: shape {:?} is not a matrix", dense.shape())));
    };
    ensure!(threshold >= 0.0, Invalid, "from_dense: threshold {threshold} is not 0 or more");
    if !matches!(dense.device(), Device::Cpu | Device::Reference) {
        return Err(dense.array.backend()?.unsupported("from_dense"));
    }
    let (mut offsets, mut columns) = (zeroed_vec::<u32>(rows + 1)?, Vec::new());
    with_dtype!(dense.dtype(), T => {
        // Rounded as the elements were, so that an f32 0.1 is not above a threshold of 0.1.
        let threshold = if dense.dtype().is_float() { T::convert(threshold).widen().to_f64() } else { threshold };
        let dropped = |element: &T| element.widen().to_f64().abs() <= threshold;
        for (row, end) in dense.array.host::<T>().chunks(cols.max(1)).zip(&mut offsets[1..]) {
            columns.extend(row.iter().enumerate().filter(|(_, x)| !dropped(x)).map(|(col, _)| col as u32));
            *end = columns.len() as u32;
        }
    });
    let (structure, _) =
        Structure::from_compressed(&Context::default(), [rows, cols], offsets, columns)?;
    let pattern = Pattern::new(structure, Format::Csr);
    SparseTensor::new(&pattern, &dense.values_at(&pattern)?)
}

/// [`coo`] for indices that are already u32.
pub(crate) fn assemble(
    rows: Vec<u32>,
    cols: Vec<u32>,
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    arranged(
        Structure::from_coordinates(&Context::default(), shape, rows, cols)?,
        Format::Coo,
        values,
    )
}

fn compressed<I: Index>(
    format: Format,
    indptr: &[I],
    indices: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    let op = format.to_string();
    check_values(&op, values, indices.len())?;
    let (axis, stored_shape) =
        if format == Format::Csc { ("row", [shape[1], shape[0]]) } else { ("column", shape) };
    let offsets = narrowed(indptr, indices.len() + 1)?.map_err(|offset| {
        Error::Invalid(format!(
            "{op}: indptr holds {offset}, but there are {} indices",
            indices.len()
        ))
    })?;
    let indices = in_range(&op, axis, indices, stored_shape[1], shape)?;
    arranged(
        Structure::from_compressed(&Context::default(), stored_shape, offsets, indices)?,
        format,
        values,
    )
}

fn arranged(
    (structure, arrangement): (Structure, Arrangement),
    format: Format,
    values: &Tensor,
) -> Result<SparseTensor> {
    let values = match arrangement {
        Arrangement::Unchanged => values.alias(),
        Arrangement::Sorted(sources) => {
            values.gather_by(&IndexMap::narrow(sources, structure.nnz()))?
        }
        Arrangement::Merged(entries) => {
            values.scatter_by(&IndexMap::narrow(entries, structure.nnz()))?
        }
    };
    SparseTensor::new(&Pattern::new(structure, format), &values)
}

fn check_values(op: &str, values: &Tensor, count: usize) -> Result<()> {
    let shape = values.shape();
    ensure!(
        shape == [count],
        Shape,
        "{op}: {count} indices need values of shape [{count}], not {shape:?}"
    );
    Ok(())
}

fn in_range<I: Index>(
    op: &str,
    axis: &str,
    indices: &[I],
    size: usize,
    shape: [usize; 2],
) -> Result<Vec<u32>> {
    let limit = Structure::LIMIT;
    ensure!(
        shape[0].max(shape[1]) <= limit,
        Shape,
        "{op}: shape {shape:?} is past the limit of {limit} per axis"
    );
    narrowed(indices, size)?.map_err(|index| {
        Error::Index(format!("{op}: {axis} index {index} is out of range for shape {shape:?}"))
    })
}

/// The indices as u32, or the first that is not in `0..bound`.
fn narrowed<I: Index>(indices: &[I], bound: usize) -> Result<Result<Vec<u32>, I>> {
    let narrow = |index: I| index.try_into().ok().filter(|&index| (index as usize) < bound);
    let (mut narrowed, mut all_fit) = (zeroed_vec(indices.len())?, true);
    for (slot, &index) in narrowed.iter_mut().zip(indices) {
        all_fit &= narrow(index).is_some();
        *slot = narrow(index).unwrap_or(0);
    }
    let misfit =
        if all_fit { None } else { indices.iter().find(|&&index| narrow(index).is_none()) };
    Ok(misfit.map_or(Ok(narrowed), |&index| Err(index)))
}
