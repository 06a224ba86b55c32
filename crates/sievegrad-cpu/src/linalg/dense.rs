//! Factorizations of one dense, row-major, square matrix.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::full_pivoting::factor as complete;
use faer::linalg::triangular_solve as substitute;
use faer::prelude::ReborrowMut;
use faer::{MatMut, MatRef, Par};

use super::balanced::{Balanced, Factored, Precision};
use super::front::{Front, Pivoting, in_column_runs};
use super::scales::{Entries, Scales, exponent_of, scale_for};
use super::{SolveError, Solved, are_finite, check_finite, largest, scratch};
use crate::context::assert_shape;
use crate::{Context, List};

/// Row exchanges alone can let elements grow exponentially. Past this, columns are exchanged too.
const MOST_GROWTH: f64 = 1e4;

/// The LU factors of a dense matrix.
pub struct DenseFactors(Balanced<Lu>);

/// Read by columns, a row-major matrix is its transpose. That is what this factors.
struct Lu {
    n: usize,
    matrix: List<f64>,
    factors: List<f64>,
    /// The line of the transpose that each row of the factors is, and each column.
    lines: [Vec<u32>; 2],
    is_odd: bool,
}

impl Lu {
    fn new(cx: &Context, matrix: List<f64>, n: usize) -> Solved<Self> {
        let (mut factors, lines) = (List::joined(&[&matrix])?, Vec::from_iter(0..n as u32));
        let mut pivoting = Pivoting { rows: lines.clone(), cols: lines, ..Default::default() };
        let outcome = Front { cx, elements: &mut factors, size: n }.lu(&mut pivoting);
        if largest(&factors).total_cmp(&MOST_GROWTH).is_gt() {
            return Self::with_complete_pivoting(matrix, n);
        }
        let exchanges = pivoting.exchanges.iter().enumerate().filter(|(pivot, row)| pivot != *row);
        let is_odd = exchanges.count() % 2 == 1;
        outcome.map(|_| Self { n, matrix, factors, lines: [pivoting.rows, pivoting.cols], is_odd })
    }

    /// Zero pivots come last, and are no error.
    fn with_complete_pivoting(matrix: List<f64>, n: usize) -> Solved<Self> {
        let mut factors = List::joined(&[&matrix])?;
        let [mut rows, mut row_places, mut cols, mut col_places] = [(); 4].map(|()| vec![0u32; n]);
        let room = complete::lu_in_place_scratch::<u32, f64>(n, n, Par::Seq, Default::default());
        let (info, ..) = complete::lu_in_place(
            MatMut::from_column_major_slice_mut(&mut factors, n, n),
            &mut rows,
            &mut row_places,
            &mut cols,
            &mut col_places,
            Par::Seq,
            MemStack::new(&mut scratch(room)?),
            Default::default(),
        );
        Ok(Self {
            n,
            matrix,
            factors,
            lines: [rows, cols],
            is_odd: info.transposition_count % 2 == 1,
        })
    }

    fn pivots(&self) -> impl Iterator<Item = f64> {
        self.factors.iter().step_by(self.n + 1).copied()
    }

    fn view(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.factors, self.n, self.n)
    }
}

struct Square<'a>(&'a [f64], usize);

impl Entries for Square<'_> {
    fn size(&self) -> usize {
        self.1
    }

    #[inline(always)]
    fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> {
        self.0[row * self.1..][..self.1].iter().copied().enumerate()
    }
}

impl Factored for Lu {
    fn entries(&self) -> impl Entries {
        Square(&self.matrix, self.n)
    }

    fn smallest_pivot(&self) -> f64 {
        self.pivots().fold(1.0, |smallest, pivot| pivot.abs().min(smallest))
    }

    fn solve(&self, cx: &Context, transposed: bool, x: &mut [f64], width: usize) -> Solved {
        let [before, after] = [!transposed, transposed].map(|at| &self.lines[usize::from(at)]);
        let (mut ordered, factors) = (List::new(x.len())?, self.view());
        for (out, &line) in ordered.chunks_mut(width).zip(before) {
            out.copy_from_slice(&x[line as usize * width..][..width]);
        }
        in_column_runs(
            cx,
            MatMut::from_row_major_slice_mut(&mut ordered, self.n, width),
            &|mut x| {
                if transposed {
                    substitute::solve_unit_lower_triangular_in_place(factors, x.rb_mut(), Par::Seq);
                    substitute::solve_upper_triangular_in_place(factors, x, Par::Seq);
                } else {
                    substitute::solve_lower_triangular_in_place(
                        factors.transpose(),
                        x.rb_mut(),
                        Par::Seq,
                    );
                    substitute::solve_unit_upper_triangular_in_place(
                        factors.transpose(),
                        x,
                        Par::Seq,
                    );
                }
            },
        );
        for (row, &line) in ordered.chunks(width).zip(after) {
            x[line as usize * width..][..width].copy_from_slice(row);
        }
        Ok(())
    }
}

