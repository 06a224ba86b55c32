//! Kernels that have a twin in SpMM or SDDMM, or in a plain loop over a row.

use sievegrad_cpu::{
    Blocks, Groups, Structure, Term, block_spmm, group_spmm, head_sddmm, head_spmm,
};
use sievegrad_cpu::{
    sddmm, segment_reduce, segment_softmax, segment_softmax_gradient, spmm, spmm_extreme, spmv,
};

use super::sparse::{power_law, ragged, structure};
use super::*;

fn fractions(len: usize, salt: usize) -> Vec<f32> {
    (0..len).map(|index| hash(index, salt) as f32 / 3e6 - 2.0).collect()
}

fn by_rows(
    cx: &Context,
    structure: &Structure,
    values: &[f32],
    x: &[f32],
    width: usize,
) -> Vec<f32> {
    let mut out = poisoned(structure.shape()[0] * width);
    match width {
        1 => spmv(cx, structure, (values, &Default::default()), x, &mut out).unwrap(),
        _ => spmm(cx, structure, values, x, width, &mut out).unwrap(),
    }
    out
}

const WIDTHS: [usize; 9] = [1, 2, 3, 7, 8, 16, 24, 65, 200];

#[test]
fn block_and_group_products_are_exact() {
    let shape = [203, 301];
    let exact = |len, salt| stored::<f32>(&integers(len, salt));
    for width in WIDTHS {
        let x = exact(shape[1] * width, 2);
        for size in [[1, 1], [2, 3], [4, 4], [5, 1], [16, 16], [300, 7]] {
            let grid = structure([0, 1].map(|axis| shape[axis].div_ceil(size[axis])), |band| {
                (band + 3) % 11
            });
            let blocks = Blocks::new(shape, size, grid).unwrap();
            let (values, (view, sources)) = (exact(blocks.nnz(), 1), blocks.by_rows().unwrap());
            let arranged: Vec<_> = sources.iter().map(|&at| values[at as usize]).collect();
            in_every_context(|cx| {
                let mut out = poisoned(shape[0] * width);
                block_spmm(cx, &blocks, &values, &x, width, &mut out).unwrap();
                assert!(out == by_rows(cx, &view, &arranged, &x, width), "{size:?} {width}");
            });
        }
        for ratio in [[2, 4], [4, 8], [3, 16]] {
            let groups = Groups::around(&structure(shape, |row| row % 3), ratio).unwrap();
            let (values, view) = (exact(groups.nnz(), 1), groups.by_rows().unwrap());
            in_every_context(|cx| {
                let mut out = poisoned(shape[0] * width);
                group_spmm(cx, &groups, &values, &x, width, &mut out).unwrap();
                assert!(out == by_rows(cx, &view, &values, &x, width), "{ratio:?} {width}");
            });
        }
    }
}

#[test]
fn each_head_gives_the_bits_that_it_would_alone() {
    for (structure, heads, width) in
        [(ragged(), 3, 5), (ragged(), 2, 100), (power_law(), 8, 8), (power_law(), 5, 16)]
    {
        let ([rows, cols], nnz) = (structure.shape(), structure.nnz());
        let (values, x, g) = (
            fractions(nnz * heads, 1),
            fractions(cols * heads * width, 2),
            fractions(rows * heads * width, 3),
        );
        in_every_context(|cx| {
            let (mut products, mut dots) = (poisoned(g.len()), poisoned(values.len()));
            head_spmm(cx, &structure, &values, &x, [heads, width], &mut products).unwrap();
            head_sddmm(cx, &structure, &g, &x, [heads, width], &mut dots).unwrap();
            for head in 0..heads {
                let own = |all: &[f32], width: usize| {
                    all.chunks(width)
                        .skip(head)
                        .step_by(heads)
                        .flatten()
                        .copied()
                        .collect::<Vec<_>>()
                };
                assert!(
                    own(&products, width)
                        == by_rows(cx, &structure, &own(&values, 1), &own(&x, width), width)
                );
                let mut alone = poisoned(nnz);
                sddmm(cx, &structure, &own(&g, width), &own(&x, width), width, &mut alone).unwrap();
                assert!(own(&dots, 1) == alone);
            }
        });
    }
}

#[test]
fn row_reductions_softmax_and_max_products_follow_their_definitions() {
    let structure = power_law();
    let ([rows, cols], nnz) = (structure.shape(), structure.nnz());
    for width in [1, 3, 8, 13] {
        let (x, g, dense) =
            (fractions(nnz * width, 1), fractions(nnz * width, 2), fractions(cols * width, 3));
        in_every_context(|cx| {
            let [mut sums, mut peaks] = [0, 1].map(|_| poisoned::<f32>(rows * width));
            let [mut y, mut dx] = [0, 1].map(|_| poisoned::<f32>(x.len()));
            segment_reduce(cx, &structure, (&x, width), 0.0, f64::plus, &mut sums).unwrap();
            spmm_extreme(
                cx,
                &structure,
                &g[..nnz],
                (&dense, width),
                (f32::LOWEST, f32::larger),
                &mut peaks,
            )
            .unwrap();
            segment_softmax(cx, &structure, &x, width, &mut y).unwrap();
            segment_softmax_gradient(cx, &structure, [&y, &g], width, &mut dx).unwrap();
            for (row, lane) in (0..rows * width).map(|at| (at / width, at % width)) {
                let places = || structure.entries_in(row).map(|entry| entry * width + lane);
                let total = |term: &dyn Fn(usize) -> f32| {
                    places().map(|at| f64::from(term(at))).sum::<f64>() as f32
                };
                assert_eq!(sums[row * width + lane], total(&|at| x[at]));
                let terms = structure.entries_in(row).map(|entry| {
                    g[entry] * dense[structure.columns()[entry] as usize * width + lane]
                });
                assert_eq!(peaks[row * width + lane], terms.reduce(f32::max).unwrap_or(0.0));
                let (scale, mean) = (total(&|at| x[at].exp()), total(&|at| y[at] * g[at]));
                assert!(places().all(|at| (y[at] * scale / x[at].exp() - 1.0).abs() < 1e-5
                    && (dx[at] - y[at] * (g[at] - mean)).abs() < 1e-6));
            }
        });
    }
}
