//! Trading time for memory: a function's inner results are dropped, and computed again when its
//! gradient is needed (Chen et al., "Training Deep Nets with Sublinear Memory Cost", 2016).

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::record_jointly;
use super::mode::with_recording;
use super::replay::with_tape;
use super::reverse::{newest_first, propagate};
use super::{Differentiable, Gradient, Node, is_grad_enabled};
use crate::error::ensure;
use crate::{Result, Tensor};

/// `function(inputs)`, keeping none of its inner results for the backward pass.
///
/// Gradients reach whatever it captures too, such as a layer's parameters. It runs again once for
/// each output that has a gradient. Dropout masks and draws from an [`Rng`](crate::Rng) repeat by
/// themselves; if its result differs for any other reason, or it reaches other tensors than it did,
/// the backward pass fails.
///
/// ```
/// use sievegrad::{Tensor, checkpoint};
///
/// let x = Tensor::new(&[0.5, 2.0], [2])?.requires_grad_()?;
/// let y = checkpoint(|x: &[Tensor]| Ok(vec![x[0].exp()?.log()?]), &[x.clone()])?;
/// y[0].sum(None)?.backward()?;
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [1.0, 1.0]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub fn checkpoint<I, O, F>(function: F, inputs: &[I]) -> Result<Vec<O>>
where
    I: Clone + Send + Sync + 'static,
    O: Differentiable,
    F: Fn(&[I]) -> Result<Vec<O>> + Send + Sync + 'static,
{
    if !is_grad_enabled() {
        return function(inputs);
    }
    let floor = Node::next_id();
    let (outputs, tape) = with_tape(None, || function(inputs));
    let inputs = inputs.to_vec();
    let again = Arc::new(move || {
        with_recording(true, || with_tape(Some(tape.clone()), || function(&inputs)).0)
    });

    let forget_inside = |(number, output): (usize, &O)| {
        let values = output.values();
        let is_outside = move |node: &&Arc<Node>| node.id < floor || node.is_leaf();
        let sources: SmallVec<_> = newest_first(values.node.iter(), floor)
            .into_iter()
            .filter(is_outside)
            .cloned()
            .collect();
        let (again, expected) = (again.clone(), fingerprint(values)?);
        let ids: Vec<u64> = sources.iter().map(|source: &Arc<Node>| source.id).collect();
        let rule = move |g: &Gradient, needed: &[bool]| {
            let rerun = Node::next_id();
            let output = again()?.get(number).map(|output| output.values().clone());
            let is_alike = |output: &Tensor| output.shape() == g.shape() && output.requires_grad();
            let output = output.filter(is_alike);
            ensure!(
                output.as_ref().map(fingerprint).transpose()? == Some(expected),
                Invalid,
                "checkpoint: the function gave another result when run again; its parameters must \
                 not change before the backward pass, and its randomness must come from an Rng"
            );
            // Ids fall, as `newest_first` lists them.
            let source = |node: &Node| ids.binary_search_by(|id| node.id.cmp(id)).ok();
            let root = output.as_ref().and_then(|output| output.node.as_ref());
            let is_stranger =
                |node: &&Arc<Node>| node.id < rerun && is_outside(node) && source(node).is_none();
            ensure!(
                !newest_first(root.into_iter(), floor).iter().any(is_stranger),
                Invalid,
                "checkpoint: the function used other tensors when run again; pass those that are \
                 replaced before the backward pass, as in a loop, as its arguments"
            );
            let is_needed = |node: &Node| source(node).is_some_and(|at| needed[at]);
            let found = propagate(vec![(root, Tensor::clone(g))], floor, is_needed)?;
            let mut found: HashMap<_, _> =
                found.into_iter().map(|(node, part)| (node.id, part)).collect();
            Ok(ids.iter().map(|id| found.remove(id)).collect())
        };
        output.with_values(&record_jointly(values.array.clone(), sources, Box::new(rule)))
    };
    outputs?.iter().enumerate().map(forget_inside).collect()
}

/// Kernels repeat to the bit, so a function that has not changed gives this again.
fn fingerprint(values: &Tensor) -> Result<u32> {
    values.array.backend()?.checksum(&values.array)
}
