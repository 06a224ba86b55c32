//! `sievegrad check`

use std::collections::BTreeMap;
use std::io::Write;

use clap::Args;
use indicatif::ProgressIterator;
use sievegrad::conformance::{self, Case, Outcome};
use sievegrad::{Device, Format};

#[derive(Args)]
pub struct Options {
    /// cpu, cuda[:N], metal[:N] or vulkan[:N]
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Device,
    /// Only the operations whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    unsupported: usize,
    worst_error: f64,
}

pub fn run(Options { device, only }: Options, out: &mut impl Write) -> crate::Outcome {
    writeln!(out, "{}\n", crate::describe(device)?)?;
    let (cases, has_tensor_cores) = (conformance::cases()?, device.use_tensor_cores(false)?);
    let is_wanted = |case: &&Case| only.as_ref().is_none_or(|part| case.op.contains(part));
    let is_two_of_four = |case: &&Case| {
        has_tensor_cores
            && case.op == "sparse @ dense"
            && case.pattern().is_some_and(|own| own.format() == Format::Nm([2, 4]))
    };
    let ordinary = cases.iter().filter(is_wanted).map(|case| (case, false));
    let runs: Vec<_> = ordinary
        .chain(cases.iter().filter(is_wanted).filter(is_two_of_four).map(|case| (case, true)))
        .collect();

    let (mut tallies, mut failures) = (BTreeMap::<_, Tally>::new(), Vec::new());
    for (case, on_tensor_cores) in runs.into_iter().progress() {
        device.use_tensor_cores(on_tensor_cores)?;
        for dtype in case.dtypes() {
            let tally = tallies
                .entry(if on_tensor_cores { "2:4 on tensor cores" } else { case.op })
                .or_default();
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
        (0, 0) => Err(format!("no check could run on {device}").into()),
        (_, 0) => Ok(()),
        _ => Err(format!("{device} failed {failed} checks").into()),
    }
}
