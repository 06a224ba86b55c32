//! Square roots of stacks `[count, n, n]` in f64, by iterations that need no eigenvectors, and so do
//! not mind repeated eigenvalues. See Higham, *Functions of Matrices* (2008), chapters 5 and 6.

use sievegrad_cpu::linalg::{eigenvalues, triangular_root};

use super::dense::inverse;
use super::stack::{Stack, identity, is_finite, norms, per_matrix, read, transposed};
use super::{Method, Solver, slogdet};
use crate::autograd::Recorder;
use crate::error::ensure;
use crate::ops::rule;
use crate::tensor::Array;
use crate::{Error, Result, Tensor};

/// Each step halves what is far from its root, so more than this would be lost to rounding.
const MOST_STEPS: i32 = 64;

/// Convergence is quadratic, so a step this small is the last that counts.
const LAST_STEP: f64 = 1e-8;

/// Taking this many steps tells of eigenvalues near 0 or the negative axis.
const STEPS_WITHOUT_LOSS: i32 = 12;

fn outside_domain(op: &str) -> Error {
    Error::Numerical(format!(
        "{op}: the matrix has no real principal value: an eigenvalue is negative, or is 0 with too few eigenvectors"
    ))
}

/// `root`, which is the principal square root of `a`, on the graph.
pub(super) fn recorded_root(op: &'static str, root: Array, a: &Tensor) -> Tensor {
    let rule = rule!(|g, a, root| {
        Solver::of_dense(op, &a.detach(), Method::Direct).map_err(|error| match error {
            Error::Numerical(_) => {
                Error::Numerical(format!("{op} has no gradient at a singular matrix"))
            }
            other => other,
        })?;
        sylvester(&transposed(&g.output(&root))?, g)
    });
    Recorder::new(root.clone()).input(a, rule).finish()
}

/// Eigenvalues within `noise` of 0, as a share of the norm, count as 0.
pub(super) fn square_root(op: &'static str, a: &Tensor, noise: f64) -> Result<Tensor> {
    let (stack, n) = (Stack::new(op, &a.detach())?, a.shape()[1]);
    let root = match stack.triangular_side() {
        Some(is_lower) => {
            let turned = |x: &Tensor| if is_lower { transposed(x) } else { Ok(x.clone()) };
            let upper = Stack::new(op, &turned(&stack.matrices)?)?;
            let root = upper.fill(a.shape(), |_, matrix, out| {
                triangular_root(matrix, n, out);
                Ok(())
            })?;
            is_finite(&root)?.then(|| turned(&root)).ok_or_else(|| outside_domain(op))??
        }
        None => match iterated(&stack, noise.min(f64::EPSILON)) {
            Err(Error::Numerical(_)) if noise > f64::EPSILON => iterated(&stack, noise),
            outcome => outcome,
        }?,
    };
    Ok(recorded_root(op, root.array, a))
}

/// By the incremental form of Newton's iteration (Iannazzo, 2003), which is stable and never inverts
/// the matrix itself.
fn iterated(stack: &Stack, noise: f64) -> Result<Tensor> {
    let (op, a) = (stack.op, &stack.matrices);
    let root_of_size = |size: f64| 2f64.powf((size.log2() / 2.0).ceil().clamp(-500.0, 500.0));
    let scales = per_matrix(a, norms(a)?.into_iter().map(root_of_size))?;
    let (a, ones) = (a.div(scales.mul(&scales)?)?, identity(a)?);
    let (mut root, mut change) = (a.add(&ones)?.mul(0.5)?, ones.sub(&a)?.mul(0.5)?);
    // The root of an eigenvalue at 0 only halves, until rounding takes over. Its limit is taken before.
    let (last_clean, mut limit) = ((-0.5 * (16.0 * noise).log2()) as i32, None);
    let (mut steps, mut is_done) = (0, false);
    while steps < MOST_STEPS && !is_done {
        steps += 1;
        if steps == STEPS_WITHOUT_LOSS {
            check_eigenvalues(&Stack::new(op, &a)?, noise)?;
        }
        let ratio = match Solver::of_dense(op, &root, Method::Direct)
            .and_then(|own| own.recorded(&change, None))
        {
            Err(Error::Numerical(_)) => break,
            outcome => outcome?,
        };
        change = change.matmul(&ratio)?.mul(-0.5)?;
        root = root.add(&change)?;
        is_done = norms(&ratio)?.into_iter().all(|size| size < LAST_STEP);
        if steps == last_clean {
            limit = Some(root.add(&change)?);
        }
    }
    let residual = |root: &Tensor| a.sub(root.matmul(root)?);
    let worst =
        |x: &Tensor| Result::<_>::Ok(norms(x)?.into_iter().max_by(f64::total_cmp).unwrap_or(0.0));
    // Rounding gives a singular matrix that has no root a neighbour with a huge one.
    if !is_done || steps >= STEPS_WITHOUT_LOSS && Solver::of_dense(op, &a, Method::Direct).is_err()
    {
        let root = limit
            .or(is_done.then_some(root))
            .filter(|_| stack.count == 1)
            .ok_or_else(|| outside_domain(op))?;
        let is_root = worst(&root)? < 1e3 && worst(&residual(&root)?)? <= 1e3 * noise;
        return if is_root { root.mul(scales) } else { Err(outside_domain(op)) };
    }
    let rounding = 8.0 * (stack.n as f64).sqrt() * f64::EPSILON * worst(&root)?.powi(2);
    for corrections in 0..4 {
        let residual = residual(&root)?;
        if worst(&residual)? <= rounding && (corrections > 0 || steps < STEPS_WITHOUT_LOSS) {
            return root.mul(scales);
        }
        root = root.add(sylvester(&root, &residual)?)?;
    }
    let residual = worst(&residual(&root)?)?;
    Err(Error::Numerical(format!(
        "{op}: the matrix is too ill-conditioned: its root's relative residual stays at {residual:.1e}"
    )))
}

