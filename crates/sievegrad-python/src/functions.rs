//! Operations on several tensors.

use pyo3::prelude::*;
use sievegrad as sg;

use crate::convert::{Any, Dense, Integer, Operand, Sparse, computed};
use crate::error::released;
use crate::pattern::Pattern;

fn any(tensors: Vec<Any>) -> Vec<sg::AnyTensor> {
    tensors.into_iter().map(|tensor| tensor.0).collect()
}

fn sparse(tensors: Vec<Sparse>) -> Vec<sg::SparseTensor> {
    tensors.into_iter().map(|tensor| tensor.0).collect()
}

/// The tensors one after another along `axis`. The result is sparse if any of them is.
#[pyfunction]
#[pyo3(signature = (tensors, axis = Integer(0)), text_signature = "(tensors, axis=0)")]
pub fn concat(py: Python, tensors: Vec<Any>, axis: Integer<isize>) -> PyResult<Any> {
    computed(py, || sg::AnyTensor::concat(&any(tensors), axis.0))
}

/// The tensors along a new `axis`. The result is sparse if any of them is.
#[pyfunction]
#[pyo3(signature = (tensors, axis = Integer(0)), text_signature = "(tensors, axis=0)")]
pub fn stack(py: Python, tensors: Vec<Any>, axis: Integer<isize>) -> PyResult<Any> {
    computed(py, || sg::AnyTensor::stack(&any(tensors), axis.0))
}

/// The sum of all `tensors`, broadcast together.
#[pyfunction]
pub fn add_n(py: Python, tensors: Vec<Any>) -> PyResult<Any> {
    computed(py, || sg::AnyTensor::add_n(&any(tensors)))
}

/// `x` where `condition` holds, and `y` elsewhere. What is not chosen has a gradient of 0.
#[pyfunction(name = "where")]
pub fn choose(py: Python, condition: Dense, x: Operand, y: Operand) -> PyResult<Any> {
    computed(py, || condition.0.choose(x.0, y.0))
}

/// The matrices down the diagonal of one.
#[pyfunction]
pub fn block_diag(py: Python, blocks: Vec<Sparse>) -> PyResult<Any> {
    computed(py, || sg::block_diag(&sparse(blocks)))
}

/// The Kronecker product: a copy of `b` for each entry of `a`, scaled by it.
#[pyfunction]
pub fn kron(py: Python, a: Sparse, b: Sparse) -> PyResult<Any> {
    computed(py, || sg::kron(&a.0, &b.0))
}

/// `u @ v.T` at the entries of `a`, whose values are not used.
#[pyfunction]
pub fn sddmm(py: Python, a: Sparse, u: Dense, v: Dense) -> PyResult<Any> {
    computed(py, || sg::sddmm(&a.0, &u.0, &v.0))
}

/// `a @ b` at the entries of `mask`, whose values are not used. The whole product is never formed.
#[pyfunction]
pub fn masked_matmul(py: Python, a: Sparse, b: Sparse, mask: Sparse) -> PyResult<Any> {
    computed(py, || sg::masked_matmul(&a.0, &b.0, &mask.0))
}

/// `matrices[i] @ operands[i]` for each i, in one call. They may all differ in shape and format.
#[pyfunction]
pub fn batched_matmul(
    py: Python,
    matrices: Vec<Sparse>,
    operands: Vec<Dense>,
) -> PyResult<Vec<Any>> {
    let operands: Vec<_> = operands.into_iter().map(|operand| operand.0).collect();
    let products = released(py, || sg::batched_matmul(&sparse(matrices), &operands))?;
    Ok(products.into_iter().map(|product| Any(product.into())).collect())
}

/// `softmax(q @ k.T * scale + bias) @ v` over the entries of a pattern or a sparse tensor alone.
///
/// `q`, `k` and `v` are (nodes, heads, width), or (nodes, width) for one head. `bias` is (nnz,) or
/// (nnz, heads), and `dropout` is a rate and a seed. Memory is O(nnz x heads).
#[pyfunction]
#[pyo3(signature = (pattern, q, k, v, *, scale = None, bias = None, dropout = None))]
pub fn attention(
    pattern: &Bound<PyAny>,
    q: Dense,
    k: Dense,
    v: Dense,
    scale: Option<f64>,
    bias: Option<Dense>,
    dropout: Option<(f64, Integer<u64>)>,
) -> PyResult<Any> {
    let entries = match pattern.cast::<Pattern>() {
        Ok(pattern) => pattern.get().0.clone(),
        Err(_) => pattern.extract::<Sparse>()?.0.pattern().clone(),
    };
    let settings = sg::Attention {
        scale,
        bias: bias.map(|bias| bias.0),
        dropout: dropout.map(|(rate, seed)| (rate, seed.0)),
    };
    computed(pattern.py(), || sg::attention(&entries, [&q.0, &k.0, &v.0], &settings))
}

/// The mean of -log(softmax(logits)) at each row's label.
#[pyfunction]
pub fn cross_entropy(py: Python, logits: Dense, labels: Dense) -> PyResult<Any> {
    computed(py, || sg::cross_entropy(&logits.0, &labels.0))
}
