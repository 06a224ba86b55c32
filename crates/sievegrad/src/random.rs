//! Seeded randomness. There is no global generator: the same seed always gives the same run.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::autograd::replayed;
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
        self.drawing(|rng| rng.0.random())
    }

    /// Runs `draw` on this generator, or on it as it was if a checkpoint is being recomputed.
    pub(crate) fn drawing<R>(&mut self, draw: impl FnOnce(&mut Rng) -> R) -> R {
        draw(replayed(self).as_mut().unwrap_or(self))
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
        self.drawing(|rng| Tensor::from_fn(shape, |_| low + (high - low) * rng.fraction()))?
            .to_dtype(dtype)
    }

    /// A tensor of standard normal values, by Box and Muller's method.
    pub fn normal(&mut self, shape: impl AsRef<[usize]>, dtype: DType) -> Result<Tensor> {
        ensure!(dtype.is_float(), DType, "normal: {dtype} is not a float dtype");
        let radius = self.uniform(&shape, 1.0, 0.0, dtype.wide())?.log()?.mul(-2)?.sqrt()?;
        radius
            .mul(self.uniform(&shape, 0.0, std::f64::consts::TAU, dtype.wide())?.cos()?)?
            .to_dtype(dtype)
    }

    pub(crate) fn fraction(&mut self) -> f64 {
        self.0.random()
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }
}
