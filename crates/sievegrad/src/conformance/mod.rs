//! One table of operations that every back end is held to. The tests run it against the dense
//! answer and finite differences, and `sievegrad check` runs it on a device against
//! [`Device::Reference`].

mod dense;
mod linalg;
mod patterns;
mod sparse;

use std::fmt;

pub use patterns::{FORMATS, in_format};
pub use sparse::cases_on;

use crate::{
    AnyTensor, DType, Device, Differentiable, Error, Pattern, Result, Rng, SparseTensor, Tensor,
    grad,
};

type Function = dyn Fn(&[AnyTensor]) -> Result<AnyTensor> + Send + Sync;

/// Takes the inputs written out, and which elements of the first are stored.
type Twin = dyn Fn(&[Tensor], &Tensor) -> Result<Tensor> + Send + Sync;

#[derive(Debug)]
enum Input {
    Dense(Vec<usize>),
    Sparse(Pattern),
}

/// An operation on inputs of given shapes and patterns.
pub struct Case {
    /// The operation's name. Many cases share it.
    pub op: &'static str,
    /// Whether integer inputs give exact results.
    pub takes_integers: bool,
    /// Whether a GPU should have it.
    pub runs_on_gpus: bool,
    inputs: Vec<Input>,
    function: Box<Function>,
    /// Without one, the function itself takes dense inputs.
    twin: Option<Box<Twin>>,
}

/// How a device did on a [`Case`].
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    /// The result and its gradients match the reference, and repeat to the bit.
    Passed {
        /// The largest difference, as a share of the largest element or of 1.
        error: f64,
    },
    /// The device lacks the operation, or a dtype that the case needs.
    Unsupported,
    /// What went wrong.
    Failed(String),
}

/// Every operation, on ordinary and awkward shapes.
pub fn cases() -> Result<Vec<Case>> {
    let mut cases = dense::cases()?;
    cases.extend(sparse::cases()?);
    cases.extend(linalg::dense_cases());
    Ok(cases)
}

impl Case {
    fn of(
        op: &'static str,
        inputs: Vec<Input>,
        function: impl Fn(&[AnyTensor]) -> Result<AnyTensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            op,
            takes_integers: false,
            runs_on_gpus: true,
            inputs,
            function: Box::new(function),
            twin: None,
        }
    }

    fn new(
        op: &'static str,
        shapes: &[&[usize]],
        function: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let inputs = shapes.iter().map(|shape| Input::Dense(shape.to_vec())).collect();
        Self::of(op, inputs, move |x| function(&written_out(x)?).map(AnyTensor::from))
    }

    fn on_integers_too(self) -> Self {
        Self { takes_integers: true, ..self }
    }

    fn floats_only(&mut self) {
        self.takes_integers = false;
    }

    /// The pattern of the first input, if that is sparse.
    pub fn pattern(&self) -> Option<&Pattern> {
        if let Input::Sparse(pattern) = &self.inputs[0] { Some(pattern) } else { None }
    }

    /// The dtypes that it is checked in.
    pub fn dtypes(&self) -> impl Iterator<Item = DType> {
        DType::ALL
            .into_iter()
            .filter(|dtype| dtype.is_float() || dtype.is_integer() && self.takes_integers)
    }

    /// Applies the operation.
    pub fn apply(&self, inputs: &[AnyTensor]) -> Result<AnyTensor> {
        (self.function)(inputs)
    }

    /// What dense operations alone make of the same inputs.
    pub fn dense_answer(&self, inputs: &[AnyTensor]) -> Result<Tensor> {
        let dense = written_out(inputs)?;
        match &self.twin {
            Some(twin) => twin(
                &dense,
                &inputs[0]
                    .map_values(|values| values.full_like(1.0)?.to_dtype(DType::Bool))?
                    .to_dense()?,
            ),
            None => {
                self.apply(&dense.into_iter().map(AnyTensor::from).collect::<Vec<_>>())?.to_dense()
            }
        }
    }

    /// Seeded inputs of both signs. Floats keep away from 0, where some operations have kinks.
    pub fn inputs(&self, dtype: DType) -> Result<Vec<AnyTensor>> {
        let (mut rng, scale) = (Rng::new(7), if dtype.is_float() { 1.0 } else { 9.0 });
        let mut element =
            |_| scale * (0.1 + rng.fraction()) * if rng.below(2) == 0 { 1.0 } else { -1.0 };
        let draw = |input: &Input| match input {
            Input::Dense(shape) => {
                Ok(Tensor::from_fn(shape, &mut element)?.to_dtype(dtype)?.into())
            }
            Input::Sparse(pattern) => Ok(SparseTensor::new(
                pattern,
                &Tensor::from_fn([pattern.nnz()], &mut element)?.to_dtype(dtype)?,
            )?
            .into()),
        };
        self.inputs.iter().map(draw).collect()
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
                DType::BF16 => 5e-2,
                DType::F16 => 1e-2,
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
            Err(Error::Device(_)) if !self.runs_on_gpus && device.is_gpu() => Outcome::Unsupported,
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// The output, its gradients, and the gradients of the first of those.
    fn results(&self, device: Device, dtype: DType) -> Result<Vec<Vec<f64>>> {
        let leaf =
            |x: &Tensor| if dtype.is_float() { x.clone().requires_grad_() } else { Ok(x.clone()) };
        let place = |input: &AnyTensor| input.to(device)?.map_values(leaf);
        let inputs = self.inputs(dtype)?.iter().map(place).collect::<Result<Vec<_>>>()?;
        let inputs_by_reference: Vec<_> = inputs.iter().map(AnyTensor::values).collect();
        let mut results = vec![self.apply(&inputs)?.values().clone()];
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

fn written_out(inputs: &[AnyTensor]) -> Result<Vec<Tensor>> {
    inputs.iter().map(AnyTensor::to_dense).collect()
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
        write!(f, "{} on {:?}", self.op, self.inputs)
    }
}
