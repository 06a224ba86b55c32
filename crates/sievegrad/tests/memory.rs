//! What computations allocate. Each test holds a lock, because the counts are for the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sievegrad::nn::{Embedding, Layer};
use sievegrad::optim::{Adam, Optimizer};
use sievegrad::{Aggregate, DType, Error, Result, Rng, Tensor};
use sievegrad::{add_n, attention, checkpoint, concat_sparse, coo, from_dense, grad, random};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most bytes that `work` holds at once, on a small stack. It must leave next to none behind.
fn peak_bytes(work: fn() -> Result<()>) -> usize {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    std::thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap().unwrap();
    sievegrad::release_recycled_memory();
    let left = LIVE.load(Relaxed).saturating_sub(before);
    assert!(left < 200_000, "{left} bytes leaked");
    PEAK.load(Relaxed) - before
}

#[test]
fn a_chain_of_a_million_ops_neither_overflows_the_stack_nor_leaks() {
    let peak = peak_bytes(|| {
        let (x, one) =
            (Tensor::scalar(3.0)?.requires_grad_()?, Tensor::scalar(1.0)?.requires_grad_()?);
        let mut y = x.clone();
        // These rules save their inputs and their output, the two ways to own a chain or a cycle.
        for _ in 0..500_000 {
            y = y.mul(&one)?.relu()?;
        }
        y.backward()?;
        assert_eq!(x.grad().unwrap().item::<f64>()?, 1.0);
        assert_eq!(one.grad().unwrap().item::<f64>()?, 1_500_000.0);
        Ok(())
    });
    assert!(peak < 1 << 30);
}

#[test]
fn a_long_chain_of_recorded_backward_passes_drops_on_a_small_stack() {
    let peak = peak_bytes(|| {
        let mut x = Tensor::scalar(1.0)?.requires_grad_()?;
        let weight = Tensor::scalar(1e-9)?.requires_grad_()?;
        for _ in 0..20_000 {
            let y = x.relu()?.leaky_relu(0.1)?.mul(&weight)?;
            x = grad(&[&y], &[&x], None, true)?.remove(0).unwrap().add(&x)?;
        }
        Ok(())
    });
    assert!(peak < 1 << 30);
}

#[test]
fn no_derivative_of_a_sparse_product_goes_dense() {
    let peak = peak_bytes(|| {
        let values = Tensor::new(&[2.0f32, 3.0], [2])?;
        let a = coo(&[0, 199_999], &[1, 0], &values, [200_000, 200_000])?.requires_grad_()?;
        let y = a.matmul(&Tensor::ones([200_000, 2], DType::F32)?)?;
        y.sum(None)?.backward()?;
        assert_eq!(a.grad().unwrap().values().to_vec::<f32>()?, [2.0, 2.0]);
        let slope = grad(&[&y.mul(&y)?.sum(None)?], &[&a], None, true)?.remove(0).unwrap();
        let curvature = grad(&[&slope.sum(None)?], &[&a], None, false)?.remove(0).unwrap();
        assert_eq!(curvature.values().to_vec::<f32>()?, [4.0, 4.0]);
        Ok(())
    });
    assert!(peak < 25 << 20, "{peak}");
}

#[test]
fn coo_costs_its_entries_however_large_its_shape_and_long_its_history() {
    let peak = peak_bytes(|| {
        let (last, size) = (u32::MAX - 1, u32::MAX as usize);
        let first = coo(&[last, 0], &[5, last], &Tensor::new(&[1.0, 2.0], [2])?, [size, size])?;
        let mut a = first.clone();
        for _ in 0..10_001 {
            a = a.t()?;
        }
        assert_eq!(a.pattern().coordinates()?, [[5, last], [last, 0]]);
        assert_eq!(a.mul(2)?.sum(None)?.item::<f64>()?, 6.0);
        Ok(())
    });
    assert!(peak < 200_000, "{peak}");
}

#[test]
fn a_product_with_a_constant_matrix_saves_no_dense_operand() {
    let peak = peak_bytes(|| {
        let a = coo(&[0], &[0], &Tensor::new(&[1.0f32], [1])?, [50_000, 50_000])?.to_csr()?;
        let x = Tensor::ones([50_000, 5], DType::F32)?.requires_grad_()?;
        let mut y = x.clone();
        for _ in 0..100 {
            y = a.matmul(&y)?.add(1)?;
        }
        y.sum(None)?.backward()
    });
    assert!(peak < 10 << 20, "{peak}");
}

