//! A made-up citation network, for trying things without data.

use super::GraphDataset;
use super::dataset::Split;
use crate::{DType, Result, Rng, SparseTensor, Tensor, coo};

const NODES: usize = 5000;
const CLASSES: usize = 5;
const WORDS: usize = 1000;
const LINKS_PER_NODE: usize = 3;
const WORDS_PER_NODE: usize = 20;

/// How often a link, or a word, is drawn from the node's own class instead of from all.
const LINK_LOYALTY: f64 = 0.7;
const WORD_LOYALTY: f64 = 0.25;

impl GraphDataset {
    /// A random graph of 5,000 nodes in five planted classes, with sparse bag-of-words features.
    /// Links and words each give a weak hint of the class, so a model does well only by using both.
    pub fn generate(seed: u64) -> Result<Self> {
        let mut rng = Rng::new(seed);
        // Node or word `n` belongs to class `n % CLASSES`.
        let mut draw = |per_node: usize, among: usize, loyalty: f64| -> (Vec<usize>, Vec<usize>) {
            let pick = |node: usize| {
                let class =
                    if rng.fraction() < loyalty { node % CLASSES } else { rng.below(CLASSES) };
                (node, rng.below(among / CLASSES) * CLASSES + class)
            };
            (0..NODES * per_node).map(|n| n / per_node).map(pick).unzip()
        };
        let (from, to) = draw(LINKS_PER_NODE, NODES, LINK_LOYALTY);
        let (nodes, words) = draw(WORDS_PER_NODE, WORDS, WORD_LOYALTY);
        let adjacency =
            indicator(&[&from[..], &to].concat(), &[&to[..], &from].concat(), [NODES, NODES])?;
        let features = indicator(&nodes, &words, [NODES, WORDS])?;

        let labels: Vec<i64> = (0..NODES).map(|node| (node % CLASSES) as i64).collect();
        let split_of = |node| match node {
            ..100 => Split::Train,
            100..600 => Split::Validation,
            600..1600 => Split::Test,
            _ => Split::None,
        };
        Self::new(
            &adjacency.into(),
            &features.into(),
            &labels,
            &(0..NODES).map(split_of).collect::<Vec<_>>(),
        )
    }
}

/// Ones at these positions, however often each is listed.
fn indicator(rows: &[usize], cols: &[usize], shape: [usize; 2]) -> Result<SparseTensor> {
    coo(rows, cols, &Tensor::ones([rows.len()], DType::F32)?, shape)?
        .map_values(|counts| counts.full_like(1.0))
}
