//! Functions of dense matrices. None of their derivatives goes by way of eigenvectors, so repeated
//! eigenvalues are no special case.

use sievegrad_cpu::linalg::{balance, symmetric_eigen};

use super::dense::inverse;
use super::roots::{recorded_root, square_root};
use super::stack::{
    Stack, beside, identity, is_finite, norms, per_matrix, precision, read, squares, symmetrized,
    transposed, with_twin,
};
use super::{Method, Solver};
use crate::error::ensure;
use crate::tensor::Array;
use crate::{DType, Result, Tensor, add_n};

/// The exponential. It runs on any device.
pub fn expm(a: &Tensor) -> Result<Tensor> {
    let stack = Stack::new("expm", a)?;
    stack.finish(&exponential(&stack.matrices)?)
}

/// The principal square root. No eigenvalue may be negative, and there is no gradient if one is 0.
pub fn sqrtm(a: &Tensor) -> Result<Tensor> {
    Stack::on_host("sqrtm", a)?.together_or_apart(|stack| match of_eigenvalues(stack, f64::sqrt)? {
        Some(root) => Ok(recorded_root(stack.op, root, &stack.matrices)),
        None => balanced(stack, |a| square_root(stack.op, a, noise(stack))),
    })
}

/// The principal logarithm. No eigenvalue may be negative or 0.
pub fn logm(a: &Tensor) -> Result<Tensor> {
    Stack::on_host("logm", a)?.together_or_apart(|stack| {
        Solver::of_dense(stack.op, &stack.matrices.detach(), Method::Direct)?;
        spectral(stack, f64::ln, |a| logarithm("logm", a))
    })
}

/// `a` to any real power. A whole one that is not negative runs on any device, and keeps integers
/// exact. One that is not whole is the principal power, for which no eigenvalue may be negative.
pub fn matrix_power(a: &Tensor, exponent: f64) -> Result<Tensor> {
    let op = "matrix_power";
    ensure!(exponent.abs() < 2f64.powi(63), Invalid, "{op}: the exponent cannot be {exponent}");
    if exponent.fract() == 0.0 && exponent >= 0.0 {
        squares(op, a.shape())?;
        ensure!(
            a.dtype() != DType::Bool,
            DType,
            "{op}: the matrix is bool; convert it to a number"
        );
        return whole_power(&a.widened()?, exponent as u64)?.to_dtype(a.dtype());
    }
    let stack = Stack::on_host(op, a)?;
    let (whole, fraction, noise) = (exponent.floor(), exponent - exponent.floor(), noise(&stack));
    let power = move |a: &Tensor| {
        let base = if whole < 0.0 { &inverse(op, a)? } else { a };
        let power = whole_power(base, whole.abs() as u64)?;
        match fraction {
            0.0 => Ok(power),
            0.5 => power.matmul(&square_root(op, a, noise)?),
            _ => power.matmul(&exponential(&logarithm(op, a)?.mul(fraction)?)?),
        }
    };
    if fraction == 0.0 {
        return stack.finish(&power(&stack.matrices)?);
    }
    if exponent < 0.0 {
        Solver::of_dense(op, &stack.matrices.detach(), Method::Direct)?;
    }
    stack.together_or_apart(|stack| spectral(stack, |value| value.powf(exponent), power))
}

fn whole_power(a: &Tensor, exponent: u64) -> Result<Tensor> {
    match exponent {
        // Through `a`, so that it has a gradient of 0.
        0 => a.eq(a)?.ne(a.eq(a)?)?.choose(a, identity(a)?),
        1 => Ok(a.alias()),
        _ => {
            let even = whole_power(&a.matmul(a)?, exponent / 2)?;
            if exponent.is_multiple_of(2) { Ok(even) } else { even.matmul(a) }
        }
    }
}

/// How far rounding may have moved an eigenvalue, as a share of the largest.
fn noise(stack: &Stack) -> f64 {
    precision(stack.dtype).min(f32::EPSILON.into())
}

/// A matrix function, whose values are quicker and safer to find if the matrices are symmetric.
fn spectral(
    stack: &Stack,
    of_numbers: impl Fn(f64) -> f64,
    of_matrices: impl Fn(&Tensor) -> Result<Tensor> + Clone + Send + Sync + 'static,
) -> Result<Tensor> {
    match of_eigenvalues(stack, of_numbers)? {
        Some(value) => Ok(with_twin(value, &stack.matrices, of_matrices)),
        None => balanced(stack, of_matrices),
    }
}

/// A matrix function by way of similar matrices, whose rows and columns are of one size.
fn balanced(stack: &Stack, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let scales = stack.fill(&[stack.count, 1, stack.n], |_, matrix, out| {
        balance(matrix, out);
        Ok(())
    })?;
    let ratios = scales.div(transposed(&scales)?)?;
    function(&stack.matrices.mul(&ratios)?)?.div(ratios)
}

/// `function`, which takes no negative number, of matrices that are symmetric but for rounding.
fn of_eigenvalues(stack: &Stack, function: impl Fn(f64) -> f64) -> Result<Option<Array>> {
    let (op, count, n) = (stack.op, stack.count, stack.n);
    if stack.asymmetry() > 16.0 * noise(stack) {
        return Ok(None);
    }
    let all = Stack::new(op, &symmetrized(&stack.matrices.detach())?)?.fill(
        &[count, 1 + n, n],
        |_, matrix, out| {
            let (values, vectors) = out.split_at_mut(n);
            symmetric_eigen(matrix, values, vectors)
        },
    )?;
    let (mut values, vectors) = (read(&all.narrow(1, 0..1)?)?, all.narrow(1, 1..1 + n)?);
    for values in values.chunks_mut(n) {
        let [lowest, highest] =
            [f64::min, f64::max].map(|pick| values.iter().copied().fold(values[0], pick));
        let slack = 8.0 * (n as f64).sqrt() * noise(stack) * highest;
        ensure!(
            lowest >= -slack,
            Numerical,
            "{op}: the matrix has no real principal value: its eigenvalue {lowest:.3e} is negative"
        );
        ensure!(
            lowest > 0.0 || function(0.0).is_finite(),
            Numerical,
            "{op}: the matrix is singular to working precision"
        );
        values.iter_mut().for_each(|value| *value = function(value.max(0.0)));
    }
    let scaled = vectors.mul(beside(&vectors, &values, &[count, n, 1])?)?;
    Ok(Some(symmetrized(&transposed(&vectors)?.matmul(&scaled)?)?.array))
}

