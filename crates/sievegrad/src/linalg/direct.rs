//! The CPU's factorizations and substitutions, as what a [`Solver`](super::Solver) applies.

use std::sync::Arc;

use sievegrad_cpu::linalg::{
    DenseFactors, Factors, Precision, Triangle, dense_substitute, incomplete_lu,
};
use sievegrad_cpu::{Context, List, Structure};

use super::solver::Inverse;
use super::stack::{Stack, check_on_host, each_matrix, failure, filled};
use crate::tensor::Array;
use crate::{DType, Error, Result, SparseTensor, Tensor};

/// The matrix that is solved with, and how.
type Prepared = Result<(SparseTensor, Arc<dyn Inverse>)>;

/// Fills the solutions, given whether to transpose, the right-hand sides and their width.
struct Kernel<F>(&'static str, F);

fn kernel(
    name: &'static str,
    solve: impl Fn(bool, &[f64], usize, &mut [f64]) -> Result<()> + Send + Sync + 'static,
) -> Arc<dyn Inverse> {
    Arc::new(Kernel(name, solve))
}

impl<F: Fn(bool, &[f64], usize, &mut [f64]) -> Result<()> + Send + Sync> Inverse for Kernel<F> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn apply(&self, transposed: bool, b: &Tensor, _: Option<&Tensor>) -> Result<Tensor> {
        filled(b, b.shape(), |out| self.1(transposed, b.array.host(), b.shape()[2], out))
    }
}

/// A matrix's entries by rows, or its transpose's if those are at hand instead.
struct Rows {
    structure: Arc<Structure>,
    values: Array,
    is_flipped: bool,
}

impl Rows {
    fn of(a: &SparseTensor) -> Result<Self> {
        let axis = a.pattern().major_axis();
        let ordered = a.pattern().ordered_by(axis)?;
        let (structure, values) = (
            ordered.layout().shared_structure()?.clone(),
            ordered.arrange_array(&a.values().array)?,
        );
        Ok(Self { structure, values, is_flipped: axis == 1 })
    }

    /// Solves with one triangle of it after another, or with the transpose of their product.
    fn substitution(self, op: &'static str, triangles: Vec<Triangle>) -> Arc<dyn Inverse> {
        kernel("triangular", move |transposed, b, width, out| {
            let (matrix, transposed) =
                ((&*self.structure, self.values.host()), transposed != self.is_flipped);
            out.copy_from_slice(b);
            let solve = |triangle: &Triangle| {
                triangle.solve(matrix, transposed, out, width).map_err(failure(op))
            };
            if transposed {
                triangles.iter().rev().try_for_each(solve)
            } else {
                triangles.iter().try_for_each(solve)
            }
        })
    }

    fn triangle(&self, op: &str, is_lower: bool, is_unit: bool) -> Result<Triangle> {
        Triangle::new(&self.structure, self.values.host(), is_lower, is_unit).map_err(failure(op))
    }
}

fn precision(dtype: DType) -> Precision {
    if dtype == DType::F32 { Precision::Single } else { Precision::Double }
}

/// `a` came as `dtype`.
pub(super) fn factored(op: &'static str, a: SparseTensor, dtype: DType) -> Prepared {
    check_on_host("solve by the direct method", a.device(), "use the method cg or bicgstab, or ")?;
    let rows = Rows::of(&a)?;
    let has_diagonal_room = a.nnz() >= a.shape()[0];
    if has_diagonal_room && rows.structure.triangular_side().is_some() {
        return triangle(op, a, None, false);
    }
    let factors =
        Factors::new(&Context::default(), &rows.structure, rows.values.host(), precision(dtype))
            .map_err(failure(op))?;
    let (name, is_flipped) =
        (if factors.is_cholesky() { "cholesky" } else { "lu" }, rows.is_flipped);
    let inverse = kernel(name, move |transposed, b, width, out| {
        factors
            .solve(&Context::default(), transposed != is_flipped, b, width, out)
            .map_err(failure(op))
    });
    Ok((a, inverse))
}

pub(super) fn not_triangular(op: &str) -> Error {
    Error::Invalid(format!(
        "{op}: the matrix has entries on both sides of its diagonal; say which to use with `lower`"
    ))
}

pub(super) fn triangle(
    op: &'static str,
    a: SparseTensor,
    lower: Option<bool>,
    is_unit: bool,
) -> Prepared {
    check_on_host(op, a.device(), "")?;
    let side = |a: &SparseTensor| {
        let rows = Rows::of(a)?;
        Result::<_>::Ok(rows.structure.triangular_side().map(|lower| lower != rows.is_flipped))
    };
    let found = side(&a)?;
    // The blocks and groups of a triangular matrix have stored zeros on its other side.
    let lower = match lower.or(found) {
        Some(lower) => lower,
        None => side(&a.detach().drop_small(0.0)?)?.ok_or_else(|| not_triangular(op))?,
    };
    // What is ignored must get no gradient.
    let a = match (found == Some(lower) && !is_unit, lower) {
        (true, _) => a,
        (_, true) => a.tril(-isize::from(is_unit))?,
        (_, false) => a.triu(isize::from(is_unit))?,
    };
    let rows = Rows::of(&a)?;
    let triangle = rows.triangle(op, lower != rows.is_flipped, is_unit)?;
    Ok((a, rows.substitution(op, vec![triangle])))
}

pub(super) fn incomplete(a: &SparseTensor) -> Result<Arc<dyn Inverse>> {
    let op = "the ilu preconditioner";
    check_on_host(op, a.device(), "use jacobi, or ")?;
    let rows = Rows::of(a)?;
    let factors: List<f64> =
        incomplete_lu(&rows.structure, rows.values.host()).map_err(|error| match error {
            sievegrad_cpu::linalg::SolveError::ZeroOnDiagonal(row) => Error::Numerical(format!(
                "{op} needs a diagonal with no zeros, but row {row} has one"
            )),
            _ => failure(op)(error),
        })?;
    let rows = Rows { values: Tensor::adopting(factors, &[a.nnz()], DType::F64)?.array, ..rows };
    let triangles = vec![rows.triangle(op, true, true)?, rows.triangle(op, false, false)?];
    Ok(rows.substitution(op, triangles))
}

pub(super) fn dense_factored(stack: &Stack) -> Result<Arc<dyn Inverse>> {
    let (op, count, n) = (stack.op, stack.count, stack.n);
    let is_regular =
        |number| !stack.matrix(number).iter().step_by(n + 1).any(|&pivot| pivot == 0.0);
    if let Some(is_lower) = stack.triangular_side()
        && (0..count).all(is_regular)
    {
        return Ok(dense_triangle(stack, is_lower));
    }
    let factors = stack.each(&mut [], |cx, number, _| {
        DenseFactors::new(cx, stack.matrix(number), n, precision(stack.dtype))
    })?;
    Ok(kernel("lu", move |transposed, b, width, out| {
        each_matrix(op, [count, n], out, |cx, number, out| {
            factors[number].solve(cx, transposed, &b[number * out.len()..][..out.len()], width, out)
        })
        .map(drop)
    }))
}

pub(super) fn dense_triangle(stack: &Stack, is_lower: bool) -> Arc<dyn Inverse> {
    let (op, count, n, matrices) = (stack.op, stack.count, stack.n, stack.matrices.array.clone());
    kernel("triangular", move |transposed, b, width, out| {
        out.copy_from_slice(b);
        each_matrix(op, [count, n], out, |cx, number, out| {
            let matrix = &matrices.host()[number * n * n..][..n * n];
            dense_substitute(cx, (matrix, n), [is_lower, transposed], out, width)
        })
        .map(drop)
    })
}
