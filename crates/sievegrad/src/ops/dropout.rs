//! Dropout. It is linear and its mask follows from the seed, so it is its own gradient.

use super::rule;
use crate::autograd::{Recorder, replayed};
use crate::error::ensure;
use crate::{Result, Tensor};

impl Tensor {
    /// Zeroes each element with probability `rate`, and scales the rest by `1 / (1 - rate)`.
    ///
    /// The same `seed` gives the same mask. Take a fresh one per step from [`Rng`](crate::Rng).
    pub fn dropout(&self, rate: f64, seed: u64) -> Result<Tensor> {
        ensure!(
            (0.0..=1.0).contains(&rate),
            Invalid,
            "dropout: rate {rate} is not between 0 and 1"
        );
        ensure!(self.dtype().is_float(), DType, "dropout: {} is not a float dtype", self.dtype());
        if rate == 0.0 {
            Ok(self.alias())
        } else {
            self.masked(rate, replayed(&seed).unwrap_or(seed))
        }
    }

    fn masked(&self, rate: f64, seed: u64) -> Result<Tensor> {
        let memory = self.array.backend()?.dropout(&self.array, rate, seed)?;
        let dropped = Recorder::new(self.array.sibling(memory, self.shape()));
        Ok(dropped.input(self, rule!(|g| g.masked(rate, seed))).finish())
    }
}
