use sievegrad_cpu::{
    Input, Matrix, Output, Rows, Scattered, Strided, Term, arg_best, concat, dropout,
    dropout_keeps, gather, map, matmul, reduce, scatter_add, transpose,
};

use super::*;

fn check_matmul<T: Scalar>([rows, depth, cols]: [usize; 3]) {
    let (a, b) = (integers(rows * depth, 1), integers(depth * cols, 2));
    for (a_flipped, b_flipped) in [(false, false), (false, true), (true, false), (true, true)] {
        let left = |i, k| if a_flipped { a[k * rows + i] } else { a[i * depth + k] };
        let right = |k, j| if b_flipped { b[j * depth + k] } else { b[k * cols + j] };
        let element =
            |at: usize| (0..depth).map(|k| left(at / cols, k) * right(k, at % cols)).sum();
        let want: Vec<i64> = (0..rows * cols).map(element).collect();
        in_every_context(|cx| {
            let left =
                Matrix { data: &stored::<T>(&a), shape: [rows, depth], transposed: a_flipped };
            let right =
                Matrix { data: &stored::<T>(&b), shape: [depth, cols], transposed: b_flipped };
            let mut out = poisoned(rows * cols);
            matmul(cx, left, right, &mut out).unwrap();
            assert_exact(&out, &want, (rows, depth, cols, a_flipped, b_flipped, cx.isa));
        });
    }
}

#[test]
fn matmul_is_exact_however_it_is_split() {
    let sizes = [
        [1, 1, 1],
        [3001, 16, 7],
        [16, 3001, 3],
        [70, 90, 81],
        [5, 60, 1003],
        [900, 70, 1],
        [1, 2500, 1],
    ];
    for sizes in sizes {
        check_matmul::<f32>(sizes);
        check_matmul::<i64>(sizes);
        check_matmul::<bf16>(sizes);
    }
}

#[test]
fn reductions_are_exact_on_long_short_wide_and_narrow_axes() {
    let shapes = [
        [1, 1_100_001, 1],
        [30_000, 3, 1],
        [900, 100, 1],
        [1, 30_001, 7],
        [2, 20_000, 65],
        [3, 200, 2500],
    ];
    for shape @ [outer, len, inner] in shapes {
        let input = integers(outer * len * inner, 1);
        let line = |at: usize| {
            input[at / inner * len * inner + at % inner..].iter().step_by(inner).take(len)
        };
        let sums: Vec<i64> = (0..outer * inner).map(|at| line(at).sum()).collect();
        let first_largest = |at| line(at).zip(0..).min_by_key(|(value, _)| -**value).unwrap().1;
        let winners: Vec<i64> = (0..outer * inner).map(first_largest).collect();
        let input = stored::<bf16>(&input);
        in_every_context(|cx| {
            let mut out = poisoned(outer * inner);
            reduce(cx, &input, shape, 0.0, Term::plus, &mut out).unwrap();
            assert_exact(&out, &sums, shape);
            let mut out = poisoned(outer * inner);
            arg_best(cx, &input, shape, |a, b| a > b, &mut out);
            assert_eq!(out, winners);
        });
    }
}

#[test]
fn a_long_f32_sum_keeps_its_precision() {
    let mut sum = [0.0];
    reduce(&Context::default(), &vec![0.1f32; 1 << 24], [1, 1 << 24, 1], 0.0, Term::plus, &mut sum)
        .unwrap();
    assert!((f64::from(sum[0]) / (0.1 * f64::from(1 << 24)) - 1.0).abs() < 1e-5);
}

#[test]
fn broadcasting_is_right_across_blocks_and_tasks() {
    for shape @ [outer, middle, inner] in [[41, 1000, 3], [3, 25, 1500], [9000, 5, 2]] {
        let len = outer * middle * inner;
        let (a, b) = (integers(len, 1), integers(len, 2));
        let strides = [
            [0, 0, 0],
            [0, 0, 1],
            [0, inner, 1],
            [middle, 1, 0],
            [inner, 0, 1],
            [1, outer, outer * middle],
        ];
        let at = |i: usize, s: [usize; 3]| {
            i / inner / middle * s[0] + i / inner % middle * s[1] + i % inner * s[2]
        };
        for (left, right) in strides.into_iter().zip(strides.into_iter().cycle().skip(1)) {
            let want: Vec<i64> = (0..len).map(|i| a[at(i, left)] - b[at(i, right)]).collect();
            in_every_context(|cx| {
                let inputs = [Strided::new(&a, &shape, &left), Strided::new(&b, &shape, &right)];
                let mut out = poisoned::<i64>(len);
                map(
                    cx,
                    inputs.map(Input::new),
                    Output::new(&mut out),
                    1,
                    |[a, b]: [i32; 2]| a - b,
                    None,
                );
                assert_exact(&out, &want, (shape, left, right));
            });
        }
    }
}

