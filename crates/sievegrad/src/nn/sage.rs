//! GraphSAGE, from Hamilton, Ying and Leskovec, "Inductive Representation Learning on Large
//! Graphs" (NeurIPS 2017).

use super::gcn::on_the_narrower_side;
use super::layer::layer;
use super::linear::by_fan_in;
use super::{Parameter, add_bias};
use crate::error::ensure;
use crate::{Aggregate, DType, Factor, Result, Rng, SparseTensor, Tensor};

/// `aggregate(neighbours of x) @ weight + x @ root_weight + bias`
#[derive(Debug, Clone)]
pub struct SageConv {
    /// `[inputs, outputs]`, for the neighbours.
    pub weight: Parameter,
    /// `[inputs, outputs]`, for the node itself.
    pub root_weight: Parameter,
    /// `[outputs]`
    pub bias: Option<Parameter>,
    /// How the neighbours are combined.
    pub aggregate: Aggregate,
}

layer!(SageConv: weight, root_weight; optional bias);

impl SageConv {
    /// A layer that takes the mean, drawn evenly from `±1 / sqrt(inputs)`.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, rng: &mut Rng) -> Result<Self> {
        let mut draw = |shape: &[usize]| by_fan_in(shape, inputs, dtype, rng);
        Ok(Self {
            weight: draw(&[inputs, outputs])?,
            root_weight: draw(&[inputs, outputs])?,
            bias: Some(draw(&[outputs])?),
            aggregate: Aggregate::Mean,
        })
    }

    /// Node `i` aggregates over row `i` of `adjacency`, each neighbour scaled by its entry.
    ///
    /// `x` has a row per column of `adjacency`, and may be sparse. Where there are fewer rows, as
    /// in a sampled batch, they stand for the first rows of `x`.
    pub fn forward(&self, adjacency: &SparseTensor, x: &impl Factor) -> Result<Tensor> {
        let (weight, spread) =
            (self.weight.get(), |x: &Tensor| adjacency.matmul_reduce(x, self.aggregate));
        let neighbours = match self.aggregate {
            Aggregate::Sum | Aggregate::Mean => on_the_narrower_side(x, &weight, spread)?,
            Aggregate::Max | Aggregate::Min => spread(&x.to_any().to_dense()?)?.matmul(&weight)?,
        };
        let own = targets("SageConv", adjacency, &x.times_dense(&self.root_weight.get())?)?;
        add_bias(neighbours.add(own)?, self.bias.as_ref())
    }
}

/// The rows of `per_column` for the nodes that `adjacency` has rows for, which come first.
pub(super) fn targets(op: &str, adjacency: &SparseTensor, per_column: &Tensor) -> Result<Tensor> {
    let ([rows, cols], given) = (adjacency.pattern().matrix(op)?, per_column.shape());
    ensure!(
        given.len() == 2 && given[0] == cols,
        Shape,
        "{op}: an adjacency matrix of shape [{rows}, {cols}] needs a row of features per column"
    );
    ensure!(
        rows <= cols,
        Shape,
        "{op}: an adjacency matrix of shape [{rows}, {cols}] has rows for nodes with no features"
    );
    if rows == cols { Ok(per_column.clone()) } else { per_column.narrow(0, 0..rows) }
}
