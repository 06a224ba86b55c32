//! GPU kernels for sievegrad: device buffers in, device buffers out.
//!
//! Each kernel is written once with CubeCL and compiled at run time for CUDA or Vulkan. Kernels
//! use no atomics, so a product gives the same bits on every call.
//!
//! Without a back-end feature this crate is empty.
#![cfg(any(feature = "cuda", feature = "vulkan"))]

mod buffer;
mod device;
mod driver;
mod error;
mod gather;
mod kernel;
mod schedule;
mod sddmm;
mod spmm;
mod structure;

pub use buffer::{Buffer, Precision};
pub use device::{Api, Gpu};
pub use error::{Error, Result};
pub use gather::Indices;
pub use structure::Structure;
