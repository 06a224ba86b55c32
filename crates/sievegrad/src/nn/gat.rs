//! Graph attention, from Veličković et al., "Graph Attention Networks" (ICLR 2018).

use super::layer::layer;
use super::loops::pattern_with_loops;
use super::sage::targets;
use super::{Parameter, add_bias, glorot};
use crate::error::ensure;
use crate::{DType, Factor, Result, Rng, SparseTensor, Tensor};

/// Each node takes a weighted mean of its neighbours' `x @ weight`, for each head. The weights are
/// a softmax of `leaky_relu(att_src · neighbour + att_dst · node)`. Memory is O(nnz x heads).
#[derive(Debug, Clone)]
pub struct GatConv {
    /// `[inputs, heads * outputs]`
    pub weight: Parameter,
    /// `[heads, outputs]`
    pub att_src: Parameter,
    /// `[heads, outputs]`
    pub att_dst: Parameter,
    /// As wide as the result.
    pub bias: Option<Parameter>,
    /// The settings.
    pub options: GatOptions,
}

layer!(GatConv: weight, att_src, att_dst; optional bias);

/// The settings of a [`GatConv`]. The defaults are PyTorch Geometric's.
#[derive(Debug, Clone, Copy)]
pub struct GatOptions {
    /// How many heads there are.
    pub heads: usize,
    /// Whether the heads' results go side by side. If not, they are averaged.
    pub concat: bool,
    /// The slope of the scores below zero.
    pub negative_slope: f64,
    /// The rate at which attention weights are dropped in training.
    pub dropout: f64,
    /// The rate at which the features that they weigh are, as in the paper's own code.
    pub message_dropout: f64,
    /// Whether each node attends to itself too.
    pub self_loops: bool,
}

impl Default for GatOptions {
    fn default() -> Self {
        Self {
            heads: 1,
            concat: true,
            negative_slope: 0.2,
            dropout: 0.0,
            message_dropout: 0.0,
            self_loops: true,
        }
    }
}

impl GatConv {
    /// A layer with `outputs` per head, Glorot-uniform weights and a bias of zeros.
    pub fn new(
        inputs: usize,
        outputs: usize,
        options: GatOptions,
        dtype: DType,
        rng: &mut Rng,
    ) -> Result<Self> {
        let GatOptions { heads, dropout, .. } = options;
        ensure!(heads > 0, Invalid, "GatConv: there must be at least one head");
        ensure!(
            (0.0..=1.0).contains(&dropout),
            Invalid,
            "GatConv: dropout {dropout} is not between 0 and 1"
        );
        let all = heads.saturating_mul(outputs);
        Ok(Self {
            weight: glorot([inputs, all], dtype, rng)?,
            att_src: glorot([heads, outputs], dtype, rng)?,
            att_dst: glorot([heads, outputs], dtype, rng)?,
            bias: Some(Parameter::new(&Tensor::zeros(
                [if options.concat { all } else { outputs }],
                dtype,
            )?)?),
            options,
        })
    }

    /// Node `i` attends to the entries in row `i` of `adjacency`, whose values are not used. `x` is
    /// as for [`SageConv`](super::SageConv). Training passes a fresh dropout `seed` on each step.
    pub fn forward(
        &self,
        adjacency: &SparseTensor,
        x: &impl Factor,
        seed: Option<u64>,
    ) -> Result<Tensor> {
        let GatOptions { heads, concat, negative_slope, dropout, message_dropout, self_loops } =
            self.options;
        let (projected, attention) = (
            x.times_dense(&self.weight.get())?,
            [&self.att_dst, &self.att_src].map(Parameter::get),
        );
        let (own, all) = (targets("GatConv", adjacency, &projected)?, projected.shape()[1]);
        let shape = [heads, all / heads.max(1)];
        let fits =
            heads * shape[1] == all && attention.iter().all(|vectors| vectors.shape() == shape);
        ensure!(
            fits,
            Shape,
            "GatConv: {all} outputs in {heads} heads do not fit attention of shape {:?}",
            attention[0].shape()
        );

        let pattern =
            if self_loops { pattern_with_loops(adjacency)? } else { adjacency.pattern().clone() };
        let at_entries = |axis: usize, features: &Tensor| {
            let per_node = features.widened()?.matmul(&head_by_head(&attention[axis])?)?;
            let along = if axis == 0 { [per_node.shape()[0], 1] } else { [1, per_node.shape()[0]] };
            per_node.gather_by(&pattern.positions_in(&along)?)
        };
        let scores =
            at_entries(0, &own)?.add(at_entries(1, &projected)?)?.leaky_relu(negative_slope)?;
        let dropped = |x: Tensor, rate, salt: u64| {
            seed.map_or(Ok(x.clone()), |seed| x.dropout(rate, seed ^ salt))
        };
        let weights = dropped(pattern.softmax(&scores, 1)?, dropout, 0)?;
        let messages = projected.in_shape([projected.shape()[0], heads, shape[1]])?;
        let means = pattern.matmul(&weights, &dropped(messages, message_dropout, u64::MAX)?)?;
        let joined = if concat { means.in_shape([own.shape()[0], all])? } else { means.mean(1)? };
        add_bias(joined.to_dtype(projected.dtype())?, self.bias.as_ref())
    }
}

/// `[heads, width]` as the block-diagonal `[heads * width, heads]` that takes each head's dot product.
fn head_by_head(vectors: &Tensor) -> Result<Tensor> {
    let (heads, width) = (vectors.shape()[0], vectors.shape()[1]);
    let in_block = Tensor::from_fn([heads * width, heads], |at| at / heads / width == at % heads)?
        .to(vectors.device())?;
    in_block.choose(vectors.in_shape([heads * width, 1])?, 0)
}
