//! `x = A⁻¹ b` by any method: its shapes, and its gradient, which is a solve with the transpose.

use std::sync::Arc;

use super::direct;
use super::iterative::{Iteration, Krylov};
use super::stack::{
    Stack, banded, identity, is_finite, most_precise, narrowed, squares, transposed,
};
use crate::autograd::{Gradient, record_jointly};
use crate::error::ensure;
use crate::tensor::shape::{self, Shape};
use crate::{AnyTensor, DType, Error, Factor, Pattern, Result, SparseTensor, Tensor};

/// How a system is solved.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum Method {
    /// By factors, for any nonsingular matrix. A sparse one gets Cholesky's if it is symmetric and
    /// positive definite, and otherwise LU.
    #[default]
    Direct,
    /// By substitution.
    Triangular {
        /// The triangle to use; the other is ignored. With `None`, the matrix must be triangular.
        lower: Option<bool>,
        /// Whether the diagonal counts as ones, whatever is stored.
        unit_diagonal: bool,
    },
    /// By conjugate gradients, for a symmetric positive definite sparse matrix. It runs on any device.
    Cg(Iteration),
    /// By BiCGSTAB (van der Vorst, 1992), for any sparse matrix. It runs on any device.
    BiCgStab(Iteration),
}

impl Method {
    fn op(self) -> &'static str {
        if matches!(self, Self::Triangular { .. }) { "solve_triangular" } else { "solve" }
    }
}

/// Solves without recording. Right-hand sides are `[matrices, n, width]`.
pub(super) trait Inverse: Send + Sync {
    fn name(&self) -> &'static str;

    fn apply(&self, transposed: bool, b: &Tensor, guess: Option<&Tensor>) -> Result<Tensor>;
}

/// A matrix that is ready to be solved with, any number of times. Cloning is cheap.
#[derive(Clone)]
pub struct Solver {
    op: &'static str,
    inverse: Arc<dyn Inverse>,
    /// Of a sparse stack, down the diagonal of one matrix.
    pattern: Option<Pattern>,
    /// What gradients go to: a sparse matrix's values, or `[matrices, n, n]`.
    values: Tensor,
    is_transposed: bool,
    shape: Shape,
    dtype: DType,
}

/// `x` for which `a @ x` is `b`, where `a` is any nonsingular matrix, sparse or dense, and `b` is a
/// vector or `[.., n, width]`. See [`Solver`] for other methods, and to solve with `a` again.
pub fn solve(a: &impl Factor, b: &Tensor) -> Result<Tensor> {
    Solver::new(a, Method::Direct)?.solve(b)
}

/// [`solve`] by [`Method::Triangular`].
pub fn solve_triangular(
    a: &impl Factor,
    b: &Tensor,
    lower: Option<bool>,
    unit_diagonal: bool,
) -> Result<Tensor> {
    Solver::new(a, Method::Triangular { lower, unit_diagonal })?.solve(b)
}

impl Solver {
    /// Factors `a`, or makes its preconditioner. What follows from a sparse matrix's pattern alone is
    /// kept with that, so new values cost only the arithmetic.
    pub fn new(a: &impl Factor, method: Method) -> Result<Self> {
        match a.to_any() {
            AnyTensor::Sparse(a) => Self::of_sparse(&a, method, a.shape()),
            AnyTensor::Dense(a) => Self::of_dense(method.op(), &a, method),
        }
    }

    /// `a` has that `shape`, or is the same matrices down one diagonal.
    pub(crate) fn of_sparse(a: &SparseTensor, method: Method, shape: &[usize]) -> Result<Self> {
        let (op, dtype) = (method.op(), a.dtype());
        let ([count, n], shape) = (squares(op, shape)?, shape.into());
        let a = a.down_the_diagonal()?.map_values(most_precise)?;
        let (a, inverse) = match method {
            Method::Direct => direct::factored(op, a, dtype)?,
            Method::Triangular { lower, unit_diagonal } => {
                direct::triangle(op, a, lower, unit_diagonal)?
            }
            Method::Cg(settings) | Method::BiCgStab(settings) => {
                let is_symmetric = matches!(method, Method::Cg(_));
                let krylov = Krylov::new(&a, is_symmetric, settings, dtype, [count, n])?;
                (a, Arc::new(krylov) as _)
            }
        };
        let (pattern, values) = (Some(a.pattern().clone()), a.values().clone());
        Ok(Self { op, inverse, pattern, values, is_transposed: false, shape, dtype })
    }

