//! The values of a product on a known structure, and their gradient.
//!
//! Both walk `i -> k -> j` and keep row `i` of the third matrix in an accumulator. Each result is
//! one chain of additions in order of the index that is summed over.

use std::ops::Range;

use crate::context::{assert_shape, take_front};
use crate::sparse::schedule::rows_of;
use crate::sparse::structure::{Structure, entries_of};
use crate::{Context, Number, OutOfMemory, zeroed_vec};

/// A dense accumulator has a slot per column. Past this size it misses the cache, and short rows
/// are hashed instead.
const DENSE_BYTES: usize = 2 << 20;
/// A row with more than one column in this many is never hashed.
const HASHED_SPARSITY: usize = 16;

/// The structures of `a[i, k]`, `b[k, j]` and `c[i, j]`. `c` need not hold every entry of `a @ b`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Triple<'a> {
    pub a: &'a Structure,
    pub b: &'a Structure,
    pub c: &'a Structure,
}

/// A matrix as the loops read it.
#[derive(Clone, Copy)]
struct Rows<'a, N> {
    offsets: &'a [u32],
    columns: &'a [u32],
    values: &'a [N],
}

impl<'a, N> Rows<'a, N> {
    fn new(structure: &'a Structure, values: &'a [N]) -> Result<Self, OutOfMemory> {
        assert_shape(values, structure.nnz(), 1);
        Ok(Self { offsets: structure.offsets()?, columns: structure.columns(), values })
    }

    #[inline(always)]
    fn row(&self, row: usize) -> impl Iterator<Item = (&'a u32, &'a N)> + use<'a, N> {
        let entries = entries_of(self.offsets, row);
        self.columns[entries.clone()].iter().zip(&self.values[entries])
    }
}

/// Fills one row of the result, given the columns of that row of `c`.
trait RowKernel<N>: Sync {
    /// The accumulator is the kernel's to keep in whatever state it needs; it starts as zeros.
    fn run(&self, row: usize, columns: &[u32], slots: impl Slots<N>, out: &mut [N]);
}

impl Triple<'_> {
    /// `out = a @ b` at the entries of `c`.
    pub fn product<N: Number>(
        self,
        cx: &Context,
        a: &[N],
        b: &[N],
        out: &mut [N],
    ) -> Result<(), OutOfMemory> {
        self.run(cx, self.c, Accumulate { a: Rows::new(self.a, a)?, b: Rows::new(self.b, b)? }, out)
    }

    /// `out = c @ b.T` at the entries of `a`.
    pub fn left_gradient<N: Number>(
        self,
        cx: &Context,
        c: &[N],
        b: &[N],
        out: &mut [N],
    ) -> Result<(), OutOfMemory> {
        let a = (self.a.offsets()?, self.a.columns());
        self.run(cx, self.a, Dots { a, b: Rows::new(self.b, b)?, c: Rows::new(self.c, c)? }, out)
    }

    fn run<N: Number>(
        self,
        cx: &Context,
        result: &Structure,
        kernel: impl RowKernel<N>,
        mut out: &mut [N],
    ) -> Result<(), OutOfMemory> {
        let ([rows, depth], cols) = (self.a.shape(), self.b.shape()[1]);
        assert!(self.b.shape()[0] == depth && self.c.shape() == [rows, cols]);
        assert_shape(out, result.nnz(), 1);
        let (offsets, columns, ends) = (self.c.offsets()?, self.c.columns(), result.offsets()?);
        let products = self.a.nnz().saturating_mul(1 + self.b.nnz() / depth.max(1));
        let tasks = cx.tasks_for(products.saturating_add(self.c.nnz() + 8 * rows));
        let is_dense = |len: usize| {
            cols * size_of::<N>() <= DENSE_BYTES.min(products.saturating_mul(256))
                || len * HASHED_SPARSITY > cols
        };

        let mut jobs = Vec::new();
        for rows in (0..tasks).map(|task| rows_of(offsets, tasks, task)) {
            let lengths = rows.clone().map(|row| entries_of(offsets, row).len());
            let (any_dense, hashed) =
                lengths.fold((false, 0), |(any, longest), len| match is_dense(len) {
                    true => (true, longest),
                    false => (any, longest.max(Hashed::<N>::capacity(len))),
                });
            let workspace = (
                zeroed_vec::<N>(if any_dense { cols } else { 0 })?,
                zeroed_vec::<Bucket<N>>(hashed)?,
            );
            jobs.push((
                workspace,
                take_front(&mut out, (ends[rows.end] - ends[rows.start]) as usize),
                rows,
            ));
        }
        cx.each(&mut jobs, &|((dense, table), out, rows): &mut (_, _, Range<usize>)| {
            for row in rows {
                let (columns, out) = (
                    &columns[entries_of(offsets, row)],
                    take_front(out, entries_of(ends, row).len()),
                );
                match is_dense(columns.len()) {
                    _ if out.is_empty() => {}
                    true => kernel.run(row, columns, Dense(dense), out),
                    false => kernel.run(row, columns, Hashed::new(table, columns), out),
                }
            }
        });
        Ok(())
    }
}

