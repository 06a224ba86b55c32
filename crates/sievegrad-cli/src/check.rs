//! `sievegrad check`

use std::collections::BTreeMap;
use std::io::Write;

use clap::Args;
use indicatif::ProgressIterator;
use sievegrad::Device;
use sievegrad::conformance::{self, Outcome};

#[derive(Args)]
pub struct Options {
    /// cpu, cuda[:N] or vulkan[:N]
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Device,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    unsupported: usize,
    worst_error: f64,
}

pub fn run(Options { device }: Options, out: &mut impl Write) -> crate::Outcome {
    device.synchronize()?;
    let description = sievegrad::devices().into_iter().find(|found| found.0 == device);
    writeln!(out, "{device}: {}\n", description.map(|found| found.1).unwrap_or_default())?;

    let (mut tallies, mut failures) = (BTreeMap::<_, Tally>::new(), Vec::new());
    for case in conformance::cases()?.iter().progress() {
        for dtype in case.dtypes() {
            let tally = tallies.entry(case.op).or_default();
            match case.check(device, dtype) {
                Outcome::Passed { error } => {
                    tally.passed += 1;
                    tally.worst_error = tally.worst_error.max(error);
                }
                Outcome::Unsupported => tally.unsupported += 1,
                Outcome::Failed(problem) => {
                    tally.failed += 1;
                    failures.push(format!("{case}, {dtype}: {problem}"));
                }
            }
        }
    }

    writeln!(out, "{:22} passed  failed  unsupported  worst error", "operation")?;
    for (op, Tally { passed, failed, unsupported, worst_error }) in &tallies {
        let error = if *passed > 0 { format!("{worst_error:.1e}") } else { "-".into() };
        writeln!(out, "{op:22} {passed:6}  {failed:6}  {unsupported:11}  {error:>11}")?;
    }
    failures.iter().try_for_each(|failure| writeln!(out, "FAILED {failure}"))?;
    let total = |count: fn(&Tally) -> usize| tallies.values().map(count).sum::<usize>();
    let (passed, failed, unsupported) =
        (total(|t| t.passed), failures.len(), total(|t| t.unsupported));
    writeln!(out, "\n{passed} passed, {failed} failed, {unsupported} unsupported")?;
    match (passed, failed) {
        (0, 0) => Err(format!("{device} could run none of the checks").into()),
        (_, 0) => Ok(()),
        _ => Err(format!("{device} failed {failed} checks").into()),
    }
}
