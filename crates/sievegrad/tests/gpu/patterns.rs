//! Patterns that are made on the device.

use sievegrad::{Axes, coo_of, eye, eye_on, from_dense, grad, masked_matmul, random_on};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn patterns_are_built_summed_and_multiplied_without_leaving_the_device() -> Result<()> {
    let (device, _alone) = gpu();
    let rng = &mut Rng::new(0);
    let triplets = [
        skewed(40_000, 1500, rng)?,
        skewed(40_000, 1500, rng)?.rsub(1499)?,
        whole(&[40_000], DType::F32, rng)?,
    ];
    let results = |device| -> Result<_> {
        let [rows, cols, values] = triplets.each_ref().map(|list| list.to(device));
        let values = values?.requires_grad_()?;
        let a = coo_of(&rows?, &cols?, &values, [1500; 2])?.to_csr()?;
        let b =
            a.t()?.to_coo()?.add(&eye_on(device, [1500; 2], -3, DType::F32)?)?.drop_small(1.0)?;
        let product = a.matmul(&b)?;
        let masked = masked_matmul(&b, &a, &b)?;
        let again = from_dense(&a.to_csc()?.to_dense()?, 2.0)?;
        let loss = product.sum(None)?.add(masked.sum(None)?)?.add(again.sum(None)?)?;
        Ok((
            [a, b, product, masked, again],
            grad(&[&loss], &[&values], None, false)?.remove(0).unwrap(),
        ))
    };
    let before = device.memory()?.downloaded;
    let (ours, theirs) = (results(device)?, results(Device::Cpu)?);
    // Counts come back, and where a product is cut into chunks, two for each row.
    let downloaded = device.memory()?.downloaded - before;
    assert!(downloaded < 100_000, "{downloaded}");
    ours.0.iter().zip(&theirs.0).for_each(|(ours, theirs)| assert_same_sparse(ours, theirs));
    assert_same(&ours.1, &theirs.1);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_product_in_little_room_is_the_same_and_stays_within_it() -> Result<()> {
    let (device, _alone) = gpu();
    let on_host = power_law([400, 400], 12_000, &mut Rng::new(1))?;
    let (expected, a) = (on_host.matmul(&on_host)?, on_host.to(device)?);
    let limit = expected.nbytes() + (3 << 20);
    device.set_memory_limit(u64::MAX)?;
    let before = device.memory()?.used;
    assert_same_sparse(&a.matmul_within(&a, limit)?, &expected);
    assert!(device.memory()?.peak - before <= limit as u64);
    assert_refused(a.matmul_within(&a, expected.nbytes() / 2), "over the limit");

    // With no limit of its own, a product takes what room there is.
    let fresh = on_host.to(device)?;
    device.set_memory_limit(device.memory()?.used + 2 * limit as u64)?;
    assert_same_sparse(&fresh.matmul(&fresh)?, &expected);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_products_bits_do_not_depend_on_the_room_that_it_has() -> Result<()> {
    let (device, _alone) = gpu();
    let a = power_law([200, 200], 9000, &mut Rng::new(1))?.to(device)?;
    let a =
        a.with_values(&Rng::new(2).normal([a.nnz()], DType::F32)?.to(device)?)?.requires_grad_()?;
    let results = || -> Result<_> {
        let product = a.matmul(&a)?;
        let gradient = grad(&[&product], &[&a], Some(&[&product.detach()]), false)?.remove(0);
        Ok([product, gradient.unwrap()].map(|result| elements(result.values())))
    };
    let whole = results()?;
    device.set_memory_limit(device.memory()?.used + (5 << 20))?;
    assert!(results()? == whole);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_enormous_shape_costs_only_its_entries() -> Result<()> {
    let (device, _alone) = gpu();
    let (side, rng) = (u32::MAX as usize, &mut Rng::new(2));
    let [rows, cols] =
        [skewed(3000, side, rng)?.to_vec::<i64>()?, skewed(3000, side, rng)?.to_vec()?];
    let results = |device| {
        let a = coo(&rows, &cols, &Tensor::ones([3000], DType::F32)?.to(device)?, [side; 2])?;
        let sum = a.add(&a.t()?)?;
        sum.matmul(&sum)
    };
    assert_same_sparse(&results(device)?, &results(Device::Cpu)?);
    assert!(device.memory()?.peak < 20 << 20);
    assert_same_sparse(&eye_on(device, [3, 9], 7, DType::I32)?, &eye([3, 9], 7, DType::I32)?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn random_matrices_have_their_count_spread_evenly_and_follow_the_seed() -> Result<()> {
    let (device, _alone) = gpu();
    for (density, dtype, mean) in
        [(0.15, DType::F32, 0.5), (0.9, DType::I32, 50.5), (1.0, DType::F16, 0.5)]
    {
        let draw = |seed| random_on(device, &[200, 300], density, dtype, &mut Rng::new(seed));
        let (a, count) = (draw(1)?, density * 60_000.0);
        assert_eq!(a.nnz(), count.round() as usize);
        assert_same_sparse(&a, &draw(1)?);
        assert_ne!(elements(a.values()), elements(draw(2)?.values()));
        assert!(
            (a.values().to_dtype(DType::F32)?.mean(None)?.item::<f64>()? / mean - 1.0).abs() < 0.02
        );
        let stored =
            a.map_values(|values| values.full_like(1.0))?.to_dense()?.to_dtype(DType::F32)?;
        let quarters = elements(&stored.reshape([2, 100, 2, 150])?.sum(Axes::from([1, 3]))?);
        assert!(quarters.iter().all(|own| (4.0 * own / count - 1.0).abs() < 0.08), "{quarters:?}");
    }
    Ok(())
}
