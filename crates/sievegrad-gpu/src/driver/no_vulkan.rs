//! macOS has no Vulkan of its own.

use super::{Driver, Found};
use crate::{Error, Result};

pub(crate) fn devices() -> Vec<Found> {
    Vec::new()
}

pub(crate) fn open(_index: usize) -> Result<Box<dyn Driver>> {
    Err(Error::Unavailable("macOS has no Vulkan; use the metal device".into()))
}
