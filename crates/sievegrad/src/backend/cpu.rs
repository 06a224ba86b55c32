//! The adapter to `sievegrad-cpu`: it turns dtypes into types and allocates results.

use sievegrad_cpu::{
    self as kernels, Context, Input, Matrix, Number, Output, Scalar, Scattered, Strided, Term,
    Triple,
};
use smallvec::SmallVec;

use super::{Packing, Primitives, Spmm, Winners};
use crate::dtype::with_dtype;
use crate::ops::{Elementwise, Extreme, Formula, IndexMap, Reduction};
use crate::sparse::{Layout, Packed};
use crate::tensor::{Array, Memory, shape};
use crate::{DType, Device, Error, Result};

pub(super) struct Cpu;

/// Runs a kernel that cannot fail on a fresh result.
fn compute<T: bytemuck::Pod>(
    shape: &[usize],
    kernel: impl FnOnce(&Context, &mut [T]),
) -> Result<Memory> {
    Memory::filled(shape, |out| {
        kernel(&Context::default(), out);
        Ok(())
    })
}

fn try_compute<T: Scalar, E: Into<Error>>(
    shape: &[usize],
    kernel: impl FnOnce(&Context, &mut [T]) -> Result<(), E>,
) -> Result<Memory> {
    Memory::filled(shape, |out| kernel(&Context::default(), out).map_err(Into::into))
}

/// Runs a kernel that has no half-precision copy, on `$operands` as slices of `$N`.
macro_rules! in_wide {
    ($kind:ident $operands:expr => $slices:pat, $shape:expr, |$cx:ident, $out:ident: $N:ident| $kernel:expr) => {
        through_wide($operands, $shape, |wide| {
            with_dtype!($kind wide[0].dtype, $N => try_compute::<$N, _>($shape, |$cx, $out| {
                let $slices = wide.map(|operand| operand.host::<$N>());
                $kernel
            }))
        })
    };
}

fn through_wide<const N: usize>(
    operands: [&Array; N],
    shape: &[usize],
    kernel: impl FnOnce([&Array; N]) -> Result<Memory>,
) -> Result<Memory> {
    let (dtype, wide) = (operands[0].dtype, operands[0].dtype.wide());
    if dtype == wide {
        return kernel(operands);
    }
    let widen = |x: &&Array| Ok(Array::new(Cpu.cast(x, wide)?, &x.shape, wide, Device::Cpu));
    let widened = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
    let result = kernel(std::array::from_fn(|n| &widened[n]))?;
    Cpu.cast(&Array::new(result, shape, wide, Device::Cpu), dtype)
}

impl Primitives for Cpu {
    fn cast(&self, x: &Array, to: DType) -> Result<Memory> {
        with_dtype!(x.dtype, T => with_dtype!(to, U => {
            compute::<U>(&x.shape, |cx, out| kernels::convert::<T, U>(cx, x.host(), out))
        }))
    }

    fn map(
        &self,
        op: Elementwise,
        inputs: &[&Array],
        shape: &[usize],
        dtype: DType,
    ) -> Result<Memory> {
        compute::<u8>(&[shape::element_count(shape)?, dtype.size()], |cx, out| {
            let mapper = Mapper { cx, inputs, shape, dtype, out };
            match op.is_real() {
                true => {
                    with_dtype!(reals op.computed_in(inputs), N => op.real_formula::<N>(mapper))
                }
                false => {
                    with_dtype!(wide op.computed_in(inputs), N => op.exact_formula::<N>(mapper))
                }
            }
        })
    }

    fn restride(&self, x: &Array, shape: &[usize], strides: &[usize]) -> Result<Memory> {
        let leading = ..shape.len().saturating_sub(2);
        let is_stack = strides[leading] == shape::strides(shape, shape.len())[leading]
            && shape.iter().product::<usize>() == x.len();
        with_dtype!(x.dtype, T => compute::<T>(shape, |cx, out| match (shape, strides) {
            ([.., cols, rows], [.., 1, step]) if step == cols && is_stack && rows * cols >= 256 => {
                for (matrix, out) in x.host().chunks(rows * cols).zip(out.chunks_mut(rows * cols)) {
                    kernels::transpose(cx, matrix, [*rows, *cols], out);
                }
            }
            _ => kernels::copy_strided(cx, &Strided::new(x.host(), shape, strides), out),
        }))
    }

