//! What each format stores, and what it says of itself.

use sievegrad::{Builder, DType, Format, Rng, bsr, coo_nd, diags, eye, from_dense, nm, random};

use super::*;

#[test]
fn two_of_four_packs_any_groups_that_fit_and_refuses_the_rest() -> Result<()> {
    let groups = [1, 2, 0, 0, 0, 3, 0, 4, 0, 0, 0, 5, 0, 0, 0, 0];
    let packed = from_dense(&Tensor::new(&groups, [2, 8])?, 0.0)?.to_nm(2, 4)?;
    assert_eq!((packed.nnz(), packed.to_dense()?.to_vec::<i32>()?), (8, groups.to_vec()));
    let again = nm([2, 4], packed.pattern().mask().unwrap(), packed.values(), [2, 8])?;
    assert_eq!(again.to_dense()?.to_vec::<i32>()?, groups);
    assert_refused(from_dense(&Tensor::new(&[1, 2, 3, 0], [1, 4])?, 0.0)?.to_nm(2, 4), "2:4");
    assert_refused(nm([2, 4], &[0b0111], &vector(&[1, 2]), [1, 4]), "2:4");
    assert_refused(packed.to_nm(5, 4), "5:4");
    Ok(())
}

#[test]
fn packed_formats_are_compact_even_after_a_product() -> Result<()> {
    let dense = Tensor::from_fn([1024, 1024], |at| at % 4 < 2)?.to_dtype(DType::F16)?;
    let (csr, x) = (from_dense(&dense, 0.0)?, Tensor::ones([1024, 8], DType::F16)?);
    let (groups, blocks) = (csr.to_nm(2, 4)?, csr.to_bsr([16, 2])?);
    assert_eq!((groups.saving(), groups.density(), groups.sparsity()), (1.0 - 0.5625, 0.5, 0.5));
    assert!(csr.saving() < -0.5 && blocks.saving() > 0.46);
    for packed in [groups, blocks] {
        assert_eq!(elements(&packed.matmul(&x)?), [512.0; 8192]);
        assert!(packed.plan_nbytes() < packed.nbytes() / 100, "{}", packed.plan_nbytes());
    }
    Ok(())
}

#[test]
fn the_bytes_of_another_format_are_known_without_converting() -> Result<()> {
    for density in [0.05, 0.5] {
        let a = random(&[13, 21], density, DType::F16, &mut Rng::new(0))?.to_csc()?;
        for format in FORMATS.into_iter().chain([
            Format::Nm([4, 8]),
            Format::Nm([0, 4]),
            Format::Bsr([50, 1]),
        ]) {
            assert_eq!(
                a.nbytes_as(format)?,
                a.to_format(format).ok().map(|converted| converted.nbytes() as u128),
                "{format}"
            );
        }
    }
    Ok(())
}

#[test]
fn blocks_on_the_edges_are_cut_to_fit() -> Result<()> {
    let blocks = Tensor::from_fn([2, 2, 2], |at| at as f64 + 1.0)?;
    let a = bsr(&[0, 1, 2], &[1, 0], &blocks, [3, 3])?;
    assert_eq!((a.shape(), a.nnz()), (&[3, 3][..], 4));
    assert_eq!(elements(&a.to_dense()?), [0.0, 0.0, 1.0, 0.0, 0.0, 3.0, 5.0, 6.0, 0.0]);
    assert_eq!(elements(&a.blocks()?), [1.0, 0.0, 3.0, 0.0, 5.0, 6.0, 0.0, 0.0]);
    assert_eq!(
        (a.t()?.format(), a.get::<f64>(&[1, -1])?, a.get::<f64>(&[0, 0])?),
        (Format::Bsr([2, 2]), 3.0, 0.0)
    );
    assert_refused(a.get::<f64>(&[3, 0]), "index 3 is out of range");
    assert_refused(a.to_bsr([0, 2]), "a block cannot have shape [0, 2]");
    Ok(())
}

