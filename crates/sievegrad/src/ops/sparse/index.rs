//! NumPy's indexing, on sparse tensors.

use sievegrad_cpu::{List, Structure};

use crate::ops::IndexMap;
use crate::ops::select::{Points, Selection, Span, resolve_index};
use crate::sparse::{assemble, borrowed, entries_of_rows, join, numbers_where, picked};
use crate::tensor::shape::{self, Shape};
use crate::{AnyTensor, Element, Format, Pattern, Result, Select, SparseTensor, Tensor};

impl SparseTensor {
    /// The element at `index`, which is 0 if it is absent. Negative places count from the end.
    pub fn get<T: Element>(&self, index: &[isize]) -> Result<T> {
        let (given, shape) = (index.len(), self.shape());
        crate::error::ensure!(
            given == shape.len(),
            Index,
            "get: {given} indices do not fit shape {shape:?}"
        );
        let places =
            (0..given).map(|axis| Ok(vec![resolve_index(index[axis], axis, shape[axis])?]));
        self.detach().elements_at(&places.collect::<Result<Vec<_>>>()?)?.item()
    }

    /// `self[index]`, by NumPy's rules.
    ///
    /// As in SciPy, picking single elements, with an integer or a list for every axis, gives a dense
    /// result. All else is sparse, and so is the grid that a column of rows and a row of columns pick.
    pub fn index(&self, index: &[Select]) -> Result<AnyTensor> {
        let selection = Selection::new(index, self.shape())?;
        let Selection { spans, points, points_shape, result, .. } = &selection;
        let varies_alone = |list: &Points| {
            let axes = list.shape.iter().rev().zip((0..self.ndim()).rev());
            points_shape.len() == self.ndim()
                && axes.into_iter().all(|(&size, axis)| size == 1 || axis == list.axis)
        };
        let is_grid =
            self.ndim() > 1 && points.len() == self.ndim() && points.iter().all(varies_alone);
        if points.len() == self.ndim() && !is_grid {
            let places = |list: &Points| {
                Ok(list
                    .stretched(points_shape)?
                    .into_iter()
                    .map(|at| spans[list.axis].start + at)
                    .collect())
            };
            return Ok(self
                .elements_at(&points.iter().map(places).collect::<Result<Vec<_>>>()?)?
                .in_shape(result)?
                .into());
        }

        let format = Format::of_result([self.format()]);
        let mut a = self.sliced(spans)?;
        if is_grid {
            for list in points {
                a = a.picked(&[list.axis], &[narrowed(&list.places)?], list.axis)?;
            }
        } else if !points.iter().all(|list| list.shape.is_empty() && spans[list.axis].len == 1) {
            let lists = points
                .iter()
                .map(|list| narrowed(&list.stretched(points_shape)?))
                .collect::<Result<Vec<_>>>()?;
            a = a.picked(
                &points.iter().map(|list| list.axis).collect::<Shape>(),
                &lists,
                selection.points_at,
            )?;
        }
        let a = a.reshape(result)?;
        Ok(if a.ndim() == 2 && !a.pattern().shares_entries_with(self.pattern()) {
            a.to_format(format)?
        } else {
            a
        }
        .into())
    }

    /// The dense vector of the elements at these places along each axis.
    fn elements_at(&self, places: &[Vec<usize>]) -> Result<Tensor> {
        let found = self.pattern().find(places)?;
        let (slots, entries): (Vec<_>, Vec<_>) =
            found.iter().enumerate().filter_map(|(slot, entry)| Some((slot, (*entry)?))).unzip();
        let stored =
            self.values().gather_by(&IndexMap::collect(entries.into_iter(), self.nnz())?)?;
        if slots.len() == found.len() {
            Ok(stored)
        } else {
            stored.scatter_by(&IndexMap::collect(slots.into_iter(), found.len())?)
        }
    }

