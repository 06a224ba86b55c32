//! A vector or a matrix as the lines of a file. A matrix with a symmetry lists its lower triangle.

use crate::error::ensure;
use crate::io::text::Lines;
use crate::{AnyTensor, Differentiable, Result, Tensor};

/// The `tensor` is on the CPU.
pub(crate) fn lines(tensor: &AnyTensor) -> Result<Lines> {
    let shape = tensor.shape();
    ensure!(
        matches!(shape.len(), 1 | 2),
        Shape,
        "Matrix Market holds a vector or a matrix, not shape {shape:?}; use .npz or .safetensors"
    );
    let tensor = match tensor.to(crate::Device::Cpu)?.to_dtype(tensor.dtype().widest())? {
        AnyTensor::Sparse(sparse) => sparse.to_coo()?.into(),
        dense => dense,
    };
    let (symmetry, last_diagonal) = symmetry(&tensor)?;
    let mut sizes = shape.to_vec();
    let (pattern, values) = match (&tensor, last_diagonal) {
        (AnyTensor::Sparse(sparse), _) => {
            let listed = last_diagonal.map_or(Ok(sparse.clone()), |last| sparse.tril(last))?;
            sizes.push(listed.nnz());
            (Some(listed.pattern().clone()), listed.values().clone())
        }
        (AnyTensor::Dense(dense), None) => (None, dense.t()?),
        (AnyTensor::Dense(dense), Some(last)) => {
            let is_listed = Tensor::from_fn(shape, |at| {
                (at / shape[0]) as isize - (at % shape[0]) as isize <= last
            })?;
            (None, dense.t()?.gather(&is_listed)?)
        }
    };
    let object = if shape.len() == 1 { "vector" } else { "matrix" };
    let format = if pattern.is_some() { "coordinate" } else { "array" };
    let field = if values.dtype().is_float() { "real" } else { "integer" };
    let sizes = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(" ");
    let heading = format!("%%MatrixMarket {object} {format} {field} {symmetry}\n{sizes}\n");
    Ok(Lines { heading, pattern, first: 1, values: Some(values), separator: b' ' })
}

/// The banner's word, and the highest diagonal that is listed. Only what reads back to the bit,
/// stored zeros included, counts as a symmetry.
fn symmetry(tensor: &AnyTensor) -> Result<(&'static str, Option<isize>)> {
    if !matches!(tensor.shape(), [rows, cols] if rows == cols && *rows > 1) {
        return Ok(("general", None));
    }
    let mirror = tensor.t()?;
    let same_bits = |a: &Tensor, b: &Tensor| a.array.bytes() == b.array.bytes();
    let (values, mirrored) = (tensor.values(), mirror.values());
    let is_skew = match (tensor, &mirror) {
        (AnyTensor::Sparse(ours), AnyTensor::Sparse(theirs)) => {
            let lists = ours.pattern().coordinates()?;
            if lists != theirs.pattern().coordinates()? {
                return Ok(("general", None));
            }
            lists[0].iter().zip(lists[1]).all(|(row, col)| row != col)
                && same_bits(values, &mirrored.neg()?)
        }
        _ => {
            let on_diagonal =
                Tensor::from_fn(values.shape(), |at| at.is_multiple_of(values.shape()[0] + 1))?;
            same_bits(values, &on_diagonal.choose(0, mirrored.neg()?)?)
        }
    };
    Ok(match (same_bits(values, mirrored), is_skew) {
        (true, _) => ("symmetric", Some(0)),
        (_, true) => ("skew-symmetric", Some(-1)),
        _ => ("general", None),
    })
}
