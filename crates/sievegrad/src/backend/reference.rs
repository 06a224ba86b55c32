//! The oracle: each primitive as its definition, one element at a time, in f64 or i64.

use sievegrad_cpu::{Number, Scalar, dropout_keeps};

use super::Primitives;
use crate::dtype::with_dtype;
use crate::ops::{Elementwise, Extreme, Formula, IndexMap, Reduction};
use crate::sparse::Layout;
use crate::tensor::{Array, Memory, shape};
use crate::{DType, Device, Result};

pub(super) struct Reference;

/// Evaluates `$body` with `$N` as the widest type of `$dtype`'s kind.
macro_rules! widest {
    ($dtype:expr, $N:ident => $body:expr) => {
        if $dtype.is_float() {
            type $N = f64;
            $body
        } else {
            type $N = i64;
            $body
        }
    };
}

fn read<N: Number>(x: &Array) -> Vec<N> {
    with_dtype!(x.dtype, T => x.host::<T>().iter().map(|&value| N::convert(value)).collect())
}

fn tabulate<N: Number>(
    dtype: DType,
    shape: &[usize],
    element: impl Fn(usize) -> N,
) -> Result<Memory> {
    with_dtype!(dtype, T => Memory::filled(shape, |out| {
        out.iter_mut().enumerate().for_each(|(index, out)| *out = T::convert(element(index)));
        Ok(())
    }))
}

/// Where element number `index` of `shape` lies, given `strides`.
fn offset(mut index: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (size, stride) in shape.iter().zip(strides).rev() {
        offset += index % size * stride;
        index /= size;
    }
    offset
}

/// The elements that result number `index` reduces.
fn line<N: Number>(x: &[N], [_, len, inner]: [usize; 3], index: usize) -> impl Iterator<Item = N> {
    (0..len).map(move |at| x[(index / inner * len + at) * inner + index % inner])
}

fn dot<N: Number>(pairs: impl Iterator<Item = (N, N)>) -> N {
    pairs.fold(N::ZERO, |sum, (a, b)| sum.plus(a.times(b)))
}

fn extreme<N: Number>(which: Extreme, line: impl Iterator<Item = N>) -> N {
    match which {
        Extreme::Max => line.fold(N::LOWEST, N::larger),
        Extreme::Min => line.fold(N::HIGHEST, N::smaller),
    }
}

/// Applies the table's formula to one element of each input.
struct OneElement<'a, N>(&'a [N], &'a mut N);

impl<N: Number> Formula<N> for OneElement<'_, N> {
    fn apply<const K: usize>(self, _cost: usize, f: impl Fn([N; K]) -> N) {
        *self.1 = f(std::array::from_fn(|input| self.0[input]));
    }
}

fn map_with<N: Number>(
    inputs: &[&Array],
    shape: &[usize],
    apply: impl Fn(OneElement<N>),
) -> Result<Memory> {
    let stretch = |x: &&Array| (read::<N>(x), shape::strides(&x.shape, shape.len()));
    let stretched: Vec<_> = inputs.iter().map(stretch).collect();
    tabulate(inputs[0].dtype, shape, |index| {
        let arguments: Vec<N> =
            stretched.iter().map(|(x, steps)| x[offset(index, shape, steps)]).collect();
        let mut result = N::ZERO;
        apply(OneElement(&arguments, &mut result));
        result
    })
}

impl Primitives for Reference {
    fn device(&self) -> Device {
        Device::Reference
    }

    fn cast(&self, x: &Array, to: DType) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(to, &x.shape, |index| elements[index])
        })
    }

    fn map(&self, op: Elementwise, inputs: &[&Array], shape: &[usize]) -> Result<Memory> {
        match op.is_real() {
            true => map_with::<f64>(inputs, shape, |one| op.real_formula(one)),
            false => {
                widest!(inputs[0].dtype, N => map_with::<N>(inputs, shape, |one| op.exact_formula(one)))
            }
        }
    }

    fn restride(&self, x: &Array, shape: &[usize], strides: &[usize]) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(x.dtype, shape, |index| elements[offset(index, shape, strides)])
        })
    }

    fn reduce(&self, op: Reduction, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(x.dtype, &[shape[0], shape[2]], |index| match op {
                Reduction::Sum => line(&elements, shape, index).fold(N::ZERO, N::plus),
                Reduction::Extreme(which) => extreme(which, line(&elements, shape, index)),
            })
        })
    }

    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(DType::I64, &[shape[0], shape[2]], |index| {
                let best = extreme(which, line(&elements, shape, index));
                let before = line(&elements, shape, index).take_while(|&v| v != best && !Number::is_nan(v));
                before.count() as i64
            })
        })
    }

    fn matmul(&self, [left, right]: [(&Array, bool); 2], sizes: [usize; 3]) -> Result<Memory> {
        let [rows, depth, cols] = sizes;
        widest!(left.0.dtype, N => {
            let (a, b) = (read::<N>(left.0), read::<N>(right.0));
            let a = |i, k| if left.1 { a[k * rows + i] } else { a[i * depth + k] };
            let b = |k, j| if right.1 { b[j * depth + k] } else { b[k * cols + j] };
            tabulate(left.0.dtype, &[rows, cols], |index| {
                dot::<N>((0..depth).map(|k| (a(index / cols, k), b(k, index % cols))))
            })
        })
    }

    fn dropout(&self, x: &Array, rate: f64, seed: u64) -> Result<Memory> {
        let elements = read::<f64>(x);
        tabulate(x.dtype, &x.shape, |index| match rate < 1.0 && dropout_keeps(seed, rate, index) {
            true => elements[index] / (1.0 - rate),
            false => elements[index] * 0.0,
        })
    }

    fn gather(&self, map: &IndexMap, x: &Array, width: usize) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(x.dtype, &[map.len(), width], |i| elements[map.get(i / width) * width + i % width])
        })
    }

    fn scatter_add(&self, map: &IndexMap, x: &Array, width: usize) -> Result<Memory> {
        widest!(x.dtype, N => {
            let mut sums: Vec<N> = sievegrad_cpu::zeroed_vec(shape::element_count(&[map.bound, width])?)?;
            for (index, value) in read::<N>(x).into_iter().enumerate() {
                let sum = &mut sums[map.get(index / width) * width + index % width];
                *sum = sum.plus(value);
            }
            tabulate(x.dtype, &[map.bound, width], |index| sums[index])
        })
    }

    fn spmm(&self, layout: &Layout, values: &Array, x: &Array, width: usize) -> Result<Memory> {
        let (offsets, columns) = (layout.structure.offsets()?, layout.structure.columns());
        widest!(x.dtype, N => {
            let (values, dense) = (read::<N>(values), read::<N>(x));
            tabulate(x.dtype, &[offsets.len() - 1, width], |index| {
                let entries = offsets[index / width] as usize..offsets[index / width + 1] as usize;
                dot(entries.map(|e| (values[e], dense[columns[e] as usize * width + index % width])))
            })
        })
    }

    fn sddmm(&self, layout: &Layout, left: &Array, right: &Array, width: usize) -> Result<Memory> {
        let (rows, columns) = (layout.structure.entry_rows()?, layout.structure.columns());
        widest!(left.dtype, N => {
            let (a, b) = (read::<N>(left), read::<N>(right));
            tabulate(left.dtype, &[columns.len()], |e| {
                let (i, j) = (rows[e] as usize, columns[e] as usize);
                dot((0..width).map(|k| (a[i * width + k], b[j * width + k])))
            })
        })
    }
}
