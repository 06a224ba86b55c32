use sievegrad::linalg::{self, Iteration, Method, Preconditioner, Solver};
use sievegrad::{DType, GradCheck, derivative, gradcheck, solve};

use super::*;

fn iterative() -> impl Iterator<Item = Method> {
    let settings = |preconditioner| Iteration { preconditioner, rtol: Some(1e-13), maxiter: None };
    [Preconditioner::None, Preconditioner::Jacobi, Preconditioner::Ilu]
        .map(settings)
        .map(Method::BiCgStab)
        .into_iter()
}

fn matrix(rows: &[&[f64]]) -> Tensor {
    Tensor::new(&rows.concat(), [rows.len(); 2]).unwrap()
}

#[test]
fn an_unsymmetric_solve_has_the_gradients_of_its_transpose_by_every_method() -> Result<()> {
    let triangular = Method::Triangular { lower: None, unit_diagonal: false };
    for method in iterative().chain([Method::Direct, triangular]) {
        let a = triplets(&[(0, 0, 2.0), (0, 1, 1.0), (1, 1, 4.0)], [2, 2]).requires_grad_()?;
        let b = leaf(&[4.0, 8.0]);
        let x = Solver::new(&a, method)?.solve(&b)?;
        x.sum(None)?.backward()?;
        assert_close(&x, &[1.0, 2.0]);
        assert_close(&b.grad().unwrap(), &[0.5, 0.125]);
        assert_close(a.grad().unwrap().values(), &[-0.5, -1.0, -0.25]);
    }
    Ok(())
}

#[test]
fn every_format_is_solved_and_differentiated_to_third_order() -> Result<()> {
    let entries = [
        (0, 0, 3.0),
        (0, 3, 1.0),
        (1, 1, -2.0),
        (1, 0, 0.5),
        (2, 2, 4.0),
        (2, 1, 1.0),
        (3, 3, 2.0),
        (3, 2, -1.0),
    ];
    let (a, b) = (triplets(&entries, [4, 4]), vector(&[1.0, 2.0, 3.0, 4.0]));
    for format in FORMATS {
        let a = a.to_format(format)?;
        for method in iterative().chain([Method::Direct]) {
            let solver = Solver::new(&a, method)?;
            assert_close(&a.matmul(&solver.solve(&b)?)?, &elements(&b));
            assert_close(&solver.t().solve(&b)?.matmul(&a)?, &elements(&b));
            let function = |x: &[Tensor]| Solver::new(&a.with_values(&x[0])?, method)?.solve(&x[1]);
            gradcheck(
                function,
                &[a.values().clone(), b.clone()],
                GradCheck { order: 3, ..Default::default() },
            )?;
        }
    }
    Ok(())
}

#[test]
fn singular_systems_and_nan_are_errors() {
    let ones = |a: &Tensor| Tensor::ones([a.shape()[0]], DType::F64).unwrap();
    for (a, cause) in [
        (matrix(&[&[1.0, 2.0], &[2.0, 4.0]]), "singular"),
        (matrix(&[&[0.1, 0.2, 0.3], &[0.4, 0.5, 0.6], &[0.7, 0.8, 0.9]]), "singular"),
        (matrix(&[&[1.0, 0.0], &[3.0, 0.0]]), "singular"),
        (matrix(&[&[0.0, 1.0, 1.0], &[1.0, 0.0, 0.0], &[1.0, 0.0, 0.0]]), "singular"),
        (matrix(&[&[1.0, f64::NAN], &[2.0, 4.0]]), "NaN"),
    ] {
        assert_refused(solve(&a, &ones(&a)), cause);
        assert_refused(linalg::inv(&a), cause);
        assert_refused(solve(&sievegrad::from_dense(&a, 0.0).unwrap(), &ones(&a)), cause);
    }
}

#[test]
fn the_analysis_stays_with_the_pattern() -> Result<()> {
    let a = triplets(&[(0, 0, 2.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 4.0)], [2, 2]).to_csr()?;
    let before = a.plan_nbytes();
    assert_eq!(Solver::new(&a, Method::Direct)?.method(), "cholesky");
    let after = a.plan_nbytes();
    for values in [[2.0, 1.0, 1.0 + 1e-12, 4.0], [1.0, 2.0, 2.0, 1.0], [0.0, 1.0, 1.0, 0.0]] {
        assert_eq!(Solver::new(&a.with_values(&vector(&values))?, Method::Direct)?.method(), "lu");
    }
    assert!(before < after && a.plan_nbytes() == after);
    Ok(())
}

#[test]
fn functions_have_the_right_derivatives_at_the_identity() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let (one, e) = (matrix(&[&[1.0, 0.0], &[0.0, 1.0]]), matrix(&[&[0.3, -1.0], &[2.0, 0.5]]));
    let cases: [(Function, [f64; 3]); 5] = [
        (linalg::sqrtm, [0.5, -0.25, 0.375]),
        (linalg::logm, [1.0, -1.0, 2.0]),
        (linalg::expm, [std::f64::consts::E; 3]),
        (linalg::inv, [-1.0, 2.0, -6.0]),
        (|a| linalg::matrix_power(a, 0.3), [0.3, -0.21, 0.357]),
    ];
    for (function, slopes) in cases {
        for (order, slope) in (1..).zip(slopes) {
            let expected = linalg::matrix_power(&e, order as f64)?.mul(slope)?;
            assert_close(
                &derivative(function, &one, None, &vec![e.clone(); order])?,
                &elements(&expected),
            );
        }
    }
    Ok(())
}

#[test]
fn the_determinant_has_derivatives_at_every_rank() -> Result<()> {
    let singular = matrix(&[&[1.0, 2.0], &[2.0, 4.0]]).requires_grad_()?;
    linalg::det(&singular)?.backward()?;
    assert_close(&singular.grad().unwrap(), &[4.0, -2.0, -2.0, 1.0]);
    for a in [
        matrix(&[&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0], &[7.0, 8.0, 9.0]]),
        matrix(&[&[1.0, 2.0, 3.0], &[2.0, 4.0, 6.0], &[-3.0, -6.0, -9.0]]),
        matrix(&[&[0.0, 0.0, 0.0], &[0.0, 0.0, 5.0], &[0.0, 0.0, 0.0]]),
        matrix(&[&[0.0, 0.0], &[0.0, 0.0]]),
        matrix(&[&[0.0]]),
    ] {
        gradcheck(
            |x: &[Tensor]| linalg::det(&x[0]),
            &[a],
            GradCheck { order: 2, ..Default::default() },
        )?;
    }
    Ok(())
}
