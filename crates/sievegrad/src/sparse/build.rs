//! Constructors from indices. They sort, sum duplicates, and refuse what is out of range.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sievegrad_cpu::{Arrangement, Blocks, Context, Groups, List, Structure};

use super::coordinates::{Keys, borrowed};
use super::{Format, Packed, Pattern, SparseTensor};
use crate::backend::{Arranged, Resident};
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::tensor::shape::matrix;
use crate::{Element, Error, Result, Tensor};

/// Any integer type.
pub trait Index: Copy + Display + Sync + TryInto<u32> {}

impl<T: Copy + Display + Sync + TryInto<u32>> Index for T {}

/// A COO matrix with `values[i]` at `(rows[i], cols[i])`.
///
/// Gradients reach `values` in the order given here, and each duplicate gets the whole gradient.
pub fn coo<I: Index>(
    rows: &[I],
    cols: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    coo_nd(&[rows, cols], values, &shape)
}

/// [`coo`] of any rank, from a list of places for each axis.
pub fn coo_nd<I: Index>(
    coordinates: &[&[I]],
    values: &Tensor,
    shape: &[usize],
) -> Result<SparseTensor> {
    check_shape("coo", shape)?;
    let given = coordinates.len();
    ensure!(
        given == shape.len(),
        Shape,
        "coo: {given} lists of indices do not fit shape {shape:?}"
    );
    let names: Vec<_> = (0..given).map(|axis| axis_name(axis, shape)).collect();
    for (list, name) in coordinates.iter().zip(&names) {
        let (first, other) = (coordinates[0].len(), list.len());
        ensure!(
            first == other,
            Shape,
            "coo: there are {first} {} indices but {other} {name} indices",
            names[0]
        );
    }
    check_values("coo", values, coordinates[0].len())?;
    let lists = (0..given).map(|axis| in_range("coo", axis, coordinates[axis], shape));
    let lists = lists.collect::<Result<Vec<_>>>()?;
    match values.device().resident()? {
        Some(gpu) if given == 2 => {
            let maps: Vec<_> = lists
                .into_iter()
                .zip(shape)
                .map(|(list, &size)| IndexMap::narrow(list, size))
                .collect();
            assemble_on(gpu, [&maps[0], &maps[1]], values)
        }
        _ => assemble(shape, lists, values, Format::Coo),
    }
}

/// [`coo`] from vectors of integers. If all three are on one GPU, nothing leaves it.
pub fn coo_of(
    rows: &Tensor,
    cols: &Tensor,
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    for list in [rows, cols] {
        let (dtype, given) = (list.dtype(), list.shape());
        ensure!(dtype.is_integer(), DType, "coo: indices must be integers, not {dtype}");
        ensure!(given.len() == 1, Shape, "coo: indices must be vectors, not of shape {given:?}");
    }
    let are_alike = [rows, cols]
        .iter()
        .all(|list| (list.device(), list.shape()) == (values.device(), values.shape()));
    if are_alike
        && let Some(gpu) = values.device().resident()?
        && let Some(rows) = rows.array.as_resident_indices(shape[0], false)?
        && let Some(cols) = cols.array.as_resident_indices(shape[1], false)?
    {
        return assemble_on(gpu, [&rows, &cols], values);
    }
    coo(&rows.to_vec::<i64>()?, &cols.to_vec::<i64>()?, values, shape)
}

fn assemble_on(
    gpu: &dyn Resident,
    [rows, cols]: [&IndexMap; 2],
    values: &Tensor,
) -> Result<SparseTensor> {
    let (layout, arranged) = gpu.arrange(rows, cols)?;
    let values = match arranged {
        Arranged::Sorted(sources) => values.gather_by(&sources)?,
        Arranged::Merged(entries) => values.scatter_by(&entries)?,
    };
    SparseTensor::new(&Pattern::listing(layout, Format::Coo), &values)
}

