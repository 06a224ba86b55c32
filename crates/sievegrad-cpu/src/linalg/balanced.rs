//! What every factorization needs around it: rows and columns scaled to one size, so that units do
//! not decide the pivots, and a verdict on whether the matrix is singular.

use std::sync::OnceLock;

use super::{SolveError, Solved, check_finite, largest};
use crate::context::assert_shape;
use crate::sparse::cached;
use crate::{Context, List};

/// Rounding leaves a singular matrix with a pivot that is small but seldom 0, and makes solutions
/// huge. Either sign of that is worth two more solves.
const SUSPECT_PIVOT: f64 = 1e-7;
const SUSPECT_GROWTH: f64 = 1e9;

/// With a condition number past this, rounding the entries changes a solution's first digit.
const SINGULAR: f64 = 0.1 / f64::EPSILON;

/// A matrix and its factors, after scaling.
pub(super) trait Factored {
    /// Calls `visit` with the row, the column and the value of each entry.
    fn each_entry(&self, visit: impl FnMut(usize, usize, f64));

    fn smallest_pivot(&self) -> f64;

    /// Replaces the right-hand sides with the solutions.
    fn solve(&self, cx: &Context, transposed: bool, x: &mut [f64], width: usize) -> Solved;
}

/// A power of two for each row and for each column, so scaling rounds nothing.
pub(super) struct Scales(pub [List<f64>; 2]);

/// The power of two that brings a magnitude to between 1 and 2, as far as there is one.
#[inline(always)]
pub(super) fn scale_for(magnitude: f64) -> f64 {
    f64::from_bits((2046 - (magnitude.to_bits() >> 52).clamp(1, 2045)) << 52)
}

impl Scales {
    /// Roughly the largest element of the matrix that they scale.
    fn norm(&self) -> f64 {
        let least = |list: &List<f64>| {
            list.iter().fold(u64::MAX, |least, scale| scale.to_bits().min(least))
        };
        self.0.iter().map(|list| f64::from_bits(least(list)).recip()).product()
    }

    /// Those that bring the largest element of each row, and then of each column, to about 1.
    pub fn of_lines<'a, C: Iterator<Item = usize>>(
        n: usize,
        row: impl Fn(usize) -> (C, &'a [f64]),
    ) -> Solved<Self> {
        let (mut rows, mut cols) = (List::new(n)?, List::filled(n, 0.0)?);
        let sizes = &mut cols[..];
        for (number, scale) in rows.iter_mut().enumerate() {
            let (columns, values) = row(number);
            *scale = scale_for(super::largest_inline(values));
            for (col, value) in columns.zip(values) {
                let size = value.abs() * *scale;
                sizes[col] = if size > sizes[col] { size } else { sizes[col] };
            }
        }
        sizes.iter_mut().for_each(|size| *size = scale_for(*size));
        Ok(Self([rows, cols]))
    }
}

pub(super) struct Balanced<F> {
    pub scales: Scales,
    pub factored: F,
    norm: f64,
    verdict: OnceLock<Solved>,
}

impl<F: Factored> Balanced<F> {
    pub fn new(scales: Scales, factored: F) -> Self {
        Self { norm: scales.norm(), scales, factored, verdict: OnceLock::new() }
    }

    /// Refuses a matrix whose small pivot is due to its being singular.
    pub fn checked(self, cx: &Context) -> Solved<Self> {
        if self.factored.smallest_pivot() < SUSPECT_PIVOT {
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
        let growth = largest(out) / given;
        scale_rows(out, width, after);
        // Either choice of units may hide it.
        let (size, norm) = (largest(out), self.norm);
        if !size.is_finite() || growth.max(size * norm / largest(b)) > SUSPECT_GROWTH {
            self.verdict(cx)?;
        }
        if size.is_finite() { Ok(()) } else { Err(SolveError::Overflow) }
    }

    fn verdict(&self, cx: &Context) -> Solved {
        *cached(&self.verdict, || match self.condition(cx)? {
            condition if condition < SINGULAR => Ok(()),
            condition if condition.is_finite() => Err(SolveError::NearlySingular(condition)),
            _ => Err(SolveError::Overflow),
        })
    }

    /// How far relative changes of the entries are magnified in a solution `z`, along `z`. As with
    /// Skeel's condition number, a matrix that is only badly scaled or triangular scores well.
    fn condition(&self, cx: &Context) -> Solved<f64> {
        let scattered = |row: usize| ((row + 1) as f64).powf(1.5).fract() + 0.25;
        let mut z = List::collect((0..self.scales.0[0].len()).map(scattered))?;
        self.factored.solve(cx, false, &mut z, 1)?;
        let scale = scale_for(largest(&z));
        z.iter_mut().for_each(|element| *element *= scale);
        let (mut adjoint, mut change, mut echo) = (List::joined(&[&z])?, 0.0, 0.0);
        self.factored.solve(cx, true, &mut adjoint, 1)?;
        let (adjoint, z) = (&adjoint[..], &z[..]);
        self.factored.each_entry(|row, col, value| {
            let term = adjoint[row] * value * z[col];
            (change, echo) = (change + term.abs(), echo + term);
        });
        // Solving for `A z` must give `z` back. If it does not, the factors' own rounding is to blame.
        let square = z.iter().map(|element| element * element).sum::<f64>();
        Ok(largest(&[change, (echo - square) / f64::EPSILON]) / square)
    }
}

fn scale_rows(x: &mut [f64], width: usize, scales: &[f64]) {
    match width {
        1 => x.iter_mut().zip(scales).for_each(|(element, scale)| *element *= scale),
        _ => x.chunks_mut(width).zip(scales).for_each(|(row, scale)| {
            row.iter_mut().for_each(|element| *element *= scale);
        }),
    }
}