#[test]
fn zeros_that_fill_a_block_or_a_group_are_stored_zeros() -> Result<()> {
    let (a, x) = (triplets(&[(0, 1, 2.0)], [1, 4]), vector(&[f64::NAN, 3.0, 0.0, 0.0]));
    for format in [Format::Bsr([1, 2]), Format::Nm([2, 4])] {
        assert!(a.to_format(format)?.matmul(&x)?.item::<f64>()?.is_nan());
        assert_eq!(
            a.to_format(format)?.matmul(&vector(&[0.0, 3.0, f64::NAN, f64::NAN]))?.item::<f64>()?,
            6.0
        );
    }
    Ok(())
}

#[test]
fn a_tensor_of_any_rank_costs_its_entries() -> Result<()> {
    let (size, last) = (4_000_000_000, 3_999_999_999u32);
    let a = coo_nd(
        &[&[last, 0, last], &[1, 2, 1], &[5, last, 5]],
        &vector(&[1.0, 2.0, 4.0]),
        &[size, size, size],
    )?;
    assert_eq!((a.nnz(), a.nbytes(), a.get::<f64>(&[-1, 1, 5])?), (2, 40, 5.0));
    assert_eq!(a.permute(&[2, 0, 1])?.pattern().coordinates()?, [[5, last], [last, 0], [1, 2]]);
    assert_eq!(a.reshape([size, 2, size / 2, size])?.sparse_sum([0, 1, 3])?.get::<f64>(&[1])?, 5.0);
    assert_eq!((a.max(None)?.item::<f64>()?, a.min(None)?.item::<f64>()?), (5.0, 0.0));
    assert_refused(a.to_csr(), "is not a matrix");
    Ok(())
}

#[test]
fn constructors_place_their_entries() -> Result<()> {
    assert_eq!(elements(&eye([2, 3], 1, DType::I32)?.to_dense()?), [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    let band = diags(&[vector(&[1.0, 2.0]), Tensor::scalar(9.0)?], &[-1, 0], None)?;
    assert_eq!(elements(&band.to_dense()?), [9.0, 0.0, 0.0, 1.0, 9.0, 0.0, 0.0, 2.0, 9.0]);
    assert_refused(diags(&[vector(&[1.0, 2.0])], &[0], Some([3, 3])), "has 3 elements");

    let mut builder = Builder::new(&[2, 2])?;
    assert_refused(builder.add(&[2, 0], 1), "index [2, 0] is out of range");
    builder.add(&[1, 0], 7)?;
    assert_eq!(builder.build()?.to_dense()?.to_vec::<i32>()?, [0, 0, 7, 0]);
    Ok(())
}

#[test]
fn random_has_the_exact_count_spreads_evenly_and_follows_its_seed() -> Result<()> {
    for density in [0.01, 0.6] {
        let draw = |seed| random(&[400, 500], density, DType::F64, &mut Rng::new(seed));
        let (a, again, other) = (draw(1)?, draw(1)?, draw(2)?);
        assert_eq!(a.nnz(), (200_000.0 * density) as usize);
        assert_eq!(elements(&a.to_dense()?), elements(&again.to_dense()?));
        assert_ne!(a.pattern().coordinates()?, other.pattern().coordinates()?);
        let corner = a.index(&[(200..).into(), (..250).into()])?.values().size();
        assert!((corner as f64 / a.nnz() as f64 - 0.25).abs() < 0.03);
    }
    Ok(())
}

#[test]
fn a_small_matrix_prints_as_a_grid_and_a_large_one_as_its_first_entries() -> Result<()> {
    let small = triplets(&[(0, 1, 2.5), (1, 0, 0.0)], [2, 2]).to_string();
    assert_eq!(small, "2 x 2 float64, coo: 2 stored (50.0%), 32 bytes\n    .  2.5\n  0.0    .");
    assert!(eye([100, 100], 0, DType::I32)?.to_string().ends_with("(9, 9)  1\n  and 90 more"));
    Ok(())
}
