//! Determinants, and their derivatives at matrices of any rank.

use std::sync::Arc;

use sievegrad_cpu::linalg::{Cofactors, Determinant};

use super::dense::inverse;
use super::stack::{Stack, beside, identity, pulled_back, transposed};
use crate::autograd::Recorder;
use crate::ops::rule;
use crate::{Axes, Result, Tensor};

/// Below this, the second derivative of `det(A) A⁻¹` has lost four digits to cancellation.
const SMALL_PIVOT: f64 = 1e-4;

fn determinants(stack: &Stack) -> Result<Vec<Determinant>> {
    stack.each(&mut [], |cx, number, _| Determinant::of(cx, stack.matrix(number), stack.n))
}

/// A number for each matrix, `[count, 1, 1]`, in the form that the matrices came in.
fn finish(stack: &Stack, numbers: &Tensor) -> Result<Tensor> {
    numbers.in_shape(&stack.shape[..stack.shape.len() - 2])?.to_dtype(stack.dtype.to_float())
}

/// The determinant. At a singular matrix it has derivatives to second order, and elsewhere to any.
pub fn det(a: &Tensor) -> Result<Tensor> {
    let stack = Stack::on_host("det", a)?;
    let (a, found) = (&stack.matrices, determinants(&stack)?);
    let values = Vec::from_iter(found.iter().map(|own| own.value()));
    let is_regular =
        found.iter().all(|own| own.smallest_pivot > SMALL_PIVOT && own.value().is_normal());
    let values = beside(a, &values, &[stack.count, 1, 1])?.array;
    let rule = rule!(|g, a, values| match is_regular {
        true => transposed(&inverse("det", &a)?)?.mul(g.output(&values))?.mul(&**g),
        false => Frame::of(&a)?.cofactors(&a)?.mul(&**g),
    });
    finish(&stack, &Recorder::new(values.clone()).input(a, rule).finish())
}

/// The determinant's sign and the logarithm of its magnitude: 0 and minus infinity at a singular
/// matrix, where there is no gradient.
pub fn slogdet(a: &Tensor) -> Result<[Tensor; 2]> {
    let stack = Stack::on_host("slogdet", a)?;
    let (a, found) = (&stack.matrices, determinants(&stack)?);
    let part = |at: usize| {
        beside(
            a,
            &Vec::from_iter(found.iter().map(|own| own.sign_and_log()[at])),
            &[stack.count, 1, 1],
        )
    };
    let rule = rule!(|g, a| transposed(&inverse("the gradient of slogdet", &a)?)?.mul(&**g));
    Ok([
        finish(&stack, &part(0)?)?,
        finish(&stack, &Recorder::new(part(1)?.array).input(a, rule).finish())?,
    ])
}

/// [`Cofactors`] for each matrix, as constants.
struct Frame {
    left: Tensor,
    right: Tensor,
    /// Their diagonals, and the rest.
    singles: Tensor,
    pairs: Tensor,
}

impl Frame {
    fn of(a: &Tensor) -> Result<Arc<Self>> {
        let stack = Stack::new("det", &a.detach())?;
        let n = stack.n;
        let all = stack.fill(&[stack.count, 3, n, n], |_, matrix, out| {
            let (left, rest) = out.split_at_mut(n * n);
            let (right, products) = rest.split_at_mut(n * n);
            Cofactors { left, right, products }.fill(matrix, n)
        })?;
        let part = |at: usize| all.narrow(1, at..at + 1)?.in_shape(a.shape());
        let (products, is_diagonal) = (part(2)?, identity(a)?.ne(0)?);
        let (singles, pairs) =
            (is_diagonal.choose(&products, 0)?, is_diagonal.choose(0, &products)?);
        Ok(Arc::new(Self { left: part(0)?, right: part(1)?, singles, pairs }))
    }

    /// A gradient in `left @ A @ right` as one in `A`.
    fn back(&self, gradient: &Tensor) -> Result<Tensor> {
        transposed(&self.left)?.matmul(gradient)?.matmul(&transposed(&self.right)?)
    }

    fn cofactors(self: Arc<Self>, a: &Tensor) -> Result<Tensor> {
        let (value, frame) = (self.back(&self.singles)?.array, self);
        Ok(Recorder::new(value).input(a, rule!(|g, a, frame| frame.curvature(&a, g))).finish())
    }

    /// The second derivative along `direction`. The third comes from the inverse, if there is one.
    fn curvature(self: &Arc<Self>, a: &Tensor, direction: &Tensor) -> Result<Tensor> {
        let (change, ones) =
            (self.left.matmul(&direction.detach())?.matmul(&self.right)?, identity(a)?);
        let diagonal = self.pairs.matmul(&change.mul(&ones)?.sum(Axes::from(2).keep())?)?;
        let value = self.back(&ones.mul(diagonal)?.sub(self.pairs.mul(transposed(&change)?)?)?)?;
        let by_inverse = |a: &Tensor| {
            let flipped = transposed(&inverse("the third derivative of det", a)?)?;
            flipped.mul(det(a)?.in_shape([a.shape()[0], 1, 1])?)
        };
        let frame = self;
        Ok(Recorder::new(value.array)
            .input(direction, rule!(|g, a, frame| frame.curvature(&a, g)))
            .input(
                a,
                rule!(|g, a, direction| pulled_back(
                    |a| pulled_back(by_inverse, a, &direction),
                    &a,
                    g
                )),
            )
            .finish())
    }
}
