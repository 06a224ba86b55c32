//! Giving each node of a graph an edge to itself.

use sievegrad_cpu::{List, zeroed_vec};

use crate::error::ensure;
use crate::sparse::{Plan, assemble, for_pair, numbers_where};
use crate::{Format, Pattern, Result, SparseTensor, Tensor};

/// The square matrix with an entry of 1 in each place on its diagonal where none is stored.
pub fn add_self_loops(adjacency: &SparseTensor) -> Result<SparseTensor> {
    let [nodes, cols] = adjacency.pattern().matrix("add_self_loops")?;
    ensure!(nodes == cols, Shape, "self loops: shape {:?} is not square", adjacency.shape());
    let (lists, mut has_loop) = (adjacency.pattern().coordinates()?, zeroed_vec::<bool>(nodes)?);
    lists[0].iter().zip(lists[1]).for_each(|(&row, &col)| has_loop[row as usize] |= row == col);
    let missing = numbers_where(nodes, |node| !has_loop[node])?;
    let ones = Tensor::ones([missing.len()], adjacency.dtype())?.to(adjacency.device())?;
    let loops =
        assemble(adjacency.shape(), vec![List::joined(&[&missing])?, missing], &ones, Format::Coo)?;
    adjacency.add(&loops)?.to_format(Format::of_result([adjacency.format()]))
}

struct WithLoops(Pattern);

impl Plan for WithLoops {
    fn bytes_held(&self) -> usize {
        self.0.held().total()
    }
}

/// The pattern of [`add_self_loops`], kept for as long as that of `adjacency` lives.
pub(super) fn pattern_with_loops(adjacency: &SparseTensor) -> Result<Pattern> {
    let (sorted, _) = adjacency.pattern().row_major()?;
    let plan = for_pair([sorted.identity(); 2], || {
        Ok(WithLoops(add_self_loops(&adjacency.detach())?.pattern().clone()))
    })?;
    Ok(plan.0.clone())
}
