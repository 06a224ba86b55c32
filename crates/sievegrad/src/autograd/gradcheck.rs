//! Derivatives against finite differences.

use super::mode::with_recording;
use super::{Differentiable, grad};
use crate::error::ensure;
use crate::{DType, Result, Rng, Tensor};

/// An input with more elements than this is probed in this many interleaved groups.
const MOST_PROBES: usize = 64;

/// How closely [`gradcheck`] looks.
#[derive(Debug, Clone, Copy)]
pub struct GradCheck {
    /// Derivatives up to this order are checked.
    pub order: usize,
    /// The step of the central differences.
    pub eps: f64,
    /// A derivative may differ from its estimate by `atol + rtol * |estimate|`.
    pub atol: f64,
    /// See `atol`.
    pub rtol: f64,
}

impl Default for GradCheck {
    fn default() -> Self {
        Self { order: 1, eps: 1e-6, atol: 1e-5, rtol: 1e-4 }
    }
}

/// Compares the derivatives of `function` at `inputs` with finite differences, and describes the
/// first that differs in its error. Integer inputs are held fixed; float ones must be f64.
///
/// ```
/// use sievegrad::{GradCheck, Tensor, gradcheck};
///
/// let x = [Tensor::new(&[0.5, -1.5], [2])?];
/// gradcheck(|x| x[0].tanh(), &x, GradCheck { order: 2, ..Default::default() })?;
/// assert!(gradcheck(|x| x[0].mul(x[0].detach()), &x, Default::default()).is_err());
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub fn gradcheck<I: Differentiable, O: Differentiable>(
    function: impl Fn(&[I]) -> Result<O>,
    inputs: &[I],
    options: GradCheck,
) -> Result<()> {
    ensure!(
        options.order > 0 && options.eps > 0.0,
        Invalid,
        "gradcheck: order and eps must be positive"
    );
    let point: Vec<Tensor> = inputs.iter().map(|input| input.values().detach()).collect();
    let floats = || point.iter().map(Tensor::dtype).filter(|dtype| dtype.is_float());
    let precise = floats().next().is_some() && floats().all(|dtype| dtype == DType::F64);
    ensure!(precise, DType, "gradcheck: finite differences need float64 inputs");
    let on_values = |values: &[Tensor]| {
        let arguments = inputs.iter().zip(values).map(|(input, values)| input.with_values(values));
        Ok(function(&arguments.collect::<Result<Vec<_>>>()?)?.values().clone())
    };
    let check = Check { function: &on_values, options };
    with_recording(true, || (1..=options.order).try_for_each(|order| check.order(order, &point)))
}

struct Check<'a> {
    function: &'a dyn Fn(&[Tensor]) -> Result<Tensor>,
    options: GradCheck,
}

impl Check<'_> {
    fn order(&self, order: usize, point: &[Tensor]) -> Result<()> {
        let GradCheck { eps, atol, rtol, .. } = self.options;
        let (summary, leaves) = self.summary(order - 1, point)?;
        let gradients = grad(&[&summary], &leaves.iter().collect::<Vec<_>>(), None, false)?;
        let rounding = 8.0 * f64::EPSILON * summary.item::<f64>()?.abs() / eps;
        let mut rng = Rng::new(0);
        for (number, input) in point.iter().enumerate().filter(|(_, x)| x.dtype().is_float()) {
            for probe in 0..input.size().min(MOST_PROBES) {
                let direction =
                    Tensor::from_fn(input.shape(), |index| match index % MOST_PROBES {
                        group if group != probe => 0.0,
                        _ if index == probe || rng.below(2) == 0 => 1.0,
                        _ => -1.0,
                    })?
                    .to(input.device())?;
                let after_step = |step: f64| {
                    let mut moved = point.to_vec();
                    moved[number] = input.add(direction.mul(step)?)?;
                    self.summary(order - 1, &moved)?.0.item::<f64>()
                };
                let estimate = (after_step(eps)? - after_step(-eps)?) / (2.0 * eps);
                let computed = match &gradients[number] {
                    Some(gradient) => gradient.mul(&direction)?.sum(None)?.item()?,
                    None => 0.0,
                };
                ensure!(
                    (computed - estimate).abs() <= atol + rtol * estimate.abs() + rounding,
                    Invalid,
                    "gradcheck: at order {order}, input {number}, element {probe}: autograd gives \
                     {computed}, finite differences give {estimate}"
                );
            }
        }
        Ok(())
    }

    /// One number that depends on every derivative of that `order`, and the leaves it came from.
    fn summary(&self, order: usize, point: &[Tensor]) -> Result<(Tensor, Vec<Tensor>)> {
        let leaf = |x: &Tensor| {
            if x.dtype().is_float() { x.clone().requires_grad_() } else { Ok(x.clone()) }
        };
        let leaves = point.iter().map(leaf).collect::<Result<Vec<_>>>()?;
        let mut rng = Rng::new(1);
        let mut weigh = |x: &Tensor| {
            x.mul(rng.uniform(x.shape(), -1.0, 1.0, DType::F64)?.to(x.device())?)?.sum(None)
        };
        // With the square, even a linear function's rules are differentiated at the next order.
        let output = (self.function)(&leaves)?;
        let mut summary = weigh(&output)?.add(weigh(&output.mul(&output)?)?)?;
        for _ in 0..order {
            let gradients = grad(&[&summary], &leaves.iter().collect::<Vec<_>>(), None, true)?;
            summary = summary.full_like(0.0)?;
            for gradient in gradients.iter().flatten() {
                summary = summary.add(weigh(gradient)?)?;
            }
        }
        Ok((summary, leaves))
    }
}
