//! Krylov methods, in tensor operations alone, so that they run on every device.
//!
//! Each column of each matrix's right-hand side is a *lane*, with its own step sizes. The vectors
//! stay on the device, and only their dot products come to the host.

use std::str::FromStr;
use std::sync::Arc;

use super::direct::incomplete;
use super::solver::Inverse;
use super::stack::{beside, is_finite, precision, read};
use crate::error::ensure;
use crate::ops::Elementwise::AddProduct;
use crate::{Axes, DType, Error, Result, Rng, SparseTensor, Tensor};

/// What makes an iterative method converge in fewer steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preconditioner {
    /// Nothing.
    None,
    /// Division by the diagonal, where that is not 0.
    #[default]
    Jacobi,
    /// LU with no fill, which is incomplete Cholesky for a symmetric matrix. It runs on the CPU.
    Ilu,
}

/// `none`, `jacobi` or `ilu`, in any case.
impl FromStr for Preconditioner {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            "none" => Ok(Self::None),
            "jacobi" => Ok(Self::Jacobi),
            "ilu" => Ok(Self::Ilu),
            _ => Err(Error::Invalid(format!(
                "unknown preconditioner {name:?}; use jacobi, ilu or none"
            ))),
        }
    }
}

/// The settings of an iterative method. They hold for the solves behind its gradients, too.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Iteration {
    #[allow(missing_docs)]
    pub preconditioner: Preconditioner,
    /// Each column's residual must be at most this share of its right-hand side, by 2-norm. The
    /// default is 1e-8, or 1e-6 for f32 and half precision, or 1e-4 on a device that lacks f64.
    pub rtol: Option<f64>,
    /// The default is ten times the matrix's size, but from 100 to 100,000.
    pub maxiter: Option<usize>,
}

/// A pass that fails to halve the true residual has met the limit of the precision, or broken down.
const MOST_FRUITLESS_PASSES: usize = 5;

pub(super) struct Krylov {
    a: SparseTensor,
    is_cg: bool,
    scales: Option<Tensor>,
    factors: Option<Arc<dyn Inverse>>,
    rtol: f64,
    maxiter: usize,
}

impl Krylov {
    /// `a` is `count` matrices of size `n` down a diagonal, which came as `dtype`.
    pub fn new(
        a: &SparseTensor,
        is_cg: bool,
        settings: Iteration,
        dtype: DType,
        [count, n]: [usize; 2],
    ) -> Result<Self> {
        let rtol = settings.rtol.unwrap_or(match a.dtype() {
            DType::F32 => 1e-4,
            _ if precision(dtype) > f64::EPSILON => 1e-6,
            _ => 1e-8,
        });
        ensure!(0.0 < rtol && rtol < 1.0, Invalid, "solve: rtol {rtol} is not between 0 and 1");
        ensure!(is_finite(a.values())?, Numerical, "solve: the matrix holds NaN or infinity");
        ensure!(
            a.nnz() >= count * n,
            Numerical,
            "solve: the matrix is singular: it has an empty row"
        );
        let a = a.detach().to_csr()?;
        if is_cg && a.nnz() > 0 {
            let largest =
                |a: &SparseTensor| Result::<_>::Ok(read(&a.values().abs()?.max(None)?)?[0]);
            let asymmetry = largest(&a.sub(&a.t()?)?)? / largest(&a)?;
            // Finite differences must pass, and the result is held to the true residual anyway.
            ensure!(
                asymmetry.is_nan() || asymmetry <= precision(dtype).max(1e-4),
                Numerical,
                "solve: cg needs a symmetric matrix, but mirrored entries differ by {asymmetry:.1e} of the largest; use bicgstab"
            );
        }
        let scales = (settings.preconditioner == Preconditioner::Jacobi).then(|| {
            let diagonal = a.diagonal(0)?;
            diagonal.add(diagonal.eq(0)?)?.pow(-1)?.in_shape([count, n, 1])
        });
        let factors = (settings.preconditioner == Preconditioner::Ilu).then(|| incomplete(&a));
        let maxiter = settings.maxiter.unwrap_or((10 * n).clamp(100, 100_000));
        Ok(Self {
            is_cg,
            scales: scales.transpose()?,
            factors: factors.transpose()?,
            rtol,
            maxiter,
            a,
        })
    }
}

