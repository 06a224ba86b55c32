//! Operations whose gradient the user supplies.

use super::graph::record_jointly;
use super::mode::watching_for_readings;
use super::{Contribution, Differentiable, Gradient, is_grad_enabled, no_grad};
use crate::error::ensure;
use crate::{AnyTensor, Error, Result, Tensor};

/// An operation with a backward rule of its own. Apply it with [`custom_op`].
pub trait CustomOp: Send + Sync + 'static {
    /// The result. Nothing in here is recorded.
    fn forward(&self, inputs: &[AnyTensor]) -> Result<AnyTensor>;

    /// The gradient of each input, given that of the output. `None` is zero. The gradient of a
    /// sparse input is read at that input's entries.
    ///
    /// If it is written in sievegrad's ops, the operation has derivatives of every order. If it
    /// reads any floats out of a tensor, asking for the second is an error.
    fn backward(
        &self,
        gradient: &AnyTensor,
        inputs: &[AnyTensor],
        output: &AnyTensor,
    ) -> Result<Vec<Option<AnyTensor>>>;
}

/// The result of `op`, on the graph with its rule.
pub fn custom_op(op: impl CustomOp, inputs: &[AnyTensor]) -> Result<AnyTensor> {
    let detached: Vec<_> = inputs.iter().map(AnyTensor::detach).collect();
    let output = no_grad(|| op.forward(&detached))?.detach();
    let nodes = inputs.iter().filter_map(|input| input.values().node.clone()).collect();
    let (inputs, saved) = (inputs.to_vec(), output.clone());
    let rule = move |g: &Gradient, _: &[bool]| {
        // A gradient that is on the graph shows whether the rule keeps it there.
        let seed =
            if is_grad_enabled() { Tensor::clone(g).requires_grad_()? } else { Tensor::clone(g) };
        let output = saved.with_values(&g.output(&saved.values().array))?;
        let gradient = saved.with_values(&seed)?;
        let (gradients, read_floats) =
            watching_for_readings(|| op.backward(&gradient, &inputs, &output));
        let gradients = gradients?;
        let (given, due) = (gradients.len(), inputs.len());
        ensure!(
            given == due,
            Invalid,
            "a custom op's backward gave {given} gradients for {due} inputs"
        );
        let aligned = |(input, gradient): (&AnyTensor, Option<AnyTensor>)| {
            let Some(gradient) = gradient else { return Ok(None) };
            let values = input.values_of_gradient(&gradient)?;
            let left_the_graph = is_grad_enabled() && (read_floats || !values.requires_grad());
            Ok(Some(Contribution::Whole(if left_the_graph {
                dead_end(&values, &seed, output.values())
            } else {
                values
            })))
        };
        inputs
            .iter()
            .zip(gradients)
            .filter(|(input, _)| input.values().requires_grad())
            .map(aligned)
            .collect()
    };
    output.with_values(&record_jointly(output.values().array.clone(), nodes, Box::new(rule)))
}

/// `values`, as a result of the other two that cannot be differentiated.
fn dead_end(values: &Tensor, seed: &Tensor, output: &Tensor) -> Tensor {
    let refuse = |_: &Gradient, _: &[bool]| {
        let problem = "a custom op's backward is not written in sievegrad's ops, so it has no second or forward derivative";
        Err(Error::Invalid(problem.into()))
    };
    record_jointly(
        values.array.clone(),
        seed.node.iter().chain(&output.node).cloned().collect(),
        Box::new(refuse),
    )
}

/// An elementwise `function` of `x`, whose slope at each element is `derivative(x)`.
///
/// ```
/// use sievegrad::{Tensor, activation};
///
/// let x = Tensor::scalar(0.0)?.requires_grad_()?;
/// let softplus = activation(&x, |x| x.exp()?.log1p(), Tensor::sigmoid)?;
/// softplus.backward()?;
/// assert_eq!(x.grad().unwrap().item::<f64>()?, 0.5);
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub fn activation<F, D>(x: &Tensor, function: F, derivative: D) -> Result<Tensor>
where
    F: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    D: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
{
    struct Activation<F, D>(F, D);

    impl<F, D> CustomOp for Activation<F, D>
    where
        F: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
        D: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    {
        fn forward(&self, inputs: &[AnyTensor]) -> Result<AnyTensor> {
            inputs[0].map_values(&self.0)
        }

        fn backward(
            &self,
            gradient: &AnyTensor,
            inputs: &[AnyTensor],
            _output: &AnyTensor,
        ) -> Result<Vec<Option<AnyTensor>>> {
            Ok(vec![Some(gradient.values().mul(self.1(inputs[0].values())?)?.into())])
        }
    }

    custom_op(Activation(function, derivative), &[x.clone().into()])?.to_dense()
}
