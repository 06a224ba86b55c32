//! A matrix's entries as a caller lists them, for front ends whose values live elsewhere.

mod derived;
mod given;
mod graph;
mod kernels;
mod nonzeros;
mod packed;
mod product;
mod solver;

use std::sync::{Arc, OnceLock};

use sievegrad_cpu::{Arrangement, Context, List, Rows, Structure};

use self::given::Given;
pub use self::graph::{Loops, Weighting};
pub use self::nonzeros::Nonzeros;
pub use self::product::EdgeProduct;
pub use self::solver::EdgeSolver;
use super::view::View;
use crate::backend::Arranged;
use crate::error::ensure;
use crate::ops::IndexMap;
use crate::sparse::cached;
use crate::{Device, Format, Pattern, Result, Tensor};

/// The places of a matrix's entries in the caller's own order, analysed once. Unlike a [`Pattern`]'s,
/// they may be unsorted and may repeat, as the edges of a multigraph do. Values come in that order.
///
/// A stack of matrices is held as one matrix with them down its diagonal.
///
/// ```
/// use sievegrad::{Edges, Tensor};
///
/// let edges = Edges::from_coordinates(&Tensor::new(&[1, 0, 1, 0, 1, 0], [2, 3])?, &[2, 2])?;
/// let (values, x) = (Tensor::new(&[2.0, 3.0, 4.0], [3])?, Tensor::new(&[1.0, 10.0], [2, 1])?);
/// assert_eq!(edges.matmul(0, &values, &x)?.to_vec::<f64>()?, [30.0, 6.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub struct Edges {
    shape: [usize; 2],
    count: usize,
    device: Device,
    given: Given,
    /// The axis that the edges are nearest to being sorted by.
    major: usize,
    /// Each edge's place along each axis.
    ends: [OnceLock<Arc<IndexMap>>; 2],
    sides: [OnceLock<Side>; 2],
    /// How values come here from the edges that these were made from.
    origin: Link,
    apart: [OnceLock<Box<Apart>>; 2],
    weights: graph::Weights,
}

/// The distinct entries as a matrix whose rows run along one axis, and how values get there.
struct Side {
    view: View,
    link: Link,
}

/// Edges with no repeats, because each repeat has been given a new place along one axis.
struct Apart {
    edges: Edges,
    /// From the old places to the new.
    places: Link,
}

/// A linear map from one list to another.
#[derive(Clone)]
enum Link {
    Same,
    /// Each new element is the old one that the map names.
    Picked(Arc<IndexMap>),
    /// Each old element is added to the new one that the map names.
    Summed(Arc<IndexMap>),
    /// [`Picked`](Self::Picked), by a permutation.
    Permuted(Arc<IndexMap>),
}

impl Link {
    fn of(arrangement: Arrangement, entries: usize) -> Self {
        match arrangement {
            Arrangement::Unchanged => Link::Same,
            Arrangement::Sorted(sources) => Link::Permuted(IndexMap::narrow(sources, entries)),
            Arrangement::Merged(targets) => Link::Summed(IndexMap::narrow(targets, entries)),
        }
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Link::Same => Ok(x.clone()),
            Link::Picked(map) | Link::Permuted(map) => check_rows(x, map.bound)?.gather_by(map),
            Link::Summed(map) => check_rows(x, map.len())?.scatter_by(map),
        }
    }

    /// The transposed map, which undoes a permutation.
    fn back(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Link::Same => Link::Same,
            Link::Picked(map) => Link::Summed(map.clone()),
            Link::Summed(map) => Link::Picked(map.clone()),
            Link::Permuted(map) => Link::Picked(map.inverse()?.clone()),
        }
        .forward(x)
    }
}

fn check_rows(x: &Tensor, rows: usize) -> Result<&Tensor> {
    let shape = x.shape();
    ensure!(
        shape.first() == Some(&rows),
        Shape,
        "edges: shape {shape:?} does not have {rows} rows"
    );
    Ok(x)
}

fn check_axis(axis: usize) -> Result<()> {
    ensure!(axis < 2, Index, "edges: a matrix has no axis {axis}");
    Ok(())
}

/// The numbers of a map along an axis of a sparse matrix.
fn places(map: &IndexMap) -> Result<&[u32]> {
    match map.rows()? {
        Rows::Narrow(places) => Ok(places),
        _ => unreachable!("an axis is within 32 bits, and its map is made from a list"),
    }
}