    fn reduce(&self, op: Reduction, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        with_dtype!(x.dtype, T => try_compute::<T, _>(&[shape[0], shape[2]], |cx, out| match op {
            Reduction::Sum => kernels::reduce(cx, x.host(), shape, Term::ZERO, Term::plus, out),
            Reduction::Extreme(Extreme::Max) => {
                kernels::reduce(cx, x.host(), shape, Number::LOWEST, Term::larger, out)
            }
            Reduction::Extreme(Extreme::Min) => {
                kernels::reduce(cx, x.host(), shape, Number::HIGHEST, Term::smaller, out)
            }
        }))
    }

    fn sum_of_squares(&self, x: &Array, shape: [usize; 3]) -> Result<Option<Memory>> {
        in_wide!(reals [x] => [x], &[shape[0], shape[2]], |cx, out: N| kernels::sum_of_squares(cx, x, shape, out)).map(Some)
    }

    fn softmax(&self, x: &Array, is_log: bool) -> Result<Option<Memory>> {
        let len = x.shape[x.shape.len() - 1];
        // A longer row is summed more exactly in chunks, and is worth several threads.
        (len <= 1 << 14).then(|| with_dtype!(reals x.dtype, N => {
            compute::<N>(&x.shape, |cx, out| kernels::softmax(cx, x.host(), len, is_log, out))
        })).transpose()
    }

    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        with_dtype!(x.dtype, T => compute(&[shape[0], shape[2]], |cx, out| match which {
            Extreme::Max => kernels::arg_best::<T>(cx, x.host(), shape, |a, b| a > b, out),
            Extreme::Min => kernels::arg_best::<T>(cx, x.host(), shape, |a, b| a < b, out),
        }))
    }

    fn matmul(&self, [left, right]: [(&Array, bool); 2], sizes: [usize; 4]) -> Result<Memory> {
        let [batch, rows, depth, cols] = sizes;
        in_wide!(wide [left.0, right.0] => [a, b], &[batch, rows, cols], |cx, out: N| {
            let left = Matrix { data: a, shape: [rows, depth], transposed: left.1 };
            let right = Matrix { data: b, shape: [depth, cols], transposed: right.1 };
            kernels::batched_matmul(cx, batch, left, right, out)
        })
    }

    fn dropout(&self, x: &Array, rate: f64, seed: u64) -> Result<Memory> {
        with_dtype!(floats x.dtype, T => {
            compute::<T>(&x.shape, |cx, out| kernels::dropout(cx, x.host(), seed, rate, out))
        })
    }

    fn gather(
        &self,
        map: &IndexMap,
        x: &Array,
        [outer, bound, width]: [usize; 3],
    ) -> Result<Memory> {
        let (size, rows) = (x.dtype.size(), map.rows()?);
        compute::<u8>(&[outer, map.len(), width, size], |cx, out| {
            kernels::gather(cx, &rows, x.bytes(), [outer, bound, width * size], out);
        })
    }

    fn scatter_add(&self, parts: &[(&IndexMap, &Array)], sizes: [usize; 3]) -> Result<Memory> {
        let rows = parts.iter().map(|(map, _)| map.rows()).collect::<Result<SmallVec<[_; 2]>>>()?;
        with_dtype!(parts[0].1.dtype, T => try_compute::<T, _>(&sizes, |cx, out| {
            let parts = parts.iter().zip(rows).map(|((map, x), rows)| {
                let marks = map.marks.as_ref().map(|(tags, bit)| (&tags[..], *bit));
                Scattered { rows, ascending: map.ascending, marks, source: x.host() }
            });
            let parts: SmallVec<[_; 2]> = parts.collect();
            kernels::scatter_add(cx, &parts, sizes, out)
        }))
    }

    fn concat(&self, parts: &[&Array], outer: usize) -> Result<Memory> {
        let parts: Vec<_> = parts.iter().map(|part| part.bytes()).collect();
        let bytes = parts.iter().map(|part| part.len()).sum();
        compute::<u8>(&[bytes], |cx, out| kernels::concat(cx, &parts, outer, out))
    }

    fn segment_reduce(
        &self,
        op: Reduction,
        layout: &Layout,
        x: &Array,
        width: usize,
    ) -> Result<Memory> {
        use kernels::segment_reduce as reduce;
        let rows = layout.structure()?;
        in_wide!(wide [x] => [x], &[rows.shape()[0], width], |cx, out: N| match op {
            // A row adds up in one chain, which would drift in f32.
            Reduction::Sum if N::IS_FLOAT => reduce(cx, rows, (x, width), 0.0, f64::plus, out),
            Reduction::Sum => reduce(cx, rows, (x, width), 0, i64::plus, out),
            Reduction::Extreme(Extreme::Max) => reduce(cx, rows, (x, width), N::LOWEST, N::larger, out),
            Reduction::Extreme(Extreme::Min) => reduce(cx, rows, (x, width), N::HIGHEST, N::smaller, out),
        })
    }

    fn segment_softmax(&self, layout: &Layout, x: &Array, width: usize) -> Result<Option<Memory>> {
        let rows = layout.structure()?;
        in_wide!(reals [x] => [values], &x.shape, |cx, out: N| {
            kernels::segment_softmax(cx, rows, values, width, out)
        })
        .map(Some)
    }

    fn segment_softmax_gradient(
        &self,
        layout: &Layout,
        y_and_g: [&Array; 2],
        width: usize,
    ) -> Result<Option<Memory>> {
        let rows = layout.structure()?;
        in_wide!(reals y_and_g => both, &y_and_g[0].shape, |cx, out: N| {
            kernels::segment_softmax_gradient(cx, rows, both, width, out)
        })
        .map(Some)
    }

    fn spmm(&self, Spmm { layout, values, x, heads, width }: Spmm) -> Result<Memory> {
        let (structure, shape) = (layout.structure()?, [layout.shape[0], heads, width]);
        if heads != 1 {
            return in_wide!(wide [values, x] => [values, x], &shape, |cx, out: N| {
                kernels::head_spmm(cx, structure, values, x, [heads, width], out)
            });
        }
        with_dtype!(numbers x.dtype, T => try_compute::<T, _>(&shape, |cx, out| match width {
            1 => kernels::spmv(cx, structure, (values.host(), values.packed()), x.host(), out),
            _ => kernels::spmm(cx, structure, values.host(), x.host(), width, out),
        }))
    }

    fn transposed_spmv(
        &self,
        layout: &Layout,
        values: &Array,
        x: &Array,
    ) -> Result<Option<Memory>> {
        let structure = layout.structure()?;
        in_wide!(wide [values, x] => [values, x], &[layout.shape[1]], |cx, out: N| {
            kernels::transposed_spmv(cx, structure, values, x, out)
        })
        .map(Some)
    }

    /// Products too small to be split are shared out whole.
    fn spmm_many(&self, products: &[Spmm]) -> Result<Vec<Memory>> {
        let work = |product: &Spmm| product.values.len() * (1 + product.width / 16) + 200;
        let (total, largest) = (products.iter().map(work).sum(), products.iter().map(work).max());
        let shared = if largest.is_some_and(|largest| 4 * largest < total) { total } else { 0 };
        let mut results: Vec<_> = products.iter().map(|_| None).collect();
        Context::default().split(&mut results, 1, shared, &|first, results| {
            results
                .iter_mut()
                .zip(&products[first..])
                .for_each(|(slot, &product)| *slot = Some(self.spmm(product)));
        });
        results.into_iter().flatten().collect()
    }

    fn has_packed_kernels(&self) -> bool {
        true
    }

    fn packed_spmm(
        &self,
        packed: &Packed,
        values: &Array,
        x: &Array,
        width: usize,
    ) -> Result<Option<Memory>> {
        let packing = packed.packing();
        let rows = match packing {
            Packing::Blocks(blocks) => blocks.shape()[0],
            Packing::Groups(groups) => groups.shape()[0],
        };
        in_wide!(wide [values, x] => [values, x], &[rows, width], |cx, out: N| match packing {
            Packing::Blocks(blocks) => kernels::block_spmm(cx, blocks, values, x, width, out),
            Packing::Groups(groups) => kernels::group_spmm(cx, groups, values, x, width, out),
        })
        .map(Some)
    }

    fn linear(
        &self,
        layout: &Layout,
        values: &Array,
        x: &Array,
        bias: Option<&Array>,
    ) -> Result<Option<Memory>> {
        // Its plans are sized by the dense matrix.
        let is_too_sparse = layout.shape[0].saturating_mul(layout.shape[1]) / 256 > layout.nnz;
        if is_too_sparse || !x.dtype.is_float() {
            return Ok(None);
        }
        let (structure, tokens, has_bias) = (layout.structure()?, x.shape[0], bias.is_some());
        in_wide!(reals [values, x, bias.unwrap_or(x)] => [values, x, bias], &[tokens, layout.shape[0]], |cx, out: N| {
            kernels::linear(cx, kernels::Linear { structure, values, bias: has_bias.then_some(bias), x, tokens }, out)
        })
        .map(Some)
    }

    fn sddmm(
        &self,
        layout: &Layout,
        left: &Array,
        right: &Array,
        [heads, width]: [usize; 2],
    ) -> Result<Memory> {
        let structure = layout.structure()?;
        if heads != 1 {
            return in_wide!(wide [left, right] => [left, right], &[structure.nnz(), heads], |cx, out: N| {
                kernels::head_sddmm(cx, structure, left, right, [heads, width], out)
            });
        }
        with_dtype!(numbers left.dtype, T => try_compute::<T, _>(&[structure.nnz()], |cx, out| {
            kernels::sddmm(cx, structure, left.host(), right.host(), width, out)
        }))
    }

    fn spmm_extreme(
        &self,
        which: Extreme,
        Spmm { layout, values, x, width, .. }: Spmm,
    ) -> Result<Memory> {
        let rows = layout.structure()?;
        in_wide!(wide [values, x] => [values, x], &[rows.shape()[0], width], |cx, out: N| match which {
            Extreme::Max => kernels::spmm_extreme(cx, rows, values, (x, width), (N::LOWEST, N::larger), out),
            Extreme::Min => kernels::spmm_extreme(cx, rows, values, (x, width), (N::HIGHEST, N::smaller), out),
        })
    }

    fn winning_spmm(
        &self,
        won: Winners,
        Spmm { layout, values, x, width, .. }: Spmm,
        transposed: bool,
    ) -> Result<Memory> {
        let structure = layout.structure()?;
        in_wide!(reals [values, x] => [values, x], &[structure.shape()[0], width], |cx, out: N| {
            won.on_host().spmm(cx, (structure, transposed), values, x, out)
        })
    }

    fn winning_sddmm(
        &self,
        won: Winners,
        layout: &Layout,
        operands: [&Array; 2],
    ) -> Result<Memory> {
        let rows = layout.structure()?;
        in_wide!(reals operands => [left, right], &[layout.nnz], |cx, out: N| {
            won.on_host().sddmm(cx, rows, left, right, out)
        })
    }

    fn masked_product(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        _room: usize,
    ) -> Result<Memory> {
        let (a, b, c) = (layouts[0].structure()?, layouts[1].structure()?, layouts[2].structure()?);
        in_wide!(wide values => [x, y], &[c.nnz()], |cx, out: N| Triple { a, b, c }.product(cx, x, y, out))
    }

    fn masked_gradient(
        &self,
        layouts: [&Layout; 3],
        values: [&Array; 2],
        _room: usize,
    ) -> Result<Memory> {
        let (a, b, c) = (layouts[0].structure()?, layouts[1].structure()?, layouts[2].structure()?);
        in_wide!(wide values => [x, y], &[a.nnz()], |cx, out: N| Triple { a, b, c }.left_gradient(cx, x, y, out))
    }
}

