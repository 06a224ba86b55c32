//! What every factorization needs around it: scaling, and a verdict on whether the matrix is singular.

use std::sync::OnceLock;

use super::scales::{Entries, Scales, scale_for};
use super::{SolveError, Solved, check_finite, largest};
use crate::context::assert_shape;
use crate::sparse::cached;
use crate::{Context, List};

/// What the entries were rounded to, before they came as f64.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    /// Rounding leaves a singular matrix with a pivot that is small but seldom 0, and makes solutions
    /// huge. Either sign of that, by this factor, is worth two more solves.
    fn suspect(self) -> f64 {
        if self == Self::Single { 1e4 } else { 1e8 }
    }
}

/// With a condition number past this, rounding the entries changes a solution's first digit.
const SINGULAR: f64 = 0.1 / f64::EPSILON;

/// A matrix and its factors, after scaling.
pub(super) trait Factored {
    fn entries(&self) -> impl Entries;

    fn smallest_pivot(&self) -> f64;

    /// Replaces the right-hand sides with the solutions.
    fn solve(&self, cx: &Context, transposed: bool, x: &mut [f64], width: usize) -> Solved;
}

pub(super) struct Balanced<F> {
    pub scales: Scales,
    pub factored: F,
    pub precision: Precision,
    verdict: OnceLock<Solved>,
}

impl<F: Factored> Balanced<F> {
    pub fn new(scales: Scales, factored: F, precision: Precision) -> Self {
        Self { scales, factored, precision, verdict: OnceLock::new() }
    }

    /// Refuses a matrix whose small pivot is due to its being singular.
    pub fn checked(self, cx: &Context) -> Solved<Self> {
        if self.factored.smallest_pivot() * self.precision.suspect() < 1.0 {
            self.verdict(cx)?;
        }
        Ok(self)
    }

    /// `out` solves the system, or the transposed one, for `b`.
    pub fn solve(
        &self,
        cx: &Context,
        transposed: bool,
        b: &[f64],
        width: usize,
        out: &mut [f64],
    ) -> Solved {
        let [before, after] = [transposed, !transposed].map(|at| &self.scales.0[usize::from(at)]);
        assert_shape(b, before.len(), width);
        check_finite("right-hand side", b)?;
        out.copy_from_slice(b);
        if out.is_empty() {
            return Ok(());
        }
        scale_rows(out, width, before);
        let given = largest(out);
        self.factored.solve(cx, transposed, out, width)?;
        // Either the scaled units or the equations' own may hide it.
        let rows = out.chunks(width).zip(&before[..]);
        let terms = rows.map(|(row, scale)| super::largest_inline(row) / scale).fold(0.0, f64::max);
        let growth = (largest(out) / given).max(terms / largest(b));
        scale_rows(out, width, after);
        let size = largest(out);
        if !size.is_finite() || growth > self.precision.suspect() {
            self.verdict(cx)?;
        }
        if size.is_finite() { Ok(()) } else { Err(SolveError::Overflow) }
    }

    fn verdict(&self, cx: &Context) -> Solved {
        *cached(&self.verdict, || self.probe(cx))
    }

    /// Finds how far relative changes of the entries are magnified in a solution `z`, along `z`. As
    /// with Skeel's condition number, a matrix that is only badly scaled or triangular scores well.
    /// Each independent block is judged alone, or a harmless one with a large `z` would hide the rest.
    fn probe(&self, cx: &Context) -> Solved {
        let (entries, scattered) =
            (self.factored.entries(), |row: usize| ((row + 1) as f64).powf(1.5).fract() + 0.25);
        let (mut z, blocks) =
            (List::collect((0..entries.size()).map(scattered))?, blocks_of(&entries));
        self.factored.solve(cx, false, &mut z, 1)?;
        let mut sums = vec![Sums::default(); blocks.iter().max().map_or(0, |last| last + 1)];
        z.iter()
            .zip(&blocks)
            .for_each(|(z, &block)| sums[block].size = z.abs().max(sums[block].size));
        for (z, &block) in z.iter_mut().zip(&blocks) {
            *z *= scale_for(sums[block].size);
            sums[block].square += *z * *z;
        }
        let mut adjoint = List::joined(&[&z])?;
        self.factored.solve(cx, true, &mut adjoint, 1)?;
        let (adjoint, z) = (&adjoint[..], &z[..]);
        entries.each(|row, col, value| {
            let (term, sums) = (adjoint[row] * value * z[col], &mut sums[blocks[col]]);
            sums.echo += term;
            sums.change += term.abs();
            // A number that leaves its last bits unused, such as 4 or 0.25, was not rounded.
            sums.rounded += if (value as f32).to_bits() as u8 == 0 { 0.0 } else { term.abs() };
        });
        sums.iter().try_for_each(|&Sums { square, echo, change, rounded, .. }| {
            // Solving for `A z` must give `z` back. If not, the factors' own rounding is to blame.
            match largest(&[change, (echo - square) / f64::EPSILON]) / square {
                condition if !condition.is_finite() => Err(SolveError::Overflow),
                condition if condition >= SINGULAR => Err(SolveError::NearlySingular(condition)),
                condition
                    if self.precision == Precision::Single
                        && rounded * f64::from(f32::EPSILON) >= square =>
                {
                    Err(SolveError::SingularAsSingle(condition))
                }
                _ => Ok(()),
            }
        })
    }
}

#[derive(Clone, Default)]
struct Sums {
    size: f64,
    square: f64,
    echo: f64,
    change: f64,
    rounded: f64,
}

/// A number for each column, which those that a chain of rows couples have in common.
fn blocks_of(entries: &impl Entries) -> Vec<usize> {
    let mut leaders = Vec::from_iter(0..entries.size());
    for row in 0..entries.size() {
        let mut joined = None;
        for (mut col, _) in entries.row(row).filter(|entry| entry.1 != 0.0) {
            while leaders[col] != col {
                leaders[col] = leaders[leaders[col]];
                col = leaders[col];
            }
            let other = joined.unwrap_or(col);
            (leaders[col.max(other)], joined) = (col.min(other), Some(col.min(other)));
        }
    }
    // A column's leader comes before it, and so has its number already.
    let mut count = 0;
    for col in 0..leaders.len() {
        let is_first = leaders[col] == col;
        leaders[col] = if is_first { count } else { leaders[leaders[col]] };
        count += usize::from(is_first);
    }
    leaders
}

fn scale_rows(x: &mut [f64], width: usize, scales: &[f64]) {
    match width {
        1 => x.iter_mut().zip(scales).for_each(|(element, scale)| *element *= scale),
        _ => x.chunks_mut(width).zip(scales).for_each(|(row, scale)| {
            row.iter_mut().for_each(|element| *element *= scale);
        }),
    }
}