impl Edges {
    fn blank(shape: [usize; 2], count: usize, device: Device) -> Self {
        Self {
            shape,
            count,
            device,
            given: Given::coordinates(&shape),
            major: 0,
            ends: Default::default(),
            sides: Default::default(),
            origin: Link::Same,
            apart: Default::default(),
            weights: Default::default(),
        }
    }

    fn with_ends(ends: [Arc<IndexMap>; 2], device: Device) -> Self {
        let blank = Self::blank([ends[0].bound, ends[1].bound], ends[0].len(), device);
        let major = usize::from(ends[1].ascending && !ends[0].ascending);
        Self { major, ends: ends.map(OnceLock::from), ..blank }
    }

    /// `lists` are in range.
    fn listed(shape: [usize; 2], [rows, cols]: [List<u32>; 2], device: Device) -> Self {
        Self::with_ends(
            [IndexMap::narrow(rows, shape[0]), IndexMap::narrow(cols, shape[1])],
            device,
        )
    }

    /// The entries of a matrix `pattern`, in its order.
    fn of_pattern(pattern: &Pattern, device: Device) -> Self {
        let shape = [pattern.shape()[0], pattern.shape()[1]];
        let sides = [Side { view: View::of(pattern), link: Link::Same }.into(), OnceLock::new()];
        Self { sides, ..Self::blank(shape, pattern.nnz(), device) }
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// How many there are, repeats included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether any place is listed twice.
    pub fn has_repeats(&self) -> Result<bool> {
        Ok(self.side(self.major)?.view.pattern.nnz() < self.count)
    }

    /// Each edge's place along `axis`.
    fn end(&self, axis: usize) -> Result<&Arc<IndexMap>> {
        check_axis(axis)?;
        cached(&self.ends[axis], || {
            let (pattern, [rows, cols]) = (&self.side(0)?.view.pattern, self.shape);
            match pattern.format() {
                Format::Csr => Ok(pattern.ordered_by(0)?.layout().along(axis)?.clone()),
                _ => {
                    let places = List::joined(&[pattern.coordinates()?[axis]])?;
                    Ok(IndexMap::narrow(places, [rows, cols][axis]))
                }
            }
        })
    }

    fn side(&self, axis: usize) -> Result<&Side> {
        check_axis(axis)?;
        cached(&self.sides[axis], || {
            if axis != self.major
                && let Side { view, link: Link::Same } = self.side(self.major)?
            {
                return Ok(Side { view: view.t(), link: Link::Same });
            }
            // Sorted apart from the other side, so that values reach either in one step.
            self.sorted_by(axis)
        })
    }

    fn sorted_by(&self, axis: usize) -> Result<Side> {
        let [major, minor] = [self.end(axis)?, self.end(1 - axis)?];
        let (layout, link) = match self.device.resident()? {
            Some(gpu) => match gpu.arrange(major, minor)? {
                (layout, Arranged::Sorted(sources)) => (layout, Link::Permuted(sources)),
                (layout, Arranged::Merged(targets)) => (layout, Link::Summed(targets)),
            },
            None => {
                let (structure, arrangement) = Structure::from_coordinates(
                    &Context::default(),
                    [major.bound, minor.bound],
                    List::joined(&[places(major)?])?,
                    List::joined(&[places(minor)?])?,
                )?;
                let link = Link::of(arrangement, structure.nnz());
                (structure.into(), link)
            }
        };
        Ok(Side { view: View::of(&Pattern::listing(layout, Format::Csr)), link })
    }

    /// `None` if there are no repeats.
    fn apart(&self, axis: usize) -> Result<Option<&Apart>> {
        if !self.has_repeats()? {
            return Ok(None);
        }
        let build = || {
            let Link::Summed(entries) = &self.side(self.major)?.link else {
                unreachable!("repeats are summed")
            };
            let (mut seen, mut copies) = (List::filled(entries.bound, 0)?, List::new(self.count)?);
            for (copy, &entry) in copies.iter_mut().zip(places(entries)?) {
                *copy = seen[entry as usize];
                seen[entry as usize] += 1;
            }
            let (own, size) = (places(self.end(axis)?)?, self.shape[axis]);
            let ranks =
                crate::sparse::Keys::ranks(&[size, self.count], &[own, &copies], self.count)?;
            let originals = IndexMap::narrow(ranks.representatives(own)?, size);
            let mut ends = [self.end(0)?.clone(), self.end(1)?.clone()];
            ends[axis] = IndexMap::narrow(ranks.keys, ranks.bound);
            let edges = Self::with_ends(ends, self.device);
            Ok(Box::new(Apart { edges, places: Link::Picked(originals) }))
        };
        Ok(Some(cached(&self.apart[axis], build)?))
    }
}
