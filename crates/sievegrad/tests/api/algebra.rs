//! What sparse operations mean at their corners.

use sievegrad::{
    Aggregate, DType, Degrees, Error, Format, Rng, bf16, coo_nd, f16, from_dense, masked_matmul,
    random,
};

use super::*;

const INF: f64 = f64::INFINITY;

#[test]
fn a_sparse_product_has_sparse_gradients_in_every_pair_of_formats() -> Result<()> {
    for (left, right) in FORMATS.into_iter().flat_map(|left| FORMATS.map(|right| (left, right))) {
        let diagonal = |a, b, format| {
            triplets(&[(0, 0, a), (1, 1, b)], [2, 2]).to_format(format)?.requires_grad_()
        };
        let (a, b) = (diagonal(2.0, 3.0, left)?, diagonal(5.0, 7.0, right)?);
        let product = a.matmul(&b)?;
        product.sum(None)?.backward()?;
        assert_eq!(
            product.format(),
            if [left, right] == [Format::Coo; 2] { Format::Coo } else { Format::Csr }
        );
        let (da, db) = (a.grad().unwrap(), b.grad().unwrap());
        assert_eq!((da.format(), db.format()), (left, right));
        assert_eq!(
            [elements(&da.diagonal(0)?), elements(&db.diagonal(0)?)],
            [[5.0, 7.0], [2.0, 3.0]]
        );
    }
    Ok(())
}

