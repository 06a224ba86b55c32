use sievegrad::conformance::{Outcome, cases};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn every_op_matches_the_reference_and_repeats_to_the_bit() -> Result<()> {
    let (device, _alone) = gpu();
    let (mut passed, mut failures) = (0, Vec::new());
    for case in cases()? {
        for dtype in case.dtypes() {
            match case.check(device, dtype) {
                Outcome::Passed { .. } => passed += 1,
                Outcome::Unsupported if !case.runs_on_gpus || !device.supports(DType::F64)? => {}
                outcome => failures.push(format!("{case}, {dtype}: {outcome:?}")),
            }
        }
    }
    assert!(failures.is_empty() && passed > 10_000, "{}", failures.join("\n"));
    Ok(())
}
