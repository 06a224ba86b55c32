//! The direct solver for any square sparse matrix: which factorization it gets, and how far that
//! is trusted.

use std::sync::{Arc, OnceLock};

use super::balanced::{Balanced, Factored, Precision};
use super::multifrontal::{Analysis, Method, Multifrontal};
use super::scales::{Entries, Scales, scale_for};
use super::{SolveError, Solved, check_finite, largest};
use crate::context::assert_shape;
use crate::sparse::{entries_of, split_rows};
use crate::{Context, List, Structure};

/// Each refused pivot costs fill, so few are refused at first, and refinement makes up for it.
const LAX: Method = Method::Lu { threshold: 1e-6 };
const STRICT: Method = Method::Lu { threshold: 0.25 };

/// Backward errors: what refinement aims at, and the most that is ever returned.
const AIM: f64 = 4.0 * f64::EPSILON;
const MOST: f64 = 1e-13;

/// The factors of a sparse matrix: Cholesky's if it is symmetric positive definite, or else LU.
pub struct Factors {
    first: Balanced<Scaled>,
    /// With strict pivoting, if the first ones have let a solve down.
    second: OnceLock<Balanced<Scaled>>,
}

struct Scaled {
    structure: Arc<Structure>,
    values: List<f64>,
    method: Method,
    factors: Multifrontal,
    /// The largest sum of magnitudes in a row, and in a column. Only refinement needs them.
    norms: OnceLock<[f64; 2]>,
}

impl Factors {
    /// The ordering and the symbolic factorization are kept with `structure`, which is square.
    pub fn new(
        cx: &Context,
        structure: &Arc<Structure>,
        values: &[f64],
        precision: Precision,
    ) -> Solved<Self> {
        let [n, cols] = structure.shape();
        assert!(n == cols && values.len() == structure.nnz());
        check_finite("matrix", values)?;
        if values.len() < n {
            return Err(SolveError::Singular);
        }
        structure.offsets()?;
        let analysis = Analysis::of(cx, structure, values)?;
        let attempt =
            |method, scales| Scaled::balanced(cx, structure, values, method, scales, precision);
        let symmetric = match analysis.diagonal() {
            Some(diagonal) if diagonal.iter().all(|&entry| values[entry as usize] > 0.0) => {
                let scale = |&entry: &u32| scale_for(values[entry as usize].sqrt());
                let scales = List::collect(diagonal.iter().map(scale))?;
                attempt(Method::Cholesky, Scales([List::joined(&[&scales])?, scales]))
            }
            _ => Err(SolveError::Indefinite),
        };
        let general = |method| attempt(method, Scales::of(&Rows::new(structure, values))?);
        let first = match symmetric {
            Err(SolveError::Indefinite) => general(LAX).or_else(|error| match error {
                SolveError::Singular | SolveError::Unstable(_) | SolveError::Overflow => {
                    general(STRICT).map_err(|later| later.unless_out_of_memory(error))
                }
                _ => Err(error),
            }),
            other => other,
        }?;
        Ok(Self { first, second: OnceLock::new() })
    }

    /// Whether the matrix was found to be symmetric positive definite.
    pub fn is_cholesky(&self) -> bool {
        self.first.factored.method == Method::Cholesky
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
        let Balanced { scales: Scales([rows, cols]), factored: first, .. } = &self.first;
        let error = match self.first.solve(cx, transposed, b, width, out) {
            Err(error @ SolveError::Unstable(_)) if first.method == LAX => error,
            outcome => return outcome,
        };
        let strict = || {
            let scaled =
                Scaled::new(cx, &first.structure, List::joined(&[&first.values])?, STRICT)?;
            Balanced::new(
                Scales([List::joined(&[rows])?, List::joined(&[cols])?]),
                scaled,
                self.first.precision,
            )
            .checked(cx)
        };
        if self.second.get().is_none() {
            let _ = self.second.set(strict().map_err(|later| later.unless_out_of_memory(error))?);
        }
        self.second.wait().solve(cx, transposed, b, width, out)
    }
}

impl SolveError {
    /// Strict pivoting can fill a singular matrix in, and then the earlier error says more.
    fn unless_out_of_memory(self, earlier: Self) -> Self {
        if matches!(self, Self::OutOfMemory(_)) { earlier } else { self }
    }
}

