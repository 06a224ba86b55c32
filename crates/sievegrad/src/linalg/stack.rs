//! What all of linear algebra does with a stack of square matrices.

use sievegrad_cpu::linalg::{SolveError, are_finite};
use sievegrad_cpu::{Context, List, Pool};

use crate::autograd::Recorder;
use crate::error::ensure;
use crate::ops::rule;
use crate::tensor::Array;
use crate::{DType, Device, Error, Result, Tensor, concat, vjp};

/// The number of matrices, and their size.
pub(super) fn squares(op: &str, shape: &[usize]) -> Result<[usize; 2]> {
    match shape.split_last_chunk() {
        Some((batch, &[rows, cols])) if rows == cols => Ok([batch.iter().product(), rows]),
        _ => Err(Error::Shape(format!(
            "{op}: shape {shape:?} is not a square matrix or a stack of them"
        ))),
    }
}

pub(super) fn check_on_host(op: &str, device: Device, advice: &str) -> Result<()> {
    ensure!(
        !device.is_gpu(),
        Device,
        "{op} does not run on {device}; {advice}move the operands to the cpu"
    );
    Ok(())
}

/// Names the operation in a kernel's error.
pub(super) fn failure(op: &str) -> impl Fn(SolveError) -> Error {
    move |error| match error {
        SolveError::OutOfMemory(error) => Error::OutOfMemory(format!("{op}: {error}")),
        _ => Error::Numerical(format!("{op}: {error}")),
    }
}

