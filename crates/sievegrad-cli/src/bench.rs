//! `sievegrad bench`

use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use sievegrad::{
    AnyTensor, DType, Device, Differentiable, Error, Result, Rng, SparseTensor, Tensor, grad, sddmm,
};

use crate::file::Input;
use crate::{Outcome, median};

/// Each operation repeats for this long, and at least three times.
const DURATION: Duration = Duration::from_millis(200);

/// What is left out as too large.
const MOST_DENSE_ELEMENTS: f64 = 3e8;
const MOST_DENSE_MULTIPLICATIONS: f64 = 1.5e11;
const MOST_PRODUCT_BYTES: usize = 1 << 30;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    input: Input,
    /// cpu, cuda[:N] or vulkan[:N]
    #[arg(long, value_name = "D", default_value = "cpu")]
    device: Device,
    /// Columns of the dense operands
    #[arg(long, value_name = "N", default_value = "64")]
    width: usize,
    /// The element type to compute in
    #[arg(long, value_name = "T", default_value = "float32")]
    dtype: DType,
}

type Operation<'a> = &'a dyn Fn(&AnyTensor) -> Result<()>;

pub fn run(Options { input, device, width, dtype }: Options, out: &mut impl Write) -> Outcome {
    device.synchronize()?;
    let on_host = input.matrix_in(&input.read()?)?.to_dtype(dtype)?.into_sparse()?;
    let (rows, cols, mut rng) = (on_host.shape()[0], on_host.shape()[1], Rng::new(0));
    let mut operand = |shape: &[usize]| rng.uniform(shape, -1.0, 1.0, dtype)?.to(device);
    let (vector, x, g) = (operand(&[cols])?, operand(&[cols, width])?, operand(&[rows, width])?);
    let a = if on_host.format() == sievegrad::Format::Coo {
        on_host.to_csr()?
    } else {
        on_host.clone()
    }
    .to(device)?;
    let elements = rows as f64 * cols as f64;
    let dense =
        (elements <= MOST_DENSE_ELEMENTS).then(|| on_host.to_dense()?.to(device)).transpose()?;
    let product_fits =
        on_host.matmul_chunks(&on_host.t()?, MOST_PRODUCT_BYTES)?.nbytes() <= MOST_PRODUCT_BYTES;

    let backward = |a: &AnyTensor| {
        let (a, x) =
            (a.map_values(|values| values.clone().requires_grad_())?, x.clone().requires_grad_()?);
        grad(&[&a.matmul(&x.clone().into())?.to_dense()?], &[a.values(), &x], Some(&[&g]), false)
            .map(drop)
    };
    let transposed = |a: &AnyTensor| match a {
        AnyTensor::Sparse(a) => a.t()?.matmul(&g).map(drop),
        // A dense transpose is a copy, so the small side takes it.
        AnyTensor::Dense(a) => g.t()?.matmul(a)?.t().map(drop),
    };
    let sampled = |a: &AnyTensor| match a {
        AnyTensor::Sparse(a) => sddmm(a, &g, &x).map(drop),
        AnyTensor::Dense(_) => g.matmul(&x.t()?).map(drop),
    };
    let square = |a: &AnyTensor| {
        if product_fits {
            a.matmul(&a.t()?).map(drop)
        } else {
            Err(Error::OutOfMemory(String::new()))
        }
    };
    // Each with its dense twin's multiplications per element.
    let operations: [(&str, usize, Operation); 7] = [
        ("A @ vector", 1, &|a| a.matmul(&vector.clone().into()).map(drop)),
        ("A @ X", width, &|a| a.matmul(&x.clone().into()).map(drop)),
        ("A.T @ X", width, &transposed),
        ("U @ V.T at A (SDDMM)", width, &sampled),
        ("A @ X and both gradients", 3 * width, &backward),
        ("A @ A.T", rows, &square),
        ("softmax of rows", 1, &|a| a.softmax(1).map(drop)),
    ];

    writeln!(
        out,
        "{rows} x {cols} {dtype}, {}: {} stored; width {width}; {device}\n",
        a.format(),
        a.nnz()
    )?;
    writeln!(
        out,
        "{:26}{:>13}{:>13}{:>13}{:>10}",
        "milliseconds", "first call", "sparse", "dense", "speed-up"
    )?;
    for (name, cost, operation) in operations {
        let dense = dense.as_ref().filter(|_| elements * cost as f64 <= MOST_DENSE_MULTIPLICATIONS);
        writeln!(out, "{name:26}{}", compare(operation, &a, dense)?)?;
    }
    Ok(())
}

/// A row of the table, after its name.
fn compare(operation: Operation, a: &SparseTensor, dense: Option<&Tensor>) -> Result<String> {
    let (first, sparse) = match time(operation, &a.clone().into())? {
        Ok(times) => times,
        Err(reason) => return Ok(format!("{reason:>26}")),
    };
    let dense =
        dense.map_or(Ok(Err("too large")), |dense| time(operation, &dense.clone().into()))?;
    let beside = dense.map_or_else(
        |reason| format!("{reason:>13}"),
        |(_, dense)| format!("{dense:13.3}{:9.1}x", dense / sparse),
    );
    Ok(format!("{first:13.3}{sparse:13.3}{beside}"))
}

/// The milliseconds of the first call and the median of the rest, or why there are none.
fn time(operation: Operation, a: &AnyTensor) -> Result<Result<(f64, f64), &'static str>> {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 4 || begun.elapsed() < DURATION {
        let start = Instant::now();
        match operation(a).and_then(|()| a.values().device().synchronize()) {
            Err(Error::Unsupported { .. }) => return Ok(Err("unsupported")),
            Err(Error::OutOfMemory(_)) => return Ok(Err("too large")),
            outcome => outcome?,
        }
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Ok((times.remove(0), median(times))))
}
