//! The `sievegrad` command.

mod chart;
mod check;
mod gcn;
mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Differentiable sparse tensors
#[derive(Parser)]
#[command(name = "sievegrad", version)]
enum Command {
    /// Train a graph network to classify nodes
    Train(train::Options),
    /// Check a device's results against the reference back end
    Check(check::Options),
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Train(options) => train::run(options, &mut io::stdout()),
        Command::Check(options) => check::run(options, &mut io::stdout()),
    };
    let reader_left = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(reader_left) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
