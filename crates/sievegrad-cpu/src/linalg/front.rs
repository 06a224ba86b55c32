//! Elimination in a dense square matrix, whose first rows and columns are the pivots on offer. The
//! rest of it is left as their Schur complement. Recursion turns nearly all the work into products.

use std::ops::Range;

use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{MatMut, Par};

use super::update::{FLOPS_PER_WORK, Update};
use super::{SolveError, Solved};
use crate::Context;

/// Runs of this many columns are eliminated one by one.
const NARROW: usize = 4;

/// A column-major matrix.
pub(super) struct Front<'a> {
    pub cx: &'a Context<'a>,
    pub elements: &'a mut [f64],
    pub size: usize,
}

/// Where to cut a run of columns, so that the first part is whole tiles.
fn middle(columns: &Range<usize>) -> usize {
    columns.start + (columns.len() / 2).next_multiple_of(NARROW).min(columns.len() - 1)
}

#[inline(always)]
fn subtract_multiple(out: &mut [f64], factor: f64, source: &[f64]) {
    out.iter_mut().zip(source).for_each(|(out, source)| *out -= factor * source);
}

impl Front<'_> {
    /// The columns before `columns`, and those.
    fn split(&mut self, columns: &Range<usize>) -> (MatMut<'_, f64>, MatMut<'_, f64>) {
        let elements = &mut self.elements[..columns.end * self.size];
        MatMut::from_column_major_slice_mut(elements, self.size, columns.end)
            .split_at_col_mut(columns.start)
    }

    /// Cholesky's method on the first `count` columns of the lower triangle.
    pub fn cholesky(&mut self, count: usize) -> Solved {
        self.eliminate_symmetric(0..count)?;
        self.update_symmetric(0..count, count..self.size);
        Ok(())
    }

    fn eliminate_symmetric(&mut self, columns: Range<usize>) -> Solved {
        if columns.len() > NARROW {
            let middle = middle(&columns);
            self.eliminate_symmetric(columns.start..middle)?;
            self.update_symmetric(columns.start..middle, middle..columns.end);
            return self.eliminate_symmetric(middle..columns.end);
        }
        let (size, elements) = (self.size, &mut *self.elements);
        self.cx.isa.vectorize(
            #[inline(always)]
            || {
                for pivot in columns.clone() {
                    let (before, own) = elements.split_at_mut(pivot * size);
                    let own = &mut own[pivot..size];
                    for earlier in columns.start..pivot {
                        let earlier = &before[earlier * size + pivot..];
                        subtract_multiple(own, earlier[0], earlier);
                    }
                    let root = own[0].sqrt();
                    if root.is_nan() || root == 0.0 {
                        return Err(SolveError::Indefinite);
                    }
                    let reciprocal = root.recip();
                    own.iter_mut().for_each(|element| *element *= reciprocal);
                    own[0] = root;
                }
                Ok(())
            },
        )
    }

    fn update_symmetric(&mut self, pivots: Range<usize>, columns: Range<usize>) {
        let (cx, (before, own)) = (self.cx, self.split(&columns));
        let (left, out) =
            (before.rb().get(columns.start.., pivots), own.get_mut(columns.start.., ..));
        Update { out, left, right: left.get(..columns.len(), ..).transpose(), is_lower: true }
            .run(cx);
    }

    /// LU with row exchanges, among as many rows and columns as `pivoting` names. It gives the
    /// number of pivots. A column that has none is moved behind them, for a later front.
    pub fn lu(&mut self, pivoting: &mut Pivoting) -> Solved<usize> {
        let offered = pivoting.rows.len();
        pivoting.exchanges.clear();
        let done = self.eliminate(pivoting, 0..offered)?;
        self.update(pivoting, 0..done, offered..self.size);
        Ok(done)
    }

    /// `columns` are up to date before and after. It gives where their pivots end.
    fn eliminate(&mut self, pivoting: &mut Pivoting, columns: Range<usize>) -> Solved<usize> {
        let Range { start, end } = columns;
        if columns.len() <= NARROW {
            return self.eliminate_narrow(pivoting, columns);
        }
        let middle = middle(&columns);
        let first = self.eliminate(pivoting, start..middle)?;
        self.update(pivoting, start..first, middle..end);
        let refused = end - (middle - first);
        for (from, to) in (first..middle).zip((middle..end).rev()) {
            self.swap_columns(pivoting, from, to);
        }
        let second = self.eliminate(pivoting, first..refused)?;
        self.exchange_rows(pivoting, first..second, start..first);
        self.update(pivoting, first..second, refused..end);
        Ok(second)
    }

    fn eliminate_narrow(
        &mut self,
        pivoting: &mut Pivoting,
        columns: Range<usize>,
    ) -> Solved<usize> {
        let (size, mut pivot, mut refused) = (self.size, columns.start, columns.end);
        self.cx.isa.vectorize(
            #[inline(always)]
            || {
                while pivot < refused {
                    let Some(row) = pivoting.choose(&self.elements[pivot * size..][..size])? else {
                        refused -= 1;
                        self.swap_columns(pivoting, pivot, refused);
                        continue;
                    };
                    self.exchange_rows(pivoting, pivot..pivot + 1, columns.clone());
                    pivoting.rows.swap(pivot, row);
                    let (own, later) =
                        self.elements[pivot * size..columns.end * size].split_at_mut(size);
                    let (reciprocal, own) = (own[pivot].recip(), &mut own[pivot + 1..]);
                    own.iter_mut().for_each(|element| *element *= reciprocal);
                    for later in later.chunks_mut(size) {
                        let factor = later[pivot];
                        subtract_multiple(&mut later[pivot + 1..], factor, own);
                    }
                    pivot += 1;
                }
                Ok(pivot)
            },
        )
    }

    fn swap_columns(&mut self, pivoting: &mut Pivoting, first: usize, second: usize) {
        if first < second {
            let (before, rest) = self.elements.split_at_mut(second * self.size);
            before[first * self.size..][..self.size].swap_with_slice(&mut rest[..self.size]);
            pivoting.cols.swap(first, second);
        }
    }

    #[inline(always)]
    fn exchange_rows(&mut self, pivoting: &Pivoting, pivots: Range<usize>, columns: Range<usize>) {
        let exchanges = pivots.clone().zip(&pivoting.exchanges[pivots]);
        if exchanges.clone().any(|(pivot, &row)| pivot != row) {
            for column in columns {
                let column = &mut self.elements[column * self.size..][..self.size];
                exchanges.clone().for_each(|(pivot, &row)| column.swap(pivot, row));
            }
        }
    }

    fn update(&mut self, pivoting: &Pivoting, pivots: Range<usize>, columns: Range<usize>) {
        if pivots.is_empty() || columns.is_empty() {
            return;
        }
        self.exchange_rows(pivoting, pivots.clone(), columns.clone());
        let (cx, (before, own)) = (self.cx, self.split(&columns));
        let (triangle, left) =
            before.rb().get(pivots.start.., pivots.clone()).split_at_row(pivots.len());
        let (mut right, out) = own.get_mut(pivots.start.., ..).split_at_row_mut(pivots.len());
        in_column_runs(cx, right.rb_mut(), &|run| {
            solve_unit_lower_triangular_in_place(triangle, run, Par::Seq);
        });
        Update { out, left, right: right.rb(), is_lower: false }.run(cx);
    }
}

