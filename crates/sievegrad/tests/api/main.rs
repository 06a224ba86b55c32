//! The library through its public API.

mod algebra;
mod autograd;
mod dataset;
mod dense;
mod edge_list;
mod formats;
mod functional;
mod interop;
mod linalg;
mod matrix_market;
mod pruning;
mod saving;
mod sparse;
mod table;
mod training;

use sievegrad::conformance::FORMATS;
use sievegrad::{AnyTensor, Differentiable, Element, Result, SparseTensor, Tensor, coo};

fn load_as(name: &str, contents: impl AsRef<[u8]>) -> Result<AnyTensor> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    sievegrad::load(folder.path().join(name))
}

fn written_out(loaded: Result<AnyTensor>) -> Vec<f64> {
    elements(&loaded.unwrap().to_dense().unwrap())
}

fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::new(elements, [elements.len()]).unwrap()
}

fn leaf(elements: &[f64]) -> Tensor {
    vector(elements).requires_grad_().unwrap()
}

fn elements(tensor: &Tensor) -> Vec<f64> {
    tensor.to_vec().unwrap()
}

fn triplets(entries: &[(usize, usize, f64)], shape: [usize; 2]) -> SparseTensor {
    let (rows, cols): (Vec<_>, Vec<_>) = entries.iter().map(|entry| (entry.0, entry.1)).unzip();
    coo(&rows, &cols, &vector(&entries.iter().map(|entry| entry.2).collect::<Vec<_>>()), shape)
        .unwrap()
}

#[track_caller]
fn assert_close(tensor: &Tensor, expected: &[f64]) {
    let got = elements(tensor);
    let close =
        got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(close, "{got:?} is not {expected:?}");
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
