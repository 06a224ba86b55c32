use sievegrad::conformance::{Outcome, cases};
use sievegrad::{DType, Device, GradCheck, gradcheck};

/// How many checks of each op passed on `device`, and how many it does not support.
fn run_table(device: Device, op: &str) -> (usize, usize) {
    let (mut passed, mut unsupported) = (0, 0);
    for case in cases().unwrap().iter().filter(|case| case.op.contains(op)) {
        let integers = [DType::I32, DType::I64].into_iter().filter(|_| case.takes_integers);
        for dtype in integers.chain([DType::F32, DType::F64]) {
            match case.check(device, dtype) {
                Outcome::Passed { .. } => passed += 1,
                Outcome::Unsupported => unsupported += 1,
                Outcome::Failed(problem) => panic!("{case}, {dtype}: {problem}"),
            }
        }
    }
    (passed, unsupported)
}

#[test]
fn the_cpu_matches_the_reference_on_every_op() {
    let (passed, unsupported) = run_table(Device::Cpu, "");
    assert!(passed > 1000 && unsupported == 0);
}

#[cfg(feature = "vulkan")]
#[test]
#[ignore = "needs a Vulkan adapter"]
fn vulkan_matches_the_reference_on_the_ops_that_it_has() {
    for op in ["sparse @ dense", "sparse.T @ dense", "sparse @ vector", "sddmm"] {
        assert!(run_table(Device::Vulkan(0), op).0 > 10, "{op} did not run");
    }
}

#[test]
fn first_and_second_derivatives_of_every_op_match_finite_differences() {
    for case in cases().unwrap() {
        let inputs = case.inputs(DType::F64).unwrap();
        let options = GradCheck { order: 2, eps: 1e-7, ..Default::default() };
        if let Err(error) = gradcheck(|inputs| case.apply(inputs), &inputs, options) {
            panic!("{case}: {error}");
        }
    }
}
