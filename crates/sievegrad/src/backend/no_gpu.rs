//! The GPU adapter of a build without GPU features: there are no devices, and so no buffers.

use super::{Backend, Resident};
use crate::{Device, DeviceInfo, Result};

pub(crate) enum Buffer {}

impl Buffer {
    pub fn bytes_held(&self) -> u64 {
        match *self {}
    }
}

#[derive(Default)]
pub(crate) struct Copies {}

impl Copies {
    pub fn bytes_held(&self) -> usize {
        0
    }
}

pub(crate) use {Copies as IndexCopies, Copies as PackedCopies, Copies as StructureCopies};

pub(crate) fn devices() -> Vec<DeviceInfo> {
    Vec::new()
}

pub(super) fn open(device: Device) -> Result<(Backend, &'static dyn Resident)> {
    Err(device.not_built())
}

pub(crate) fn release_spare_memory() {}

pub(crate) fn download(buffer: &Buffer, _bytes: usize) -> Result<sievegrad_cpu::Buffer> {
    match *buffer {}
}
