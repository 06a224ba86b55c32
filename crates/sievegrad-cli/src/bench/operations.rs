//! The rows of the table, each beside its dense twin and the vendor's routine.

use std::io::Write;

use sievegrad::vendor::{self, Job};
use sievegrad::{
    AnyTensor, DType, Device, Differentiable, Error, Format, Result, Rng, SparseTensor, Tensor,
};
use sievegrad::{batched_matmul, coo_of, from_dense, grad, sddmm, set_cache_limit};

use super::timing::time;
use crate::Outcome;

/// What is left out as too large.
const MOST_DENSE_ELEMENTS: f64 = 3e8;
const MOST_DENSE_MULTIPLICATIONS: f64 = 1.5e11;
const MOST_PRODUCT_BYTES: usize = 1 << 30;

const BATCH: usize = 32;

pub struct Operands {
    a: SparseTensor,
    on_host: SparseTensor,
    dense: Option<Tensor>,
    vector: Tensor,
    x: Tensor,
    g: Tensor,
}

impl Operands {
    pub fn new(a: &SparseTensor, width: usize, device: Device) -> Result<Self> {
        let on_host = if a.format() == Format::Coo { a.to_csr()? } else { a.clone() };
        let (rows, cols, mut rng) = (a.shape()[0], a.shape()[1], Rng::new(0));
        let mut operand = |shape: &[usize]| rng.uniform(shape, -1.0, 1.0, a.dtype())?.to(device);
        let fits = rows as f64 * cols as f64 <= MOST_DENSE_ELEMENTS;
        let dense = fits.then(|| unless_too_large(a.to_dense().and_then(|dense| dense.to(device))));
        Ok(Self {
            a: on_host.to(device)?,
            dense: dense.transpose()?.flatten(),
            vector: operand(&[cols])?,
            x: operand(&[cols, width])?,
            g: operand(&[rows, width])?,
            on_host,
        })
    }

    pub fn format(&self) -> Format {
        self.a.format()
    }
}