impl<'a> Winners<'a> {
    fn on_host<N: Number>(self) -> kernels::Winners<'a, N> {
        let Self { values, x, best } = self;
        kernels::Winners {
            values: values.host(),
            dense: x.host(),
            best: best.host(),
            width: x.shape[1],
        }
    }
}

/// Runs whichever formula the table hands it over broadcast inputs.
struct Mapper<'a> {
    cx: &'a Context<'a>,
    inputs: &'a [&'a Array],
    shape: &'a [usize],
    dtype: DType,
    out: &'a mut [u8],
}

impl<N: Number> Formula<N> for Mapper<'_> {
    fn apply<const K: usize>(
        self,
        cost: usize,
        f: impl Fn([N; K]) -> N + Copy + Sync,
        exact: Option<fn([N; K]) -> N>,
    ) {
        let inputs = std::array::from_fn(|n| stretched(self.inputs[n], self.shape));
        kernels::map(self.cx, inputs, destination(self.out, self.dtype), cost, f, exact);
    }
}

#[inline(never)]
fn stretched<'a, N: Number>(input: &'a Array, shape: &[usize]) -> Input<'a, N> {
    with_dtype!(input.dtype, T => Input::new(match input.shape[..] == *shape {
        true => Strided::contiguous(input.host::<T>()),
        false => Strided::new(input.host(), shape, &shape::strides(&input.shape, shape.len())),
    }))
}

#[inline(never)]
fn destination<N: Number>(out: &mut [u8], dtype: DType) -> Output<'_, N> {
    with_dtype!(dtype, T => Output::new::<T>(bytemuck::cast_slice_mut(out)))
}
