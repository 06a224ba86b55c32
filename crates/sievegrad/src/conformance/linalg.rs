//! The linear algebra rows of the table. Their matrices are shifted to be far from singular.

use super::{Case, Input};
use crate::linalg::{self, Assembly, Iteration, Method, Solver};
use crate::{AnyTensor, DType, Differentiable, Pattern, Result, SparseTensor, Tensor, eye_on};

type OfMatrices = fn(&Tensor) -> Result<Tensor>;

/// More than the sum of a row's magnitudes, since no input is over 1.1.
fn shift(n: usize) -> f64 {
    3.0 * n as f64
}

fn shifted(a: &Tensor) -> Result<Tensor> {
    let n = a.shape()[a.ndim() - 1];
    a.add(eye_on(a.device(), [n; 2], 0, a.dtype())?.to_dense()?.mul(shift(n))?)
}

fn symmetric(a: &Tensor) -> Result<Tensor> {
    shifted(&a.add(a.swapaxes(-1, -2)?)?)
}

/// Each row ends with whether the op runs on a GPU.
const DENSE: &[(&str, OfMatrices, bool)] = &[
    ("inv", |a| linalg::inv(&shifted(a)?), false),
    ("det", linalg::det, false),
    ("slogdet", |a| Ok(linalg::slogdet(&shifted(a)?)?[1].clone()), false),
    ("solve", |a| linalg::solve(&shifted(a)?, a), false),
    ("solve_triangular", |a| linalg::solve_triangular(&shifted(a)?, a, Some(false), false), false),
    ("cholesky", |a| linalg::cholesky(&symmetric(a)?), false),
    ("expm", linalg::expm, true),
    ("sqrtm", |a| linalg::sqrtm(&shifted(a)?)?.add(linalg::sqrtm(&symmetric(a)?)?), false),
    ("logm", |a| linalg::logm(&shifted(a)?)?.add(linalg::logm(&symmetric(a)?)?), false),
    ("matrix_power", |a| linalg::matrix_power(a, 5.0), true),
    ("matrix_power", |a| linalg::matrix_power(&shifted(a)?, -0.7), false),
    (
        "assembly",
        |a| {
            let unknowns = Tensor::new(&[0, 2, -1, 2, 1, 3], [2, 3])?.to(a.device())?;
            Assembly::new(&unknowns, 4)?.matrix(a)?.to_dense()
        },
        true,
    ),
];

pub(super) fn dense_cases() -> impl Iterator<Item = Case> {
    DENSE.iter().flat_map(|&(op, function, runs_on_gpus)| {
        [&[3, 3][..], &[2, 3, 3]]
            .map(|shape| Case { runs_on_gpus, ..Case::new(op, &[shape], move |x| function(&x[0])) })
    })
}

/// The solves with a square `pattern` of `n` rows.
pub(super) fn solves_on(pattern: &Pattern, n: usize) -> impl Iterator<Item = Case> {
    type Choice = fn(Iteration) -> Method;
    let methods: [(&str, Choice, bool); 5] = [
        ("solve, by LU", |_| Method::Direct, false),
        ("solve, by Cholesky", |_| Method::Direct, true),
        ("solve, by CG", Method::Cg, true),
        ("solve, by BiCGSTAB", Method::BiCgStab, false),
        (
            "solve_triangular",
            |_| Method::Triangular { lower: Some(true), unit_diagonal: false },
            false,
        ),
    ];
    methods.into_iter().map(move |(op, method, is_symmetric)| {
        let solve = move |x: &[AnyTensor]| {
            let a: SparseTensor = x[0].clone().into_sparse()?;
            let a = if is_symmetric { a.add(&a.t()?)? } else { a };
            let a = a.add(&eye_on(a.device(), [n; 2], 0, a.dtype())?.mul(shift(n))?)?;
            let rtol = Some(if a.dtype() == DType::F64 { 1e-14 } else { 1e-5 });
            Ok(Solver::new(&a, method(Iteration { rtol, ..Default::default() }))?
                .solve(x[1].values())?
                .into())
        };
        let kind = method(Iteration::default());
        let twin = move |x: &[Tensor], _: &Tensor| match kind {
            Method::Triangular { .. } => Solver::new(&shifted(&x[0])?, kind)?.solve(&x[1]),
            _ => linalg::solve(
                &if is_symmetric { symmetric(&x[0])? } else { shifted(&x[0])? },
                &x[1],
            ),
        };
        Case {
            runs_on_gpus: matches!(kind, Method::Cg(_) | Method::BiCgStab(_)),
            twin: Some(Box::new(twin)),
            ..Case::of(op, vec![Input::Sparse(pattern.clone()), Input::Dense(vec![n, 2])], solve)
        }
    })
}
