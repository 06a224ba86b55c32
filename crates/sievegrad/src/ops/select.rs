//! NumPy's indexing: what an index means, and applying it to a dense tensor.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};
use std::sync::Arc;

use super::IndexMap;
use crate::error::ensure;
use crate::tensor::shape::{self, Shape};
use crate::{DType, Error, Result, Tensor};

/// One part of an index, as between the commas of NumPy's `x[1, 2:, rows]`. Numbers, ranges and
/// tensors convert to it. Negative places count from the end.
#[derive(Debug, Clone)]
pub enum Select {
    /// One place, which drops the axis.
    At(isize),
    /// `start:stop:step`, cut to fit.
    #[allow(missing_docs)]
    Slice { start: Option<isize>, stop: Option<isize>, step: isize },
    /// Integers of any shape, or a mask over as many axes as it has. Several broadcast together.
    List(Tensor),
    /// A new axis of size 1.
    NewAxis,
    /// As many whole axes as the rest leave.
    Ellipsis,
}

macro_rules! selects {
    ($($T:ty => |$given:pat_param| $select:expr;)*) => {$(
        impl From<$T> for Select {
            fn from($given: $T) -> Self {
                $select
            }
        }
    )*};
}

selects! {
    isize => |place| Self::At(place);
    &Tensor => |list| Self::List(list.clone());
    RangeFull => |_| Self::Slice { start: None, stop: None, step: 1 };
    Range<isize> => |range| Self::Slice { start: Some(range.start), stop: Some(range.end), step: 1 };
    RangeFrom<isize> => |range| Self::Slice { start: Some(range.start), stop: None, step: 1 };
    RangeTo<isize> => |range| Self::Slice { start: None, stop: Some(range.end), step: 1 };
}

/// Evenly spaced places along an axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub start: usize,
    pub len: usize,
    pub step: isize,
}

impl Span {
    pub fn whole(len: usize) -> Self {
        Self { start: 0, len, step: 1 }
    }

    fn of_slice(
        start: Option<isize>,
        stop: Option<isize>,
        step: isize,
        size: usize,
    ) -> Result<Self> {
        ensure!(step != 0, Invalid, "index: a slice's step cannot be 0");
        let (size, forward) = (size as isize, step > 0);
        let [low, high] = if forward { [0, size] } else { [-1, size - 1] };
        let within = |place: isize| if place < 0 { place + size } else { place }.clamp(low, high);
        let start = start.map_or(if forward { low } else { high }, within);
        let stop = stop.map_or(if forward { high } else { low }, within);
        let len = (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs());
        Ok(Self {
            start: if len > 0 { start as usize } else { 0 },
            len,
            step: if len > 1 { step } else { 1 },
        })
    }

    pub fn places(self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len).map(move |at| self.start.wrapping_add_signed(at as isize * self.step))
    }

    /// Which of its places this is, if it is one.
    #[inline]
    pub fn find(self, place: usize) -> Option<usize> {
        let distance = (place.wrapping_sub(self.start) as isize * self.step.signum()) as usize;
        let at = match self.step.unsigned_abs() {
            1 => distance,
            step if distance as isize >= 0 && distance.is_multiple_of(step) => distance / step,
            _ => return None,
        };
        (at < self.len).then_some(at)
    }

    fn map(self, bound: usize) -> Result<Arc<IndexMap>> {
        match self.step {
            1 => Ok(IndexMap::run(self.start..self.start + self.len, bound)),
            _ => IndexMap::collect(self.places(), bound),
        }
    }
}

/// The places that an integer or a list picks along one axis.
pub(super) struct Points {
    pub axis: usize,
    pub places: Vec<usize>,
    pub shape: Shape,
}

impl Points {
    /// The places, repeated to fill `shape`.
    pub fn stretched(&self, shape: &[usize]) -> Result<Vec<usize>> {
        if self.places.len() == shape::element_count(shape)? {
            return Ok(self.places.clone());
        }
        let places =
            Tensor::from_fn(&self.shape, |at| self.places[at] as i64)?.broadcast_to(shape)?;
        Ok(places.to_vec::<i64>()?.into_iter().map(|place| place as usize).collect())
    }
}

/// An index, checked against a shape. Spans apply first. An integer is a span of one, and a point.
pub(super) struct Selection {
    pub spans: Vec<Span>,
    pub points: Vec<Points>,
    /// The shape that all points broadcast to.
    pub points_shape: Shape,
    /// How many of the axes without points come before the points' own.
    pub points_at: usize,
    pub result: Shape,
}

/// Checks a user's indices. Negative ones count from the end.
pub(super) fn resolve_indices(indices: &Tensor, axis: usize, size: usize) -> Result<Vec<usize>> {
    ensure!(
        indices.dtype().is_integer(),
        DType,
        "indices must be integers, not {}",
        indices.dtype()
    );
    indices
        .to_vec::<i64>()?
        .into_iter()
        .map(|index| resolve_index(index as isize, axis, size))
        .collect()
}

pub(super) fn resolve_index(index: isize, axis: usize, size: usize) -> Result<usize> {
    let place = if index < 0 { size.wrapping_add_signed(index) } else { index as usize };
    ensure!(place < size, Index, "index {index} is out of range for axis {axis} of size {size}");
    Ok(place)
}