#[test]
fn transposes_are_exact_off_the_tile_boundary() {
    fn check<T: Scalar>([rows, cols]: [usize; 2]) {
        let input = integers(rows * cols, 1);
        let want: Vec<i64> =
            (0..rows * cols).map(|at| input[at % rows * cols + at / rows]).collect();
        in_every_context(|cx| {
            let mut out = poisoned(rows * cols);
            transpose(cx, &stored::<T>(&input), [rows, cols], &mut out);
            assert_exact(&out, &want, (rows, cols));
        });
    }
    for shape in [[0, 5], [3, 40_000], [16, 16], [17, 31], [301, 403]] {
        check::<f32>(shape);
        check::<i64>(shape);
    }
}

#[test]
fn gather_and_scatter_are_exact_when_split() {
    let (count, bound) = (9000, 4001);
    let scattered: Vec<u32> = (0..count).map(|at| (hash(at, 1) % bound) as u32).collect();
    let mut rising: Vec<usize> = scattered.iter().map(|&row| row as usize).collect();
    rising.sort_unstable();
    let lists = [
        (Rows::Narrow(&scattered), false),
        (Rows::Wide(&rising), true),
        (Rows::Run(77..3900), true),
    ];
    for ((rows, ascending), [outer, width]) in
        lists.iter().flat_map(|list| [[1, 1], [1, 40], [3, 2]].map(|sizes| (list, sizes)))
    {
        let (count, sizes) = (rows.count(), [outer, bound, width]);
        let (source, table) =
            (integers(outer * count * width, 2), integers(outer * bound * width, 3));
        let place = |at: usize| {
            (at / width / count * bound + rows.get(at / width % count)) * width + at % width
        };
        let mut sums = vec![0; table.len()];
        source.iter().enumerate().for_each(|(at, value)| sums[place(at)] += 2 * value);
        in_every_context(|cx| {
            let mut out = poisoned(source.len());
            gather(cx, rows, &table, sizes, &mut out);
            assert!(out.iter().enumerate().all(|(at, &value)| value == table[place(at)]));
            let (mut out, source) = (poisoned(table.len()), stored::<bf16>(&source));
            let parts = [0, 1].map(|_| Scattered {
                rows: rows.clone(),
                ascending: *ascending,
                marks: None,
                source: &source,
            });
            scatter_add(cx, &parts, sizes, &mut out).unwrap();
            assert_exact(&out, &sums, sizes);
        });
    }
}

#[test]
fn concat_interleaves_slabs_when_split() {
    let parts = [7 * 30_001, 0, 7 * 50_003]
        .map(|len| (0..len).map(|at| hash(at, len) as u8).collect::<Vec<_>>());
    let slab =
        |n: usize| parts.iter().flat_map(move |part| &part[n * part.len() / 7..][..part.len() / 7]);
    in_every_context(|cx| {
        let mut out = vec![0; 7 * 80_004];
        concat(cx, &parts.each_ref().map(Vec::as_slice), 7, &mut out);
        assert!(out.iter().eq((0..7).flat_map(slab)));
    });
}

#[test]
fn dropout_masks_follow_the_rate_and_are_independent() {
    let len = 200_000;
    let mask = |seed| (0..len).map(|index| dropout_keeps(seed, 0.25, index)).collect::<Vec<_>>();
    let (first, second) = (mask(0), mask(1));
    let share_kept_in_both = |a: &[bool], b: &[bool]| {
        a.iter().zip(b).filter(|(a, b)| **a && **b).count() as f64 / b.len() as f64
    };
    assert!((share_kept_in_both(&first, &first) - 0.75).abs() < 0.005);
    for other in [&second[..], &first[1..], &first[16..], &first[1024..]] {
        assert!((share_kept_in_both(&first, other) - 0.75 * 0.75).abs() < 0.005);
    }
    in_every_context(|cx| {
        let mut out = poisoned::<f32>(len);
        dropout(cx, &vec![3.0; len], 0, 0.25, &mut out);
        assert!(
            out.iter().zip(&first).all(|(&value, &kept)| value == if kept { 4.0 } else { 0.0 })
        );
    });
}
