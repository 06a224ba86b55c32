//! The adapter to `sievegrad-cpu`: it turns dtypes into types and allocates results.

use sievegrad_cpu::{self as kernels, Context, Matrix, Number, Scalar, Strided};

use super::Primitives;
use crate::dtype::with_dtype;
use crate::ops::{Elementwise, Extreme, Formula, IndexMap, Positions, Reduction};
use crate::sparse::Layout;
use crate::tensor::{Array, Memory, shape};
use crate::{DType, Device, Result};

pub(super) struct Cpu;

/// Runs a kernel that cannot fail on a fresh result.
fn compute<T: Scalar>(shape: &[usize], kernel: impl FnOnce(&Context, &mut [T])) -> Result<Memory> {
    Memory::filled(shape, |out| {
        kernel(&Context::default(), out);
        Ok(())
    })
}

fn try_compute<T: Scalar>(
    shape: &[usize],
    kernel: impl FnOnce(&Context, &mut [T]) -> Result<(), kernels::OutOfMemory>,
) -> Result<Memory> {
    Memory::filled(shape, |out| Ok(kernel(&Context::default(), out)?))
}

impl Primitives for Cpu {
    fn device(&self) -> Device {
        Device::Cpu
    }

    fn cast(&self, x: &Array, to: DType) -> Result<Memory> {
        with_dtype!(x.dtype, T => with_dtype!(to, U => compute(&x.shape, |cx, out| {
            let input = Strided::contiguous(x.host::<T>());
            kernels::map(cx, [input], out, 1, #[inline(always)] |[value]| U::convert(value));
        })))
    }

    fn map(&self, op: Elementwise, inputs: &[&Array], shape: &[usize]) -> Result<Memory> {
        match op.is_real() {
            true => with_dtype!(floats inputs[0].dtype, T => {
                compute::<T>(shape, |cx, out| op.real_formula(Mapper { cx, inputs, shape, out }))
            }),
            false => with_dtype!(inputs[0].dtype, T => {
                compute::<T>(shape, |cx, out| op.exact_formula(Mapper { cx, inputs, shape, out }))
            }),
        }
    }

    fn restride(&self, x: &Array, shape: &[usize], strides: &[usize]) -> Result<Memory> {
        with_dtype!(x.dtype, T => compute::<T>(shape, |cx, out| match (shape, strides) {
            (&[cols, rows], &[1, step]) if step == cols => {
                kernels::transpose(cx, x.host(), [rows, cols], out);
            }
            _ => kernels::copy_strided(cx, &Strided::new(x.host(), shape, strides), out),
        }))
    }

    fn reduce(&self, op: Reduction, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        with_dtype!(x.dtype, T => try_compute::<T>(&[shape[0], shape[2]], |cx, out| match op {
            Reduction::Sum => kernels::reduce(cx, x.host(), shape, Number::ZERO, Number::plus, out),
            Reduction::Extreme(Extreme::Max) => {
                kernels::reduce(cx, x.host(), shape, Number::LOWEST, Number::larger, out)
            }
            Reduction::Extreme(Extreme::Min) => {
                kernels::reduce(cx, x.host(), shape, Number::HIGHEST, Number::smaller, out)
            }
        }))
    }

    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        with_dtype!(x.dtype, T => compute(&[shape[0], shape[2]], |cx, out| match which {
            Extreme::Max => kernels::arg_best::<T>(cx, x.host(), shape, |a, b| a > b, out),
            Extreme::Min => kernels::arg_best::<T>(cx, x.host(), shape, |a, b| a < b, out),
        }))
    }

    fn matmul(&self, [left, right]: [(&Array, bool); 2], sizes: [usize; 3]) -> Result<Memory> {
        let [rows, depth, cols] = sizes;
        with_dtype!(numbers left.0.dtype, T => try_compute::<T>(&[rows, cols], |cx, out| {
            let left = Matrix { data: left.0.host(), shape: [rows, depth], transposed: left.1 };
            let right = Matrix { data: right.0.host(), shape: [depth, cols], transposed: right.1 };
            kernels::matmul(cx, left, right, out)
        }))
    }

    fn dropout(&self, x: &Array, rate: f64, seed: u64) -> Result<Memory> {
        with_dtype!(floats x.dtype, T => {
            compute::<T>(&x.shape, |cx, out| kernels::dropout(cx, x.host(), seed, rate, out))
        })
    }

    fn gather(&self, map: &IndexMap, x: &Array, width: usize) -> Result<Memory> {
        with_dtype!(x.dtype, T => compute::<T>(&[map.len(), width], |cx, out| match &map.positions {
            Positions::Narrow(rows) => kernels::gather(cx, rows, x.host(), width, out),
            Positions::Wide(rows) => kernels::gather(cx, rows, x.host(), width, out),
        }))
    }

    fn scatter_add(&self, map: &IndexMap, x: &Array, width: usize) -> Result<Memory> {
        with_dtype!(x.dtype, T => try_compute::<T>(&[map.bound, width], |cx, out| match &map.positions {
            Positions::Narrow(rows) => kernels::scatter_add(cx, rows, x.host(), width, out),
            Positions::Wide(rows) => kernels::scatter_add(cx, rows, x.host(), width, out),
        }))
    }

    fn spmm(&self, layout: &Layout, values: &Array, x: &Array, width: usize) -> Result<Memory> {
        let structure = &layout.structure;
        with_dtype!(numbers x.dtype, T => try_compute::<T>(&[structure.shape()[0], width], |cx, out| {
            match width {
                1 => kernels::spmv(cx, structure, (values.host(), values.packed()), x.host(), out),
                _ => kernels::spmm(cx, structure, values.host(), x.host(), width, out),
            }
        }))
    }

    fn sddmm(&self, layout: &Layout, left: &Array, right: &Array, width: usize) -> Result<Memory> {
        let structure = &layout.structure;
        with_dtype!(numbers left.dtype, T => try_compute::<T>(&[structure.nnz()], |cx, out| {
            kernels::sddmm(cx, structure, left.host(), right.host(), width, out)
        }))
    }
}

/// Runs whichever formula the table hands it over broadcast inputs.
struct Mapper<'a, T> {
    cx: &'a Context<'a>,
    inputs: &'a [&'a Array],
    shape: &'a [usize],
    out: &'a mut [T],
}

impl<T: Scalar> Formula<T::Wide> for Mapper<'_, T> {
    fn apply<const N: usize>(self, cost: usize, f: impl Fn([T::Wide; N]) -> T::Wide + Copy + Sync) {
        let Self { cx, inputs, shape, out } = self;
        let views = std::array::from_fn(|n| stretched::<T>(inputs[n], shape));
        kernels::map(
            cx,
            views,
            out,
            cost,
            #[inline(always)]
            move |stored| T::narrow(f(stored.map(T::widen))),
        );
    }
}

fn stretched<'a, T: Scalar>(input: &'a Array, shape: &[usize]) -> Strided<'a, T> {
    match input.shape[..] == *shape {
        true => Strided::contiguous(input.host()),
        false => Strided::new(input.host(), shape, &shape::strides(&input.shape, shape.len())),
    }
}
