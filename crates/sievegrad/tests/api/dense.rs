use sievegrad::{DType, Device, Error, cross_entropy};

use super::*;

#[test]
fn dtypes_mix_as_in_pytorch() -> Result<()> {
    let (flag, int, single) = (vector(&[true]), vector(&[1]), vector(&[1.0f32]));
    let results = [
        (flag.add(&flag)?, DType::Bool),
        (flag.add(1)?, DType::I64),
        (flag.sum(None)?, DType::I64),
        (int.add(1i64)?, DType::I32),
        (int.add(Tensor::scalar(1i64)?)?, DType::I32),
        (int.add(vector(&[1i64]))?, DType::I64),
        (int.mul(0.5)?, DType::F32),
        (int.div(&int)?, DType::F32),
        (int.exp()?, DType::F32),
        (int.add(Tensor::scalar(1.0)?)?, DType::F64),
        (vector(&[1i64]).add(&single)?, DType::F32),
        (single.add(Tensor::scalar(1.0)?)?, DType::F32),
        (single.add(vector(&[1.0]))?, DType::F64),
        (single.lt(2)?, DType::Bool),
    ];
    for (number, (result, dtype)) in results.iter().enumerate() {
        assert_eq!(result.dtype(), *dtype, "row {number}");
    }
    Ok(())
}

#[test]
fn integers_never_pass_through_floats() -> Result<()> {
    let odd = (1i64 << 60) + 1;
    let (x, one) = (vector(&[odd, 2]), vector(&[1, 0]));
    let a = coo(&[0], &[0], &vector(&[odd]), [1, 2])?;
    for result in
        [x.add(0)?.max(None)?, x.sum(None)?.sub(2)?, x.matmul(&one)?, a.matmul(&one)?, a.sum(None)?]
    {
        assert_eq!(result.item::<i64>()?, odd);
    }
    assert_eq!(x.eq(odd - 1)?.to_vec::<bool>()?, [false, false]);
    assert_eq!(vector(&[3i64]).pow(39)?.item::<i64>()?, 3i64.pow(39));
    Ok(())
}

#[test]
fn tied_maxima_share_the_gradient_and_argmax_takes_the_first() -> Result<()> {
    let x = leaf(&[-7.0, 0.0, -2.0, 0.0]);
    x.max(None)?.backward()?;
    assert_eq!(elements(&x.grad().unwrap()), [0.0, 0.5, 0.0, 0.5]);
    assert_eq!(x.argmax(0)?.item::<i64>()?, 1);
    Ok(())
}

#[test]
fn nan_is_not_hidden() -> Result<()> {
    let x = vector(&[1.0, f64::NAN, 3.0]);
    for result in [x.max(None)?, x.min(None)?, x.relu()?.sum(None)?] {
        assert!(result.item::<f64>()?.is_nan());
    }
    assert_eq!(x.argmax(None)?.item::<i64>()?, 1);
    Ok(())
}

#[test]
fn softmax_and_cross_entropy_survive_extreme_logits() -> Result<()> {
    let logits = Tensor::new(&[1000.0, 1000.0, f64::NEG_INFINITY], [1, 3])?.requires_grad_()?;
    assert_close(&logits.softmax(1)?, &[0.5, 0.5, 0.0]);
    let loss = cross_entropy(&logits, &vector(&[0]))?;
    assert_close(&loss, &[2f64.ln()]);
    loss.backward()?;
    assert_close(&logits.grad().unwrap(), &[-0.5, 0.5, 0.0]);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let (x, w) = (Tensor::zeros([2708, 1433], DType::F32)?, Tensor::zeros([16, 7], DType::F32)?);
    assert_refused(x.matmul(&w), "matmul: inner dimensions differ: [2708, 1433] x [16, 7]");
    assert_refused(x.add(&w), "add: shapes [2708, 1433] and [16, 7] do not broadcast");
    assert_refused(w.sum(2), "sum: axis 2 is out of range for shape [16, 7]");
    assert_refused(w.sum([0, -2]), "listed twice");
    assert_refused(w.reshape([5]), "[16, 7] cannot become [5]");
    assert_refused(w.reshape_inferring(&[-1, -1]), "cannot become [-1, -1]");
    assert_refused(w.gather(&vector(&[16])), "index 16 is out of range for axis 0 of size 16");
    assert_refused(w.gather(&vector(&[-17])), "index -17");
    assert_refused(w.gather(&vector(&[0.0])), "must be integers");
    assert_refused(w.scatter_add(&vector(&[0]), 3), "one index per row");
    assert_refused(w.dropout(1.5, 0), "rate 1.5");
    assert_refused(w.item::<f32>(), "not one element");
    assert_refused(cross_entropy(&w, &vector(&[7; 16])), "label 7 is out of range for 7 classes");
    assert_refused(cross_entropy(&w, &vector(&[0; 15])), "[16, 7] and [15]");
    assert_refused(vector::<f32>(&[]).max(None), "empty axis");
    assert_refused(vector(&[1]).add(1i64 << 40), "does not fit in int32");
    assert_refused(Tensor::new(&[1.0], [2]), "1 elements do not fill shape [2]");
    assert_refused(w.add(w.to(Device::Reference)?), "on cpu and reference");
    assert_refused("tpu".parse::<Device>(), "unknown device \"tpu\"");
    Ok(())
}

#[test]
fn a_result_past_memory_is_refused() {
    for shape in [[1 << 22, 1 << 22], [usize::MAX, 2]] {
        assert!(matches!(Tensor::zeros(shape, DType::F64), Err(Error::OutOfMemory(_))));
    }
}
