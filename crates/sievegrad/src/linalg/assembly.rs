//! Summing the matrices of finite elements into one sparse matrix.

use std::sync::Arc;

use sievegrad_cpu::{List, Structure};

use crate::error::ensure;
use crate::ops::IndexMap;
use crate::sparse::{arranged_pattern, check_shape};
use crate::{Error, Format, Pattern, Result, SparseTensor, Tensor};

/// Where each element's matrix goes in a square CSR matrix. It is sorted out once, and each use is
/// then one differentiable pass over the elements.
///
/// ```
/// use sievegrad::Tensor;
/// use sievegrad::linalg::Assembly;
///
/// // Two springs in a row. The first one's far end is held.
/// let springs = Assembly::new(&Tensor::new(&[-1, 0, 0, 1], [2, 2])?, 2)?;
/// let unit = Tensor::new(&[1.0, -1.0, -1.0, 1.0], [2, 2])?;
/// let a = springs.matrix(&Tensor::new(&[3.0, 5.0], [2, 1, 1])?.mul(&unit)?)?;
/// assert_eq!(a.values().to_vec::<f64>()?, [8.0, -5.0, -5.0, 5.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Assembly {
    pattern: Pattern,
    /// The elements, and the unknowns of each.
    sizes: [usize; 2],
    /// For the elements' vectors, and for their matrices. What is left out goes one past the end.
    targets: [Arc<IndexMap>; 2],
}

impl Assembly {
    /// Each row of `unknowns` numbers those of one element, below `size`. A negative number leaves
    /// that row and column of the element out, as for a value that is held at 0.
    pub fn new(unknowns: &Tensor, size: usize) -> Result<Self> {
        let (dtype, shape) = (unknowns.dtype(), unknowns.shape());
        ensure!(
            dtype.is_integer(),
            DType,
            "Assembly: unknowns are numbered by integers, not {dtype}"
        );
        let &[elements, each] = shape else {
            return Err(Error::Shape(format!(
                "Assembly: unknowns have shape [elements, k], not {shape:?}"
            )));
        };
        check_shape("Assembly", &[size.saturating_add(1)])?;
        Structure::check_count(unknowns.size().saturating_mul(each).saturating_add(1))?;
        let numbers = unknowns.to_vec::<i64>()?;
        let last = numbers.iter().copied().max().unwrap_or(-1);
        ensure!(
            last < size as i64,
            Index,
            "Assembly: unknown {last} is out of range for size {size}"
        );
        let lines = List::collect(
            numbers.iter().map(|&number| u32::try_from(number).unwrap_or(size as u32)),
        )?;

        let places = || {
            let rows =
                lines.chunks(each.max(1)).flat_map(|own| own.iter().map(move |row| (row, own)));
            let pairs = rows.flat_map(|(&row, own)| own.iter().map(move |&col| [row, col]));
            pairs.map(|place| place.iter().all(|&line| (line as usize) < size).then_some(place))
        };
        let count = places().flatten().count();
        let (mut rows, mut cols) = (List::new(count)?, List::new(count)?);
        for ((row, col), place) in rows.iter_mut().zip(cols.iter_mut()).zip(places().flatten()) {
            [*row, *col] = place;
        }
        let (pattern, arrangement) =
            arranged_pattern(&[size, size], vec![rows, cols], Format::Csr)?;
        let entries = IndexMap::targets_of(arrangement, pattern.nnz())?;
        let (entries, nnz, mut targets) =
            (entries.rows()?, pattern.nnz(), List::new(lines.len() * each)?);
        let mut entries = entries.iter();
        for (target, place) in targets.iter_mut().zip(places()) {
            *target = place.and_then(|_| entries.next()).unwrap_or(nnz) as u32;
        }
        let device = unknowns.device();
        Ok(Self {
            pattern: if device.is_gpu() { pattern.moved(device)? } else { pattern },
            sizes: [elements, each],
            targets: [IndexMap::narrow(lines, size + 1), IndexMap::narrow(targets, nnz + 1)],
        })
    }

    /// The entries of every [`matrix`](Self::matrix).
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The sum of the elements' matrices, which are `[elements, k, k]` or broadcast to that.
    pub fn matrix(&self, elements: &Tensor) -> Result<SparseTensor> {
        SparseTensor::new(&self.pattern, &self.summed(1, elements)?)
    }

    /// The sum of the elements' vectors, which are `[elements, k]` or broadcast to that.
    pub fn vector(&self, elements: &Tensor) -> Result<Tensor> {
        self.summed(0, elements)
    }

    fn summed(&self, kind: usize, elements: &Tensor) -> Result<Tensor> {
        let ([count, each], targets, given) = (self.sizes, &self.targets[kind], elements.shape());
        let due = &[count, each, each][..2 + kind];
        let elements = elements.broadcast_to(due).map_err(|error| match error {
            Error::Shape(_) => {
                Error::Shape(format!("Assembly: the elements have shape {given:?}, not {due:?}"))
            }
            other => other,
        })?;
        elements.in_shape([targets.len()])?.scatter_by(targets)?.narrow(0, 0..targets.bound - 1)
    }

    /// Where each number of the elements' vectors goes, and each of their matrices, or one past the
    /// end. It is for a front end with an autograd of its own.
    pub fn targets(&self) -> Result<[Tensor; 2]> {
        let listed = |map: &IndexMap| {
            let rows = map.rows()?;
            Tensor::from_fn([map.len()], |at| rows.get(at) as i64)
        };
        Ok([listed(&self.targets[0])?, listed(&self.targets[1])?])
    }
}