/// The relative rounding error of a dtype. Integers have only that of the f64 they become.
pub(super) fn precision(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => half::bf16::EPSILON.into(),
        DType::F16 => half::f16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The elements, for steering a computation. Unlike [`Tensor::to_vec`], it cuts off no gradient.
pub(super) fn read(x: &Tensor) -> Result<Vec<f64>> {
    Ok(x.detach().to(Device::Cpu)?.to_dtype(DType::F64)?.array.host().to_vec())
}

pub(super) fn is_finite(x: &Tensor) -> Result<bool> {
    if x.dtype() == DType::F64 && !x.device().is_gpu() {
        return Ok(are_finite(x.array.host()));
    }
    Ok(x.size() == 0 || read(&x.detach().abs()?.max(None)?)?[0].is_finite())
}

/// `x` as `dtype`, which it must fit.
pub(super) fn narrowed(op: &str, x: &Tensor, dtype: DType) -> Result<Tensor> {
    let x = x.to_dtype(dtype)?;
    ensure!(is_finite(&x)?, Numerical, "{op}: the result overflows {dtype}");
    Ok(x)
}

/// `numbers` in `shape`, with the dtype and the device of `like`.
pub(super) fn beside(like: &Tensor, numbers: &[f64], shape: &[usize]) -> Result<Tensor> {
    Tensor::new(numbers, shape)?.to_dtype(like.dtype())?.to(like.device())
}

/// Finite matrices as `[count, n, n]`, in the most precise dtype that their device has.
pub(super) struct Stack {
    pub op: &'static str,
    pub matrices: Tensor,
    pub count: usize,
    pub n: usize,
    /// Of the tensor that they came from.
    pub shape: Vec<usize>,
    pub dtype: DType,
}

impl Stack {
    pub fn new(op: &'static str, a: &Tensor) -> Result<Self> {
        let [count, n] = squares(op, a.shape())?;
        let matrices = most_precise(a)?.in_shape([count, n, n])?;
        ensure!(is_finite(&matrices)?, Numerical, "{op}: the matrix holds NaN or infinity");
        Ok(Self { op, matrices, count, n, shape: a.shape().into(), dtype: a.dtype() })
    }

    pub fn on_host(op: &'static str, a: &Tensor) -> Result<Self> {
        check_on_host(op, a.device(), "")?;
        Self::new(op, a)
    }

    /// Results that are like `matrices`, in the form that those came in.
    pub fn finish(&self, results: &Tensor) -> Result<Tensor> {
        narrowed(self.op, &results.in_shape(&self.shape)?, self.dtype.to_float())
    }

    /// `kernel` of each matrix, with that matrix's share of `out`.
    pub fn each<T: Send>(
        &self,
        out: &mut [f64],
        kernel: impl Fn(&Context, usize, &mut [f64]) -> Result<T, SolveError> + Sync,
    ) -> Result<Vec<T>> {
        each_matrix(self.op, [self.count, self.n], out, kernel)
    }

    pub fn matrix(&self, number: usize) -> &[f64] {
        &self.matrices.array.host()[number * self.n * self.n..][..self.n * self.n]
    }

    /// A tensor of `shape`, off the graph, of which `kernel` fills each matrix's share.
    pub fn fill(
        &self,
        shape: &[usize],
        kernel: impl Fn(&Context, &[f64], &mut [f64]) -> Result<(), SolveError> + Sync,
    ) -> Result<Tensor> {
        filled(&self.matrices, shape, |out| {
            self.each(out, |cx, number, out| kernel(cx, self.matrix(number), out)).map(drop)
        })
    }

    /// The most that mirrored elements differ, as a share of their diagonal elements' geometric mean.
    pub fn asymmetry(&self) -> f64 {
        let (n, mut most) = (self.n, 0.0);
        for a in (0..self.count).map(|number| self.matrix(number)) {
            let roots = Vec::from_iter(a.iter().step_by(n + 1).map(|element| element.abs().sqrt()));
            // Bands of columns keep the mirror images in cache.
            for (first, row) in
                (0..n).step_by(16).flat_map(|first| (first..n).map(move |row| (first, row)))
            {
                for col in first..row.min(first + 16) {
                    let (difference, size) =
                        ((a[row * n + col] - a[col * n + row]).abs(), roots[row] * roots[col]);
                    if difference > most * size {
                        most = difference / size;
                    }
                }
            }
        }
        most
    }

    /// `Some(true)` if all are 0 above the diagonal, or else `Some(false)` if they are below it.
    pub fn triangular_side(&self) -> Option<bool> {
        let mut rows =
            self.matrices.array.host::<f64>().chunks(self.n.max(1)).zip((0..self.n).cycle());
        let is_empty = |part: &[f64]| part.iter().all(|&element| element == 0.0);
        if rows.clone().all(|(row, at)| is_empty(&row[at + 1..])) {
            return Some(true);
        }
        rows.all(|(row, at)| is_empty(&row[..at])).then_some(false)
    }

    /// `function` of the whole stack, or if that fails, of each matrix alone, which may take another way.
    pub fn together_or_apart(&self, function: impl Fn(&Stack) -> Result<Tensor>) -> Result<Tensor> {
        let alone = |number: usize| {
            let matrices = self.matrices.narrow(0, number..number + 1)?;
            function(&Self { matrices, count: 1, shape: Vec::new(), ..*self })
        };
        match self.matrices.size() {
            0 => self.finish(&self.matrices.alias()),
            _ => self.finish(&match function(self) {
                Err(Error::Numerical(_)) if self.count > 1 => {
                    concat(&(0..self.count).map(alone).collect::<Result<Vec<_>>>()?, 0)?
                }
                outcome => outcome?,
            }),
        }
    }
}

pub(super) fn most_precise(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(if x.device().supports(DType::F64)? { DType::F64 } else { DType::F32 })
}

/// An f64 tensor beside `like`, which is on the host.
pub(super) fn filled(
    like: &Tensor,
    shape: &[usize],
    fill: impl FnOnce(&mut [f64]) -> Result<()>,
) -> Result<Tensor> {
    Ok(like.array.sibling(crate::tensor::Memory::filled(shape, fill)?, shape).into())
}

/// With enough matrices for every thread, none of them is split.
pub(super) fn each_matrix<T: Send>(
    op: &str,
    [count, n]: [usize; 2],
    out: &mut [f64],
    kernel: impl Fn(&Context, usize, &mut [f64]) -> Result<T, SolveError> + Sync,
) -> Result<Vec<T>> {
    let (cx, alone, len) = (Context::default(), Pool::new(1), out.len() / count.max(1));
    let (inner, work) = match count >= 2 * cx.executor.threads() {
        true => (Context { executor: &alone, ..cx }, count.saturating_mul(300 + n.pow(3) / 16)),
        false => (cx, 0),
    };
    let mut shares = out.chunks_mut(len.max(1));
    let mut jobs = Vec::from_iter((0..count).map(|_| (shares.next().unwrap_or_default(), None)));
    cx.split(&mut jobs, 1, work, &|first, jobs| {
        for (number, (out, result)) in (first..).zip(jobs) {
            *result = Some(kernel(&inner, number, out));
        }
    });
    let named = |(number, result): (usize, Result<T, _>)| {
        result.map_err(|error| match count {
            1 => failure(op)(error),
            _ => failure(&format!("{op}, matrix {number} of the stack"))(error),
        })
    };
    jobs.into_iter().filter_map(|(_, result)| result).enumerate().map(named).collect()
}

pub(super) fn transposed(x: &Tensor) -> Result<Tensor> {
    x.swapaxes(-1, -2)
}

pub(super) fn symmetrized(x: &Tensor) -> Result<Tensor> {
    let half = x.mul(0.5)?;
    half.add(transposed(&half)?)
}

/// One matrix of the size of those in `like`, with `weights` below, on and above its diagonal.
pub(super) fn banded(like: &Tensor, weights: [f64; 3]) -> Result<Tensor> {
    let n = like.shape()[like.ndim() - 1];
    let mut elements = List::filled(n * n, weights[2])?;
    for (row, line) in elements.chunks_mut(n.max(1)).enumerate() {
        line[..row].fill(weights[0]);
        line[row] = weights[1];
    }
    Tensor::adopting(elements, &[n, n], DType::F64)?.to_dtype(like.dtype())?.to(like.device())
}

pub(super) fn identity(like: &Tensor) -> Result<Tensor> {
    banded(like, [0.0, 1.0, 0.0])
}

/// The largest sum of magnitudes in a row of each matrix, of which none is empty.
pub(super) fn norms(x: &Tensor) -> Result<Vec<f64>> {
    read(&x.detach().abs()?.sum(2)?.max(1)?)
}

/// A number for each matrix of `like`, to broadcast with it.
pub(super) fn per_matrix(like: &Tensor, numbers: impl IntoIterator<Item = f64>) -> Result<Tensor> {
    beside(like, &Vec::from_iter(numbers), &[like.shape()[0], 1, 1])
}

/// `value`, which some quicker or safer way has found to be `twin(a)`, with the twin's derivatives.
pub(super) fn with_twin(
    value: Array,
    a: &Tensor,
    twin: impl Fn(&Tensor) -> Result<Tensor> + Clone + Send + Sync + 'static,
) -> Tensor {
    Recorder::new(value).input(a, rule!(|g, a, twin| pulled_back(&twin, &a, g))).finish()
}

pub(super) fn pulled_back(
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
    a: &Tensor,
    g: &Tensor,
) -> Result<Tensor> {
    Ok(vjp(|a: &[Tensor]| function(&a[0]), std::slice::from_ref(a), Some(g))?.1.remove(0))
}
