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

    /// f16 and bf16 as f32, for an op of several steps. Other dtypes are unchanged.
    pub(crate) fn widened(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.to_dtype(self.dtype().wide()) } else { Ok(self.clone()) }
    }

    /// The dtype to add up a long chain of these elements in.
    pub(crate) fn most_precise(&self) -> Result<DType> {
        let widest = self.dtype().widest();
        Ok(if self.device().supports(widest)? { widest } else { DType::F32 })
    }

    /// `steps` of this tensor as floats, rounded only once if it has half precision.
    pub(crate) fn in_full_precision(
        &self,
        steps: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let dtype = self.dtype().to_float();
        steps(&self.to_dtype(dtype.wide())?)?.to_dtype(dtype)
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
