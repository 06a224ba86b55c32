//! `sievegrad check`

use std::collections::BTreeMap;
use std::io::Write;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};
use sievegrad::conformance::{self, Case, Outcome};
use sievegrad::{DType, Device, Format};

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

/// Each case in each of its dtypes. A GPU gets several threads, because most of its time goes on
/// compiling kernels and waiting for results. The CPU's kernels want the cores to themselves.
fn check_all<'a>(cases: &[&'a Case], device: Device) -> Vec<(&'a Case, DType, Outcome)> {
    let threads = if device.is_gpu() { sievegrad::num_threads().min(8) } else { 1 };
    let bar = &ProgressBar::new(cases.len() as u64).with_finish(ProgressFinish::AndClear);
    let check = move |&case: &&'a Case| {
        bar.inc(1);
        case.dtypes().map(move |dtype| (case, dtype, case.check(device, dtype)))
    };
    std::thread::scope(|scope| {
        let shares = cases.chunks(cases.len().div_ceil(threads).max(1));
        let running: Vec<_> = shares
            .map(|share| scope.spawn(move || share.iter().flat_map(check).collect::<Vec<_>>()))
            .collect();
        running.into_iter().flat_map(|thread| thread.join().expect("checks do not panic")).collect()
    })
}

pub fn run(Options { device, only }: Options, out: &mut impl Write) -> crate::Outcome {
    writeln!(out, "{}\n", crate::describe(device)?)?;
    let (cases, has_tensor_cores) = (conformance::cases()?, device.use_tensor_cores(false)?);
    let wanted: Vec<_> = cases
        .iter()
        .filter(|case| only.as_ref().is_none_or(|part| case.op.contains(part)))
        .collect();
    if wanted.is_empty() {
        return Err("no operation's name contains that text; docs/operations.md lists them".into());
    }
    let mut outcomes: Vec<_> =
        check_all(&wanted, device).into_iter().map(|checked| (checked.0.op, checked)).collect();
    if has_tensor_cores {
        let is_two_of_four = |case: &&Case| {
            case.op == "sparse @ dense"
                && case.pattern().is_some_and(|own| own.format() == Format::Nm([2, 4]))
        };
        device.use_tensor_cores(true)?;
        let again =
            check_all(&wanted.into_iter().filter(is_two_of_four).collect::<Vec<_>>(), device);
        outcomes.extend(again.into_iter().map(|checked| ("2:4 on tensor cores", checked)));
    }

    let (mut tallies, mut failures) = (BTreeMap::<_, Tally>::new(), Vec::new());
    for (name, (case, dtype, outcome)) in outcomes {
        let tally = tallies.entry(name).or_default();
        match outcome {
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