/// Taylor's series to degree 19 in seven products (Paterson and Stockmeyer, 1973), on a matrix that
/// is halved until its powers are small (Al-Mohy and Higham, 2009), and then as many squarings.
fn exponential(a: &Tensor) -> Result<Tensor> {
    if a.size() == 0 {
        return Ok(a.alias());
    }
    let powers_of = |a: &Tensor| {
        let square = a.matmul(a)?;
        Result::<_>::Ok([a.clone(), square.clone(), square.matmul(a)?, square.matmul(&square)?])
    };
    let (ones, powers) = (identity(a)?, powers_of(a)?);
    let sizes = norms(a)?.into_iter().zip(norms(&powers[2])?).zip(norms(&powers[3])?);
    let halvings = sizes.map(|((first, third), fourth)| {
        let size =
            if (third + fourth).is_finite() { third.cbrt().max(fourth.powf(0.25)) } else { first };
        size.log2().ceil().clamp(0.0, 1024.0)
    });
    let halvings = Vec::from_iter(halvings);
    let shrunk = |x: &Tensor, degree: f64| {
        x.mul(per_matrix(a, halvings.iter().map(|count| (-degree * count).exp2()))?)
    };
    let powers = match is_finite(&powers[3])? && is_finite(&powers[2])? {
        true => powers
            .iter()
            .zip(1..)
            .map(|(x, degree)| shrunk(x, degree.into()))
            .collect::<Result<Vec<_>>>()?,
        false => powers_of(&shrunk(a, 1.0)?)?.into(),
    };
    let run = |first: u32| {
        let terms = [&ones, &powers[0], &powers[1], &powers[2]].into_iter().zip(first..);
        let terms =
            terms.map(|(x, degree)| x.mul((1..=degree).map(f64::from).product::<f64>().recip()));
        add_n(&terms.collect::<Result<Vec<_>>>()?)
    };
    let mut sum = [12, 8, 4, 0]
        .into_iter()
        .try_fold(run(16)?, |sum, first| sum.matmul(&powers[3])?.add(run(first)?))?;
    let is_triangular =
        !a.device().is_gpu() && Stack::new("expm", &a.detach())?.triangular_side().is_some();
    for done in 0..halvings.iter().fold(0, |most, &count| most.max(count as u32)) {
        let is_due = Vec::from_iter(
            halvings.iter().map(|&count| f64::from(u8::from(f64::from(done) < count))),
        );
        sum = match is_due.contains(&0.0) {
            true => sum.matmul(&per_matrix(a, is_due)?.ne(0)?.choose(&sum, &ones)?)?,
            false => sum.matmul(&sum)?,
        };
        // Squaring would lose the small part of a stiff diagonal, which a triangle gives exactly.
        if is_triangular {
            let shares = halvings.iter().map(|count| (f64::from(done + 1) - count).min(0.0).exp2());
            let exact = a.detach().mul(&ones)?.mul(per_matrix(a, shares)?)?.exp()?;
            sum = sum.add(exact.sub(sum.detach())?.mul(&ones)?)?;
        }
    }
    Ok(sum)
}

/// The positive nodes of Gauss and Legendre's rule with eight, and their weights.
const QUADRATURE: [(f64, f64); 4] = [
    (0.183_434_642_495_649_8, 0.362_683_783_378_362),
    (0.525_532_409_916_329, 0.313_706_645_877_887_27),
    (0.796_666_477_413_626_7, 0.222_381_034_453_374_48),
    (0.960_289_856_497_536_3, 0.101_228_536_290_376_26),
];

/// Square roots until the matrix is near the identity, then a Padé approximant there as a sum of
/// partial fractions (Higham, 2001).
fn logarithm(op: &'static str, a: &Tensor) -> Result<Tensor> {
    Solver::of_dense(op, &a.detach(), Method::Direct)?;
    let (ones, mut root, mut scale) = (identity(a)?, a.clone(), 1.0);
    let is_near = |x: &Tensor| {
        let square = x.matmul(x)?;
        let sizes = norms(&square)?.into_iter().zip(norms(&square.matmul(x)?)?);
        Result::<_>::Ok(
            sizes.into_iter().all(|(second, third)| second.sqrt() < 0.3 && third.cbrt() < 0.3),
        )
    };
    while !is_near(&root.detach().sub(&ones)?)? {
        ensure!(scale < 1e18, Numerical, "{op}: the matrix is singular to working precision");
        (root, scale) = (square_root(op, &root, 0.0)?, 2.0 * scale);
    }
    let x = root.sub(&ones)?;
    let nodes = QUADRATURE.iter().flat_map(|&(node, weight)| [(node, weight), (-node, weight)]);
    let fractions = nodes.map(|(node, weight)| {
        let solver = Solver::of_dense(op, &x.mul(0.5 + 0.5 * node)?.add(&ones)?, Method::Direct)?;
        solver.recorded(&x, None)?.mul(0.5 * weight * scale)
    });
    add_n(&fractions.collect::<Result<Vec<_>>>()?)
}
