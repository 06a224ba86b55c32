//! Derivatives of functions, all by way of [`grad`]. Forward mode needs no rules of its own: the
//! reverse pass is linear in its seed, so differentiating it in that gives the tangent.
//!
//! The results can be differentiated in turn whenever the inputs require gradients.

use super::mode::with_recording;
use super::{Differentiable, grad, is_grad_enabled};
use crate::error::ensure;
use crate::{Result, Tensor, stack};

/// A function's output, recorded from its inputs whether or not they required gradients.
struct Trace<I, O> {
    inputs: Vec<I>,
    output: O,
    /// Whether the caller's own graph lies behind it.
    keeps_graph: bool,
}

impl<I: Differentiable, O: Differentiable> Trace<I, O> {
    fn new(function: impl FnOnce(&[I]) -> Result<O>, inputs: &[I]) -> Result<Self> {
        let was_recording = is_grad_enabled();
        with_recording(true, || {
            let floor = super::Node::next_id();
            // Each gets a node of its own, so one that is passed twice, or captured, is told apart.
            let own = |input: &I| input.with_values(&input.values().alias().requires_grad_()?);
            let inputs = inputs.iter().map(own).collect::<Result<Vec<_>>>()?;
            let output = function(&inputs)?;
            let behind = super::reverse::newest_first(output.values().node.iter(), floor);
            let keeps_graph =
                was_recording && behind.last().is_some_and(|oldest| oldest.id < floor);
            Ok(Self { inputs, output, keeps_graph })
        })
    }

    fn input_values(&self) -> Vec<&Tensor> {
        self.inputs.iter().map(Differentiable::values).collect()
    }

    /// The values of each input's gradient.
    fn pull(&self, seed: Option<&Tensor>, create_graph: bool) -> Result<Vec<Tensor>> {
        let seeds = seed.map(|seed| [seed]);
        gradients(
            &[self.output.values()],
            &self.input_values(),
            seeds.as_ref().map(|all| &all[..]),
            create_graph,
        )
    }

    /// The gradients for `wanted` of the inputs' own gradients, weighted by `tangents`.
    fn push(
        &self,
        gradients_of_inputs: &[Tensor],
        tangents: &[I],
        wanted: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        let (given, due) = (tangents.len(), self.inputs.len());
        ensure!(given == due, Invalid, "{given} tangents were given for {due} inputs");
        let tangents = self
            .inputs
            .iter()
            .zip(tangents)
            .map(|(input, tangent)| input.values_of_gradient(tangent));
        let tangents = tangents.collect::<Result<Vec<_>>>()?;
        let create_graph =
            self.keeps_graph || is_grad_enabled() && tangents.iter().any(Tensor::requires_grad);
        let (outputs, seeds): (Vec<_>, Vec<_>) = gradients_of_inputs.iter().zip(&tangents).unzip();
        gradients(&outputs, wanted, Some(&seeds), create_graph)
    }

    fn like_inputs(&self, values: &[Tensor]) -> Result<Vec<I>> {
        self.inputs.iter().zip(values).map(|(input, values)| input.with_values(values)).collect()
    }

    fn result(&self) -> Result<O> {
        if self.keeps_graph {
            Ok(self.output.clone())
        } else {
            self.output.with_values(&self.output.values().detach())
        }
    }

    /// The derivative of `values` for each input, of shape `values.shape() + input.shape()`.
    fn jacobians(&self, values: &Tensor) -> Result<Vec<Tensor>> {
        let inputs = self.input_values();
        let shapes: Vec<_> =
            inputs.iter().map(|input| [values.shape(), input.shape()].concat()).collect();
        for (shape, input) in shapes.iter().zip(&inputs) {
            sievegrad_cpu::zeroed_vec::<u8>(
                crate::tensor::shape::element_count(shape)?.saturating_mul(input.dtype().size()),
            )?;
        }
        let mut rows = vec![Vec::new(); inputs.len()];
        for element in 0..values.size() {
            let seed = Tensor::from_fn(values.shape(), |at| at == element)?.to(values.device())?;
            let found = gradients(&[values], &inputs, Some(&[&seed]), self.keeps_graph)?;
            rows.iter_mut().zip(found).for_each(|(rows, row)| rows.push(row));
        }
        let join =
            |((rows, shape), input): ((Vec<Tensor>, Vec<usize>), &Tensor)| match rows.is_empty() {
                true => Tensor::zeros(shape, input.dtype())?.to(input.device()),
                false => stack(&rows, 0)?.reshape(shape),
            };
        rows.into_iter().zip(shapes).zip(inputs).map(join).collect()
    }
}