impl Selection {
    pub fn new(index: &[Select], shape: &[usize]) -> Result<Self> {
        let axes_of = |part: &Select| match part {
            Select::List(mask) if mask.dtype() == DType::Bool => mask.ndim(),
            Select::NewAxis | Select::Ellipsis => 0,
            _ => 1,
        };
        let named: usize = index.iter().map(axes_of).sum();
        ensure!(
            named <= shape.len(),
            Index,
            "index: {named} axes are too many for shape {shape:?}"
        );
        let ellipses = index.iter().filter(|part| matches!(part, Select::Ellipsis)).count();
        ensure!(ellipses <= 1, Index, "index: there can be only one ellipsis");

        let (mut spans, mut points, mut result) = (Vec::new(), Vec::new(), Shape::new());
        let (mut pointing_parts, mut first_points) = (Vec::new(), None);
        for (number, part) in
            index.iter().chain([&Select::Ellipsis].into_iter().skip(ellipses)).enumerate()
        {
            let (axis, sliced) = (spans.len(), spans.len() - points.len());
            if let Select::At(_) | Select::List(_) = part {
                pointing_parts.push(number);
                first_points.get_or_insert((sliced, result.len()));
            }
            match *part {
                Select::NewAxis => result.push(1),
                Select::Ellipsis => {
                    let whole = &shape[axis..][..shape.len() - named];
                    spans.extend(whole.iter().map(|&size| Span::whole(size)));
                    result.extend_from_slice(whole);
                }
                Select::Slice { start, stop, step } => {
                    spans.push(Span::of_slice(start, stop, step, shape[axis])?);
                    result.push(spans[axis].len);
                }
                Select::At(place) => {
                    spans.push(Span {
                        start: resolve_index(place, axis, shape[axis])?,
                        len: 1,
                        step: 1,
                    });
                    points.push(Points { axis, places: vec![0], shape: Shape::new() });
                }
                Select::List(ref list) => {
                    let sizes = &shape[axis..][..axes_of(part)];
                    spans.extend(sizes.iter().map(|&size| Span::whole(size)));
                    points.extend(listed_points(list, axis, sizes)?);
                }
            }
        }

        let mut points_shape = Shape::new();
        for list in &points {
            points_shape = shape::broadcast("index", &points_shape, &list.shape)
                .map_err(|error| Error::Index(error.to_string()))?;
        }
        // Points that a slice comes between have no one place, so theirs is the front.
        let are_together = pointing_parts.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let (points_at, in_result) = first_points.filter(|_| are_together).unwrap_or((0, 0));
        result.insert_from_slice(in_result, &points_shape);
        Ok(Self { spans, points, points_shape, points_at, result })
    }

    /// The axes without points, with those that have them put in together.
    pub fn order(&self) -> Shape {
        let pointed: Shape = self.points.iter().map(|points| points.axis).collect();
        let mut order: Shape =
            (0..self.spans.len()).filter(|axis| !pointed.contains(axis)).collect();
        order.insert_from_slice(self.points_at, &pointed);
        order
    }
}

fn listed_points(list: &Tensor, axis: usize, sizes: &[usize]) -> Result<Vec<Points>> {
    if list.dtype() != DType::Bool {
        return Ok(vec![Points {
            axis,
            places: resolve_indices(list, axis, sizes[0])?,
            shape: list.shape().into(),
        }]);
    }
    let fits = list.shape() == sizes && !sizes.is_empty();
    ensure!(
        fits,
        Index,
        "index: a mask of shape {:?} does not fit axes of sizes {sizes:?}",
        list.shape()
    );
    let chosen: Vec<usize> =
        list.to_vec::<bool>()?.into_iter().zip(0..).filter(|at| at.0).map(|at| at.1).collect();
    let along = |within: usize| {
        let stride: usize = sizes[within + 1..].iter().product();
        let places = if sizes.len() == 1 {
            chosen.clone()
        } else {
            chosen.iter().map(|at| at / stride % sizes[within]).collect()
        };
        Points { axis: axis + within, places, shape: [chosen.len()][..].into() }
    };
    Ok((0..sizes.len()).map(along).collect())
}

impl Tensor {
    /// `self[index]`, by NumPy's rules. The result is a copy.
    ///
    /// ```
    /// use sievegrad::Tensor;
    ///
    /// let x = Tensor::new(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.index(&[(-1).into(), (1..).into()])?.to_vec::<i32>()?, [5, 6]);
    /// # Ok::<(), sievegrad::Error>(())
    /// ```
    pub fn index(&self, index: &[Select]) -> Result<Tensor> {
        if let ([Select::List(rows)], Some((&count, rest))) = (index, self.shape().split_first())
            && let Some(map) = rows.array.as_resident_indices(count, true)?
        {
            return self.gather_by(&map)?.in_shape([rows.shape(), rest].concat());
        }
        let selection = Selection::new(index, self.shape())?;
        let Selection { spans, points, points_shape, points_at, result } = &selection;
        let (mut x, mut is_new) = (self.clone(), false);
        for (axis, (span, &size)) in spans.iter().zip(self.shape()).enumerate() {
            if *span != Span::whole(size) {
                (x, is_new) = (x.gather_along(axis, &span.map(size)?)?, true);
            }
        }
        if points.iter().all(|points| points.shape.is_empty() && spans[points.axis].len == 1) {
            return if is_new { x.in_shape(result) } else { x.reshape(result) };
        }
        let (mut flat, mut bound) = (points[0].stretched(points_shape)?, spans[points[0].axis].len);
        for list in &points[1..] {
            let size = spans[list.axis].len;
            flat.iter_mut()
                .zip(list.stretched(points_shape)?)
                .for_each(|(flat, place)| *flat = *flat * size + place);
            bound *= size;
        }
        let order = selection.order();
        let x = if order.is_sorted() { x } else { x.permuted(&order)? };
        let merged =
            [&x.shape()[..*points_at], &[bound], &x.shape()[points_at + points.len()..]].concat();
        x.in_shape(merged)?
            .gather_along(*points_at, &IndexMap::collect(flat.into_iter(), bound)?)?
            .in_shape(result)
    }
}
