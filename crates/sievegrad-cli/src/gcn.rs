//! Kipf and Welling's two-layer graph convolutional network, on sievegrad's public API.

use sievegrad::io::GraphDataset;
use sievegrad::nn::{GcnConv, gcn_normalize, normalize_rows};
use sievegrad::optim::{Adam, Optimizer};
use sievegrad::{AnyTensor, DType, Device, Differentiable, Result, Rng, SparseTensor, Tensor};
use sievegrad::{cross_entropy, no_grad};

pub struct Gcn {
    adjacency: SparseTensor,
    features: AnyTensor,
    layers: [GcnConv; 2],
    optimizers: [Optimizer<Adam>; 2],
    rng: Rng,
}

impl Gcn {
    pub fn new(data: &GraphDataset, hidden: usize, seed: u64, device: Device) -> Result<Self> {
        let adjacency = gcn_normalize(&data.adjacency, true)?.to(device)?;
        let has_negatives = data.features.values().lt(0)?.sum(None)?.item()?;
        let features =
            if has_negatives { data.features.clone() } else { normalize_rows(&data.features)? };
        let features = features.map_values(|values| values.to(device))?;

        let mut rng = Rng::new(seed);
        let first = GcnConv::new(features.shape()[1], hidden, DType::F32, &mut rng)?.to(device)?;
        let second = GcnConv::new(hidden, data.classes, DType::F32, &mut rng)?.to(device)?;
        // As in the paper, only the first layer decays.
        let optimizers = [
            Optimizer::new(first.parameters(), Adam { weight_decay: 5e-4, ..Adam::new(0.01) })?,
            Optimizer::new(second.parameters(), Adam::new(0.01))?,
        ];
        Ok(Self { adjacency, features, layers: [first, second], optimizers, rng })
    }

    fn forward(&mut self, dropout: f64) -> Result<Tensor> {
        let x = self.features.dropout(dropout, self.rng.seed())?;
        let x = self.layers[0].forward(&self.adjacency, &x)?.relu()?;
        let x = x.dropout(dropout, self.rng.seed())?;
        self.layers[1].forward(&self.adjacency, &x)
    }

    /// One step on the whole graph, learning from the `labels` of `nodes`. Returns the loss.
    pub fn train_step(&mut self, nodes: &Tensor, labels: &Tensor) -> Result<f64> {
        let loss = cross_entropy(&self.forward(0.5)?.gather(nodes)?, labels)?;
        loss.backward()?;
        for optimizer in &mut self.optimizers {
            optimizer.step()?;
            optimizer.zero_grad()?;
        }
        loss.item()
    }

    /// Every node's score for each class.
    pub fn predict(&mut self) -> Result<Tensor> {
        no_grad(|| self.forward(0.0))
    }
}