fn scaled(matrix: &[f64], n: usize) -> Solved<(Scales, List<f64>)> {
    assert_shape(matrix, n, n);
    check_finite("matrix", matrix)?;
    let scales = Scales::of(&Square(matrix, n))?;
    let mut scaled = List::joined(&[matrix])?;
    for (row, down) in scaled.chunks_mut(n.max(1)).zip(&*scales.0[0]) {
        row.iter_mut()
            .zip(&*scales.0[1])
            .for_each(|(value, across)| *value = *value * down * across);
    }
    Ok((scales, scaled))
}

impl DenseFactors {
    /// Those of an `n` x `n` `matrix`.
    pub fn new(cx: &Context, matrix: &[f64], n: usize, precision: Precision) -> Solved<Self> {
        let (scales, matrix) = scaled(matrix, n)?;
        let lu = Lu::new(cx, matrix, n)?;
        if lu.smallest_pivot() == 0.0 {
            return Err(SolveError::Singular);
        }
        Balanced::new(scales, lu, precision).checked(cx).map(Self)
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
        self.0.solve(cx, transposed, b, width, out)
    }
}

/// A product of pivots, which neither overflows nor underflows on the way.
#[derive(Clone, Copy)]
pub struct Determinant {
    fraction: f64,
    exponent: i64,
    /// After scaling each row and column to about 1. A small one tells of a nearly singular matrix.
    pub smallest_pivot: f64,
}

impl Determinant {
    const ONE: Self = Self { fraction: 1.0, exponent: 0, smallest_pivot: 1.0 };

    /// That of an `n` x `n` `matrix`.
    pub fn of(cx: &Context, matrix: &[f64], n: usize) -> Solved<Self> {
        let (scales, matrix) = scaled(matrix, n)?;
        match Lu::new(cx, matrix, n) {
            Ok(lu) => Ok(lu.pivots().fold(Self::of_frame(&scales, &lu), Self::times)),
            Err(SolveError::Singular) => Ok(Self::ONE.times(0.0)),
            Err(error) => Err(error),
        }
    }

    /// What the scaling and the exchanges contribute.
    fn of_frame(scales: &Scales, lu: &Lu) -> Self {
        let exponent = -scales.exponent();
        Self { fraction: if lu.is_odd { -1.0 } else { 1.0 }, exponent, ..Self::ONE }
    }

    fn times(self, pivot: f64) -> Self {
        let (product, smallest_pivot) =
            (self.fraction * pivot, self.smallest_pivot.min(pivot.abs()));
        let scale = scale_for(product.abs());
        Self {
            fraction: product * scale,
            exponent: self.exponent - exponent_of(scale),
            smallest_pivot,
        }
    }

    /// The nearest f64.
    pub fn value(self) -> f64 {
        let third = self.exponent.clamp(-3000, 3000) as i32 / 3;
        let rest = self.exponent.clamp(-3000, 3000) as i32 - 2 * third;
        self.fraction * 2f64.powi(third) * 2f64.powi(third) * 2f64.powi(rest) + 0.0
    }

    /// Its sign, and the logarithm of its magnitude.
    pub fn sign_and_log(self) -> [f64; 2] {
        let sign = if self.fraction == 0.0 { 0.0 } else { self.fraction.signum() };
        [sign, self.fraction.abs().ln() + self.exponent as f64 * std::f64::consts::LN_2]
    }
}

/// A determinant's derivatives at a matrix `A` of any rank, with no division by a small pivot
/// (after Stewart, 1998). `left @ A @ right` is diagonal, where they are plain products.
pub struct Cofactors<'a> {
    /// Row-major, as are the others.
    pub left: &'a mut [f64],
    #[allow(missing_docs)]
    pub right: &'a mut [f64],
    /// The derivative in element `i` of that diagonal at `(i, i)`, and in `i` and `j` at `(i, j)`.
    pub products: &'a mut [f64],
}

