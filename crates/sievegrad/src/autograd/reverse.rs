//! The backward pass.

use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::Role;
use super::mode::with_recording;
use super::sum::Sum;
use super::{Contribution, Differentiable, Gradient, Node};
use crate::error::ensure;
use crate::{Result, Tensor};

/// The gradient of `outputs` with respect to each of `inputs`, in that input's format, or `None`
/// for one that they do not depend on. No `.grad()` changes.
///
/// `grad_outputs` weights the outputs, and may be left out if each is a single element. With
/// `create_graph` the results can be differentiated in turn. Use [`AnyTensor`](crate::AnyTensor)
/// for a list that mixes dense and sparse.
///
/// ```
/// use sievegrad::{Tensor, grad};
///
/// let x = Tensor::scalar(2.0)?.requires_grad_()?;
/// let slope = grad(&[&x.pow(3)?], &[&x], None, true)?.remove(0).unwrap();
/// let curvature = grad(&[&slope], &[&x], None, false)?.remove(0).unwrap();
/// assert_eq!((slope.item::<f64>()?, curvature.item::<f64>()?), (12.0, 12.0));
/// # Ok::<(), sievegrad::Error>(())
/// ```
pub fn grad<O: Differentiable, I: Differentiable>(
    outputs: &[&O],
    inputs: &[&I],
    grad_outputs: Option<&[&O]>,
    create_graph: bool,
) -> Result<Vec<Option<I>>> {
    let given = grad_outputs.map_or(outputs.len(), <[_]>::len);
    ensure!(
        given == outputs.len(),
        Invalid,
        "grad: {given} gradients for {} outputs",
        outputs.len()
    );
    let ids: Vec<_> = inputs.iter().map(|input| Some(input.values().node.as_ref()?.id)).collect();
    let mut found: HashMap<u64, Option<Tensor>> =
        ids.iter().flatten().map(|&id| (id, None)).collect();
    with_recording(create_graph, || {
        let seeds = outputs
            .iter()
            .enumerate()
            .map(|(n, output)| seed(*output, grad_outputs.map(|all| all[n])));
        let seeds = seeds.collect::<Result<Vec<_>>>()?;
        let earliest = found.keys().min().map_or(u64::MAX, |&id| id);
        for (node, gradient) in propagate(seeds, earliest, |node| found.contains_key(&node.id))? {
            let gradient = gradient.whole()?;
            found.insert(node.id, Some(if create_graph { gradient } else { gradient.detach() }));
        }
        let gradients = ids.iter().map(|id| found[id.as_ref()?].as_ref());
        inputs
            .iter()
            .zip(gradients)
            .map(|(input, values)| values.map(|v| input.with_values(v)).transpose())
            .collect()
    })
}

impl Tensor {
    /// Adds the gradient of this single element to the `.grad()` of every leaf behind it.
    ///
    /// The graph is kept, so this may be called again, and from several threads.
    pub fn backward(&self) -> Result<()> {
        self.backward_from(None)
    }

    /// [`backward`](Self::backward) from a tensor of any shape, given its `gradient`.
    pub fn backward_with(&self, gradient: &Tensor) -> Result<()> {
        self.backward_from(Some(gradient))
    }

    fn backward_from(&self, gradient: Option<&Tensor>) -> Result<()> {
        ensure!(
            self.requires_grad(),
            Invalid,
            "backward: nothing behind this tensor requires gradients"
        );
        with_recording(false, || {
            let leaves = propagate(vec![seed(self, gradient)?], 0, Node::is_leaf)?;
            leaves.into_iter().try_for_each(|(leaf, gradient)| leaf.accumulate(gradient))
        })
    }
}

type Seed<'a> = (Option<&'a Arc<Node>>, Tensor);

fn seed<'a, O: Differentiable>(output: &'a O, gradient: Option<&O>) -> Result<Seed<'a>> {
    let values = output.values();
    let gradient = match gradient {
        Some(gradient) => output.values_of_gradient(gradient)?,
        None => {
            let size = values.size();
            ensure!(
                size == 1,
                Shape,
                "an output of {size} elements needs its gradient given; or sum it first"
            );
            values.full_like(1.0)?
        }
    };
    Ok((values.node.as_ref(), gradient))
}

/// What `node` was computed from, unless it is older than `floor`, where walks stop.
fn inputs_of(node: &Node, floor: u64) -> &[Arc<Node>] {
    if node.id >= floor { &node.inputs } else { &[] }
}

/// The gradient of every `wanted` node that the seeds reach. Nothing passes through a node whose
/// id is below `floor`.
pub(super) fn propagate<'a>(
    seeds: Vec<Seed<'a>>,
    floor: u64,
    wanted: impl Fn(&Node) -> bool,
) -> Result<Vec<(&'a Node, Contribution)>> {
    let nodes = newest_first(seeds.iter().filter_map(|seed| seed.0), floor);
    let place = |node: &Node| nodes.partition_point(|newer| newer.id > node.id);

    // Rules that lead to nothing wanted never run: a constant adjacency costs no SDDMM.
    let mut useful = vec![false; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        useful[at] =
            wanted(node) || inputs_of(node, floor).iter().any(|input| useful[place(input)]);
    }

    let mut pending: Vec<_> = nodes.iter().map(|node| Sum::new(node.keeps_rows())).collect();
    for (node, gradient) in seeds {
        if let Some(at) = node.map(|node| place(node)).filter(|&at| useful[at]) {
            pending[at].add(gradient.into())?;
        }
    }

    let mut found = Vec::new();
    for (at, &node) in nodes.iter().enumerate() {
        let Some(mut total) = pending[at].take()? else { continue };
        let places: SmallVec<[usize; 2]> =
            inputs_of(node, floor).iter().map(|input| place(input)).collect();
        let needed: SmallVec<[bool; 2]> = places.iter().map(|&at| useful[at]).collect();
        if needed.contains(&true) {
            let gradient = Gradient { tensor: total.whole()?, node };
            let mut joint = match &node.role {
                Role::Joint(rule) => rule(&gradient, &needed)?,
                _ => Vec::new(),
            };
            for input in (0..places.len()).filter(|&input| needed[input]) {
                let part = match &node.role {
                    Role::Each(rules) => Some(rules[input](&gradient)?),
                    _ => joint[input].take(),
                };
                part.map_or(Ok(()), |part| pending[places[input]].add(part))?;
            }
            total = gradient.tensor.into();
        }
        if wanted(node) {
            found.push((&**node, total));
        }
    }
    Ok(found)
}

/// Everything behind `roots`, once each. Falling ids put every node before its inputs.
pub(super) fn newest_first<'a>(
    roots: impl Iterator<Item = &'a Arc<Node>>,
    floor: u64,
) -> Vec<&'a Arc<Node>> {
    let mut met: Vec<&Arc<Node>> = roots.collect();
    let mut frontier: BinaryHeap<_> =
        met.iter().enumerate().map(|(at, node)| (node.id, at)).collect();
    let mut nodes: Vec<&Arc<Node>> = Vec::new();
    while let Some((id, at)) = frontier.pop() {
        if nodes.last().is_none_or(|last| last.id != id) {
            let node = met[at];
            nodes.push(node);
            for input in inputs_of(node, floor) {
                frontier.push((input.id, met.len()));
                met.push(input);
            }
        }
    }
    nodes
}
