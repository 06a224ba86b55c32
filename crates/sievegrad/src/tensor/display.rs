//! A tensor prints as a summary and its first elements.

use std::fmt;

use sievegrad_cpu::{Number, Scalar};

use crate::dtype::with_dtype;
use crate::{DType, Device, Result, Tensor};

const SHOWN: usize = 8;

impl Tensor {
    /// Up to `count` elements, as text.
    pub(crate) fn first_elements(&self, count: usize) -> Result<Vec<String>> {
        let array = self.array.to(Device::Cpu)?;
        Ok(with_dtype!(array.dtype, T => {
            let elements = array.host::<T>().iter().take(count).map(|element| element.widen());
            elements.map(|element| match array.dtype {
                DType::Bool => (element.to_i64() != 0).to_string(),
                _ => format!("{element:?}"),
            }).collect()
        }))
    }

    /// Writes the fields that dense and sparse tensors share.
    pub(crate) fn write_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dtype={}, device={}", self.dtype(), self.device())?;
        if self.requires_grad() {
            write!(f, ", requires_grad")?;
        }
        let Ok(mut shown) = self.first_elements(SHOWN) else { return Ok(()) };
        if self.size() > SHOWN {
            shown.push("...".into());
        }
        write!(f, ", values=[{}]", shown.join(", "))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor(shape={:?}, ", self.shape())?;
        self.write_summary(f)?;
        write!(f, ")")
    }
}