/// Shares out the right-hand sides of a triangular solve.
pub(super) fn in_column_runs(cx: &Context, x: MatMut<f64>, solve: &(dyn Fn(MatMut<f64>) + Sync)) {
    let (rows, cols) = x.shape();
    let tasks = cx.tasks_for(rows * rows * cols / FLOPS_PER_WORK).min(cols / 8);
    if tasks <= 1 {
        return solve(x);
    }
    let (mut runs, mut rest) = (Vec::new(), x);
    for remaining in (1..=tasks.min(cx.executor.threads())).rev() {
        let at = rest.ncols() / remaining;
        let (run, after) = rest.split_at_col_mut(at);
        runs.push(run);
        rest = after;
    }
    cx.each(&mut runs, &|run| solve(run.rb_mut()));
}

/// The choice of pivots in a front.
#[derive(Default)]
pub(super) struct Pivoting {
    /// A pivot is at least this share of the largest element in its column.
    pub threshold: f64,
    /// Names of the rows and of the columns on offer, which move with them.
    pub rows: Vec<u32>,
    pub cols: Vec<u32>,
    /// The row that each pivot came from.
    pub exchanges: Vec<usize>,
}

impl Pivoting {
    /// The row of the next pivot, if `column` has one.
    #[inline(always)]
    fn choose(&mut self, column: &[f64]) -> Solved<Option<usize>> {
        let pivot = self.exchanges.len();
        let (offered, border) = column[pivot..].split_at(self.rows.len() - pivot);
        let (best, beyond) = (super::largest_inline(offered), super::largest_inline(border));
        if !(best + beyond).is_finite() {
            return Err(SolveError::Unstable(f64::INFINITY));
        }
        if best.max(beyond) < f64::MIN_POSITIVE {
            return Err(SolveError::Singular);
        }
        if best < (self.threshold * beyond).max(f64::MIN_POSITIVE) {
            return Ok(None);
        }
        let row = offered.iter().position(|element| element.abs() == best).map(|at| pivot + at);
        self.exchanges.extend(row);
        Ok(row)
    }
}
