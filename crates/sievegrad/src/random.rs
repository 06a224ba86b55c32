//! Seeded randomness. There is no global generator: the same seed always gives the same run.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::error::ensure;
use crate::{DType, Result, Tensor};

/// A source of initial weights and of dropout seeds.
#[derive(Debug, Clone)]
pub struct Rng(Xoshiro256PlusPlus);

impl Rng {
    /// The generator for `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// A fresh seed, such as [`Tensor::dropout`] takes.
    pub fn seed(&mut self) -> u64 {
        self.0.random()
    }

    /// A tensor of values spread evenly from `low` to `high`.
    pub fn uniform(
        &mut self,
        shape: impl AsRef<[usize]>,
        low: f64,
        high: f64,
        dtype: DType,
    ) -> Result<Tensor> {
        ensure!(dtype.is_float(), DType, "uniform: {dtype} is not a float dtype");
        Tensor::from_fn(shape, |_| low + (high - low) * self.fraction())?.to_dtype(dtype)
    }

    pub(crate) fn fraction(&mut self) -> f64 {
        self.0.random()
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }
}
