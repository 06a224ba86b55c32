use std::collections::BTreeMap;
use std::sync::Arc;

use sievegrad_cpu::Structure;
use sievegrad_cpu::linalg::{DenseFactors, Factors, Precision, SolveError};

use super::*;

type Entries = BTreeMap<[usize; 2], f64>;

fn fraction(index: usize, salt: usize) -> f64 {
    (hash(index, salt) % 2001) as f64 / 1000.0 - 1.0
}

/// Each of `side` cubed points with its neighbours, whose values `value` gives.
fn cube(side: usize, value: impl Fn(usize, usize) -> f64) -> Entries {
    let neighbours = |at: usize| {
        [1, side, side * side]
            .into_iter()
            .filter(move |step| !(at / step).is_multiple_of(side))
            .map(move |step| at - step)
    };
    let places = (0..side.pow(3))
        .flat_map(|at| neighbours(at).flat_map(move |to| [[at, to], [to, at]]).chain([[at, at]]));
    places.map(|[row, col]| ([row, col], value(row, col))).collect()
}

fn poisson(row: usize, col: usize) -> f64 {
    if row == col { 6.0 } else { -1.0 }
}

fn factors(cx: &Context, entries: &Entries) -> Result<Factors, SolveError> {
    let n = entries.keys().flatten().max().unwrap() + 1;
    let [rows, cols] =
        [0, 1].map(|axis| Vec::from_iter(entries.keys().map(|place| place[axis] as u32)));
    let structure = Structure::from_coordinates(cx, [n, n], rows.into(), cols.into()).unwrap().0;
    Factors::new(
        cx,
        &Arc::new(structure),
        &Vec::from_iter(entries.values().copied()),
        Precision::Double,
    )
}

#[track_caller]
fn assert_solves(entries: &Entries, solve: impl Fn(bool, &[f64], usize, &mut [f64])) {
    let n = entries.keys().flatten().max().unwrap() + 1;
    for (transposed, width) in [(false, 1), (true, 1), (false, 3), (true, 67)] {
        let (b, mut x) =
            (Vec::from_iter((0..n * width).map(|at| fraction(at, 9))), poisoned(n * width));
        solve(transposed, &b, width, &mut x);
        let (mut residual, mut sizes) = (b.clone(), vec![1.0; b.len()]);
        for (place, value) in entries {
            let [row, col] = [transposed, !transposed].map(|axis| place[usize::from(axis)] * width);
            for at in 0..width {
                residual[row + at] -= value * x[col + at];
                sizes[row + at] += (value * x[col + at]).abs();
            }
        }
        let size = sizes.into_iter().fold(0.0, f64::max);
        assert!(residual.iter().all(|r| r.abs() < 1e-13 * size), "{transposed}, {width}");
    }
}

#[test]
fn every_kind_of_sparse_matrix_is_solved() {
    let n = 12usize.pow(3);
    let scattered = |row: usize, col: usize| fraction(row * n + col, 1) + 1e-4;
    let without_diagonal = cube(12, scattered).into_iter().filter(|([row, col], _)| row != col);
    let shuffled =
        cube(12, poisson).into_iter().map(|([row, col], value)| ([row * 1001 % n, col], value));
    // So many leaves share these hubs that their complements must be added up in batches.
    let spokes = (70..900).flat_map(|leaf| (0..70).flat_map(move |hub| [[leaf, hub], [hub, leaf]]));
    let hubs = spokes.map(|place| (place, 0.01)).chain((0..900).map(|at| ([at, at], 9.0)));
    let tiny_diagonal =
        cube(12, |row, col| scattered(row, col) * if row == col { 3e-6 } else { 1.0 });
    let kinds = [
        (cube(14, poisson), true),
        (hubs.collect(), true),
        (cube(12, |row, col| poisson(row, col) - f64::from(row == col) * 2.9), false),
        (cube(12, scattered), false),
        (tiny_diagonal, false),
        (without_diagonal.collect(), false),
        (shuffled.collect(), false),
    ];
    for (entries, is_definite) in kinds {
        in_every_context(|cx| {
            let factors = factors(cx, &entries).unwrap();
            assert_eq!(factors.is_cholesky(), is_definite);
            assert_solves(&entries, |transposed, b, width, x| {
                factors.solve(cx, transposed, b, width, x).unwrap()
            });
        });
    }
}

#[test]
fn a_floating_body_is_singular_whatever_its_weights() {
    for decades in [0.0, 3.0, 8.0] {
        let weight =
            |row: usize, col: usize| 10f64.powf(decades * fraction(row + col + row * col, 2));
        let mut entries = cube(9, |row, col| if row == col { 0.0 } else { -weight(row, col) });
        for ([row, _], value) in entries.clone() {
            *entries.get_mut(&[row, row]).unwrap() -= value;
        }
        let refusal = factors(&Context::default(), &entries).err();
        assert!(
            matches!(refusal, Some(SolveError::Singular | SolveError::NearlySingular(_))),
            "{decades}"
        );
    }
}

#[test]
fn dense_matrices_of_every_size_are_solved() {
    for n in (1..20).chain([33, 150]) {
        let scattered = (0..n * n).map(|at| fraction(at, n) + 1e-4);
        // Wilkinson's matrix doubles its last line at each step of partial pivoting.
        let doubling = (0..n * n).map(|at| match (at / n, at % n) {
            (row, col) if row == col || row == n - 1 => 1.0,
            (row, col) => -f64::from(row < col),
        });
        for matrix in [Vec::from_iter(scattered), doubling.collect()] {
            let entries =
                (0..).zip(&matrix).map(|(at, &value)| ([at / n, at % n], value)).collect();
            in_every_context(|cx| {
                let factors = DenseFactors::new(cx, &matrix, n, Precision::Double).unwrap();
                assert_solves(&entries, |transposed, b, width, x| {
                    factors.solve(cx, transposed, b, width, x).unwrap()
                });
            });
        }
    }
}
