//! `sievegrad train`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use sievegrad::io::GraphDataset;
use sievegrad::{AnyTensor, Device, Tensor, cross_entropy};

use crate::model::{Kind, Model};
use crate::{Outcome, chart, median};

#[derive(Args)]
pub struct Options {
    /// Holds adjacency.mtx or an edge list such as edges.csv, features.mtx, labels.txt and split.txt [default: a generated graph]
    folder: Option<PathBuf>,
    /// The kind of network
    #[arg(long, value_enum, default_value = "gcn")]
    model: Kind,
    /// Width of the hidden layer, or of each of its heads [default: 16 for gcn, 8 for gat]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    hidden: Option<usize>,
    /// Steps over the whole graph; gat may stop sooner [default: 200 for gcn, 1000 for gat]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    epochs: Option<usize>,
    /// Seeds the weights and dropout
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// cpu, cuda[:N], metal[:N] or vulkan[:N]
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Device,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("it must be a whole number, at least 1")
}

struct Epoch {
    loss: f64,
    milliseconds: f64,
    /// On the validation nodes; higher is better.
    merit: f64,
    validation_accuracy: f64,
    test_accuracy: f64,
}

pub fn run(options: Options, out: &mut impl Write) -> Outcome {
    options.device.synchronize()?;
    let (name, data) = match &options.folder {
        Some(folder) => (folder.display().to_string(), GraphDataset::load(folder)?),
        None => ("generated graph (no folder given)".into(), GraphDataset::generate(0)?),
    };
    let _ = writeln!(io::stderr(), "{name}: {}", describe(&data));
    let history = train(&options, &data)?;

    let (best_number, best) = best_of(&history);
    let losses: Vec<f64> = history.iter().map(|epoch| epoch.loss).collect();
    let epoch_ms = median(history.iter().map(|epoch| epoch.milliseconds).collect());

    if options.json {
        let report = serde_json::json!({
            "test_accuracy": best.test_accuracy,
            "validation_accuracy": best.validation_accuracy,
            "best_epoch": best_number,
            "epochs": history.len(),
            "epoch_ms": epoch_ms,
            "final_loss": losses.last(),
            "generated": options.folder.is_none(),
        });
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "\ntraining loss\n{}", chart::line(&losses))?;
    let (test, validation) = (100.0 * best.test_accuracy, 100.0 * best.validation_accuracy);
    writeln!(
        out,
        "test accuracy {test:.1}% at epoch {best_number}, the best on validation ({validation:.1}%)"
    )?;
    Ok(writeln!(out, "{epoch_ms:.3} ms per epoch on {}", options.device)?)
}

/// The best epoch and its number. The latest of equally good ones has trained longest.
fn best_of(history: &[Epoch]) -> (usize, &Epoch) {
    (1..)
        .zip(history)
        .max_by(|a, b| a.1.merit.total_cmp(&b.1.merit))
        .expect("there is at least one epoch")
}

fn describe(data: &GraphDataset) -> String {
    let storage = if let AnyTensor::Sparse(_) = data.features { "sparse" } else { "dense" };
    let (shape, edges, classes) = (data.features.shape(), data.adjacency.nnz(), data.classes);
    format!("{} nodes, {edges} edges, {} {storage} features, {classes} classes", shape[0], shape[1])
}

fn train(options: &Options, data: &GraphDataset) -> Outcome<Vec<Epoch>> {
    let mut model = Model::new(options.model, data, options.hidden, options.seed, options.device)?;
    let split = |nodes: &Tensor| {
        Ok::<_, sievegrad::Error>(Split {
            nodes: nodes.to(options.device)?,
            labels: data.labels.gather(nodes)?.to(options.device)?,
        })
    };
    let (training, validation, test) =
        (split(&data.train)?, split(&data.validation)?, split(&data.test)?);
    let epochs = options.epochs.unwrap_or(options.model.epochs());
    let bar = if io::stderr().is_terminal() {
        ProgressBar::new(epochs as u64)
    } else {
        ProgressBar::hidden()
    };
    bar.set_style(ProgressStyle::with_template("{wide_bar} epoch {pos}/{len}  {msg}")?);

    let (mut history, patience) = (Vec::new(), options.model.patience());
    for number in 1..=epochs {
        let start = Instant::now();
        let loss = model.train_step(&training.nodes, &training.labels)?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        if !loss.is_finite() {
            return Err(format!(
                "the loss became {loss} at epoch {number}; scale the features down"
            )
            .into());
        }
        let scores = model.predict()?;
        let validation_accuracy = validation.accuracy(&scores)?;
        let test_accuracy = test.accuracy(&scores)?;
        let merit = match patience {
            Some(_) => -cross_entropy(&scores.gather(&validation.nodes)?, &validation.labels)?
                .item::<f64>()?,
            None => validation_accuracy,
        };
        history.push(Epoch { loss, milliseconds, merit, validation_accuracy, test_accuracy });
        bar.set_message(format!("loss {loss:.3}  validation {:.1}%", 100.0 * validation_accuracy));
        bar.inc(1);
        if patience.is_some_and(|patience| number - best_of(&history).0 >= patience) {
            break;
        }
    }
    bar.abandon();
    Ok(history)
}

/// Some nodes and their labels, on the model's device.
struct Split {
    nodes: Tensor,
    labels: Tensor,
}

impl Split {
    fn accuracy(&self, scores: &Tensor) -> sievegrad::Result<f64> {
        let right = scores.gather(&self.nodes)?.argmax(1)?.eq(&self.labels)?;
        Ok(right.sum(None)?.item::<f64>()? / self.nodes.size() as f64)
    }
}
