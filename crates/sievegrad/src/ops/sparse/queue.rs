//! Collecting small products, so that they run together.

use super::product::{batched_matmul, check_batch_member};
use crate::error::ensure;
use crate::ops::matmul::promoted;
use crate::{Result, SparseTensor, Tensor};

/// A bounded queue of sparse x dense products. On a GPU, small ones of one width share a launch.
///
/// ```
/// use sievegrad::{DType, ProductQueue, Tensor, eye};
///
/// let mut queue = ProductQueue::new(8)?;
/// for size in [2, 3] {
///     queue.push(&eye([size; 2], 0, DType::F32)?, &Tensor::ones([size, 4], DType::F32)?)?;
/// }
/// assert_eq!(queue.fullness(), 0.25);
/// assert_eq!(queue.run()?[1].shape(), [3, 4]);
/// # Ok::<(), sievegrad::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct ProductQueue {
    capacity: usize,
    matrices: Vec<SparseTensor>,
    operands: Vec<Tensor>,
}

impl ProductQueue {
    /// An empty queue for up to `capacity` products.
    pub fn new(capacity: usize) -> Result<Self> {
        ensure!(capacity > 0, Invalid, "ProductQueue: the capacity must be at least 1");
        Ok(Self { capacity, matrices: Vec::new(), operands: Vec::new() })
    }

    /// Adds `a @ x`, and gives its place among the results of the next [`run`](Self::run). A product
    /// that could not run, or one too many, is refused and changes nothing.
    pub fn push(&mut self, a: &SparseTensor, x: &Tensor) -> Result<usize> {
        let capacity = self.capacity;
        ensure!(
            !self.is_full(),
            Invalid,
            "ProductQueue: it is full, with {capacity} products; run it first"
        );
        check_batch_member(a, x)?;
        self.operands.first().unwrap_or(x).array.backend_with("ProductQueue", &x.array)?;
        let [values, x] = promoted("matmul", a.values(), x)?;
        self.matrices.push(a.with_values(&values)?);
        self.operands.push(x);
        Ok(self.len() - 1)
    }

    /// The products, in order and on the autograd graph. The queue is empty afterwards, unless this fails.
    pub fn run(&mut self) -> Result<Vec<Tensor>> {
        batched_matmul(&self.matrices, &self.operands).inspect(|_| self.clear())
    }

    /// Drops the products that wait.
    pub fn clear(&mut self) {
        (self.matrices, self.operands) = Default::default();
    }

    /// The most products that it takes.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// How many wait.
    pub fn len(&self) -> usize {
        self.matrices.len()
    }

    /// Whether none do.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether there is no room for another.
    pub fn is_full(&self) -> bool {
        self.len() == self.capacity
    }

    /// The share of its capacity that is taken, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        self.len() as f64 / self.capacity as f64
    }
}
