use sievegrad::{DType, Error, Format, Rng, csc, csr, from_dense, grad, sddmm};

use super::*;

const LISTINGS: [Format; 3] = [Format::Coo, Format::Csr, Format::Csc];

#[test]
fn every_format_and_transpose_agrees_with_dense() -> Result<()> {
    let mut rng = Rng::new(3);
    let a = from_dense(&rng.uniform([13, 9], -1.0, 1.0, DType::F64)?, 0.6)?;
    let dense = a.to_dense()?;
    let (x, g) =
        (rng.uniform([9, 5], -1.0, 1.0, DType::F64)?, rng.uniform([13, 5], -1.0, 1.0, DType::F64)?);
    for (first, second) in
        LISTINGS.into_iter().flat_map(|first| LISTINGS.map(|second| (first, second)))
    {
        let a = a.to_format(first)?.t()?.to_format(second)?.t()?;
        assert_close(&a.to_dense()?, &elements(&dense));
        assert_close(&a.matmul(&x)?, &elements(&dense.matmul(&x)?));
        assert_close(&a.t()?.matmul(&g)?, &elements(&dense.t()?.matmul(&g)?));
        assert_close(&g.t()?.matmul(&a)?, &elements(&g.t()?.matmul(&dense)?));
        assert_close(
            &sddmm(&a, &g, &x)?.to_dense()?,
            &elements(&g.matmul(&x.t()?)?.mul(dense.ne(0)?)?),
        );
        assert_close(&a.sum(0)?, &elements(&dense.sum(0)?));
        assert_close(&a.mul(&dense)?.sum(1)?, &elements(&dense.mul(&dense)?.sum(1)?));
    }
    Ok(())
}