/// `values` on a pattern that the host has just made, which goes where they are.
fn beside(pattern: &Pattern, values: &Tensor) -> Result<SparseTensor> {
    let device = values.device();
    SparseTensor::new(
        &if device.is_gpu() { pattern.moved(device)? } else { pattern.clone() },
        values,
    )
}

/// A CSR tensor whose row `r` has the `indices` and `values` from `indptr[r]` to `indptr[r + 1]`.
pub fn csr<I: Index>(
    indptr: &[I],
    indices: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    compressed(Format::Csr, [indptr, indices], values, shape)
}

/// A CSC tensor: as [`csr`], by columns.
pub fn csc<I: Index>(
    indptr: &[I],
    indices: &[I],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    compressed(Format::Csc, [indptr, indices], values, shape)
}

/// A BSR tensor: as [`csr`], with `blocks` of shape `[count, height, width]` for its values. What
/// they hold past the edges of `shape` is left out.
pub fn bsr<I: Index>(
    indptr: &[I],
    indices: &[I],
    blocks: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    let (count, given) = (indices.len(), blocks.shape());
    let &[rows, height, width] = given else {
        return Err(Error::Shape(format!(
            "bsr: blocks have shape [count, height, width], not {given:?}"
        )));
    };
    ensure!(rows == count, Shape, "bsr: {count} indices need as many blocks, not shape {given:?}");
    let (pattern, arrangement) = block_pattern([indptr, indices], [height, width], shape)?;
    let values = arrange(blocks, arrangement, pattern.compressed()?[1].len())?;
    let values = values.in_shape([values.size()])?;
    match values.size() == pattern.nnz() {
        true => SparseTensor::new(&pattern, &values),
        false => {
            SparseTensor::new(&pattern, &values.gather_by(&pattern.places_in_whole_blocks()?)?)
        }
    }
}

fn block_pattern<I: Index>(
    parts: [&[I]; 2],
    size: [usize; 2],
    shape: [usize; 2],
) -> Result<(Pattern, Arrangement)> {
    check_shape("bsr", &shape)?;
    let (grid, arrangement) = compressed_structure("bsr", parts, 1, grid_shape(shape, size)?)?;
    Ok((Arc::new(Packed::from(Blocks::new(shape, size, grid)?)).into(), arrangement))
}

pub(super) fn grid_shape(shape: [usize; 2], size: [usize; 2]) -> Result<[usize; 2]> {
    let fits = size.iter().all(|side| (1..=Structure::LIMIT).contains(side));
    ensure!(fits, Invalid, "bsr: a block cannot have shape {size:?}");
    Ok([0, 1].map(|axis| shape[axis].div_ceil(size[axis])))
}

/// An N:M tensor from its packed form: a `mask` with a bit per element, in rows of whole bytes with
/// the first column in the lowest bit, and the `values` of the set bits in row-major order.
pub fn nm(
    ratio: [usize; 2],
    mask: &[u8],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    let groups = Groups::from_mask(shape, ratio, List::joined(&[mask])?)?;
    SparseTensor::new(&Arc::new(Packed::from(groups)).into(), &values.alias())
}

impl SparseTensor {
    /// [`coo_nd`], [`csr`], [`csc`] or [`bsr`], as `format` says, of what [`parts`](Self::parts) gives.
    /// The blocks' size is that of the `values`.
    pub fn from_parts<I: Index>(
        format: Format,
        indices: &[&[I]],
        values: &Tensor,
        shape: &[usize],
    ) -> Result<Self> {
        match (format, indices) {
            (Format::Coo, _) => coo_nd(indices, values, shape),
            (Format::Bsr(_), &[indptr, indices]) => {
                bsr(indptr, indices, values, matrix("bsr", shape)?)
            }
            (Format::Nm([kept, size]), &[indptr, indices]) => {
                csr(indptr, indices, values, matrix("nm", shape)?)?.to_nm(kept, size)
            }
            (_, &[indptr, indices]) => {
                compressed(format, [indptr, indices], values, matrix(format.name(), shape)?)
            }
            _ => Err(Error::Invalid(format!(
                "{format} takes two lists of indices, not {}",
                indices.len()
            ))),
        }
    }

