use sievegrad_cpu::{PackedValues, Pool, Structure, sddmm, spmm, spmv};

use super::*;

/// Enough calls for the first to go without a plan and the last to have every one.
const CALLS: usize = 6;

pub fn structure(shape: [usize; 2], length: impl Fn(usize) -> usize) -> Structure {
    let rows: Vec<u32> = (0..shape[0]).flat_map(|row| vec![row as u32; length(row)]).collect();
    let columns =
        (0..rows.len()).map(|entry| (hash(entry, 9) % shape[1]) as u32).collect::<Vec<_>>();
    Structure::from_coordinates(&Context::default(), shape, rows.into(), columns.into()).unwrap().0
}

pub fn ragged() -> Structure {
    structure([61, 47], |row| [0, 1, 5, 0, 90, 2, 17][row % 7])
}

pub fn power_law() -> Structure {
    structure([3001, 5000], |row| if row == 1500 { 9000 } else { 300 / (1 + hash(row, 4) % 200) })
}

pub fn pruned() -> Structure {
    structure([203, 700], |row| if row % 50 == 7 { 0 } else { 150 + row })
}

/// Even rows, whose columns are too far apart for 16-bit offsets.
pub fn far_apart() -> Structure {
    structure([9001, 200_000], |row| row % 5)
}

fn check_products<T: Scalar>(structure: &Structure, width: usize) {
    let ([rows, cols], nnz) = (structure.shape(), structure.nnz());
    let (values, x, g) = (integers(nnz, 1), integers(cols * width, 2), integers(rows * width, 3));
    let (mut product, mut dots) = (vec![0; rows * width], vec![0; nnz]);
    for (entry, (&i, &j)) in
        structure.entry_rows().unwrap().iter().zip(structure.columns()).enumerate()
    {
        for k in 0..width {
            product[i as usize * width + k] += values[entry] * x[j as usize * width + k];
            dots[entry] += g[i as usize * width + k] * x[j as usize * width + k];
        }
    }
    let [values, x, g] = [values, x, g].map(|integers| stored::<T>(&integers));
    let packed = PackedValues::default();
    in_every_context(|cx| {
        for _ in 0..CALLS / 2 {
            let mut out = poisoned(rows * width);
            multiply(cx, structure, (&values, &packed), &x, &mut out);
            assert_exact(&out, &product, ("spmm", width, cx.isa));
            let mut out = poisoned(nnz);
            sddmm(cx, structure, &g, &x, width, &mut out).unwrap();
            assert_exact(&out, &dots, ("sddmm", width, cx.isa));
        }
    });
}

fn multiply<T: Scalar>(
    cx: &Context,
    structure: &Structure,
    values: (&[T], &PackedValues),
    x: &[T],
    out: &mut [T],
) {
    match x.len() / structure.shape()[1] {
        1 => spmv(cx, structure, values, x, out).unwrap(),
        width => spmm(cx, structure, values.0, x, width, out).unwrap(),
    }
}

#[test]
fn products_are_exact_at_every_width() {
    let structure = ragged();
    for width in (0..=145).chain([255, 256, 257, 500]) {
        check_products::<f32>(&structure, width);
        check_products::<f64>(&structure, width);
        check_products::<i32>(&structure, width);
    }
}

#[test]
fn products_are_exact_when_split_into_tasks() {
    for make in [power_law, pruned] {
        for width in [1, 7, 16, 33, 64, 65, 100, 256, 300] {
            check_products::<f32>(&make(), width);
            check_products::<f64>(&make(), width);
        }
    }
    check_products::<f64>(&far_apart(), 1);
    check_products::<i32>(&far_apart(), 1);
}

#[test]
fn packed_values_are_built_on_reuse_and_never_used_for_another_structure() {
    let (cx, packed) = (Context::default(), PackedValues::default());
    let shifted = |shift: u32| {
        let [rows, columns] =
            [0, shift].map(|shift| Vec::from_iter((0..64).map(|row| (row + shift) % 64)));
        Structure::from_coordinates(&cx, [64, 64], rows.into(), columns.into()).unwrap().0
    };
    let (first, second, ramp) = (shifted(0), shifted(1), (0..64).collect::<Vec<i64>>());
    let mut out = poisoned(64);
    for call in 0..CALLS {
        assert!(call > 1 || packed.bytes() == 0);
        spmv(&cx, &first, (&ramp, &packed), &ramp, &mut out).unwrap();
    }
    assert_eq!((packed.bytes(), out[5]), (512, 25));
    spmv(&cx, &second, (&ramp, &packed), &ramp, &mut out).unwrap();
    assert_eq!(out[5], 30);
}

#[test]
fn half_precision_accumulates_in_f32() {
    for structure in [power_law(), pruned()] {
        for width in [1, 7, 40, 200] {
            check_products::<bf16>(&structure, width);
            check_products::<f16>(&structure, width);
        }
    }
}

