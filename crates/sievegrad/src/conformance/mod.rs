//! One table of operations that every back end is held to. The tests run it against finite
//! differences, and `sievegrad check` runs it on a device against [`Device::Reference`].

mod dense;
mod sparse;

use std::fmt;

use crate::{DType, Device, Error, Result, Rng, Tensor, grad};

type Function = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;

/// An operation on inputs of given shapes.
pub struct Case {
    /// The operation's name. Many cases share it.
    pub op: &'static str,
    /// What is particular about this case.
    pub detail: String,
    /// Whether integer inputs give exact results.
    pub takes_integers: bool,
    shapes: Vec<Vec<usize>>,
    function: Box<Function>,
}

/// How a device did on a [`Case`].
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// The result and its gradients match the reference, and repeat to the bit.
    Passed {
        /// The largest difference, as a share of the largest element or of 1.
        error: f64,
    },
    /// The device refuses the operation.
    Unsupported,
    /// What went wrong.
    Failed(String),
}

/// Every operation, on ordinary and awkward shapes.
pub fn cases() -> Result<Vec<Case>> {
    let mut cases = dense::cases()?;
    cases.extend(sparse::cases()?);
    Ok(cases)
}

impl Case {
    fn new(
        op: &'static str,
        shapes: &[&[usize]],
        function: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let (detail, shapes) =
            (format!("{shapes:?}"), shapes.iter().map(|shape| shape.to_vec()).collect());
        Self { op, detail, takes_integers: false, shapes, function: Box::new(function) }
    }

    fn on_integers_too(self) -> Self {
        Self { takes_integers: true, ..self }
    }

    fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self { detail: format!("{detail}, {}", self.detail), ..self }
    }

    /// Applies the operation.
    pub fn apply(&self, inputs: &[Tensor]) -> Result<Tensor> {
        (self.function)(inputs)
    }

    /// Seeded inputs of both signs. Floats keep away from 0, where some operations have kinks.
    pub fn inputs(&self, dtype: DType) -> Result<Vec<Tensor>> {
        let mut rng = Rng::new(7);
        let scale = if dtype.is_float() { 1.0 } else { 9.0 };
        let mut element =
            || scale * (0.1 + rng.fraction()) * if rng.below(2) == 0 { 1.0 } else { -1.0 };
        self.shapes
            .iter()
            .map(|shape| Tensor::from_fn(shape, |_| element())?.to_dtype(dtype))
            .collect()
    }

    /// Compares `device` with the reference, on the result and two orders of its gradients.
    pub fn check(&self, device: Device, dtype: DType) -> Outcome {
        let compare = || {
            let results = self.results(device, dtype)?;
            let (again, expected) =
                (self.results(device, dtype)?, self.results(Device::Reference, dtype)?);
            if results != again {
                return Ok(Outcome::Failed("a second call gives other bits, or NaN".into()));
            }
            let error = results
                .iter()
                .zip(&expected)
                .map(|(got, want)| difference(got, want))
                .fold(0.0, f64::max);
            let tolerance = match dtype {
                DType::F32 => 1e-4,
                DType::F64 => 1e-12,
                _ => 0.0,
            };
            Ok(match error <= tolerance && results.len() == expected.len() {
                true => Outcome::Passed { error },
                false => Outcome::Failed(format!("differs from the reference by {error:.1e}")),
            })
        };
        match compare() {
            Ok(outcome) => outcome,
            Err(Error::Unsupported { .. }) => Outcome::Unsupported,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// The output, its gradients, and the gradients of the first of those.
    fn results(&self, device: Device, dtype: DType) -> Result<Vec<Vec<f64>>> {
        let place = |x: Tensor| {
            if dtype.is_float() { x.to(device)?.requires_grad_() } else { x.to(device) }
        };
        let inputs = self.inputs(dtype)?.into_iter().map(place).collect::<Result<Vec<_>>>()?;
        let inputs_by_reference: Vec<_> = inputs.iter().collect();
        let mut results = vec![self.apply(&inputs)?];
        let (mut rng, mut next) = (Rng::new(11), 0);
        for _ in 0..2 {
            let Some(output) = results.get(next).filter(|output| output.requires_grad()) else {
                break;
            };
            let weights =
                rng.uniform(output.shape(), -1.0, 1.0, output.dtype())?.to(output.device())?;
            let gradients = grad(&[output], &inputs_by_reference, Some(&[&weights]), true)?;
            next = results.len();
            results.extend(gradients.into_iter().flatten());
        }
        results.iter().map(Tensor::to_vec).collect()
    }
}

fn difference(got: &[f64], want: &[f64]) -> f64 {
    if got.len() != want.len() || want.iter().any(|x| !x.is_finite()) {
        return f64::INFINITY;
    }
    let largest = want.iter().fold(1.0, |largest, x| x.abs().max(largest));
    got.iter().zip(want).fold(0.0, |worst, (got, want)| (got - want).abs().max(worst)) / largest
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.op, self.detail)
    }
}