    /// The coordinates of a COO tensor or else `indptr` and `indices`, and the values or BSR's blocks.
    pub fn parts(&self) -> Result<(Vec<&[u32]>, Tensor)> {
        Ok(match self.format() {
            Format::Coo => (self.pattern.coordinates()?, self.values.clone()),
            Format::Bsr(_) => (self.pattern.compressed()?.into(), self.blocks()?),
            _ => (self.pattern.compressed()?.into(), self.values.clone()),
        })
    }
}

/// Collects entries one at a time, in any order.
///
/// ```
/// let mut builder = sievegrad::Builder::new(&[2, 2])?;
/// for (index, value) in [([1, 0], 2.0), ([0, 1], 3.0), ([1, 0], 4.0)] {
///     builder.add(&index, value)?;
/// }
/// assert_eq!(builder.build()?.values().to_vec::<f64>()?, [3.0, 6.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Builder<T> {
    shape: Vec<usize>,
    coordinates: Vec<Vec<u32>>,
    values: Vec<T>,
}

impl<T: Element> Builder<T> {
    /// No entries yet, in a tensor of `shape`.
    pub fn new(shape: &[usize]) -> Result<Self> {
        check_shape("Builder", shape)?;
        Ok(Self {
            shape: shape.into(),
            coordinates: vec![Vec::new(); shape.len()],
            values: Vec::new(),
        })
    }

    /// Adds `value` to the element at `index`. An index out of range changes nothing.
    pub fn add(&mut self, index: &[usize], value: T) -> Result<()> {
        let shape = &self.shape;
        let fits =
            index.len() == shape.len() && index.iter().zip(shape).all(|(place, size)| place < size);
        ensure!(fits, Index, "Builder: index {index:?} is out of range for shape {shape:?}");
        self.coordinates.iter_mut().zip(index).for_each(|(list, &place)| list.push(place as u32));
        self.values.push(value);
        Ok(())
    }

    /// How many times [`add`](Self::add) has succeeded.
    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The COO tensor of all entries so far. More may be added afterwards.
    pub fn build(&self) -> Result<SparseTensor> {
        let lists: Vec<&[u32]> = self.coordinates.iter().map(Vec::as_slice).collect();
        coo_nd(&lists, &Tensor::new(&self.values, [self.count()])?, &self.shape)
    }
}

/// `values` at in-range positions that may be out of order and repeated. A matrix gets `format`,
/// which is COO or CSR.
pub(crate) fn assemble(
    shape: &[usize],
    lists: Vec<List<u32>>,
    values: &Tensor,
    format: Format,
) -> Result<SparseTensor> {
    let (pattern, arrangement) = arranged_pattern(shape, lists, format)?;
    beside(&pattern, &arrange(values, arrangement, pattern.nnz())?)
}

/// The pattern that [`assemble`] makes.
pub(crate) fn arranged_pattern(
    shape: &[usize],
    lists: Vec<List<u32>>,
    format: Format,
) -> Result<(Pattern, Arrangement)> {
    check_shape("a sparse tensor", shape)?;
    match <[_; 2]>::try_from(lists) {
        Ok([rows, cols]) => {
            let (structure, arrangement) =
                Structure::from_coordinates(&Context::default(), [shape[0], shape[1]], rows, cols)?;
            Ok((Pattern::listing(structure, format), arrangement))
        }
        Err(lists) => {
            let len = lists[0].len();
            let ranks = Keys::ranks(shape, &borrowed(&lists), len)?;
            if ranks.bound == len && ranks.keys.is_sorted() {
                return Ok((Pattern::of_any_rank(shape, lists), Arrangement::Unchanged));
            }
            let unique =
                lists.iter().map(|list| ranks.representatives(list)).collect::<Result<_>>()?;
            Ok((Pattern::of_any_rank(shape, unique), Arrangement::Merged(ranks.keys)))
        }
    }
}

