//! The GPU adapter of a build without GPU features: there are no devices, and so no buffers.

use super::Backend;
use crate::{Device, Result};

pub(crate) enum Buffer {}

#[derive(Default)]
pub(crate) struct StructureCopies {}

#[derive(Default)]
pub(crate) struct IndexCopies {}

pub(crate) fn devices() -> Vec<(Device, String)> {
    Vec::new()
}

pub(super) fn open(device: Device) -> Result<Backend> {
    Err(device.not_built())
}

pub(crate) fn download(buffer: &Buffer, _bytes: usize) -> Result<sievegrad_cpu::Buffer> {
    match *buffer {}
}