/// On a negative eigenvalue the iteration wanders, and may end at a root that is not the principal one.
fn check_eigenvalues(stack: &Stack, noise: f64) -> Result<()> {
    let (op, n) = (stack.op, stack.n);
    let parts = stack.fill(&[stack.count, 2, n], |_, matrix, out| {
        eigenvalues(matrix, out.split_at_mut(n).into())
    })?;
    let parts = read(&transposed(&parts)?)?;
    // Rounding can turn two equal eigenvalues into a pair that is this far from real.
    let is_negative =
        |&[real, imaginary]: &[f64; 2]| real < -1e3 * noise && imaginary.abs() < -1e-6 * real;
    if parts.as_chunks().0.iter().any(is_negative) { Err(outside_domain(op)) } else { Ok(()) }
}

/// `Z` for which `X Z + Z X = C`, where the eigenvalues of `X` have positive real parts. It follows
/// the sign function of `[[X, C], [0, -X]]` (Roberts, 1971).
fn sylvester(x: &Tensor, c: &Tensor) -> Result<Tensor> {
    let (op, ones, n) = ("the gradient of a matrix root", identity(x)?, x.shape()[1] as f64);
    let (mut sign, mut corner) = (x.detach(), c.detach());
    for steps in 0.. {
        ensure!(
            steps < MOST_STEPS,
            Numerical,
            "{op} does not exist: an eigenvalue is too near 0 or a negative number"
        );
        let distance = norms(&sign.sub(&ones)?)?.into_iter().fold(0.0, f64::max);
        if distance > 0.1 {
            let scales =
                per_matrix(x, read(&slogdet(&sign)?[1])?.into_iter().map(|log| (-log / n).exp()))?;
            (sign, corner) = (sign.mul(&scales)?, corner.mul(&scales)?);
        }
        let inverse = inverse(op, &sign)?;
        corner = corner.add(inverse.matmul(&corner)?.matmul(&inverse)?)?.mul(0.5)?;
        sign = sign.add(inverse)?.mul(0.5)?;
        if distance < LAST_STEP {
            break;
        }
    }
    let z = corner.mul(0.5)?.array;
    let inputs = [x, c].into_iter().filter_map(|input| input.node.clone()).collect();
    let (x, saved) = (x.clone(), z.clone());
    let rule = move |g: &crate::autograd::Gradient, wanted: &[bool]| {
        let (y, z) = (sylvester(&transposed(&x)?, g)?, transposed(&g.output(&saved))?);
        let of_x =
            x.requires_grad().then(|| y.matmul(&z)?.add(z.matmul(&y)?)?.neg()).transpose()?;
        Ok(of_x
            .into_iter()
            .chain([y])
            .take(wanted.len())
            .map(|gradient| Some(gradient.into()))
            .collect())
    };
    Ok(crate::autograd::record_jointly(z, inputs, Box::new(rule)))
}
