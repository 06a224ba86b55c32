//! Gathering and scattering along an axis. Each is the other's gradient.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::select::resolve_indices;
use super::{IndexMap, Select, rule};
use crate::autograd::{Contribution, Recorder};
use crate::error::ensure;
use crate::tensor::shape;
use crate::{Result, Tensor};

impl Tensor {
    /// The given `rows`, as NumPy's `x[rows]`: integers of any shape, or one bool per row.
    pub fn gather(&self, rows: &Tensor) -> Result<Tensor> {
        self.index(&[Select::List(rows.clone())])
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
        if let Some(map) = rows.array.as_resident_indices(count, true)? {
            return self.scatter_by(&map);
        }
        self.scatter_by(&IndexMap::collect(resolve_indices(rows, 0, count)?.into_iter(), count)?)
    }

    /// This tensor has `map.bound` rows.
    pub(crate) fn gather_by(&self, map: &Arc<IndexMap>) -> Result<Tensor> {
        self.gather_along(0, map)
    }

    pub(crate) fn gather_along(&self, axis: usize, map: &Arc<IndexMap>) -> Result<Tensor> {
        let scatter_back = rule!(|g, map| match axis {
            0 => Ok(Contribution::Rows(map.clone(), Tensor::clone(g))),
            _ => scatter_sum(&[(map.clone(), Tensor::clone(g))], axis).map(Contribution::Whole),
        });
        Ok(Recorder::new(map.pick(&self.array, axis)?).input(self, scatter_back).finish())
    }

    /// The `places` along `axis`, which it has.
    pub(crate) fn narrow(&self, axis: usize, places: Range<usize>) -> Result<Tensor> {
        self.gather_along(axis, &IndexMap::run(places, self.shape()[axis]))
    }

    /// This tensor has `map.len()` rows.
    pub(crate) fn scatter_by(&self, map: &Arc<IndexMap>) -> Result<Tensor> {
        scatter_sum(&[(map.clone(), self.clone())], 0)
    }
}

/// Zeros, with each part added at its map's places along `axis`. The parts have one dtype, device
/// and bound, and differ in shape only along that axis.
pub(crate) fn scatter_sum(parts: &[(Arc<IndexMap>, Tensor)], axis: usize) -> Result<Tensor> {
    let (bound, first) = (parts[0].0.bound, &parts[0].1.array);
    let shape = shape::resized(&first.shape, axis, bound);
    shape::element_count(&shape)?;
    let arrays: SmallVec<[_; 2]> = parts.iter().map(|(map, x)| (&**map, &x.array)).collect();
    let memory = first.backend()?.scatter_add(&arrays, shape::around(&shape, axis, axis + 1))?;
    let sums = parts.iter().fold(Recorder::new(first.sibling(memory, &shape)), |sums, (map, x)| {
        sums.input(x, rule!(|g, map| g.gather_along(axis, &map)))
    });
    Ok(sums.finish())
}
