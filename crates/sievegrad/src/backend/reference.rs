//! The oracle: each primitive as its definition, one element at a time, in f64 or i64.

use std::collections::HashMap;
use std::ops::Range;

use sievegrad_cpu::{Number, Scalar, Term, dropout_keeps};

use super::{Primitives, Spmm, Winners};
use crate::dtype::with_dtype;
use crate::ops::{Elementwise, Extreme, Formula, IndexMap, Reduction};
use crate::sparse::Layout;
use crate::tensor::{Array, Memory, shape};
use crate::{DType, Result};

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
    fn apply<const K: usize>(
        self,
        _cost: usize,
        f: impl Fn([N; K]) -> N,
        exact: Option<fn([N; K]) -> N>,
    ) {
        let arguments = std::array::from_fn(|input| self.0[input]);
        *self.1 = exact.map_or_else(|| f(arguments), |exact| exact(arguments));
    }
}

fn reduced<N: Number>(op: Reduction, line: impl Iterator<Item = N>) -> N {
    match op {
        Reduction::Sum => line.fold(N::ZERO, N::plus),
        Reduction::Extreme(which) => extreme(which, line),
    }
}

/// Each entry's row and column.
fn positions(layout: &Layout) -> Result<Vec<(usize, usize)>> {
    let (rows, columns) = (layout.structure()?.entry_rows()?, layout.structure()?.columns());
    Ok(rows.iter().zip(columns).map(|(&i, &j)| (i as usize, j as usize)).collect())
}

/// `reduce` of the entries of each element's row, in a `[rows, width]` result. Empty rows give 0.
fn by_rows<N: Number>(
    layout: &Layout,
    dtype: DType,
    width: usize,
    reduce: impl Fn(Range<usize>, usize, usize) -> N,
) -> Result<Memory> {
    let structure = layout.structure()?;
    tabulate(dtype, &[layout.shape[0], width], |index| match structure.entries_in(index / width) {
        entries if entries.is_empty() => N::ZERO,
        entries => reduce(entries, index / width, index % width),
    })
}

/// Whether entry `e` at `(i, j)` won in column `d`. Its term is rounded as the result was.
fn winning(
    Winners { values, x, best }: Winners,
) -> impl Fn(usize, (usize, usize), usize) -> bool + use<> {
    let (dtype, width, [values, x, best]) =
        (x.dtype, x.shape[1], [values, x, best].map(read::<f64>));
    move |e, (i, j), d| {
        let term = with_dtype!(dtype, T => f64::convert(T::convert(values[e] * x[j * width + d])));
        term == best[i * width + d] || term.is_nan()
    }
}

/// `left @ right` at the positions `wanted`, where each factor is its values and their positions.
fn masked(
    factors: [(&Array, Vec<(usize, usize)>); 2],
    wanted: &[(usize, usize)],
) -> Result<Memory> {
    let [(left, left_at), (right, right_at)] = factors;
    let right_at: HashMap<_, _> = right_at.into_iter().zip(0..).collect();
    widest!(left.dtype, N => {
        let (a, b) = (read::<N>(left), read::<N>(right));
        tabulate(left.dtype, &[wanted.len()], |entry| {
            let (i, j) = wanted[entry];
            let row = left_at.partition_point(|at| at.0 < i)..left_at.partition_point(|at| at.0 <= i);
            dot::<N>(row.filter_map(|e| right_at.get(&(left_at[e].1, j)).map(|&f: &usize| (a[e], b[f]))))
        })
    })
}

fn map_with<N: Number>(
    inputs: &[&Array],
    shape: &[usize],
    dtype: DType,
    apply: impl Fn(OneElement<N>),
) -> Result<Memory> {
    let stretch = |x: &&Array| (read::<N>(x), shape::strides(&x.shape, shape.len()));
    let stretched: Vec<_> = inputs.iter().map(stretch).collect();
    tabulate(dtype, shape, |index| {
        let arguments: Vec<N> =
            stretched.iter().map(|(x, steps)| x[offset(index, shape, steps)]).collect();
        let mut result = N::ZERO;
        apply(OneElement(&arguments, &mut result));
        result
    })
}