#[test]
fn no_plan_or_thread_count_changes_a_bit() {
    let fractions =
        |len, salt| (0..len).map(|i| hash(i, salt) as f32 / 3e6 - 2.0).collect::<Vec<_>>();
    for isa in Isa::available() {
        for make in [power_law, pruned] {
            for width in [1, 3, 16, 24, 100, 256] {
                let (structure, packed) = (make(), PackedValues::default());
                let ([rows, cols], nnz) = (structure.shape(), structure.nnz());
                let (values, x, g) =
                    (fractions(nnz, 1), fractions(cols * width, 2), fractions(rows * width, 3));
                let on = |threads| {
                    let cx = Context { executor: &Pool::new(threads), isa };
                    let (mut product, mut dots) = (poisoned(rows * width), poisoned(nnz));
                    multiply(&cx, &structure, (&values, &packed), &x, &mut product);
                    sddmm(&cx, &structure, &g, &x, width, &mut dots).unwrap();
                    product.iter().chain(&dots).map(|x| x.to_bits()).collect::<Vec<_>>()
                };
                let first_call = on(1);
                assert!((1..=CALLS).all(|threads| on(threads) == first_call), "{isa:?} {width}");
            }
        }
    }
}

#[test]
fn a_nan_reaches_only_the_rows_that_store_its_column() {
    for structure in [ragged(), pruned()] {
        let [rows, cols] = structure.shape();
        let (offsets, columns) = (structure.offsets().unwrap(), structure.columns());
        let stores_it =
            |row: usize| columns[offsets[row] as usize..offsets[row + 1] as usize].contains(&0);
        for width in [1, 7, 20, 150] {
            let mut x = vec![1.0f32; cols * width];
            x[width - 1] = f32::NAN;
            let (zeros, packed) = (vec![0.0; columns.len()], PackedValues::default());
            in_every_context(|cx| {
                let mut out = poisoned(rows * width);
                (0..CALLS).for_each(|_| multiply(cx, &structure, (&zeros, &packed), &x, &mut out));
                for (at, value) in out.iter().enumerate() {
                    assert_eq!(value.is_nan(), at % width == width - 1 && stores_it(at / width));
                }
            });
        }
    }
}

#[test]
fn a_transposed_product_has_the_bits_of_the_transposes_own() {
    let a = power_law();
    let inexact = |len| Vec::from_iter((0..len).map(|at| hash(at, 5) as f32 / 7.0));
    let (values, x) = (inexact(a.nnz()), inexact(a.shape()[0]));
    in_every_context(|cx| {
        let ((flipped, sources), [mut direct, mut twin]) =
            (a.transpose(cx).unwrap(), [0, 1].map(|_| poisoned(a.shape()[1])));
        sievegrad_cpu::transposed_spmv(cx, &a, &values, &x, &mut direct).unwrap();
        let values = Vec::from_iter(sources.iter().map(|&entry| values[entry as usize]));
        spmm(cx, &flipped, &values, &x, 1, &mut twin).unwrap();
        assert!(direct == twin, "{:?}", cx.isa);
    });
}

#[test]
#[should_panic(expected = "a slice is not 47 x 2")]
fn a_short_operand_is_refused_before_any_unchecked_read() {
    let structure = ragged();
    let values = vec![1.0f32; structure.nnz()];
    let _ = spmm(&Context::default(), &structure, &values, &[1.0; 47], 2, &mut [0.0; 122]);
}

#[test]
fn a_linear_layer_is_exact_for_any_number_of_tokens() {
    fn check<N: Number>(cx: &Context, structure: &Structure, tokens: usize) {
        let ([rows, cols], nnz) = (structure.shape(), structure.nnz());
        let [values, x, bias] =
            [(nnz, 1), (tokens * cols, 2), (rows, 3)].map(|(n, salt)| integers(n, salt));
        let mut want = bias.repeat(tokens);
        let places = structure.entry_rows().unwrap().iter().zip(structure.columns());
        for ((&row, &col), value) in places.zip(&values) {
            (0..tokens)
                .for_each(|t| want[t * rows + row as usize] += value * x[t * cols + col as usize]);
        }
        let ([values, x, bias], mut out) =
            ([values, x, bias].map(|list| stored::<N>(&list)), poisoned(want.len()));
        let layer =
            sievegrad_cpu::Linear { structure, values: &values, bias: Some(&bias), x: &x, tokens };
        sievegrad_cpu::linear(cx, layer, &mut out).unwrap();
        assert_exact(&out, &want, (cx.isa, structure.shape(), tokens));
    }
    for structure in
        [ragged(), pruned(), structure([70, 5000], |row| row), structure([3, 0], |_| 0)]
    {
        in_every_context(|cx| {
            for tokens in [0, 1, 2, 7, 20, 48, 64, 131] {
                check::<f32>(cx, &structure, tokens);
                check::<f64>(cx, &structure, tokens);
            }
        });
    }
}