impl Scaled {
    fn balanced(
        cx: &Context,
        structure: &Arc<Structure>,
        values: &[f64],
        method: Method,
        scales: Scales,
        precision: Precision,
    ) -> Solved<Balanced<Self>> {
        let (offsets, columns) = (structure.offsets()?, structure.columns());
        let (mut scaled, [down, across]) =
            (List::new(values.len())?, scales.0.each_ref().map(|list| &list[..]));
        let start = |row: usize| offsets[row] as usize;
        split_rows(cx, offsets, values.len(), &mut scaled, &start, &|rows, out| {
            let first = start(rows.start);
            for row in rows {
                for entry in entries_of(offsets, row) {
                    out[entry - first] =
                        values[entry] * down[row] * across[columns[entry] as usize];
                }
            }
        });
        Balanced::new(scales, Self::new(cx, structure, scaled, method)?, precision).checked(cx)
    }

    fn new(
        cx: &Context,
        structure: &Arc<Structure>,
        values: List<f64>,
        method: Method,
    ) -> Solved<Self> {
        let factors =
            Multifrontal::new(cx, Analysis::of(cx, structure, &values)?, &values, method)?;
        Ok(Self { structure: structure.clone(), values, method, factors, norms: OnceLock::new() })
    }

    /// Leaves `b - A x` in `residual`, and gives the largest backward error of any column.
    fn backward_error(
        &self,
        transposed: bool,
        [b, x]: [&[f64]; 2],
        width: usize,
        residual: &mut [f64],
    ) -> f64 {
        residual.copy_from_slice(b);
        match (width, transposed) {
            (1, false) => {
                let entries = self.entries();
                for (row, residual) in residual.iter_mut().enumerate() {
                    *residual -= entries.row(row).map(|(col, value)| value * x[col]).sum::<f64>();
                }
            }
            (1, true) => self.entries().each(|row, col, value| residual[col] -= value * x[row]),
            _ => self.entries().each(|row, col, value| {
                let (to, from) = if transposed { (col, row) } else { (row, col) };
                let pairs = residual[to * width..][..width].iter_mut().zip(&x[from * width..]);
                pairs.for_each(|(residual, x)| *residual -= value * x);
            }),
        }
        let norm = crate::sparse::cached(&self.norms, || {
            let mut sums = [0, 1].map(|_| vec![0.0; self.structure.shape()[0]]);
            self.entries().each(|row, col, value| {
                sums[0][row] += value.abs();
                sums[1][col] += value.abs();
            });
            sums.map(|sums| largest(&sums))
        })[usize::from(transposed)];
        let [residual, b, x] = [&*residual, b, x].map(|matrix| column_sizes(matrix, width));
        let error = |col: usize| residual[col] / (norm * x[col] + b[col]).max(f64::MIN_POSITIVE);
        largest(&Vec::from_iter((0..width).map(error)))
    }
}

fn column_sizes(matrix: &[f64], width: usize) -> Vec<f64> {
    if width == 1 {
        return vec![largest(matrix)];
    }
    let mut sizes = vec![0; width];
    for row in matrix.chunks(width) {
        sizes.iter_mut().zip(row).for_each(|(size, x)| *size = x.abs().to_bits().max(*size));
    }
    sizes.into_iter().map(f64::from_bits).collect()
}

struct Rows<'a> {
    offsets: &'a [u32],
    columns: &'a [u32],
    values: &'a [f64],
}

impl<'a> Rows<'a> {
    fn new(structure: &'a Structure, values: &'a [f64]) -> Self {
        let offsets = structure.offsets().expect("the analysis has derived them");
        Self { offsets, columns: structure.columns(), values }
    }
}

impl Entries for Rows<'_> {
    fn size(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> {
        let entries = entries_of(self.offsets, row);
        self.columns[entries.clone()]
            .iter()
            .zip(&self.values[entries])
            .map(|(&col, &value)| (col as usize, value))
    }
}

impl Factored for Scaled {
    fn entries(&self) -> impl Entries {
        Rows::new(&self.structure, &self.values)
    }

    fn smallest_pivot(&self) -> f64 {
        self.factors.smallest_pivot()
    }

    fn solve(&self, cx: &Context, transposed: bool, x: &mut [f64], width: usize) -> Solved {
        assert_shape(x, self.structure.shape()[0], width);
        if self.method == Method::Cholesky {
            return self.factors.solve(cx, transposed, x, width);
        }
        let (b, mut step, mut last) = (List::joined(&[x])?, List::new(x.len())?, f64::INFINITY);
        self.factors.solve(cx, transposed, x, width)?;
        loop {
            let error = self.backward_error(transposed, [&b, x], width, &mut step);
            match (error > AIM && error < last / 2.0, self.method) {
                (true, _) => last = error,
                _ if error <= MOST => return Ok(()),
                (_, STRICT) if !error.is_finite() => return Err(SolveError::Overflow),
                _ => return Err(SolveError::Unstable(error)),
            }
            self.factors.solve(cx, transposed, &mut step, width)?;
            x.iter_mut().zip(&*step).for_each(|(x, step)| *x += step);
        }
    }
}