struct Accumulate<'a, N> {
    a: Rows<'a, N>,
    b: Rows<'a, N>,
}

impl<N: Number> RowKernel<N> for Accumulate<'_, N> {
    /// Sums that land outside `columns` are never read, and are cleared before they could be.
    #[inline(always)]
    fn run(&self, row: usize, columns: &[u32], mut slots: impl Slots<N>, out: &mut [N]) {
        // SAFETY: all are columns of `b` or `c`.
        unsafe {
            columns.iter().for_each(|&column| *slots.get(column) = N::ZERO);
            for (&k, &factor) in self.a.row(row) {
                for (&column, &value) in self.b.row(k as usize) {
                    let sum = slots.get(column);
                    *sum = sum.plus(factor.times(value));
                }
            }
            out.iter_mut().zip(columns).for_each(|(out, &column)| *out = *slots.get(column));
        }
    }
}

struct Dots<'a, N> {
    a: (&'a [u32], &'a [u32]),
    b: Rows<'a, N>,
    c: Rows<'a, N>,
}

impl<N: Number> RowKernel<N> for Dots<'_, N> {
    #[inline(always)]
    fn run(&self, row: usize, columns: &[u32], mut slots: impl Slots<N>, out: &mut [N]) {
        // SAFETY: all are columns of `b` or `c`.
        unsafe {
            self.c.row(row).for_each(|(&column, &value)| *slots.get(column) = value);
            for (out, &k) in out.iter_mut().zip(&self.a.1[entries_of(self.a.0, row)]) {
                let mut add = |sum: N, (&column, &value): (&u32, &N)| {
                    sum.plus(slots.get(column).times(value))
                };
                *out = self.b.row(k as usize).fold(N::ZERO, &mut add);
                // An absent entry read as zero is right unless it met NaN or infinity.
                if out.is_nan() {
                    let stored = self
                        .b
                        .row(k as usize)
                        .filter(|entry| columns.binary_search(entry.0).is_ok());
                    *out = stored.fold(N::ZERO, add);
                }
            }
            columns.iter().for_each(|&column| *slots.get(column) = N::ZERO);
        }
    }
}

/// A place for each column of one row of `c`. Other columns have a place that means nothing.
trait Slots<N> {
    /// # Safety
    /// `column` must be below the number of columns of `c`.
    unsafe fn get(&mut self, column: u32) -> &mut N;
}

struct Dense<'a, N>(&'a mut [N]);

impl<N> Slots<N> for Dense<'_, N> {
    #[inline(always)]
    unsafe fn get(&mut self, column: u32) -> &mut N {
        // SAFETY: there is a slot per column.
        unsafe { self.0.get_unchecked_mut(column as usize) }
    }
}

/// A column, or [`VACANT`], and its slot.
type Bucket<N> = (u32, N);

/// No matrix has so many columns that this is one.
const VACANT: u32 = u32::MAX;

/// Open addressing. A column that is not there gets the vacant bucket that ends its search.
struct Hashed<'a, N> {
    table: &'a mut [Bucket<N>],
    shift: u32,
}

impl<'a, N: Number> Hashed<'a, N> {
    fn capacity(len: usize) -> usize {
        (4 * len).next_power_of_two().max(2)
    }

    #[inline(always)]
    fn new(table: &'a mut [Bucket<N>], columns: &[u32]) -> Self {
        let table = &mut table[..Self::capacity(columns.len())];
        table.fill((VACANT, N::ZERO));
        let mut hashed = Self { shift: u64::BITS - table.len().ilog2(), table };
        columns.iter().for_each(|&column| hashed.find(column).0 = column);
        hashed
    }

    #[inline(always)]
    fn find(&mut self, column: u32) -> &mut Bucket<N> {
        let mut at = (u64::from(column).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize;
        while self.table[at].0 != column && self.table[at].0 != VACANT {
            at = (at + 1) & (self.table.len() - 1);
        }
        &mut self.table[at]
    }
}

impl<N: Number> Slots<N> for Hashed<'_, N> {
    #[inline(always)]
    unsafe fn get(&mut self, column: u32) -> &mut N {
        &mut self.find(column).1
    }
}
