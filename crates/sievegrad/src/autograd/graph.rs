//! The record of how tensors were computed.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::is_grad_enabled;
use crate::tensor::Array;
use crate::{Result, Tensor};

/// A tensor's place in the graph. Nodes never change, so any threads can walk them, repeatedly.
pub(crate) struct Node {
    /// Larger than the id of every node that it was computed from.
    pub(super) id: u64,
    /// One for each input that requires a gradient. A leaf has none.
    pub(super) edges: SmallVec<[Edge; 2]>,
    /// What `backward` has accumulated for a leaf.
    pub(super) grad: Mutex<Option<Tensor>>,
}

pub(super) struct Edge {
    pub input: Arc<Node>,
    pub rule: Box<Rule>,
}

/// Turns the gradient of an op's output into the gradient of one of its inputs.
type Rule = dyn Fn(&Gradient) -> Result<Tensor> + Send + Sync;

/// The gradient of an op's output, as its rules receive it.
pub(crate) struct Gradient<'a> {
    pub(super) tensor: Tensor,
    pub(super) node: &'a Arc<Node>,
}

impl Gradient<'_> {
    /// The op's output, back on the graph. A rule saves it as an array, or it would own itself.
    pub fn output(&self, saved: &Array) -> Tensor {
        Tensor { array: saved.clone(), node: Some(self.node.clone()) }
    }
}

impl Deref for Gradient<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl Node {
    pub(super) fn new(edges: SmallVec<[Edge; 2]>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), edges, grad: Mutex::new(None) })
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.edges.is_empty()
    }

    /// Drops the rules and hands over the inputs. A rule captures only tensors that have an edge,
    /// which `inputs` then keeps alive, so dropping a rule never recurses.
    fn release(&mut self, inputs: &mut SmallVec<[Arc<Node>; 4]>) {
        inputs.extend(self.edges.drain(..).map(|edge| edge.input));
    }
}

/// A loop, because a long chain would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending = SmallVec::new();
        self.release(&mut pending);
        while let Some(node) = pending.pop() {
            if let Some(mut last_owner) = Arc::into_inner(node) {
                last_owner.release(&mut pending);
            }
        }
    }
}

/// Puts an op's result on the graph, given a rule for each of its inputs.
pub(crate) struct Recorder {
    output: Array,
    edges: SmallVec<[Edge; 2]>,
}

impl Recorder {
    pub fn new(output: Array) -> Self {
        Self { output, edges: SmallVec::new() }
    }

    /// `make_rule` sees the output, and runs only if `input` needs a gradient, so an op saves no
    /// operand that its backward pass will not use.
    pub fn input<R>(mut self, input: &Tensor, make_rule: impl FnOnce(&Array) -> R) -> Self
    where
        R: Fn(&Gradient) -> Result<Tensor> + Send + Sync + 'static,
    {
        if let Some(node) = &input.node
            && self.output.dtype.is_float()
            && is_grad_enabled()
        {
            self.edges.push(Edge { input: node.clone(), rule: Box::new(make_rule(&self.output)) });
        }
        self
    }

    pub fn finish(self) -> Tensor {
        Tensor { array: self.output, node: (!self.edges.is_empty()).then(|| Node::new(self.edges)) }
    }
}
