//! What the table's small, tame inputs do not reach.

use sievegrad::nn::{Embedding, Layer};
use sievegrad::optim::{Adam, Optimizer};
use sievegrad::{
    Aggregate, Format, ProductQueue, checkpoint, cross_entropy, from_dense, grad, random, sddmm,
};

use super::*;

const INF: f64 = f64::INFINITY;

fn dtypes(device: Device) -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(move |&dtype| device.supports(dtype).unwrap())
}

fn awkward() -> Result<Tensor> {
    let sizes = [
        0.0,
        1e-30,
        1e-9,
        6e-8,
        3e-5,
        0.3,
        0.75,
        1.0,
        2.0,
        3.0,
        3.2,
        45.0,
        80.5,
        257.0,
        65_520.0,
        3e9,
        1e19,
        1e30,
        INF,
        f64::NAN,
    ];
    Tensor::from_fn(
        [2 * sizes.len()],
        |at| if at % 2 == 0 { sizes[at / 2] } else { -sizes[at / 2] },
    )
}

#[test]
#[ignore = "needs a GPU"]
fn conversions_give_the_cpus_bits() -> Result<()> {
    let (device, _alone) = gpu();
    let every_half = Tensor::from_fn([1 << 16], |bits| sievegrad::f16::from_bits(bits as u16))?;
    let between = every_half.to_dtype(DType::F32)?.mul(1.0 + 0.5f64.powi(11))?;
    for source in [awkward()?, every_half, between] {
        for (from, to) in dtypes(device).flat_map(|from| dtypes(device).map(move |to| (from, to))) {
            let x = source.to_dtype(from)?;
            assert_same(&x.to(device)?.to_dtype(to)?, &x.to_dtype(to)?);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn functions_are_accurate_over_their_whole_range() -> Result<()> {
    let (device, _alone) = gpu();
    type Function = fn(&Tensor) -> Result<Tensor>;
    let functions: [(&str, Function, f64); _] = [
        ("exp", Tensor::exp, 4.0),
        ("expm1", Tensor::expm1, 4.0),
        ("log", Tensor::log, 4.0),
        ("log1p", Tensor::log1p, 4.0),
        ("sqrt", Tensor::sqrt, 4.0),
        ("sin", Tensor::sin, 4.0),
        ("cos", Tensor::cos, 4.0),
        ("tanh", Tensor::tanh, 4.0),
        ("sigmoid", Tensor::sigmoid, 4.0),
        ("gelu", Tensor::gelu, 8.0),
        ("pow", |x| x.expand_dims(1)?.pow(x), 1000.0),
        ("maximum", |x| x.expand_dims(1)?.maximum(x), 0.0),
        ("ne", |x| x.expand_dims(1)?.ne(x), 0.0),
        ("dropout", |x| x.dropout(0.5, 1), 0.0),
        ("max", |x| x.reshape([10, 4])?.max(1), 0.0),
        ("argmin", |x| x.reshape([10, 4])?.argmin(1), 0.0),
    ];
    for (dtype, epsilon, tiny) in
        [(DType::F32, f32::EPSILON.into(), 1e-37), (DType::F64, f64::EPSILON, 1e-307)]
    {
        for (name, function, ulps) in functions.iter().filter(|_| device.supports(dtype).unwrap()) {
            let x = awkward()?.to_dtype(dtype)?;
            for (at, (ours, exact)) in elements(&function(&x.to(device)?)?)
                .into_iter()
                .zip(elements(&function(&x)?))
                .enumerate()
            {
                let is_close = exact.is_finite()
                    && (ours - exact).abs() <= ulps * epsilon * exact.abs() + tiny;
                assert!(
                    ours == exact || is_close || ours.is_nan() && exact.is_nan(),
                    "{name} in {dtype} at {at}: {ours}, not {exact}"
                );
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn large_dense_ops_match_the_cpu() -> Result<()> {
    let (device, _alone) = gpu();
    let rng = &mut Rng::new(0);
    for dtype in [DType::F32, DType::I64, DType::BF16] {
        let (x, rows) = (whole(&[3001, 67], dtype, rng)?, skewed(9000, 3001, rng)?);
        let results = |x: &Tensor, rows: &Tensor| -> Result<_> {
            let (gram, picked) = (x.t()?.matmul(x)?, x.gather(rows)?);
            let sums = [x.sum(0)?, x.sum(None)?, x.argmax(0)?, picked.scatter_add(rows, 3001)?];
            Ok([x.mul(x.max(0)?)?.add(x)?, gram, picked].into_iter().chain(sums))
        };
        for (ours, theirs) in results(&x.to(device)?, &rows.to(device)?)?.zip(results(&x, &rows)?) {
            assert_same(&ours, &theirs);
        }
    }
    // More cubes than one axis of a grid holds.
    let many = Tensor::scalar(1f32)?.to(device)?.broadcast_to([35, 500_000])?;
    assert_eq!(elements(&many.sum(1)?.add(many.argmax(1)?)?), [500_000.0; 35]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn power_law_rows_match_the_cpu_in_every_product() -> Result<()> {
    let (device, _alone) = gpu();
    let rng = &mut Rng::new(1);
    let a = power_law([700, 30_000], 150_000, rng)?;
    assert!(a.pattern().compressed()?[0][1] > 2 * 4096);
    for (format, width) in
        [(Format::Csr, 1), (Format::Csc, 20), (Format::Coo, 64), (Format::Bsr([5, 3]), 6)]
    {
        let (a, x, g) = (
            a.to_format(format)?,
            whole(&[30_000, width], DType::F32, rng)?,
            whole(&[700, width], DType::F32, rng)?,
        );
        let results = |device| -> Result<_> {
            let (a, x, g) = (a.to(device)?, x.to(device)?, g.to(device)?);
            let extremes = [a.matmul_reduce(&x, Aggregate::Min)?, a.max(1)?, a.sum(0)?];
            Ok([a.matmul(&x)?, g.t()?.matmul(&a)?, sddmm(&a, &g, &x)?.values().clone()]
                .into_iter()
                .chain(extremes))
        };
        results(device)?
            .zip(results(Device::Cpu)?)
            .for_each(|(ours, theirs)| assert_same(&ours, &theirs));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn packed_layers_match_the_cpu_and_absent_entries_ignore_nan() -> Result<()> {
    let (device, _alone) = gpu();
    let rng = &mut Rng::new(2);
    let halves = Tensor::from_fn([70, 1027], |at| (at % 1027 + at / 1027) % 4 < 2)?;
    let a = from_dense(&whole(&[70, 1027], DType::F16, rng)?.mul(halves)?, 0.0)?;
    for format in [
        Format::Csr,
        Format::Nm([2, 4]),
        Format::Nm([4, 8]),
        Format::Nm([8, 16]),
        Format::Bsr([6, 1]),
    ] {
        for width in [1, 24] {
            let poison =
                Tensor::from_fn([1027, width], |at| if at == 4 * width { f32::NAN } else { 0.0 })?;
            let (a, x) = (
                a.to_format(format)?,
                whole(&[1027, width], DType::F32, rng)?.add(poison)?.to_dtype(DType::F16)?,
            );
            assert_same(&a.to(device)?.matmul(&x.to(device)?)?, &a.matmul(&x)?);
        }
    }
    let groups =
        Tensor::new(&[1, 2, 0, 0, 0, 3, 0, 4, 0, 0, 0, 5, 0, 0, 0, 0], [1, 16])?.to(device)?;
    assert_same(&from_dense(&groups, 0.0)?.to_nm(2, 4)?.to_dense()?, &groups);
    assert_refused(from_dense(&groups.add(1)?, 0.0)?.to_nm(2, 4), "is not 2:4");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_queue_runs_many_different_products_with_their_gradients() -> Result<()> {
    let (device, _alone) = gpu();
    let (rng, mut queue, mut expected) = (&mut Rng::new(3), ProductQueue::new(21)?, Vec::new());
    for n in 0..21 {
        let a = random(&[7 * n, 40 + n], 0.3, DType::I32, rng)?.to_dtype(DType::F32)?;
        let x =
            whole(&[40 + n, if n % 10 == 9 { 3 } else { 8 }], DType::F32, rng)?.requires_grad_()?;
        assert_eq!(queue.push(&a.to(device)?, &x.to(device)?)?, n);
        expected.push((a.matmul(&x)?, x));
    }
    for mut queue in [queue.clone(), queue] {
        for (ours, (theirs, x)) in queue.run()?.iter().zip(&expected) {
            assert_same(ours, theirs);
            let [ours, theirs] = [ours, theirs].map(|y| grad(&[&y.sum(None)?], &[x], None, false));
            assert_same(ours?[0].as_ref().unwrap(), theirs?[0].as_ref().unwrap());
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_embedding_learns_under_a_checkpoint_as_on_the_cpu() -> Result<()> {
    let (device, _alone) = gpu();
    let train = |device| {
        let table = Embedding::new(50, 4, DType::F32, &mut Rng::new(0))?.to(device)?;
        let mut optimizer = Optimizer::new(table.parameters(), Adam::new(0.1))?;
        let (items, labels) =
            (Tensor::new(&[7, 2, 7], [3])?.to(device)?, Tensor::new(&[1, 3, 1], [3])?.to(device)?);
        for step in 0..3 {
            let block = move |x: &[Tensor]| Ok(vec![x[0].dropout(0.3, step)?.tanh()?]);
            cross_entropy(&checkpoint(block, &[table.forward(&items)?])?[0], &labels)?
                .backward()?;
            optimizer.step()?;
            optimizer.zero_grad()?;
        }
        assert_refused(cross_entropy(&table.forward(&items)?, &items), "label 7 is out of range");
        assert_refused(table.forward(&items.mul(10)?), "70 is out of range");
        table.weight.get().to(Device::Cpu)
    };
    assert!(train(device)?.sub(train(Device::Cpu)?)?.abs()?.max(None)?.item::<f64>()? < 1e-5);
    Ok(())
}