impl Cofactors<'_> {
    /// Fills them in for an `n` x `n` `matrix`.
    pub fn fill(self, matrix: &[f64], n: usize) -> Solved {
        let (scales, matrix) = scaled(matrix, n)?;
        let lu = Lu::with_complete_pivoting(matrix, n)?;
        let pivots = Vec::from_iter(lu.pivots());
        let mut unit = lu.view().to_owned();
        for (row, &pivot) in pivots.iter().enumerate() {
            (row + 1..n).for_each(|col| unit[(row, col)] /= if pivot == 0.0 { 1.0 } else { pivot });
        }
        let frame = |out: &mut [f64], lines: &[u32], scales: &[f64]| {
            out.fill(0.0);
            (0..)
                .zip(lines)
                .for_each(|(at, &line)| out[at * n + line as usize] = scales[line as usize]);
        };
        frame(self.left, &lu.lines[1], &scales.0[0]);
        let left = MatMut::from_row_major_slice_mut(self.left, n, n);
        substitute::solve_unit_lower_triangular_in_place(unit.transpose(), left, Par::Seq);
        frame(self.products, &lu.lines[0], &scales.0[1]);
        let mut right = MatMut::from_column_major_slice_mut(self.right, n, n);
        right.copy_from(MatRef::from_row_major_slice(self.products, n, n));
        substitute::solve_unit_lower_triangular_in_place(unit.as_ref(), right, Par::Seq);

        let mut after = vec![Determinant::ONE; n + 1];
        (0..n).rev().for_each(|at| after[at] = after[at + 1].times(pivots[at]));
        let joined = |first: Determinant, rest: Determinant| {
            Determinant { exponent: first.exponent + rest.exponent, ..first }
                .times(rest.fraction)
                .value()
        };
        let mut before = Determinant::of_frame(&scales, &lu);
        for row in 0..n {
            let mut between = before;
            self.products[row * n + row] = joined(before, after[row + 1]);
            for col in row + 1..n {
                let product = joined(between, after[col + 1]);
                (self.products[row * n + col], self.products[col * n + row]) = (product, product);
                between = between.times(pivots[col]);
            }
            before = before.times(pivots[row]);
        }
        Ok(())
    }
}

/// `out` is the lower triangular `L` for which `L @ L.T` is the symmetric `matrix`.
pub fn cholesky(cx: &Context, matrix: &[f64], n: usize, out: &mut [f64]) -> Solved {
    assert_shape(matrix, n, n);
    check_finite("matrix", matrix)?;
    let mut factor = List::joined(&[matrix])?;
    Front { cx, elements: &mut factor, size: n }.cholesky(n)?;
    let is_noise =
        |(root, given): (&f64, &f64)| root * root <= 2.0 * n as f64 * f64::EPSILON * given;
    if factor.iter().step_by(n + 1).zip(matrix.iter().step_by(n + 1)).any(is_noise) {
        return Err(SolveError::Indefinite);
    }
    crate::transpose(cx, &factor, [n, n], out);
    out.chunks_mut(n.max(1)).enumerate().for_each(|(row, out)| out[row + 1..].fill(0.0));
    Ok(())
}

/// Replaces the right-hand sides with the solutions for a triangular `matrix`, or for its transpose.
pub fn dense_substitute(
    cx: &Context,
    (matrix, n): (&[f64], usize),
    [is_lower, transposed]: [bool; 2],
    x: &mut [f64],
    width: usize,
) -> Solved {
    check_finite("matrix", matrix)?;
    check_finite("right-hand side", x)?;
    if let Some(row) = matrix.iter().step_by(n + 1).position(|&pivot| pivot == 0.0) {
        return Err(SolveError::ZeroOnDiagonal(row));
    }
    let matrix = MatRef::from_row_major_slice(matrix, n, n);
    let matrix = if transposed { matrix.transpose() } else { matrix };
    in_column_runs(cx, MatMut::from_row_major_slice_mut(x, n, width), &|x| match is_lower
        != transposed
    {
        true => substitute::solve_lower_triangular_in_place(matrix, x, Par::Seq),
        false => substitute::solve_upper_triangular_in_place(matrix, x, Par::Seq),
    });
    if are_finite(x) { Ok(()) } else { Err(SolveError::Overflow) }
}
