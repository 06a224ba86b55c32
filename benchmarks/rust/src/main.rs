//! SpMM through the Rust API beside sprs and faer, for each `NAME=FILE` given. Both peers multiply
//! on one thread, so sievegrad is also timed on one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use faer::sparse::{SparseRowMatRef, SymbolicSparseRowMatRef};
use sievegrad::{DType, Rng};

const WIDTH: usize = 64;

fn median_ms<T>(call: impl Fn() -> T) -> f64 {
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 15 || begun.elapsed() < Duration::from_millis(300) {
        let start = Instant::now();
        black_box(call());
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let threads = sievegrad::num_threads();
    println!("{:16}  width      ours  1 thread      sprs      faer", "case");
    for argument in std::env::args().skip(1) {
        let (name, path) = argument.split_once('=').ok_or("arguments are NAME=FILE")?;
        let a = sievegrad::load(path)?.to_csr()?.to_dtype(DType::F32)?;
        let ([offsets, columns], rows, cols) =
            (a.pattern().compressed()?, a.shape()[0], a.shape()[1]);
        let x = Rng::new(0).uniform([cols, WIDTH], -1.0, 1.0, DType::F32)?;
        let (values, elements) = (a.values().to_vec::<f32>()?, x.to_vec::<f32>()?);

        let sprs_a = sprs::CsMatViewI::new((rows, cols), offsets, columns, &values[..]);
        let sprs_x = ndarray::ArrayView2::from_shape((cols, WIDTH), &elements)?;
        let symbolic = SymbolicSparseRowMatRef::new_checked(rows, cols, offsets, None, columns);
        let faer_a = SparseRowMatRef::new(symbolic, &values);
        let faer_x = faer::Mat::from_fn(cols, WIDTH, |row, col| elements[row * WIDTH + col]);

        let (by_sprs, by_faer) = (&sprs_a * &sprs_x, faer_a * &faer_x);
        for (at, ours) in a.matmul(&x)?.to_vec::<f32>()?.into_iter().enumerate() {
            let place = (at / WIDTH, at % WIDTH);
            let agrees = |peer: f32| (peer - ours).abs() <= 1e-3 * (1.0 + ours.abs());
            assert!(agrees(by_sprs[place]) && agrees(by_faer[place]), "{name}: results differ");
        }

        let [all, one] = [threads, 1].map(|threads| {
            sievegrad::set_num_threads(threads);
            median_ms(|| a.matmul(&x))
        });
        let (sprs, faer) = (median_ms(|| &sprs_a * &sprs_x), median_ms(|| faer_a * &faer_x));
        println!("{name:16}  {WIDTH:5}  {all:8.3}  {one:8.3}  {sprs:8.3}  {faer:8.3}");
    }
    Ok(())
}