impl Primitives for Reference {
    fn cast(&self, x: &Array, to: DType) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(to, &x.shape, |index| elements[index])
        })
    }

    fn map(
        &self,
        op: Elementwise,
        inputs: &[&Array],
        shape: &[usize],
        dtype: DType,
    ) -> Result<Memory> {
        match op.is_real() {
            true => map_with::<f64>(inputs, shape, dtype, |one| op.real_formula(one)),
            false => {
                widest!(op.computed_in(inputs), N => map_with::<N>(inputs, shape, dtype, |one| op.exact_formula(one)))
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
            tabulate(x.dtype, &[shape[0], shape[2]], |index| reduced(op, line(&elements, shape, index)))
        })
    }

    fn locate(&self, which: Extreme, x: &Array, shape: [usize; 3]) -> Result<Memory> {
        widest!(x.dtype, N => {
            let elements = read::<N>(x);
            tabulate(DType::I64, &[shape[0], shape[2]], |index| {
                let best = extreme(which, line(&elements, shape, index));
                let before = line(&elements, shape, index).take_while(|&v| v != best && !Term::is_nan(v));
                before.count() as i64
            })
        })
    }

    fn matmul(&self, [left, right]: [(&Array, bool); 2], sizes: [usize; 4]) -> Result<Memory> {
        let [batch, rows, depth, cols] = sizes;
        widest!(left.0.dtype, N => {
            let (a, b) = (read::<N>(left.0), read::<N>(right.0));
            let a = |n, i, k| a[n * rows * depth + if left.1 { k * rows + i } else { i * depth + k }];
            let b = |n, k, j| b[n * depth * cols + if right.1 { j * depth + k } else { k * cols + j }];
            tabulate(left.0.dtype, &[batch, rows, cols], |index| {
                let (n, i, j) = (index / cols / rows, index / cols % rows, index % cols);
                dot::<N>((0..depth).map(|k| (a(n, i, k), b(n, k, j))))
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

    fn gather(
        &self,
        map: &IndexMap,
        x: &Array,
        [outer, bound, width]: [usize; 3],
    ) -> Result<Memory> {
        widest!(x.dtype, N => {
            let (elements, rows) = (read::<N>(x), map.rows()?);
            tabulate(x.dtype, &[outer, map.len(), width], |index| {
                let (slab, row) = (index / width / map.len(), rows.get(index / width % map.len()));
                elements[(slab * bound + row) * width + index % width]
            })
        })
    }

    fn scatter_add(
        &self,
        parts: &[(&IndexMap, &Array)],
        sizes @ [_, bound, width]: [usize; 3],
    ) -> Result<Memory> {
        widest!(parts[0].1.dtype, N => {
            let mut sums: Vec<N> = sievegrad_cpu::zeroed_vec(shape::element_count(&sizes)?)?;
            for (map, x) in parts {
                let rows = map.rows()?;
                for (index, value) in read::<N>(x).into_iter().enumerate() {
                    let (slab, row) = (index / width / map.len(), rows.get(index / width % map.len()));
                    let sum = &mut sums[(slab * bound + row) * width + index % width];
                    *sum = sum.plus(value);
                }
            }
            tabulate(parts[0].1.dtype, &sizes, |index| sums[index])
        })
    }

    fn concat(&self, parts: &[&Array], outer: usize) -> Result<Memory> {
        let slab_of = |part: &Array, slab: usize| {
            let len = part.bytes().len() / outer;
            part.bytes()[slab * len..][..len].to_vec()
        };
        self.upload(
            &(0..outer)
                .flat_map(|slab| parts.iter().flat_map(move |part| slab_of(part, slab)))
                .collect::<Vec<_>>(),
            parts[0].dtype,
        )
    }

    fn segment_reduce(
        &self,
        op: Reduction,
        layout: &Layout,
        x: &Array,
        width: usize,
    ) -> Result<Memory> {
        widest!(x.dtype, N => {
            let values = read::<N>(x);
            by_rows(layout, x.dtype, width, |entries, _, d| reduced(op, entries.map(|e| values[e * width + d])))
        })
    }

    fn spmm(&self, Spmm { layout, values, x, heads, width }: Spmm) -> Result<Memory> {
        let columns = layout.structure()?.columns();
        widest!(x.dtype, N => {
            let (values, dense) = (read::<N>(values), read::<N>(x));
            by_rows(layout, x.dtype, heads * width, |entries, _, d| {
                dot(entries.map(|e| (values[e * heads + d / width], dense[columns[e] as usize * heads * width + d])))
            })
        })
    }

    fn sddmm(
        &self,
        layout: &Layout,
        left: &Array,
        right: &Array,
        [heads, width]: [usize; 2],
    ) -> Result<Memory> {
        let positions = positions(layout)?;
        widest!(left.dtype, N => {
            let (a, b) = (read::<N>(left), read::<N>(right));
            tabulate(left.dtype, &[positions.len(), heads], |index| {
                let ((i, j), h) = (positions[index / heads], index % heads);
                dot((0..width).map(|k| (a[(i * heads + h) * width + k], b[(j * heads + h) * width + k])))
            })
        })
    }

    fn spmm_extreme(
        &self,
        which: Extreme,
        Spmm { layout, values, x, width, .. }: Spmm,
    ) -> Result<Memory> {
        let columns = layout.structure()?.columns();
        widest!(x.dtype, N => {
            let (values, dense) = (read::<N>(values), read::<N>(x));
            by_rows(layout, x.dtype, width, |entries, _, d| {
                extreme(which, entries.map(|e| values[e].times(dense[columns[e] as usize * width + d])))
            })
        })
    }

    fn winning_spmm(
        &self,
        winners: Winners,
        Spmm { layout, values, x, width, .. }: Spmm,
        transposed: bool,
    ) -> Result<Memory> {
        let (won, columns, values, dense) =
            (winning(winners), layout.structure()?.columns(), read::<f64>(values), read::<f64>(x));
        by_rows(layout, x.dtype, width, |entries, row, d| {
            let terms = entries.map(|e| (e, columns[e] as usize));
            let terms = terms.filter(|&(e, column)| {
                won(e, if transposed { (column, row) } else { (row, column) }, d)
            });
            dot(terms.map(|(e, column)| (values[e], dense[column * width + d])))
        })
    }

    fn winning_sddmm(
        &self,
        winners: Winners,
        layout: &Layout,
        operands: [&Array; 2],
    ) -> Result<Memory> {
        let (won, positions, [a, b]) =
            (winning(winners), positions(layout)?, operands.map(read::<f64>));
        let width = winners.x.shape[1];
        tabulate(winners.x.dtype, &[positions.len()], |e| {
            let (i, j) = positions[e];
            dot((0..width)
                .filter(|&d| won(e, (i, j), d))
                .map(|d| (a[i * width + d], b[j * width + d])))
        })
    }

    fn masked_product(
        &self,
        [a, b, c]: [&Layout; 3],
        values: [&Array; 2],
        _room: usize,
    ) -> Result<Memory> {
        masked([(values[0], positions(a)?), (values[1], positions(b)?)], &positions(c)?)
    }

    fn masked_gradient(
        &self,
        [a, b, c]: [&Layout; 3],
        values: [&Array; 2],
        _room: usize,
    ) -> Result<Memory> {
        let transposed = positions(b)?.into_iter().map(|(k, j)| (j, k)).collect();
        masked([(values[0], positions(c)?), (values[1], transposed)], &positions(a)?)
    }
}