impl Inverse for Krylov {
    fn name(&self) -> &'static str {
        if self.is_cg { "cg" } else { "bicgstab" }
    }

    fn apply(&self, transposed: bool, b: &Tensor, guess: Option<&Tensor>) -> Result<Tensor> {
        ensure!(is_finite(b)?, Numerical, "solve: the right-hand side holds NaN or infinity");
        if b.size() == 0 {
            return Ok(b.clone());
        }
        // Lanes of size 1 keep the dot products in range.
        let sizes = b.abs()?.max(Axes::from(1).keep())?;
        let divisors = sizes.add(sizes.eq(0)?)?;
        let b = b.div(&divisors)?;
        let x = match guess {
            Some(guess) => {
                ensure!(is_finite(guess)?, Numerical, "solve: the guess holds NaN or infinity");
                guess.div(&divisors)?.mul(sizes.ne(0)?)?
            }
            None => b.full_like(0.0)?,
        };
        let a = if transposed { self.a.t()? } else { self.a.clone() };
        let goals = dot(&b, &b)?.iter().map(|square| square * self.rtol.powi(2)).collect();
        let mut run =
            Run { method: self, transposed, a, x, goals, is_active: Vec::new(), steps: 0 };
        run.converge(&b)?;
        run.x.mul(sizes)
    }
}

type Lanes = Vec<f64>;

fn dot(x: &Tensor, y: &Tensor) -> Result<Lanes> {
    read(&match *x.shape() {
        [count, n, 1] if !x.device().is_gpu() => x.in_shape([count, 1, n])?.matmul(y)?,
        _ => x.mul(y)?.sum(1)?,
    })
}

/// `x + sign * factors * y`
fn step(x: &Tensor, sign: f64, factors: &Lanes, y: &Tensor) -> Result<Tensor> {
    let factors = Vec::from_iter(factors.iter().map(|factor| sign * factor));
    AddProduct.of(&[x, &beside(x, &factors, &[x.shape()[0], 1, x.shape()[2]])?, y])
}

struct Run<'a> {
    method: &'a Krylov,
    transposed: bool,
    a: SparseTensor,
    x: Tensor,
    /// For the squares of the residuals.
    goals: Lanes,
    /// A lane that has converged or broken down takes steps of 0 until the next pass.
    is_active: Vec<bool>,
    steps: usize,
}