#[test]
fn a_second_derivative_through_products_sums_and_softmax_fits_in_memory() {
    let peak = peak_bytes(|| {
        let (size, mut rng) = (1_000_000, Rng::new(0));
        let a = random(&[size, size], 2e-6, DType::F64, &mut rng)?.requires_grad_()?;
        let x = rng.uniform([size, 4], -1.0, 1.0, DType::F64)?.requires_grad_()?;
        let y = a.matmul(&a)?.add(&a.t()?)?.softmax(1)?.matmul(&x)?;
        let slopes = grad(&[&y.pow(2)?.sum(None)?], &[a.values(), &x], None, true)?;
        let squares = slopes.iter().flatten().map(|slope| slope.pow(2)?.sum(None));
        add_n(&squares.collect::<Result<Vec<_>>>()?)?.backward()?;
        assert!(a.nnz() == 2_000_000 && a.grad().unwrap().abs()?.sum(None)?.item::<f64>()? > 0.0);
        Ok(())
    });
    println!("peak: {peak} bytes");
    assert!(peak < 1_900_000_000, "{peak}");
}

#[test]
fn attention_and_max_products_take_no_memory_per_entry_and_column() {
    let peak = peak_bytes(|| {
        let mut rng = Rng::new(0);
        let a = random(&[500, 500], 0.4, DType::F32, &mut rng)?.requires_grad_()?;
        let x = rng.uniform([500, 2, 256], -1.0, 1.0, DType::F32)?.requires_grad_()?;
        let attended = attention(a.pattern(), [&x; 3], &Default::default())?.reshape([500, 512])?;
        let y = a.matmul_reduce(&attended, Aggregate::Max)?.pow(2)?.sum(None)?;
        grad(&[&y], &[&x], None, true)?.remove(0).unwrap().pow(2)?.sum(None)?.backward()
    });
    // One array of nnz x heads x width would take 205 MB.
    assert!(peak < 80 << 20, "{peak}");
}

#[test]
fn checkpoints_save_memory() {
    fn chain(is_checkpointed: bool) -> Result<()> {
        let block = |x: &[Tensor]| (0..20).try_fold(x[0].clone(), |x, _| x.tanh()).map(|y| vec![y]);
        let mut x = vec![Tensor::ones([100_000], DType::F32)?.requires_grad_()?];
        for _ in 0..20 {
            x = if is_checkpointed { checkpoint(block, &x)? } else { block(&x)? };
        }
        x[0].sum(None)?.backward()
    }
    let (plain, checkpointed) = (peak_bytes(|| chain(false)), peak_bytes(|| chain(true)));
    assert!(5 * checkpointed < plain, "{checkpointed} of {plain}");
}

#[test]
fn ten_thousand_steps_on_one_embedding_row_hold_memory_flat() {
    let peak = peak_bytes(|| {
        let table = Embedding::from_table(&Tensor::ones([100_000, 16], DType::F32)?)?;
        let mut optimizer = Optimizer::new(table.parameters(), Adam::new(1e-3))?;
        for _ in 0..10_000 {
            table.forward(&Tensor::new(&[7], [1])?)?.sum(None)?.backward()?;
            optimizer.step()?;
            optimizer.zero_grad()?;
        }
        Ok(())
    });
    // The table and Adam's two moments, with no room for a fourth.
    assert!(peak < 4 * 6_400_000, "{peak}");
}

#[test]
fn huge_shapes_cost_their_entries_and_huge_results_are_refused_unallocated() {
    let peak = peak_bytes(|| {
        let row = coo(&[0], &[1_499_999_999], &Tensor::new(&[2.0], [1])?, [1, 1_500_000_000])?;
        let joined = concat_sparse(&[row.clone(), row], 1)?;
        assert_eq!(joined.pattern().coordinates()?[1], [1_499_999_999, 2_999_999_999]);
        let square = joined.t()?.matmul(&joined)?;
        let sum = square.add(&square.triu(1)?.t()?)?.softmax(1)?;
        assert_eq!((sum.nnz(), square.get::<f64>(&[-1, -1])?), (4, 4.0));

        let column = from_dense(&Tensor::ones([70_000, 1], DType::F32)?, 0.0)?;
        assert!(matches!(column.matmul(&column.t()?), Err(Error::OutOfMemory(_))));
        Ok(())
    });
    assert!(peak < 10 << 20, "{peak}");
}

#[test]
fn a_product_in_chunks_stays_near_its_limit_and_leaves_no_plans_behind() {
    let peak = peak_bytes(|| {
        let column = from_dense(&Tensor::ones([4000, 1], DType::F64)?, 0.0)?;
        let counts = column.matmul_chunks(&column.t()?, 1 << 20)?.map(|chunk| Ok(chunk?.1.nnz()));
        assert_eq!(counts.sum::<Result<usize>>()?, 16_000_000);
        assert_eq!(sievegrad::cache_nbytes(), 0);
        Ok(())
    });
    assert!(peak < 3 << 20, "{peak}");
}