fn arrange(values: &Tensor, arrangement: Arrangement, count: usize) -> Result<Tensor> {
    match arrangement {
        Arrangement::Unchanged => Ok(values.alias()),
        Arrangement::Sorted(sources) => values.gather_by(&IndexMap::narrow(sources, count)),
        Arrangement::Merged(entries) => values.scatter_by(&IndexMap::narrow(entries, count)),
    }
}

fn compressed<I: Index>(
    format: Format,
    parts: [&[I]; 2],
    values: &Tensor,
    shape: [usize; 2],
) -> Result<SparseTensor> {
    check_values(format.name(), values, parts[1].len())?;
    check_shape(format.name(), &shape)?;
    let (structure, arrangement) =
        compressed_structure(format.name(), parts, usize::from(format != Format::Csc), shape)?;
    let values = arrange(values, arrangement, structure.nnz())?;
    beside(&Pattern::listing(structure, format), &values)
}

/// The `indices` are places along the axis `minor`.
fn compressed_structure<I: Index>(
    op: &str,
    [indptr, indices]: [&[I]; 2],
    minor: usize,
    shape: [usize; 2],
) -> Result<(Structure, Arrangement)> {
    let offsets = offsets_within(op, indptr, indices.len())?;
    let indices = in_range(op, minor, indices, &shape)?;
    Ok(Structure::from_compressed(
        &Context::default(),
        [shape[1 - minor], shape[minor]],
        offsets,
        indices,
    )?)
}

pub(crate) fn offsets_within<I: Index>(op: &str, indptr: &[I], count: usize) -> Result<List<u32>> {
    narrowed(indptr, count + 1)?.map_err(|offset| {
        Error::Invalid(format!("{op}: indptr holds {offset}, but there are {count} indices"))
    })
}

pub(crate) fn check_shape(op: &str, shape: &[usize]) -> Result<()> {
    let limit = Structure::LIMIT;
    ensure!(!shape.is_empty(), Shape, "{op}: a sparse tensor has at least one axis");
    ensure!(
        shape.iter().all(|&size| size <= limit),
        Shape,
        "{op}: shape {shape:?} is past the limit of {limit} per axis"
    );
    Ok(())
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

fn axis_name(axis: usize, shape: &[usize]) -> String {
    if shape.len() == 2 { ["row", "column"][axis].into() } else { format!("axis {axis}") }
}

pub(crate) fn in_range<I: Index>(
    op: &str,
    axis: usize,
    indices: &[I],
    shape: &[usize],
) -> Result<List<u32>> {
    narrowed(indices, shape[axis])?.map_err(|index| {
        Error::Index(format!(
            "{op}: {} index {index} is out of range for shape {shape:?}",
            axis_name(axis, shape)
        ))
    })
}

/// The indices as u32, or the first that is not in `0..bound`.
fn narrowed<I: Index>(indices: &[I], bound: usize) -> Result<Result<List<u32>, I>> {
    let Some(last) = bound.checked_sub(1).map(|last| u32::try_from(last).unwrap_or(u32::MAX))
    else {
        return Ok(indices.first().map_or(Ok(Vec::new().into()), |&index| Err(index)));
    };
    let fits = move |index: I| index.try_into().is_ok_and(|index| index <= last);
    let (mut narrowed, all_fit) = (List::new(indices.len())?, AtomicBool::new(true));
    Context::default().split(&mut narrowed, 64, indices.len() / 4, &|start, out| {
        let mut fit = true;
        for (slot, &index) in out.iter_mut().zip(&indices[start..]) {
            (*slot, fit) = (index.try_into().unwrap_or(0), fit & fits(index));
        }
        all_fit.fetch_and(fit, Relaxed);
    });
    let misfit =
        if all_fit.into_inner() { None } else { indices.iter().find(|&&index| !fits(index)) };
    Ok(misfit.map_or(Ok(narrowed), |&index| Err(index)))
}
