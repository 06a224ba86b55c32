//! Gathering and scattering rows. Each is the other's gradient.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sievegrad_cpu::zeroed_vec;

use super::rule;
use crate::autograd::Recorder;
use crate::backend::gpu::IndexCopies;
use crate::error::ensure;
use crate::tensor::Array;
use crate::tensor::shape::Shape;
use crate::{DType, Error, Result, Tensor};

/// A list of row numbers, all below `bound`.
pub(crate) struct IndexMap {
    pub id: u64,
    pub positions: Positions,
    pub bound: usize,
    #[cfg_attr(not(any(feature = "cuda", feature = "vulkan")), expect(dead_code))]
    pub on_gpus: IndexCopies,
}

pub(crate) enum Positions {
    Narrow(Vec<u32>),
    /// For positions in a flattened matrix, which can pass 2^32.
    Wide(Vec<usize>),
}

impl IndexMap {
    /// The caller has made sure that `positions` are below `bound`.
    pub fn narrow(positions: Vec<u32>, bound: usize) -> Arc<Self> {
        Self::new(Positions::Narrow(positions), bound)
    }

    /// The caller has made sure that `positions` are below `bound`.
    pub fn collect(
        positions: impl ExactSizeIterator<Item = usize>,
        bound: usize,
    ) -> Result<Arc<Self>> {
        Ok(if u32::try_from(bound).is_ok() {
            let mut narrow = zeroed_vec(positions.len())?;
            narrow.iter_mut().zip(positions).for_each(|(slot, position)| *slot = position as u32);
            Self::narrow(narrow, bound)
        } else {
            Self::new(Positions::Wide(positions.collect()), bound)
        })
    }

    fn new(positions: Positions, bound: usize) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            positions,
            bound,
            on_gpus: Default::default(),
        })
    }

    /// Checks a user's indices. Negative ones count from the end.
    fn from_tensor(op: &str, indices: &Tensor, bound: usize) -> Result<Arc<Self>> {
        let dtype = indices.dtype();
        ensure!(dtype.is_integer(), DType, "{op}: indices must be integers, not {dtype}");
        let indices = indices.to_vec::<i64>()?;
        let from_front = |index: i64| {
            if index < 0 { bound.wrapping_add_signed(index as isize) } else { index as usize }
        };
        if let Some(index) = indices.iter().find(|&&index| from_front(index) >= bound) {
            return Err(Error::Index(format!(
                "{op}: index {index} is out of range for {bound} rows"
            )));
        }
        Self::collect(indices.into_iter().map(from_front), bound)
    }

    pub fn len(&self) -> usize {
        match &self.positions {
            Positions::Narrow(positions) => positions.len(),
            Positions::Wide(positions) => positions.len(),
        }
    }

    pub fn get(&self, index: usize) -> usize {
        match &self.positions {
            Positions::Narrow(positions) => positions[index] as usize,
            Positions::Wide(positions) => positions[index],
        }
    }

    /// Rows of `x`, which has `bound` of them, off the graph.
    pub fn pick(&self, x: &Array) -> Result<Array> {
        let memory = x.backend()?.gather(self, x, x.shape[1..].iter().product())?;
        Ok(x.sibling(memory, &with_rows(&[self.len()], &x.shape[1..])))
    }
}

fn with_rows(leading: &[usize], row: &[usize]) -> Shape {
    leading.iter().chain(row).copied().collect()
}

impl Tensor {
    /// The given `rows`, as NumPy's `x[rows]`: integers of any shape, or one bool per row.
    pub fn gather(&self, rows: &Tensor) -> Result<Tensor> {
        ensure!(self.ndim() > 0, Shape, "gather: a tensor with no axes has no rows");
        let count = self.shape()[0];
        if rows.dtype() == DType::Bool {
            let shape = rows.shape();
            ensure!(
                shape == [count],
                Index,
                "gather: a mask of shape {shape:?} does not fit {count} rows"
            );
            let mask = rows.to_vec::<bool>()?;
            let chosen: Vec<usize> = (0..count).filter(|&row| mask[row]).collect();
            return self.gather_by(&IndexMap::collect(chosen.into_iter(), count)?);
        }
        let gathered = self.gather_by(&IndexMap::from_tensor("gather", rows, count)?)?;
        gathered.in_shape(with_rows(rows.shape(), &self.shape()[1..]))
    }

    /// `count` rows of zeros, with each row `i` of this tensor added to row `rows[i]`.
    pub fn scatter_add(&self, rows: &Tensor, count: usize) -> Result<Tensor> {
        let (ours, theirs) = (self.shape(), rows.shape());
        let fits = theirs.len() == 1 && ours.first() == theirs.first();
        ensure!(
            fits,
            Shape,
            "scatter_add: shape {ours:?} needs one index per row, not shape {theirs:?}"
        );
        self.scatter_by(&IndexMap::from_tensor("scatter_add", rows, count)?)
    }

    /// This tensor has `map.bound` rows.
    pub(crate) fn gather_by(&self, map: &Arc<IndexMap>) -> Result<Tensor> {
        Ok(Recorder::new(map.pick(&self.array)?)
            .input(self, rule!([map] | g | g.scatter_by(&map)))
            .finish())
    }

    /// This tensor has `map.len()` rows.
    pub(crate) fn scatter_by(&self, map: &Arc<IndexMap>) -> Result<Tensor> {
        let shape = with_rows(&[map.bound], &self.shape()[1..]);
        crate::tensor::shape::element_count(&shape)?;
        let memory =
            self.array.backend()?.scatter_add(map, &self.array, shape[1..].iter().product())?;
        let sums = Recorder::new(self.array.sibling(memory, &shape));
        Ok(sums.input(self, rule!([map] | g | g.gather_by(&map))).finish())
    }
}