    fn sliced(&self, spans: &[Span]) -> Result<Self> {
        let mut a = self.clone();
        // The major axis first, because that costs only what it keeps.
        let major = self.pattern().major_axis();
        for axis in (major..self.ndim())
            .chain(0..major)
            .filter(|&axis| spans[axis] != Span::whole(self.shape()[axis]))
        {
            let span = spans[axis];
            if a.ndim() == 2 && axis == a.pattern().major_axis() && span.len <= a.nnz() {
                a = a.picked(
                    &[axis],
                    &[List::collect(span.places().map(|place| place as u32))?],
                    axis,
                )?;
                continue;
            }
            let sorted = a.row_major()?;
            let lists = sorted.pattern().coordinates()?;
            let kept =
                numbers_where(a.nnz(), |entry| span.find(lists[axis][entry] as usize).is_some())?;
            let mut lists =
                lists.iter().map(|list| picked(list, &kept)).collect::<Result<Vec<_>>>()?;
            lists[axis]
                .iter_mut()
                .for_each(|place| *place = span.find(*place as usize).unwrap_or(0) as u32);
            let values = sorted.values().gather_by(&IndexMap::ascending(kept, a.nnz()))?;
            a = assemble(&shape::resized(a.shape(), axis, span.len), lists, &values, Format::Coo)?;
        }
        Ok(a)
    }

    /// The tensor with its `axes` replaced by one, at place `at` among the rest, that runs over the
    /// positions in `lists`.
    fn picked(&self, axes: &[usize], lists: &[List<u32>], at: usize) -> Result<Self> {
        let count = lists[0].len();
        Structure::check_count(count)?;
        let others = (0..self.ndim()).filter(|axis| !axes.contains(axis));
        let mut shape: Shape = others.clone().map(|axis| self.shape()[axis]).collect();
        let (mut places, numbers, entries) = if self.ndim() == 2
            && axes == [self.pattern().major_axis()]
        {
            let ordered = self.pattern().ordered_by(axes[0])?;
            let [numbers, entries] = entries_of_rows(ordered.listing.structure()?, &lists[0])?;
            let places = vec![picked(ordered.listing.structure()?.columns(), &entries)?];
            match ordered.sources.as_ref().map(|sources| sources.rows()).transpose()? {
                Some(sources) => (
                    places,
                    numbers,
                    List::collect(entries.iter().map(|&entry| sources.get(entry as usize) as u32))?,
                ),
                None => (places, numbers, entries),
            }
        } else {
            let own = self.pattern().coordinates()?;
            let (sizes, along): (Vec<_>, Vec<_>) =
                axes.iter().map(|&axis| (self.shape()[axis], own[axis])).unzip();
            let [entries, numbers] = join(&sizes, [&along, &borrowed(lists)], [self.nnz(), count])?;
            (
                others.map(|axis| picked(own[axis], &entries)).collect::<Result<_>>()?,
                numbers,
                entries,
            )
        };
        shape.insert(at, count);
        places.insert(at, numbers);
        assemble(
            &shape,
            places,
            &self.values().gather_by(&IndexMap::narrow(entries, self.nnz()))?,
            Format::Coo,
        )
    }
}

fn narrowed(places: &[usize]) -> Result<List<u32>> {
    Ok(List::collect(places.iter().map(|&place| place as u32))?)
}

impl Pattern {
    /// The number of the entry at each position, if there is one, by binary search.
    fn find(&self, places: &[Vec<usize>]) -> Result<Vec<Option<usize>>> {
        let within = |list: &[u32], entries: std::ops::Range<usize>, place: usize| {
            let before = |place: usize| {
                entries.start + list[entries.clone()].partition_point(|&own| (own as usize) < place)
            };
            before(place)..before(place + 1)
        };
        let positions = 0..places[0].len();
        if places.len() != 2 {
            let lists = self.coordinates()?;
            let find = |at: usize| {
                lists
                    .iter()
                    .zip(places)
                    .fold(0..self.nnz(), |entries, (list, places)| {
                        within(list, entries, places[at])
                    })
                    .next()
            };
            return Ok(positions.map(find).collect());
        }
        let (major, ordered) = (self.major_axis(), self.ordered_by(self.major_axis())?);
        let structure = ordered.listing.structure()?;
        let sources = ordered.sources.as_ref().map(|sources| sources.rows()).transpose()?;
        let find = |at: usize| {
            let entry = within(
                structure.columns(),
                structure.entries_in(places[major][at]),
                places[1 - major][at],
            )
            .next()?;
            Some(sources.as_ref().map_or(entry, |sources| sources.get(entry)))
        };
        Ok(positions.map(find).collect())
    }
}
