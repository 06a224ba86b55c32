//! The two-layer networks of the GCN and GAT papers, on sievegrad's public API.

use clap::ValueEnum;
use sievegrad::io::GraphDataset;
use sievegrad::nn::{GatConv, GatOptions, GcnConv, Layer, gcn_normalize, normalize_rows};
use sievegrad::optim::{Adam, Optimizer};
use sievegrad::{AnyTensor, DType, Device, Differentiable, Result, Rng, SparseTensor, Tensor};
use sievegrad::{cross_entropy, no_grad};

const WEIGHT_DECAY: f64 = 5e-4;
const GCN_DROPOUT: f64 = 0.5;
const GAT_DROPOUT: f64 = 0.6;
const GAT_HEADS: usize = 8;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    /// Two graph convolutions (Kipf and Welling)
    Gcn,
    /// Two layers of graph attention (Veličković et al.)
    Gat,
}

impl Kind {
    pub fn epochs(self) -> usize {
        match self {
            Kind::Gcn => 200,
            Kind::Gat => 1000,
        }
    }

    /// Training stops after this many epochs with no lower validation loss, and the epoch with
    /// the lowest is the best. Without this, the best has the highest validation accuracy.
    pub fn patience(self) -> Option<usize> {
        matches!(self, Kind::Gat).then_some(100)
    }
}

#[expect(clippy::large_enum_variant, reason = "there is only one")]
enum Layers {
    Gcn([GcnConv; 2]),
    Gat([GatConv; 2]),
}

pub struct Model {
    adjacency: SparseTensor,
    features: AnyTensor,
    layers: Layers,
    optimizers: Vec<Optimizer<Adam>>,
    rng: Rng,
}

impl Model {
    pub fn new(
        kind: Kind,
        data: &GraphDataset,
        hidden: Option<usize>,
        seed: u64,
        device: Device,
    ) -> Result<Self> {
        let has_negatives = data.features.values().lt(0)?.sum(None)?.item()?;
        let features =
            if has_negatives { data.features.clone() } else { normalize_rows(&data.features)? }
                .to(device)?;
        let (inputs, mut rng) = (features.shape()[1], Rng::new(seed));
        let adam = |parameters, lr, weight_decay| {
            Optimizer::new(parameters, Adam { weight_decay, ..Adam::new(lr) })
        };
        let (adjacency, optimizers, layers) = match kind {
            Kind::Gcn => {
                let hidden = hidden.unwrap_or(16);
                let mut layer = |inputs, outputs| {
                    GcnConv::new(inputs, outputs, DType::F32, &mut rng)?.to(device)
                };
                let layers = [layer(inputs, hidden)?, layer(hidden, data.classes)?];
                // As in the paper, only the first layer decays.
                let optimizers = vec![
                    adam(layers[0].parameters(), 0.01, WEIGHT_DECAY)?,
                    adam(layers[1].parameters(), 0.01, 0.0)?,
                ];
                (gcn_normalize(&data.adjacency, true)?, optimizers, Layers::Gcn(layers))
            }
            Kind::Gat => {
                let hidden = hidden.unwrap_or(8);
                let mut layer = |inputs, outputs, heads| {
                    let options = GatOptions {
                        heads,
                        dropout: GAT_DROPOUT,
                        message_dropout: GAT_DROPOUT,
                        ..Default::default()
                    };
                    GatConv::new(inputs, outputs, options, DType::F32, &mut rng)?.to(device)
                };
                let layers = [
                    layer(inputs, hidden, GAT_HEADS)?,
                    layer(hidden.saturating_mul(GAT_HEADS), data.classes, 1)?,
                ];
                (
                    data.adjacency.clone(),
                    vec![adam(layers.parameters(), 0.005, WEIGHT_DECAY)?],
                    Layers::Gat(layers),
                )
            }
        };
        Ok(Self { adjacency: adjacency.to(device)?, features, layers, optimizers, rng })
    }

    fn forward(&mut self, is_training: bool) -> Result<Tensor> {
        let Self { adjacency, features, rng, .. } = self;
        let rate = |in_training| if is_training { in_training } else { 0.0 };
        match &self.layers {
            Layers::Gcn([first, second]) => {
                let x = first
                    .forward(adjacency, &features.dropout(rate(GCN_DROPOUT), rng.seed())?)?
                    .relu()?;
                second.forward(adjacency, &x.dropout(rate(GCN_DROPOUT), rng.seed())?)
            }
            Layers::Gat([first, second]) => {
                let x = features.dropout(rate(GAT_DROPOUT), rng.seed())?;
                let x = first.forward(adjacency, &x, is_training.then(|| rng.seed()))?.elu(1.0)?;
                second.forward(
                    adjacency,
                    &x.dropout(rate(GAT_DROPOUT), rng.seed())?,
                    is_training.then(|| rng.seed()),
                )
            }
        }
    }

    /// One step on the whole graph, learning from the `labels` of `nodes`. Returns the loss.
    pub fn train_step(&mut self, nodes: &Tensor, labels: &Tensor) -> Result<f64> {
        let loss = cross_entropy(&self.forward(true)?.gather(nodes)?, labels)?;
        loss.backward()?;
        for optimizer in &mut self.optimizers {
            optimizer.step()?;
            optimizer.zero_grad()?;
        }
        loss.item()
    }

    /// Every node's score for each class.
    pub fn predict(&mut self) -> Result<Tensor> {
        no_grad(|| self.forward(false))
    }
}