#[test]
fn absent_entries_count_in_max_and_argmax_but_not_over_stored_entries() -> Result<()> {
    let tied = triplets(&[(0, 0, -7.0), (0, 1, 0.0), (0, 2, -2.0)], [1, 4]).requires_grad_()?;
    assert_eq!(elements(&tied.argmax(1)?), [1.0]);
    tied.max(1)?.backward()?;
    assert_eq!(elements(tied.grad().unwrap().values()), [0.0, 0.5, 0.0]);

    let a = triplets(&[(0, 0, -3.0), (0, 1, -1.0), (2, 0, INF)], [3, 3]);
    assert_eq!(elements(&a.max(1)?), [0.0, 0.0, INF]);
    assert_eq!(elements(&a.reduce_stored(Aggregate::Max, 1)?), [-1.0, 0.0, INF]);
    assert_eq!(elements(&a.argmax(1)?), [2.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn tied_terms_of_a_max_product_share_the_gradient() -> Result<()> {
    let a = triplets(&[(0, 0, 2.0), (0, 1, 1.0), (0, 2, 1.0)], [2, 3]).requires_grad_()?;
    let x = leaf(&[3.0, 6.0, 5.0]);
    let y = a.matmul_reduce(&x, Aggregate::Max)?;
    y.sum(None)?.backward()?;
    assert_eq!(elements(&y), [6.0, 0.0]);
    assert_eq!(
        [elements(a.grad().unwrap().values()), elements(&x.grad().unwrap())],
        [[1.5, 3.0, 0.0], [1.0, 0.5, 0.0]]
    );
    Ok(())
}

#[test]
fn a_softmax_row_of_minus_infinity_gives_zeros_and_no_nan() -> Result<()> {
    let a = triplets(
        &[(0, 0, -INF), (0, 1, -INF), (1, 0, 1000.0), (1, 1, 1000.0), (1, 2, -INF)],
        [3, 3],
    )
    .requires_grad_()?;
    let y = a.softmax(1)?;
    assert_eq!(elements(y.values()), [0.0, 0.0, 0.5, 0.5, 0.0]);
    y.values().backward_with(&vector(&[1.0, 2.0, 4.0, 0.0, 9.0]))?;
    assert_eq!(elements(a.grad().unwrap().values()), [0.0, 0.0, 1.0, -1.0, 0.0]);
    Ok(())
}

#[test]
fn a_product_with_no_paths_stores_nothing_and_cancellation_stays_stored() -> Result<()> {
    let product =
        triplets(&[(0, 0, 1.0)], [1, 2]).matmul(&triplets(&[(0, 1, 1.0)], [1, 2]).t()?)?;
    assert_eq!((product.shape(), product.nnz()), (&[1, 1][..], 0));
    let a = triplets(&[(0, 0, 1.0), (0, 1, 1.0)], [1, 2]);
    assert_eq!(
        elements(a.matmul(&triplets(&[(0, 0, 1.0), (1, 0, -1.0)], [2, 1]))?.values()),
        [0.0]
    );
    assert_eq!(elements(a.sub(&triplets(&[(0, 1, 1.0)], [1, 2]))?.values()), [1.0, 0.0]);
    Ok(())
}

#[test]
fn absent_times_nan_is_zero_in_sparse_products_and_their_gradients() -> Result<()> {
    let a = triplets(&[(0, 0, 2.0)], [1, 2]).requires_grad_()?;
    let b = triplets(&[(0, 0, 3.0), (0, 1, f64::NAN), (1, 0, f64::NAN)], [2, 2]);
    let product = masked_matmul(&a, &b, &triplets(&[(0, 0, 0.0)], [1, 2]))?;
    product.sum(None)?.backward()?;
    assert_eq!([elements(product.values()), elements(a.grad().unwrap().values())], [[6.0], [3.0]]);
    assert_eq!(elements(&a.mul_sparse(&b)?.sum(1)?)[0], 6.0);
    Ok(())
}

#[test]
fn more_partial_products_than_u32_holds_add_up() -> Result<()> {
    let x = from_dense(&Tensor::ones([70_000, 256], DType::F32)?, 0.0)?;
    assert_eq!(elements(x.t()?.matmul(&x)?.values()), [70_000.0; 256 * 256]);
    Ok(())
}

#[test]
fn a_memory_limit_refuses_or_splits_a_product() -> Result<()> {
    for format in [Format::Csr, Format::Coo, Format::Csc] {
        let a = random(&[60, 60], 0.1, DType::F64, &mut Rng::new(0))?.to_format(format)?;
        let whole = a.matmul(&a)?;
        let within = a.matmul_within(&a, whole.nbytes() + 244)?;
        assert_eq!(elements(within.values()), elements(whole.values()));
        assert!(matches!(a.matmul_within(&a, whole.nbytes() - 1), Err(Error::OutOfMemory(_))));
        let (mut next_row, mut values) = (0, Vec::new());
        for chunk in a.matmul_chunks(&a, 2000)? {
            let (first, rows) = chunk?;
            assert!(first == next_row && rows.nbytes() <= 2000);
            next_row += rows.shape()[0];
            values.extend(elements(rows.values()));
        }
        assert_eq!(values, elements(whole.values()));
        assert_refused(a.matmul_chunks(&a, 10)?.collect::<Result<Vec<_>>>(), "alone takes");
    }
    Ok(())
}

#[test]
fn a_factor_that_a_whole_batch_shares_is_not_repeated() -> Result<()> {
    let (count, depth) = (100_000, 1_000_000);
    let stack = coo_nd(&[&[7], &[0], &[5]], &vector(&[3.0]), &[count, 1, depth])?;
    let flipped = coo_nd(&[&[7], &[5], &[0]], &vector(&[3.0]), &[count, depth, 1])?;
    let column = Tensor::ones([depth, 1], DType::F64)?;
    let sparse = from_dense(&column, 0.0)?;
    for product in [
        stack.matmul(&column)?,
        column.t()?.matmul(&flipped)?,
        stack.matmul(&sparse)?.to_dense()?,
        sparse.t()?.matmul(&flipped)?.to_dense()?,
    ] {
        assert_eq!((product.shape(), elements(&product)[7]), (&[count, 1, 1][..], 3.0));
    }
    Ok(())
}

#[test]
fn enormous_shapes_normalize_and_reshape_by_their_entries() -> Result<()> {
    let last = u32::MAX as usize - 1;
    let a = triplets(&[(5, 5, 1.0), (5, last, 3.0), (last, 5, 9.0)], [last + 1; 2]);
    assert_close(a.normalize(Degrees::Rows)?.values(), &[0.25, 0.75, 1.0]);
    assert_close(a.normalize(Degrees::Columns)?.values(), &[0.1, 1.0, 0.9]);
    assert_close(a.normalize(Degrees::Symmetric)?.values(), &[0.25, 0.5, 1.5]);
    assert_refused(a.neg()?.normalize(Degrees::Symmetric), "row 5,");

    let of_rank = |rank| coo_nd(&vec![&[1][..]; rank], &vector(&[1.0]), &vec![1 << 30; rank]);
    assert_refused(of_rank(5)?.reshape([1 << 30; 6]), "cannot become");
    assert_refused(of_rank(6)?.reshape([1 << 30; 5]), "cannot become");
    Ok(())
}

#[test]
fn halves_accumulate_in_f32_and_a_product_takes_any_output_dtype() -> Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        let (ones, column) = (Tensor::ones([1, 4096], dtype)?, Tensor::ones([4096, 1], dtype)?);
        for format in [Format::Coo, Format::Csc, Format::Bsr([1, 8]), Format::Nm([4, 4])] {
            let a = from_dense(&ones, 0.0)?.to_format(format)?;
            for total in [
                a.matmul(&column)?,
                a.sum(1)?,
                a.t()?.sum(0)?,
                a.matmul(&a.t()?)?.to_dense()?,
                ones.matmul(&column)?,
            ] {
                assert_eq!((total.dtype(), elements(&total)), (dtype, vec![4096.0]));
            }
        }
    }
    let large = AnyTensor::from(from_dense(&vector(&[f16::from_f32(300.0), f16::ONE]), 0.0)?);
    let exact = large.matmul_as(&large.to_dense()?.into(), DType::F32)?;
    assert_eq!((exact.dtype(), elements(exact.values())), (DType::F32, vec![90_001.0]));
    assert_eq!(vector(&[f16::ONE]).add(vector(&[bf16::ONE]))?.dtype(), DType::F32);
    Ok(())
}

#[test]
fn what_would_not_be_sparse_is_refused_or_dense() -> Result<()> {
    let a = AnyTensor::from(triplets(&[(0, 1, 2.0)], [2, 2]));
    for refused in [
        a.map("exp", Tensor::exp),
        a.add(1),
        a.pow(0),
        a.pow(-1),
        a.div(&a),
        a.zip("eq", &a, |x, y| x.eq(y)),
    ] {
        assert_refused(refused, "use map_values for the stored entries alone, or to_dense");
    }
    assert!(a.add(0)?.as_dense().is_none() && a.zip("gt", 1, |x, y| x.gt(y))?.as_dense().is_none());
    assert_eq!(elements(a.add(vector(&[1.0, 1.0]))?.as_dense().unwrap()), [1.0, 3.0, 1.0, 1.0]);
    Ok(())
}
