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

/// `shape` as `[before, within, after]` the axes `first..end`.
pub(crate) fn around(shape: &[usize], first: usize, end: usize) -> [usize; 3] {
    [&shape[..first], &shape[first..end], &shape[end..]].map(|sizes| sizes.iter().product())
}