/// [`grad`], with zeros for what the outputs do not depend on.
fn gradients(
    outputs: &[&Tensor],
    inputs: &[&Tensor],
    seeds: Option<&[&Tensor]>,
    create_graph: bool,
) -> Result<Vec<Tensor>> {
    let found = grad(outputs, inputs, seeds, create_graph)?;
    found
        .into_iter()
        .zip(inputs)
        .map(|(found, input)| found.map_or_else(|| input.full_like(0.0), Ok))
        .collect()
}

/// `function(inputs)`, and each input's gradient when the output's is `cotangent`, which may be
/// left out for one element.
pub fn vjp<I: Differentiable, O: Differentiable>(
    function: impl FnOnce(&[I]) -> Result<O>,
    inputs: &[I],
    cotangent: Option<&O>,
) -> Result<(O, Vec<I>)> {
    let trace = Trace::new(function, inputs)?;
    let seed = cotangent.map(|given| trace.output.values_of_gradient(given)).transpose()?;
    let create_graph =
        trace.keeps_graph || seed.as_ref().is_some_and(Tensor::requires_grad) && is_grad_enabled();
    Ok((trace.result()?, trace.like_inputs(&trace.pull(seed.as_ref(), create_graph)?)?))
}

/// `function(inputs)`, and how fast it changes as the inputs move along `tangents`.
///
/// ```
/// use sievegrad::{Tensor, jvp};
///
/// let (x, direction) = (Tensor::new(&[1.0, 2.0], [2])?, Tensor::new(&[1.0, 0.5], [2])?);
/// let (_, change) = jvp(|x| x[0].pow(3), &[x], &[direction])?;
/// assert_eq!(change.to_vec::<f64>()?, [3.0, 6.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub fn jvp<I: Differentiable, O: Differentiable>(
    function: impl FnOnce(&[I]) -> Result<O>,
    inputs: &[I],
    tangents: &[I],
) -> Result<(O, O)> {
    let trace = Trace::new(function, inputs)?;
    let seed = trace.output.values().full_like(0.0)?.requires_grad_()?;
    let change = trace.push(&trace.pull(Some(&seed), true)?, tangents, &[&seed])?;
    Ok((trace.result()?, trace.output.with_values(&change[0])?))
}

/// `function(inputs)`, which is one element, and its Hessian times `vectors`.
pub fn hvp<I: Differentiable, O: Differentiable>(
    function: impl FnOnce(&[I]) -> Result<O>,
    inputs: &[I],
    vectors: &[I],
) -> Result<(O, Vec<I>)> {
    let trace = Trace::new(function, inputs)?;
    let products = trace.push(&trace.pull(None, true)?, vectors, &trace.input_values())?;
    Ok((trace.result()?, trace.like_inputs(&products)?))
}

/// For each input, a dense tensor with the output's axes and then the input's. A sparse tensor
/// counts as its values. It takes a backward pass per element of the output.
pub fn jacobian<I: Differentiable, O: Differentiable>(
    function: impl FnOnce(&[I]) -> Result<O>,
    inputs: &[I],
) -> Result<Vec<Tensor>> {
    let trace = Trace::new(function, inputs)?;
    trace.jacobians(trace.output.values())
}

/// For each pair of inputs, the second derivatives of a one-element function, laid out as by
/// [`jacobian`].
pub fn hessian<I: Differentiable, O: Differentiable>(
    function: impl FnOnce(&[I]) -> Result<O>,
    inputs: &[I],
) -> Result<Vec<Vec<Tensor>>> {
    let trace = Trace::new(function, inputs)?;
    let size = trace.output.values().size();
    ensure!(size == 1, Shape, "hessian: the function gives {size} elements, not one");
    trace.pull(None, true)?.iter().map(|slope| trace.jacobians(slope)).collect()
}

/// The derivative of `function` at `x` along each of `directions` in turn. With `weights`, it is the
/// gradient of that, so weighted. The gradients of these are of the same kind, so they are all that
/// another library's autograd needs. The result is off the graph.
pub fn derivative(
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
    x: &Tensor,
    weights: Option<&Tensor>,
    directions: &[Tensor],
) -> Result<Tensor> {
    if weights.is_none() && directions.is_empty() {
        return function(&x.detach());
    }
    with_recording(true, || {
        let x = x.detach().requires_grad_()?;
        let mut output = function(&x)?;
        let stand_in = output.full_like(1.0)?.requires_grad_()?;
        let mut seed = weights.unwrap_or(&stand_in);
        for direction in directions {
            output = gradients(&[&output], &[&x], Some(&[seed]), true)?.remove(0);
            seed = direction;
        }
        let wanted = if weights.is_some() { &x } else { &stand_in };
        Ok(gradients(&[&output], &[wanted], Some(&[seed]), false)?.remove(0))
    })
}
