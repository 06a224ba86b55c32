//! Kernels on dense tensors.

mod copy;
mod formula;
mod map;
mod matmul;
mod random;
mod reduce;

pub(crate) use copy::Part;
pub use formula::{Formula, Operation, Value};
#[cfg(any(all(test, feature = "cuda"), all(feature = "vulkan", not(target_os = "macos"))))]
pub(crate) use map::FORMULA_KERNEL;
pub use map::Strided;
pub use reduce::Reduction;
pub(crate) use reduce::{combine_all, neutral};
