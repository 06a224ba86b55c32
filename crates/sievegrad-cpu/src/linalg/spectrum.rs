//! What functions of one dense, row-major, square matrix need to know of its eigenvalues.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::ComputeEigenvectors::{No, Yes};
use faer::linalg::evd::{evd_real, evd_scratch, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::{ColMut, MatMut, MatRef, Par};

use super::scales::scale_for;
use super::{SolveError, Solved, check_finite, largest, scratch};
use crate::List;

/// With a diagonal that spans more than this, only Jacobi's method finds the small eigenvalues.
const GRADED: f64 = 1e7;

/// The matrix scaled to about 1, and that scale.
fn normalized(matrix: &[f64]) -> Solved<(List<f64>, f64)> {
    check_finite("matrix", matrix)?;
    let scale = scale_for(largest(matrix));
    Ok((List::collect(matrix.iter().map(|element| element * scale))?, scale))
}

/// The eigenvalues of a symmetric `matrix`, with an eigenvector in each row of `vectors`.
pub fn symmetric_eigen(matrix: &[f64], values: &mut [f64], vectors: &mut [f64]) -> Solved {
    let (n, (mut matrix, scale)) = (values.len(), normalized(matrix)?);
    if matrix.iter().step_by(n + 1).any(|&element| element != 0.0 && element.abs() * GRADED < 1.0) {
        rotate_to_diagonal(&mut matrix, n, vectors)?;
        values.iter_mut().zip(matrix.iter().step_by(n + 1)).for_each(|(value, own)| *value = *own);
    } else {
        self_adjoint_evd(
            MatRef::from_column_major_slice(&matrix, n, n),
            ColMut::from_slice_mut(values).as_diagonal_mut(),
            Some(MatMut::from_column_major_slice_mut(vectors, n, n)),
            Par::Seq,
            MemStack::new(&mut scratch(self_adjoint_evd_scratch::<f64>(
                n,
                Yes,
                Par::Seq,
                Default::default(),
            ))?),
            Default::default(),
        )
        .map_err(|_| SolveError::NoEigenvalues)?;
    }
    values.iter_mut().for_each(|value| *value /= scale);
    Ok(())
}

/// Jacobi's method, with the stopping rule of Demmel and Veselić (1992).
fn rotate_to_diagonal(a: &mut [f64], n: usize, vectors: &mut [f64]) -> Solved {
    vectors.fill(0.0);
    vectors.iter_mut().step_by(n + 1).for_each(|element| *element = 1.0);
    for _ in 0..100 {
        let mut is_done = true;
        for (p, q) in (0..n).flat_map(|q| (0..q).map(move |p| (p, q))) {
            let (first, second, between) = (a[p * n + p], a[q * n + q], a[p * n + q]);
            if between.abs() <= f64::EPSILON * first.abs().sqrt() * second.abs().sqrt() {
                continue;
            }
            let slope = (second - first) / (2.0 * between);
            let tangent = slope.signum() / (slope.abs() + slope.hypot(1.0));
            let (cos, sin) = (tangent.hypot(1.0).recip(), tangent / tangent.hypot(1.0));
            for matrix in [&mut *a, &mut *vectors] {
                let (before, later) = matrix.split_at_mut(q * n);
                for (x, y) in before[p * n..][..n].iter_mut().zip(later) {
                    (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y);
                }
            }
            (0..n).for_each(|row| {
                (a[row * n + p], a[row * n + q]) = (a[p * n + row], a[q * n + row])
            });
            (a[p * n + p], a[q * n + q]) = (first - tangent * between, second + tangent * between);
            (a[p * n + q], a[q * n + p], is_done) = (0.0, 0.0, false);
        }
        if is_done {
            return Ok(());
        }
    }
    Err(SolveError::NoEigenvalues)
}

/// The real parts of the eigenvalues, and their imaginary parts.
pub fn eigenvalues(matrix: &[f64], [real, imaginary]: [&mut [f64]; 2]) -> Solved {
    let (n, (matrix, scale)) = (real.len(), normalized(matrix)?);
    evd_real(
        MatRef::from_column_major_slice(&matrix, n, n),
        ColMut::from_slice_mut(real).as_diagonal_mut(),
        ColMut::from_slice_mut(imaginary).as_diagonal_mut(),
        None,
        None,
        Par::Seq,
        MemStack::new(&mut scratch(evd_scratch::<f64>(n, No, No, Par::Seq, Default::default()))?),
        Default::default(),
    )
    .map_err(|_| SolveError::NoEigenvalues)?;
    real.iter_mut().chain(imaginary).for_each(|part| *part /= scale);
    Ok(())
}

/// Powers of two `d` for which each row of `matrix[i, j] * d[j] / d[i]` is about as large as its
/// column (Parlett and Reinsch, 1969). That has the same eigenvalues, and shows them better.
pub fn balance(matrix: &[f64], d: &mut [f64]) {
    let n = d.len();
    d.fill(1.0);
    for _ in 0..100 {
        let mut is_done = true;
        for at in 0..n {
            let row = (0..n).map(|col| matrix[at * n + col].abs() * d[col]).sum::<f64>() / d[at];
            let column = (0..n).map(|row| matrix[row * n + at].abs() / d[row]).sum::<f64>() * d[at];
            let steps = ((row / column).log2() / 2.0).trunc();
            if steps != 0.0 && steps.is_finite() {
                (d[at], is_done) = ((d[at].log2() + steps).clamp(-250.0, 250.0).exp2(), false);
            }
        }
        if is_done {
            break;
        }
    }
}

/// The principal root of an upper triangular `matrix` (Björck and Hammarling, 1983). If there is
/// none, it is not finite.
pub fn triangular_root(matrix: &[f64], n: usize, out: &mut [f64]) {
    out.copy_from_slice(matrix);
    for row in (0..n).rev() {
        let (own, below) = out[row * n..].split_at_mut(n);
        own[row] = own[row].sqrt();
        for (col, later) in (row + 1..).zip(below.chunks(n)) {
            let element = if own[col] == 0.0 { 0.0 } else { own[col] / (own[row] + later[col]) };
            own[col] = element;
            own[col + 1..]
                .iter_mut()
                .zip(&later[col + 1..])
                .for_each(|(own, later)| *own -= element * later);
        }
    }
}