    pub(super) fn of_dense(op: &'static str, a: &Tensor, method: Method) -> Result<Self> {
        let mut stack = Stack::on_host(op, a)?;
        let inverse = match method {
            Method::Direct => direct::dense_factored(&stack)?,
            Method::Triangular { lower, unit_diagonal } => {
                let (a, on) = (&stack.matrices, f64::from(u8::from(!unit_diagonal)));
                let lower = lower
                    .or_else(|| stack.triangular_side())
                    .ok_or_else(|| direct::not_triangular(op))?;
                let kept =
                    a.mul(banded(a, if lower { [1.0, on, 0.0] } else { [0.0, on, 1.0] })?)?;
                stack.matrices = if unit_diagonal { kept.add(identity(a)?)? } else { kept };
                direct::dense_triangle(&stack, lower)
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "{op}: the iterative methods take a sparse matrix"
                )));
            }
        };
        let (values, shape) = (stack.matrices, a.shape().into());
        Ok(Self {
            op,
            inverse,
            pattern: None,
            values,
            is_transposed: false,
            shape,
            dtype: a.dtype(),
        })
    }

    /// `cholesky`, `lu`, `triangular`, `cg` or `bicgstab`.
    pub fn method(&self) -> &'static str {
        self.inverse.name()
    }

    /// The solver of the transposed matrix, which shares all with this one.
    pub fn t(&self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self.clone() }
    }

    /// `x` for which the matrix times `x` is `b`, a vector or `[.., n, width]`. Stacks broadcast.
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.solve_from(b, None)
    }

    /// [`solve`](Self::solve), where an iterative method starts from `guess`, which is like `b` or `x`.
    pub fn solve_from(&self, b: &Tensor, guess: Option<&Tensor>) -> Result<Tensor> {
        let (op, columns) = (self.op, Columns::new(self.op, &self.shape, b.shape())?);
        let prepared = |x: &Tensor| {
            self.values.array.backend_with(op, &x.array)?;
            columns.fold(&x.to_dtype(self.values.dtype())?)
        };
        let guess = guess.map(|guess| {
            let (given, due) = (guess.shape(), &columns.result[..]);
            ensure!(
                given == due || given == b.shape(),
                Shape,
                "{op}: the guess has shape {given:?}, not {due:?}"
            );
            prepared(&guess.detach().broadcast_to(due)?)
        });
        let x = self
            .recorded(&prepared(&b.broadcast_to(&columns.result)?)?, guess.transpose()?.as_ref())?;
        narrowed(op, &columns.unfold(&x)?, self.dtype.promote(b.dtype()).to_float())
    }

    /// Both gradients come from one solve.
    pub(super) fn recorded(&self, b: &Tensor, guess: Option<&Tensor>) -> Result<Tensor> {
        let x = self.inverse.apply(self.is_transposed, &b.detach(), guess)?.array;
        let inputs = [&self.values, b].into_iter().filter_map(|input| input.node.clone()).collect();
        let (adjoint, saved, of_values) = (self.t(), x.clone(), self.values.requires_grad());
        let rule = move |g: &Gradient, wanted: &[bool]| {
            ensure!(
                is_finite(g)?,
                Numerical,
                "{}: the gradient that reaches it holds NaN or infinity",
                adjoint.op
            );
            let y = adjoint.recorded(g, None)?;
            let of_matrix = of_values
                .then(|| wanted[0].then(|| adjoint.outer(&y, &g.output(&saved))).transpose());
            let gradients = of_matrix.transpose()?.into_iter().chain([Some(y)]).take(wanted.len());
            Ok(gradients.map(|gradient| gradient.map(Into::into)).collect())
        };
        Ok(record_jointly(x, inputs, Box::new(rule)))
    }

    /// The gradient in the values, where `y` is from this solver and `x` from its transpose.
    fn outer(&self, y: &Tensor, x: &Tensor) -> Result<Tensor> {
        let y = &y.neg()?;
        let [u, v] = if self.is_transposed { [y, x] } else { [x, y] };
        match &self.pattern {
            Some(pattern) => {
                let shape = [pattern.shape()[0], x.shape()[2]];
                pattern.sddmm(&u.in_shape(shape)?, &v.in_shape(shape)?)
            }
            None => u.matmul(&transposed(v)?),
        }
    }
}

/// Right-hand sides as `[matrices, n, width]`. Those that share a matrix go side by side.
struct Columns {
    result: Shape,
    /// That with every axis, and the order of those in which it is only a reshape away.
    full: Shape,
    order: Shape,
    folded: [usize; 3],
}

impl Columns {
    fn new(op: &str, a: &[usize], b: &[usize]) -> Result<Self> {
        let ([count, n], (batch, matrix)) =
            (squares(op, a)?, b.split_at(b.len().saturating_sub(2)));
        ensure!(
            matrix.first() == Some(&n),
            Shape,
            "{op}: a matrix of shape {a:?} does not fit a right-hand side of shape {b:?}"
        );
        let own = &a[..a.len() - 2];
        let batch = shape::broadcast(op, own, batch)?;
        let (rank, width) = (batch.len(), matrix[1..].iter().product());
        let is_own =
            |axis: &usize| (axis + own.len()).checked_sub(rank).is_some_and(|axis| own[axis] != 1);
        let shared = (0..rank).filter(|axis| !is_own(axis));
        Ok(Self {
            result: batch.iter().chain(matrix).copied().collect(),
            full: batch.iter().copied().chain([n, width]).collect(),
            folded: [count, n, shared.clone().map(|axis| batch[axis]).product::<usize>() * width],
            order: (0..rank).filter(is_own).chain([rank]).chain(shared).chain([rank + 1]).collect(),
        })
    }

    fn fold(&self, b: &Tensor) -> Result<Tensor> {
        b.in_shape(&self.full)?.permuted(&self.order)?.in_shape(self.folded)
    }

    fn unfold(&self, x: &Tensor) -> Result<Tensor> {
        let mut back: Shape = (0..self.order.len()).collect();
        back.sort_by_key(|&at| self.order[at]);
        let moved: Shape = self.order.iter().map(|&axis| self.full[axis]).collect();
        x.in_shape(moved)?.permuted(&back)?.in_shape(&self.result)
    }
}