impl Run<'_> {
    /// The recurrences drift from the true residual, so each pass starts from that, and only it counts.
    fn converge(&mut self, b: &Tensor) -> Result<()> {
        let (mut best, mut fruitless) = (f64::INFINITY, 0);
        loop {
            let residual = b.sub(self.product(&self.x)?)?;
            let squares = dot(&residual, &residual)?;
            let excess = |(&square, goal): (&f64, &f64)| match square {
                0.0 => 0.0,
                _ => (square / goal).min(f64::INFINITY),
            };
            let excesses = Vec::from_iter(squares.iter().zip(&self.goals).map(excess));
            self.is_active = excesses.iter().map(|&excess| excess > 1.0).collect();
            let excess = excesses.into_iter().fold(0.0, f64::max);
            if excess <= 1.0 {
                return Ok(());
            }
            let (&Krylov { rtol, maxiter, .. }, steps) = (self.method, self.steps);
            let relative = excess.sqrt() * rtol;
            (best, fruitless) =
                if relative < best / 2.0 { (relative, 0) } else { (best, fruitless + 1) };
            ensure!(
                steps < maxiter && fruitless < MOST_FRUITLESS_PASSES && relative.is_finite(),
                Numerical,
                "solve: {} did not converge: after {steps} iterations the relative residual is {relative:.1e}, and rtol is {rtol:.1e}",
                self.method.name()
            );
            match (self.method.is_cg, fruitless) {
                (true, _) => self.conjugate_gradients(residual)?,
                (false, 0) => self.bicgstab(residual.clone(), &residual)?,
                (false, _) => {
                    let shadow = Rng::new(steps as u64).uniform(b.shape(), -1.0, 1.0, b.dtype())?;
                    self.bicgstab(residual, &shadow.to(b.device())?)?;
                }
            }
        }
    }

    fn product(&self, x: &Tensor) -> Result<Tensor> {
        self.a.matmul(&x.in_shape([self.a.shape()[0], x.shape()[2]])?)?.in_shape(x.shape())
    }

    fn preconditioned(&self, x: &Tensor) -> Result<Tensor> {
        match (&self.method.scales, &self.method.factors) {
            (Some(scales), _) => x.mul(scales),
            (_, Some(factors)) => factors.apply(self.transposed, x, None),
            _ => Ok(x.clone()),
        }
    }

    /// Lanes where it cannot be formed have broken down.
    fn ratio(&mut self, over: &Lanes, under: &Lanes) -> Lanes {
        let lanes = over.iter().zip(under).zip(&mut self.is_active);
        let ratio = |((over, under), is_active): ((&f64, &f64), &mut bool)| {
            *is_active &= (over / under).is_finite();
            if *is_active { over / under } else { 0.0 }
        };
        lanes.map(ratio).collect()
    }

    /// Counts a step, and says whether to take another. It aims a little under the goal.
    fn goes_on(&mut self, residual: &Tensor) -> Result<bool> {
        let lanes = dot(residual, residual)?.into_iter().zip(&self.goals).zip(&mut self.is_active);
        lanes.for_each(|((square, goal), is_active)| {
            *is_active &= square > 0.8 * goal && square.is_finite()
        });
        self.steps += 1;
        Ok(self.steps < self.method.maxiter && self.is_active.contains(&true))
    }

    fn conjugate_gradients(&mut self, mut residual: Tensor) -> Result<()> {
        let mut direction = self.preconditioned(&residual)?;
        let mut energy = dot(&residual, &direction)?;
        loop {
            let image = self.product(&direction)?;
            let curvature = dot(&direction, &image)?;
            let is_curved = curvature
                .iter()
                .zip(&self.is_active)
                .all(|(&curvature, &is_active)| !(is_active && curvature <= 0.0));
            ensure!(
                is_curved,
                Numerical,
                "solve: cg found the matrix to be singular or not positive definite; use bicgstab or the direct method"
            );
            let length = self.ratio(&energy, &curvature);
            self.x = step(&self.x, 1.0, &length, &direction)?;
            residual = step(&residual, -1.0, &length, &image)?;
            if !self.goes_on(&residual)? {
                return Ok(());
            }
            let corrected = self.preconditioned(&residual)?;
            let earlier = std::mem::replace(&mut energy, dot(&residual, &corrected)?);
            direction = step(&corrected, 1.0, &self.ratio(&energy, &earlier), &direction)?;
        }
    }

    fn bicgstab(&mut self, mut residual: Tensor, shadow: &Tensor) -> Result<()> {
        let (mut direction, mut overlap) = (residual.clone(), dot(shadow, &residual)?);
        loop {
            let corrected = self.preconditioned(&direction)?;
            let image = self.product(&corrected)?;
            let slope = dot(shadow, &image)?;
            let length = self.ratio(&overlap, &slope);
            let halfway = step(&residual, -1.0, &length, &image)?;
            let smoother = self.preconditioned(&halfway)?;
            let smoothed = self.product(&smoother)?;
            let weight = self.ratio(&dot(&smoothed, &halfway)?, &dot(&smoothed, &smoothed)?);
            self.x = step(&step(&self.x, 1.0, &length, &corrected)?, 1.0, &weight, &smoother)?;
            residual = step(&halfway, -1.0, &weight, &smoothed)?;
            if !self.goes_on(&residual)? {
                return Ok(());
            }
            overlap = dot(shadow, &residual)?;
            let turn = self.ratio(&overlap, &slope);
            let turn = self.ratio(&turn, &weight);
            direction = step(&residual, 1.0, &turn, &step(&direction, -1.0, &weight, &image)?)?;
        }
    }
}
