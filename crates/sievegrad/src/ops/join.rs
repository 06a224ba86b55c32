//! Joining dense tensors along an axis.

use super::rule;
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::tensor::shape::{self, Shape};
use crate::{AnyTensor, DType, Result, Tensor};

/// The axis, counted from the front, and the shape of `shapes` joined along it.
pub(super) fn joined_shape(shapes: &[&[usize]], axis: isize) -> Result<(usize, Shape)> {
    ensure!(!shapes.is_empty(), Invalid, "concat: there is nothing to join");
    let (first, axis) = (shapes[0], shape::resolve_axis("concat", axis, shapes[0])?);
    let mut total = 0usize;
    for other in shapes {
        let fits =
            other.len() == first.len() && shape::resized(other, axis, first[axis])[..] == *first;
        ensure!(
            fits,
            Shape,
            "concat: shapes {first:?} and {other:?} differ other than along axis {axis}"
        );
        total = total.saturating_add(other[axis]);
    }
    Ok((axis, shape::resized(first, axis, total)))
}

/// The `parts` one after another along `axis`.
pub fn concat(parts: &[Tensor], axis: isize) -> Result<Tensor> {
    let (axis, shape) = joined_shape(&parts.iter().map(Tensor::shape).collect::<Vec<_>>(), axis)?;
    shape::element_count(&shape)?;
    let dtype = parts.iter().map(Tensor::dtype).fold(DType::Bool, DType::promote);
    let alike = |part: &Tensor| {
        parts[0].array.backend_with("concat", &part.array).and(part.to_dtype(dtype))
    };
    let parts = parts.iter().map(alike).collect::<Result<Vec<_>>>()?;
    let (first, arrays) =
        (&parts[0].array, parts.iter().map(|part| &part.array).collect::<Vec<_>>());
    let memory = first.backend()?.concat(&arrays, shape[..axis].iter().product())?;
    let (mut joined, mut end) = (Recorder::new(first.sibling(memory, &shape)), 0);
    for part in &parts {
        let start = end;
        end += part.shape()[axis];
        joined = joined.input(part, rule!(|g| g.narrow(axis, start..end)));
    }
    Ok(joined.finish())
}

/// The `parts`, which have one shape, along a new `axis`.
pub fn stack(parts: &[Tensor], axis: isize) -> Result<Tensor> {
    AnyTensor::stack(&parts.iter().cloned().map(AnyTensor::from).collect::<Vec<_>>(), axis)?
        .to_dense()
}
