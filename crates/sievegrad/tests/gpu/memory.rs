//! Devices, their memory, and what they refuse.

use sievegrad::conformance::FORMATS;
use sievegrad::{AnyTensor, Error, Format, conformance, devices};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn a_device_is_listed_and_mistakes_say_what_to_do() -> Result<()> {
    let (device, _alone) = gpu();
    let listed = devices().into_iter().find(|found| found.device == device).unwrap();
    assert!(!listed.name.is_empty() && listed.memory == Some(device.memory()?.total));
    let x = Tensor::ones([2], DType::F32)?;
    assert_refused(x.to(device)?.add(&x), "move one of them with to()");
    let absent = device.to_string().replace(":0", ":99").parse()?;
    assert_refused(x.to(absent), "device 99; use an index from 0");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_knows_its_bytes_before_and_after_upload_and_gives_them_back() -> Result<()> {
    let (device, _alone) = gpu();
    let used = || device.memory().unwrap().used as usize;
    let a = power_law([301, 205], 9000, &mut Rng::new(0))?;
    for format in FORMATS.into_iter().chain([Format::Nm([3, 16])]) {
        let pattern = conformance::in_format(&a, format)?;
        let on_host = AnyTensor::from(SparseTensor::new(
            &pattern,
            &Tensor::ones([pattern.nnz()], DType::F32)?,
        )?);
        let (before, due) = (used(), on_host.nbytes_on(device)?);
        on_host.check_fits(device, Some(due))?;
        assert_refused(
            on_host.check_fits(device, Some(due - 1)),
            &format!("{due} bytes requested, {} available", due - 1),
        );

        let moved = on_host.to(device)?;
        assert_eq!(
            [used() - before, moved.device_nbytes(), on_host.device_nbytes()],
            [due, due, 0],
            "{format}"
        );
        let x = AnyTensor::from(Tensor::ones([4, 301], DType::F32)?.to(device)?);
        drop((x.matmul(&moved)?, moved.softmax(0)?, x));
        assert_eq!(used() - before, moved.device_nbytes(), "{format}");
        drop(moved);
        assert_eq!(used(), before);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn what_cannot_fit_is_refused_unallocated_and_work_goes_on() -> Result<()> {
    let (device, _alone) = gpu();
    let one = Tensor::ones([1], DType::F32)?.to(device)?;
    let huge = coo(&[5], &[7], &one, [1_000_000; 2])?;
    assert_refused(huge.to_dense(), "4000000000000 bytes requested");
    assert_refused(one.broadcast_to([1 << 40]), "4398046511104 bytes requested");

    let before = device.memory()?.used;
    device.set_memory_limit(before + 4096)?;
    assert_refused(one.broadcast_to([2048]), "8192 bytes requested, 4096 available");
    let a = power_law([300, 300], 2000, &mut Rng::new(0))?;
    assert!(matches!(a.to(device), Err(Error::OutOfMemory(_))));
    assert_eq!(device.memory()?.peak, before);
    assert_eq!(one.broadcast_to([512])?.sum(None)?.item::<f64>()?, 512.0);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_a_device_and_a_pattern() -> Result<()> {
    let (device, _alone) = gpu();
    let a = power_law([300, 300], 5000, &mut Rng::new(0))?;
    let moved = a.to(device)?;
    let work = |seed| -> Result<()> {
        for width in 1..12 {
            let x = whole(&[width, 300], DType::F32, &mut Rng::new(seed))?;
            assert_same(&x.to(device)?.matmul(&moved)?, &x.matmul(&a)?);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|seed| scope.spawn(move || work(seed))).map(|own| own.join().unwrap())
    })
    .into_iter()
    .collect()
}