fn unless_too_large<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::OutOfMemory(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Runs on the sparse matrix or on its dense form, and gives the result's values.
type Operation<'a> = &'a dyn Fn(&AnyTensor) -> Result<Tensor>;

struct Row<'a> {
    name: &'a str,
    operation: Operation<'a>,
    /// The dense twin's multiplications per element, if there is a twin.
    dense_cost: Option<usize>,
    /// The vendor's sparse routine, and its dense one.
    jobs: [Option<Job<'a>>; 2],
}

pub fn tabulate(operands: &Operands, only_products: bool, out: &mut impl Write) -> Outcome {
    let Operands { a, on_host, dense, vector, x, g } = operands;
    let (device, rows, width) = (a.device(), a.shape()[0], x.shape()[1]);
    let vendor = if let Device::Cuda(_) = device {
        "     cuSPARSE speed-up       cuBLAS speed-up"
    } else {
        ""
    };
    writeln!(
        out,
        "{:28}{:>11}{:>11}{:>13} speed-up{vendor}",
        "milliseconds", "first call", "sparse", "dense"
    )?;
    let mut print = |name, operation: Operation, dense_cost, jobs| -> Outcome {
        Ok(writeln!(out, "{}", compare(&Row { name, operation, dense_cost, jobs }, operands)?)?)
    };
    let values = |result: AnyTensor| result.values().clone();

    for (name, operand, cost) in [("A @ vector", vector, 1), ("A @ X", x, width)] {
        let jobs = [
            Some(Job::Product(a, operand)),
            dense.as_ref().map(|dense| Job::Dense(dense, operand)),
        ];
        print(name, &|a| a.matmul(&operand.clone().into()).map(values), Some(cost), jobs)?;
    }
    let transposed = |a: &AnyTensor| match a {
        AnyTensor::Sparse(a) if matches!(a.format(), Format::Csr | Format::Csc) => a.t()?.matmul(g),
        // Any other transpose is a copy, so the small side takes it.
        _ => g.t()?.matmul(a)?.t(),
    };
    print("A.T @ X", &transposed, Some(width), [None; 2])?;
    let sampled = |a: &AnyTensor| match a {
        AnyTensor::Sparse(a) => Ok(sddmm(a, g, x)?.values().clone()),
        AnyTensor::Dense(_) => g.matmul(&x.t()?),
    };
    let by_rows = (a.format() == Format::Csr).then_some(Job::Sampled(a, g, x));
    print("U @ V.T at A (SDDMM)", &sampled, Some(width), [by_rows, None])?;
    let backward = |a: &AnyTensor| {
        let (a, x) =
            (a.map_values(|values| values.clone().requires_grad_())?, x.clone().requires_grad_()?);
        let y = a.matmul(&x.clone().into())?.to_dense()?;
        grad(&[&y], &[a.values(), &x], Some(&[g]), false).map(|_| y)
    };
    print("A @ X and both gradients", &backward, Some(3 * width), [None; 2])?;
    if only_products {
        return Ok(());
    }

    let (flipped, softmax) = (a.t()?.to_csr()?, |a: &AnyTensor| a.softmax(1).map(values));
    print("softmax of rows", &softmax, Some(1), [None; 2])?;
    let fits =
        on_host.matmul_chunks(&on_host.t()?, MOST_PRODUCT_BYTES)?.nbytes() <= MOST_PRODUCT_BYTES;
    let square = |own: &AnyTensor| match own {
        _ if !fits => Err(Error::OutOfMemory(String::new())),
        AnyTensor::Sparse(a) => Ok(a.matmul(&flipped)?.values().clone()),
        AnyTensor::Dense(a) => a.matmul(&a.t()?),
    };
    print("A @ A.T", &square, Some(rows), [None; 2])?;
    // From here on, no pattern of a sum or a product is kept.
    let limit = set_cache_limit(0);
    print("A @ A.T and its pattern", &square, None, [Some(Job::SparseProduct(a, &flipped)), None])?;
    if a.shape() == flipped.shape() {
        print(
            "A + A.T and its pattern",
            &|a| a.add(&AnyTensor::from(flipped.clone())).map(values),
            Some(1),
            [None; 2],
        )?;
    }
    set_cache_limit(limit);

    let by_columns = on_host.to_csc()?;
    let places = |axis: usize| {
        let list = by_columns.pattern().coordinates()?[axis];
        Tensor::from_fn([list.len()], |entry| i64::from(list[entry]))?.to(device)
    };
    let (shape, lists) = ([rows, a.shape()[1]], [places(0)?, places(1)?]);
    let build = |_: &AnyTensor| {
        Ok(coo_of(&lists[0], &lists[1], a.values(), shape)?.to_csr()?.values().clone())
    };
    print("triplets to CSR", &build, None, [None; 2])?;
    if let Some(dense) = dense {
        print("to dense", &|a| a.to_dense(), None, [None; 2])?;
        print("from dense", &|_| Ok(from_dense(dense, 0.0)?.values().clone()), None, [None; 2])?;
    }
    let side = |axis: usize, part: usize| {
        (part * shape[axis] / BATCH) as isize..((part + 1) * shape[axis] / BATCH) as isize
    };
    let block =
        |n| on_host.index(&[side(0, n).into(), side(1, n).into()])?.into_sparse()?.to(device);
    let blocks = (0..BATCH).map(block).collect::<Result<Vec<_>>>()?;
    let parts = (0..BATCH).map(|n| x.index(&[side(1, n).into()])).collect::<Result<Vec<_>>>()?;
    print(
        "32 diagonal blocks @ X",
        &|_| Ok(batched_matmul(&blocks, &parts)?.remove(0)),
        None,
        [None; 2],
    )
}

fn compare(row: &Row, Operands { a, dense, .. }: &Operands) -> Result<String> {
    let (device, operation) = (a.device(), row.operation);
    let timed =
        |matrix: AnyTensor| unless_too_large(time(device, &|| operation(&matrix).map(drop)));
    let Some(ours) = timed(a.clone().into())? else {
        return Ok(format!("{:28}{:>22}", row.name, "too large"));
    };
    let beside = |theirs: std::result::Result<f64, &str>| {
        theirs.map_or_else(
            |reason| format!("{reason:>13}{:9}", ""),
            |time| format!("{time:13.3}{:8.1}x", time / ours.median),
        )
    };

    let is_quick = |dense: &&Tensor| {
        dense.size() as f64 * row.dense_cost.unwrap_or(0) as f64 <= MOST_DENSE_MULTIPLICATIONS
    };
    let twin = match (row.dense_cost, dense.as_ref().filter(is_quick)) {
        (None, _) => Err("-"),
        (_, None) => Err("too large"),
        (_, Some(dense)) => {
            timed(dense.clone().into())?.map(|times| times.median).ok_or("too large")
        }
    };
    let mut line =
        format!("{:28}{:11.3}{:11.3}{}", row.name, ours.first, ours.median, beside(twin));
    for job in row.jobs.into_iter().filter(|_| matches!(device, Device::Cuda(_))) {
        line += &beside(
            job.map_or(Ok(Err("-")), |job| fastest_rival(job, &operation(&a.clone().into())?))?,
        );
    }
    Ok(line.trim_end().into())
}

/// The milliseconds of the vendor's best algorithm among those that agree with `ours`, or why there are none.
fn fastest_rival(job: Job, ours: &Tensor) -> Result<std::result::Result<f64, &'static str>> {
    let rivals = match vendor::rivals(job, &|call| Ok(time(ours.device(), call)?.median)) {
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "note: {error}");
            return Ok(Err("unavailable"));
        }
        Ok(rivals) => rivals,
    };
    let (ours, mut best) = (ours.flatten()?.to_dtype(DType::F32)?, Err("differs"));
    let size = |x: &Tensor| x.abs()?.sum(None)?.item::<f64>();
    for rival in rivals {
        if size(&ours.sub(rival.result.to_dtype(DType::F32)?)?)? <= 0.02 * size(&ours)? {
            best = Ok(best.map_or(rival.milliseconds, |best: f64| best.min(rival.milliseconds)));
        }
    }
    Ok(best)
}
