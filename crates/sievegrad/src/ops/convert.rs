//! Changing a tensor's dtype or device. Gradients change back.

use super::rule;
use crate::autograd::Recorder;
use crate::tensor::Array;
use crate::{DType, Device, Result, Tensor};

impl Tensor {
    /// The elements as `dtype`. Floats become integers by truncation, and bools by being nonzero.
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        let original = self.dtype();
        if dtype == original {
            return Ok(self.clone());
        }
        let memory = self.array.backend()?.cast(&self.array, dtype)?;
        let converted = Array::new(memory, self.shape(), dtype, self.device());
        Ok(Recorder::new(converted).input(self, rule!(|g| g.to_dtype(original))).finish())
    }

    /// The elements on `device`.
    pub fn to(&self, device: Device) -> Result<Tensor> {
        let original = self.device();
        if device == original {
            return Ok(self.clone());
        }
        Ok(Recorder::new(self.array.to(device)?).input(self, rule!(|g| g.to(original))).finish())
    }

    /// The same elements as a result of their own, whose gradient is not mixed with this one's.
    pub(crate) fn alias(&self) -> Tensor {
        Recorder::new(self.array.clone()).input(self, rule!(|g| Ok(Tensor::clone(g)))).finish()
    }
}