#[test]
fn values_come_in_each_formats_own_order() -> Result<()> {
    // [[_, 1, 2],
    //  [3, _, 4]]
    let a = csc(&[0, 1, 2, 4], &[1, 0, 1, 0], &vector(&[3.0, 1.0, 4.0, 2.0]), [2, 3])?;
    assert_eq!(elements(&a.to_dense()?), [0.0, 1.0, 2.0, 3.0, 0.0, 4.0]);
    assert_eq!(elements(a.values()), [3.0, 1.0, 2.0, 4.0]);
    assert_eq!(elements(a.to_csr()?.values()), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(a.to_csr()?.pattern().compressed()?, [&[0, 2, 4][..], &[1, 2, 0, 2]]);
    let flipped = a.to_coo()?.t()?;
    assert_eq!(
        (flipped.format(), flipped.shape(), a.t()?.format()),
        (Format::Coo, &[3, 2][..], Format::Csr)
    );
    assert_eq!(flipped.pattern().coordinates()?, [[0, 1, 2, 2], [1, 0, 0, 1]]);
    assert_eq!((a.nbytes(), a.to_csr()?.nbytes()), (64, 60));
    Ok(())
}

#[test]
fn duplicates_sum_and_each_gets_the_whole_gradient_in_the_callers_order() -> Result<()> {
    let values = leaf(&[1.0, 2.0, 3.0]);
    let a = coo(&[1, 0, 1], &[1, 0, 1], &values, [2, 2])?;
    assert_eq!(elements(a.values()), [2.0, 4.0]);
    a.matmul(&vector(&[5.0, 7.0]))?.sum(None)?.backward()?;
    assert_eq!(elements(&values.grad().unwrap()), [7.0, 5.0, 7.0]);
    Ok(())
}

#[test]
fn a_stored_zero_learns() -> Result<()> {
    for format in LISTINGS {
        let a =
            triplets(&[(0, 0, 0.0), (0, 2, 4.0)], [1, 3]).to_format(format)?.requires_grad_()?;
        a.matmul(&vector(&[5.0, 6.0, 7.0]))?.backward()?;
        let gradient = a.grad().unwrap();
        assert_eq!((gradient.format(), elements(gradient.values())), (format, vec![5.0, 7.0]));
    }
    Ok(())
}

#[test]
fn absent_times_nan_is_zero_and_stored_zero_times_nan_is_nan() -> Result<()> {
    let x = vector(&[f64::NAN, 3.0]);
    assert_eq!(elements(&triplets(&[(0, 1, 2.0)], [1, 2]).matmul(&x)?), [6.0]);
    assert!(elements(&triplets(&[(0, 0, 0.0), (0, 1, 2.0)], [1, 2]).matmul(&x)?)[0].is_nan());
    assert_eq!(from_dense(&x.reshape([1, 2])?, 5.0)?.pattern().compressed()?[1], [0]);
    Ok(())
}

#[test]
fn a_long_f32_row_or_column_sums_without_drift() -> Result<()> {
    let row = from_dense(&Tensor::full([1, 1 << 20], 0.1, DType::F32)?, 0.0)?;
    for sum in [row.sum(1)?, row.to_coo()?.sum(1)?, row.t()?.sum(0)?] {
        assert_eq!((sum.dtype(), sum.item::<f32>()?), (DType::F32, 0.1 * (1 << 20) as f32));
    }
    Ok(())
}

#[test]
fn an_empty_matrix_has_zero_offsets() -> Result<()> {
    assert_eq!(triplets(&[], [3, 5]).to_csr()?.pattern().compressed()?[0], [0, 0, 0, 0]);
    Ok(())
}

#[test]
fn new_values_never_meet_an_old_cached_transpose() -> Result<()> {
    let a = triplets(&[(0, 1, 1.0), (1, 0, 2.0)], [2, 2]).to_csc()?;
    let other_pattern = triplets(&[(0, 0, 0.0), (1, 1, 0.0)], [2, 2]).to_csc()?;
    let ones = vector(&[1.0, 1.0]);
    for _ in 0..8 {
        assert_eq!(elements(&a.matmul(&ones)?), [1.0, 2.0]);
        assert_eq!(elements(&a.mul(10)?.matmul(&ones)?), [10.0, 20.0]);
        assert_eq!(elements(&other_pattern.with_values(a.values())?.matmul(&ones)?), [2.0, 1.0]);
    }
    Ok(())
}

#[test]
fn a_sparse_output_takes_a_gradient_of_any_pattern() -> Result<()> {
    let a = triplets(&[(0, 1, 1.0), (1, 0, 2.0), (1, 1, 3.0)], [2, 2]).requires_grad_()?;
    let given = triplets(&[(0, 0, 9.0), (0, 1, 5.0), (1, 1, 7.0)], [2, 2]).to_csc()?;
    a.mul(2)?.backward_with(&given)?;
    assert_eq!(elements(a.grad().unwrap().values()), [10.0, 0.0, 14.0]);
    a.set_grad(Some(&given))?;
    assert_eq!(elements(a.grad().unwrap().values()), [5.0, 0.0, 7.0]);
    assert_refused(a.backward_with(&triplets(&[], [2, 3])), "[2, 3] does not fit");
    Ok(())
}

#[test]
fn a_view_has_a_gradient_of_its_own() -> Result<()> {
    let a = triplets(&[(0, 1, 1.0)], [2, 2]).to_csr()?.requires_grad_()?;
    let view = a.t()?;
    let y = view.sum(None)?.add(a.sum(None)?.mul(10)?)?;
    let found = grad(&[&y], &[&view, &a], None, false)?;
    assert_eq!(
        found.iter().flatten().map(|g| elements(g.values())[0]).collect::<Vec<_>>(),
        [1.0, 11.0]
    );
    Ok(())
}

#[test]
fn bad_indices_are_named() -> Result<()> {
    let two = vector(&[1.0, 1.0]);
    assert_refused(
        csr(&[0, 2], &[0, 2], &two, [1, 2]),
        "column index 2 is out of range for shape [1, 2]",
    );
    assert_refused(
        csc(&[0, 1, 2], &[0, 1], &two, [1, 2]),
        "row index 1 is out of range for shape [1, 2]",
    );
    assert_refused(coo(&[0, -1], &[0, 0], &two, [2, 2]), "row index -1");
    assert_refused(coo(&[0, 1i64 << 32], &[0, 0], &two, [2, 2]), "row index 4294967296");
    assert_refused(coo(&[0], &[0, 0], &two, [2, 2]), "1 row indices but 2 column indices");
    assert_refused(coo(&[0], &[0], &two, [2, 2]), "values of shape [1], not [2]");
    assert_refused(coo(&[0, 1], &[0, 1], &two, [1 << 32, 2]), "past the limit");
    assert_refused(csr(&[0, 2], &[0, 1], &two, [2, 2]), "indptr has 2 entries, not 3");
    assert_refused(csr(&[0, 2, 1, 2], &[0, 1], &two, [3, 2]), "indptr falls at position 2");
    assert_refused(csr(&[0, 3], &[0, 1], &two, [1, 2]), "indptr holds 3");

    let a = triplets(&[(0, 0, 1.0)], [3, 4]);
    assert_refused(a.matmul(&two), "inner dimensions differ: [3, 4] x [2]");
    assert_refused(two.matmul(&a), "inner dimensions differ: [2] x [3, 4]");
    assert_refused(sddmm(&a, &two, &two), "needs operands [3, k] and [4, k]");
    assert_refused(a.with_values(&two), "values of shape [1], not [2]");
    let limit = u32::MAX as usize;
    for size in [1 << 22, limit] {
        assert!(matches!(
            triplets(&[(0, 0, 1.0)], [size, size]).to_dense(),
            Err(Error::OutOfMemory(_))
        ));
    }
    Ok(())
}
