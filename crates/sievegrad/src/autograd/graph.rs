//! The record of how tensors were computed.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::{Contribution, is_grad_enabled};
use crate::tensor::Array;
use crate::{Result, Tensor};

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// A tensor's place in the graph. Nodes never change, so any threads can walk them, repeatedly.
pub(crate) struct Node {
    /// Larger than the id of every node that it was computed from.
    pub(super) id: u64,
    /// Those inputs that require a gradient. A leaf has none.
    pub(super) inputs: SmallVec<[Arc<Node>; 2]>,
    pub(super) role: Role,
}

pub(super) enum Role {
    Leaf {
        /// What `backward` has accumulated.
        grad: Mutex<Option<Contribution>>,
        /// Whether a gradient that reaches only some rows is kept as those rows.
        by_rows: bool,
    },
    /// A rule for each input.
    Each(SmallVec<[Box<Rule>; 2]>),
    Joint(Box<JointRule>),
}

/// Turns the gradient of an op's output into the gradient of one of its inputs.
type Rule = dyn Fn(&Gradient) -> Result<Contribution> + Send + Sync;

/// Gives the gradients of all inputs at once, told which of them are needed. `None` is zero.
pub(crate) type JointRule =
    dyn Fn(&Gradient, &[bool]) -> Result<Vec<Option<Contribution>>> + Send + Sync;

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
    pub(super) fn new(inputs: SmallVec<[Arc<Node>; 2]>, role: Role) -> Arc<Self> {
        Arc::new(Self { id: Self::next_id(), inputs, role })
    }

    /// An id above every node's so far, and below every later one's.
    pub(super) fn next_id() -> u64 {
        NEXT_ID.fetch_add(1, Relaxed)
    }

    pub(super) fn is_leaf(&self) -> bool {
        matches!(self.role, Role::Leaf { .. })
    }

    /// Hands over the inputs. A rule captures only tensors that are inputs, which `inputs` then
    /// keeps alive, so dropping a rule never recurses.
    fn release(&mut self, inputs: &mut SmallVec<[Arc<Node>; 4]>) {
        inputs.extend(self.inputs.drain(..));
        self.role = Role::Each(SmallVec::new());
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
    inputs: SmallVec<[Arc<Node>; 2]>,
    rules: SmallVec<[Box<Rule>; 2]>,
}

impl Recorder {
    pub fn new(output: Array) -> Self {
        Self { output, inputs: SmallVec::new(), rules: SmallVec::new() }
    }

    /// `make_rule` sees the output, and runs only if `input` needs a gradient, so an op saves no
    /// operand that its backward pass will not use.
    pub fn input<R, C: Into<Contribution>>(
        mut self,
        input: &Tensor,
        make_rule: impl FnOnce(&Array) -> R,
    ) -> Self
    where
        R: Fn(&Gradient) -> Result<C> + Send + Sync + 'static,
    {
        if let Some(node) = &input.node
            && self.output.dtype.is_float()
            && is_grad_enabled()
        {
            let rule = make_rule(&self.output);
            self.inputs.push(node.clone());
            self.rules.push(Box::new(move |gradient| rule(gradient).map(Into::into)));
        }
        self
    }

    pub fn finish(self) -> Tensor {
        let Self { output, inputs, rules } = self;
        Tensor {
            array: output,
            node: (!inputs.is_empty()).then(|| Node::new(inputs, Role::Each(rules))),
        }
    }
}

/// Puts a result on the graph, given one rule for all of its `inputs`.
pub(crate) fn record_jointly(
    output: Array,
    inputs: SmallVec<[Arc<Node>; 2]>,
    rule: Box<JointRule>,
) -> Tensor {
    let is_recorded = !inputs.is_empty() && output.dtype.is_float() && is_grad_enabled();
    Tensor { array: output, node: is_recorded.then(|| Node::new(inputs, Role::Joint(rule))) }
}
