use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sievegrad::conformance::{Case, Outcome, cases, cases_on, in_format};
use sievegrad::{DType, Device, Format, GradCheck, Rng, grad, gradcheck, random};

use super::*;

#[test]
fn the_cpu_matches_the_reference_on_every_op() {
    let (mut passed, mut failures) = (0, Vec::new());
    for case in cases().unwrap() {
        for dtype in case.dtypes() {
            match case.check(Device::Cpu, dtype) {
                Outcome::Passed { .. } => passed += 1,
                outcome => failures.push(format!("{case}, {dtype}: {outcome:?}")),
            }
        }
    }
    assert!(failures.is_empty() && passed > 10_000, "{}", failures.join("\n"));
}

/// Compares the result, its dtype and its gradients with those of the dense computation.
fn compare_with_dense(case: &Case, dtype: DType) -> Result<()> {
    let leaf =
        |x: &Tensor| if dtype.is_float() { x.clone().requires_grad_() } else { Ok(x.clone()) };
    let inputs = case
        .inputs(dtype)?
        .iter()
        .map(|input| input.map_values(leaf))
        .collect::<Result<Vec<_>>>()?;
    let (ours, dense) = (case.apply(&inputs)?.to_dense()?, case.dense_answer(&inputs)?);
    assert_eq!((ours.shape(), ours.dtype()), (dense.shape(), dense.dtype()), "{case}");
    let with_gradients = |output: &Tensor| -> Result<Vec<f64>> {
        let (weights, mut all) =
            (Rng::new(1).uniform(output.shape(), -1.0, 1.0, DType::F64)?, elements(output));
        let leaves: Vec<_> = inputs.iter().map(AnyTensor::values).collect();
        for (gradient, leaf) in
            grad(&[output], &leaves, Some(&[&weights]), false)?.iter().zip(leaves)
        {
            all.extend(gradient.as_ref().map_or(vec![0.0; leaf.size()], elements));
        }
        Ok(all)
    };
    let (ours, dense) = (with_gradients(&ours)?, with_gradients(&dense)?);
    let agree = ours.iter().zip(&dense).all(|(a, b)| (a - b).abs() <= 1e-10 * (1.0 + b.abs()));
    assert!(agree, "{case}, {dtype}: {ours:?} is not {dense:?}");
    Ok(())
}

fn assert_dense_answers(cases: &[Case]) {
    for case in cases.iter().filter(|case| case.pattern().is_some()) {
        for dtype in case.dtypes().filter(|dtype| matches!(dtype, DType::F64 | DType::I32)) {
            compare_with_dense(case, dtype)
                .unwrap_or_else(|error| panic!("{case}, {dtype}: {error}"));
        }
    }
}

#[test]
fn every_sparse_op_gives_the_dense_answer_and_its_gradients() {
    assert_dense_answers(&cases().unwrap());
}

fn formats() -> impl Strategy<Value = Format> {
    prop_oneof![
        proptest::sample::select(&FORMATS[..3]),
        [1..6usize, 1..6usize].prop_map(Format::Bsr),
        proptest::sample::select(&[[2, 4], [4, 8], [1, 4], [1, 2], [3, 16]][..])
            .prop_map(Format::Nm),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn random_matrices_give_the_dense_answer(rows in 0..14usize, cols in 0..20usize, is_square: bool, density in 0.0..1.0, format in formats(), seed: u64) {
        let a = random(&[rows, if is_square { rows } else { cols }], density, DType::F32, &mut Rng::new(seed))?;
        assert_dense_answers(&cases_on(&in_format(&a, format)?)?);
    }

    #[test]
    fn random_tensors_give_the_dense_answer(shape in proptest::collection::vec(0..5usize, 1..4), density in 0.0..1.0, seed: u64) {
        assert_dense_answers(&cases_on(random(&shape, density, DType::F32, &mut Rng::new(seed))?.pattern())?);
    }
}

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operations.md");
const COLUMNS: [&str; 6] = ["coo", "csr", "csc", "bsr", "nm", "coo, other ranks"];

/// Checks every case to second order, and each cell's first to third. With `UPDATE_DOCS` set, it
/// rewrites the page.
#[test]
fn derivatives_match_finite_differences_as_the_operations_page_says() {
    let (mut ops, mut cells) = (Vec::new(), HashMap::new());
    for case in cases().unwrap() {
        let column = case.pattern().map(|pattern| {
            if pattern.shape().len() == 2 { pattern.format().name() } else { COLUMNS[5] }
        });
        let (inputs, is_first) =
            (case.inputs(DType::F64).unwrap(), !cells.contains_key(&(case.op, column)));
        let options =
            GradCheck { order: if is_first { 3 } else { 2 }, eps: 1e-7, ..Default::default() };
        gradcheck(|inputs| case.apply(inputs), &inputs, options)
            .unwrap_or_else(|error| panic!("{case}: {error}"));
        let is_real = case.apply(&inputs).unwrap().dtype().is_float();
        cells.insert((case.op, column), if is_real { "0-3" } else { "0" });
        if !ops.contains(&(case.op, column.is_some())) {
            ops.push((case.op, column.is_some()));
        }
    }

    let mut tables = format!(
        "## Sparse\n\n| operation | {} |\n|---|{}\n",
        COLUMNS.join(" | "),
        "---|".repeat(COLUMNS.len())
    );
    for &(op, _) in ops.iter().filter(|op| op.1) {
        let row = COLUMNS.map(|column| *cells.get(&(op, Some(column))).unwrap_or(&"matrices only"));
        assert!(!row[..5].contains(&"matrices only"), "{op} lacks a format");
        tables += &format!("| `{op}` | {} |\n", row.join(" | "));
    }
    tables += "\n## Dense, and constructors\n\n| operation | orders |\n|---|---|\n";
    tables.extend(
        ops.iter()
            .filter(|op| !op.1)
            .map(|&(op, _)| format!("| `{op}` | {} |\n", cells[&(op, None)])),
    );

    let page = std::fs::read_to_string(PAGE).unwrap();
    let expected = page.split("## Sparse\n").next().unwrap().to_owned() + &tables;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(PAGE, expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/operations.md is out of date; run this test with UPDATE_DOCS=1"
    );
}
