//! Arithmetic on shapes.

use smallvec::SmallVec;

use crate::error::ensure;
use crate::{Error, Result};

pub(crate) type Shape = SmallVec<[usize; 4]>;

/// The product of `shape`. Even an empty shape must not overflow without its zeros, so that
/// products of any of a tensor's axes are safe afterwards.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize> {
    let without_zeros = shape
        .iter()
        .try_fold(1isize, |count, &size| count.checked_mul(isize::try_from(size.max(1)).ok()?));
    ensure!(without_zeros.is_some(), OutOfMemory, "shape {shape:?} has too many elements");
    Ok(shape.iter().product())
}

/// The shape that NumPy's rules stretch both to.
pub(crate) fn broadcast(op: &str, left: &[usize], right: &[usize]) -> Result<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        let fits = *size == other || *size == 1 || other == 1;
        ensure!(fits, Shape, "{op}: shapes {left:?} and {right:?} do not broadcast");
        *size = if other == 1 { *size } else { other };
    }
    Ok(shape)
}

/// The strides that read a contiguous `shape` as if it had `rank` axes: 0 where it stretches.
pub(crate) fn strides(shape: &[usize], rank: usize) -> Shape {
    let mut strides = Shape::from_elem(0, rank);
    let mut step = 1;
    for (stride, &size) in strides.iter_mut().rev().zip(shape.iter().rev()) {
        *stride = if size == 1 { 0 } else { step };
        step *= size;
    }
    strides
}

/// An axis counted from the front. Negative ones count from the back.
pub(crate) fn resolve_axis(op: &str, axis: isize, shape: &[usize]) -> Result<usize> {
    let from_front = if axis < 0 { axis + shape.len() as isize } else { axis };
    usize::try_from(from_front).ok().filter(|&axis| axis < shape.len()).ok_or_else(|| {
        Error::Index(format!("{op}: axis {axis} is out of range for shape {shape:?}"))
    })
}

/// `sizes` with its one -1, if it has one, replaced so that it holds as many elements as `shape`.
pub(crate) fn infer(shape: &[usize], sizes: &[isize]) -> Result<Shape> {
    let given: Shape = sizes.iter().filter_map(|&size| usize::try_from(size).ok()).collect();
    let rest =
        wide_count(shape).zip(wide_count(&given)).and_then(|(all, count)| all.checked_div(count));
    let size = |&size: &isize| match size {
        -1 if given.len() + 1 == sizes.len() => usize::try_from(rest?).ok(),
        _ => usize::try_from(size).ok(),
    };
    let inferred = sizes.iter().map(size).collect::<Option<Shape>>();
    inferred
        .filter(|inferred| wide_count(inferred) == wide_count(shape))
        .ok_or_else(|| Error::Shape(format!("reshape: shape {shape:?} cannot become {sizes:?}")))
}

/// The product of a sparse tensor's shape, which may be far past any dense one's.
pub(crate) fn wide_count(shape: &[usize]) -> Option<u128> {
    shape
        .iter()
        .try_fold(u128::from(!shape.contains(&0)), |count, &size| count.checked_mul(size as u128))
}

/// `axes` counted from the front, if they list each axis of `shape` once.
pub(crate) fn resolve_order(axes: &[isize], shape: &[usize]) -> Result<Shape> {
    let order =
        axes.iter().map(|&axis| resolve_axis("permute", axis, shape)).collect::<Result<Shape>>()?;
    let is_whole = order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis));
    ensure!(is_whole, Invalid, "permute: {axes:?} does not list each axis of shape {shape:?} once");
    Ok(order)
}

/// `shape`, if it has two axes.
pub(crate) fn matrix(op: &str, shape: &[usize]) -> Result<[usize; 2]> {
    shape.try_into().map_err(|_| Error::Shape(format!("{op}: shape {shape:?} is not a matrix")))
}

/// `shape` with `size` along `axis`.
pub(crate) fn resized(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = size;
    shape
}

/// `shape` as `[before, within, after]` the axes `first..end`.
pub(crate) fn around(shape: &[usize], first: usize, end: usize) -> [usize; 3] {
    [&shape[..first], &shape[first..end], &shape[end..]].map(|sizes| sizes.iter().product())
}
