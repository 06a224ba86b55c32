//! Square roots of stacks `[count, n, n]` in f64, by iterations that need no eigenvectors, and so do
//! not mind repeated eigenvalues. See Higham, *Functions of Matrices* (2008), chapters 5 and 6.

use super::dense::inverse;
use super::stack::{identity, norms, per_matrix, read, transposed};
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

/// Taking more steps than this tells of small eigenvalues, which have lost digits.
const STEPS_WITHOUT_LOSS: i32 = 10;

pub(super) fn outside_domain(op: &str) -> Error {
    Error::Numerical(format!(
        "{op}: the matrix has no real principal value: an eigenvalue is negative, or is 0 with too few eigenvectors"
    ))
}

/// `root`, which is the principal square root of `a`, on the graph.
pub(super) fn recorded_root(root: Array, a: &Tensor) -> Tensor {
    let rule = rule!(|g, a, root| {
        Solver::of_dense("the gradient of sqrtm", &a.detach(), Method::Direct)?;
        sylvester(&transposed(&g.output(&root))?, g)
    });
    Recorder::new(root.clone()).input(a, rule).finish()
}

/// By the incremental form of Newton's iteration (Iannazzo, 2003), which is stable and never inverts
/// `a` itself. Eigenvalues within `noise` of 0, as a share of the norm, count as 0.
pub(super) fn square_root(op: &'static str, a: &Tensor, noise: f64) -> Result<Tensor> {
    match root_within(op, a, noise.min(f64::EPSILON)) {
        Err(Error::Numerical(_)) if noise > f64::EPSILON => root_within(op, a, noise),
        outcome => outcome,
    }
}

fn root_within(op: &'static str, a: &Tensor, noise: f64) -> Result<Tensor> {
    let given = a;
    let root_of_size = |size: f64| 2f64.powf((size.log2() / 2.0).ceil().clamp(-500.0, 500.0));
    let scales = per_matrix(a, norms(a)?.into_iter().map(root_of_size))?;
    let (a, ones) = (a.detach().div(scales.pow(2)?)?, identity(a)?);
    let (mut root, mut change) = (a.add(&ones)?.mul(0.5)?, ones.sub(&a)?.mul(0.5)?);
    // The root of an eigenvalue at 0 only halves, until rounding takes over. Its limit is taken before.
    let (last_clean, mut limit) = ((-0.5 * (16.0 * noise).log2()) as i32, None);
    let (mut steps, mut is_done) = (0, vec![false; a.shape()[0]]);
    while steps < MOST_STEPS && is_done.contains(&false) {
        steps += 1;
        let ratio = match Solver::of_dense(op, &root, Method::Direct)
            .and_then(|own| own.recorded(&change, None))
        {
            Err(Error::Numerical(_)) => break,
            outcome => outcome?,
        };
        change = change.matmul(&ratio)?.mul(-0.5)?;
        root = root.add(&change)?;
        is_done = norms(&ratio)?.into_iter().map(|size| size < LAST_STEP).collect();
        if steps == last_clean {
            limit = Some(root.add(&change)?);
        }
    }
    if is_done.contains(&false) {
        let is_done = per_matrix(&a, is_done.iter().map(|&done| f64::from(u8::from(done))))?;
        root = is_done.ne(0)?.choose(&root, limit.ok_or_else(|| outside_domain(op))?)?;
    } else if steps > STEPS_WITHOUT_LOSS
        && let Ok(correction) = sylvester(&root, &a.sub(root.matmul(&root)?)?)
    {
        let corrected = root.add(correction)?;
        let [before, after] = [&root, &corrected].map(|root| norms(&a.sub(root.matmul(root)?)?));
        let is_better = before?
            .into_iter()
            .zip(after?)
            .map(|(before, after)| f64::from(u8::from(after <= before)));
        root = per_matrix(&a, is_better)?.ne(0)?.choose(&corrected, &root)?;
    }
    // Rounding gives a singular matrix that has no root a neighbour with a huge one.
    if norms(&root)?.into_iter().any(|size| size > 1e3) {
        Solver::of_dense(op, &a, Method::Direct).map_err(|_| outside_domain(op))?;
    }
    let residuals = norms(&a.sub(root.matmul(&root)?)?)?;
    let fits =
        |(residual, &is_done): (f64, &bool)| residual <= if is_done { 1e-8 } else { 1e3 * noise };
    match residuals.into_iter().zip(&is_done).all(fits) {
        true => Ok(recorded_root(root.mul(scales)?.array, given)),
        false => Err(outside_domain(op)),
    }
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
