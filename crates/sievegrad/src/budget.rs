//! The device memory that tensors take, and would take.

use std::iter::Sum;
use std::ops::Add;

use crate::backend::Resident;
use crate::error::ensure;
use crate::sparse::Kind;
use crate::{AnyTensor, Device, Differentiable, Format, Pattern, Result};

/// The bytes that something holds now.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    pub host: usize,
    pub device: usize,
}

impl Held {
    pub fn on_host(host: usize) -> Self {
        Self { host, device: 0 }
    }

    pub fn total(self) -> usize {
        self.host + self.device
    }
}

impl Add for Held {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { host: self.host + other.host, device: self.device + other.device }
    }
}

impl Sum for Held {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}

impl Pattern {
    /// The lengths in bytes of the buffers that [`upload`](Self::upload) makes.
    fn buffers(&self, gpu: &dyn Resident) -> Vec<usize> {
        let columns = self.nnz() * size_of::<u32>();
        match &self.kind {
            Kind::Listed(_) => {
                vec![columns, if self.lists_rows() { columns } else { self.nbytes() - columns }]
            }
            Kind::Packed(packed) => gpu.packed_buffers(packed),
            Kind::Tensor(_) => Vec::new(),
        }
    }

    /// Whether a GPU gets the row of each entry, and not the offset of each row.
    fn lists_rows(&self) -> bool {
        let rows = self.shape()[self.major_axis()];
        self.format() == Format::Coo || sievegrad_cpu::Structure::dwarfs(rows, self.nnz())
    }

    /// Copies a matrix's own indices to `gpu`.
    pub(crate) fn upload(&self, gpu: &dyn Resident) -> Result<()> {
        match &self.kind {
            Kind::Listed(listing) => gpu.upload_layout(listing.layout(), self.lists_rows()),
            Kind::Packed(packed) => gpu.upload_packed(packed),
            Kind::Tensor(_) => Ok(()),
        }
    }
}

impl AnyTensor {
    fn pattern(&self) -> Option<&Pattern> {
        if let Self::Sparse(sparse) = self { Some(sparse.pattern()) } else { None }
    }

    /// The GPU memory that it holds now: values, indices, their padding, and cached plans.
    pub fn device_nbytes(&self) -> usize {
        self.values().array.held().device
            + self.pattern().map_or(0, |pattern| pattern.held().device)
    }

    /// The memory that moving it to `device` takes there. Plans come on top, when an op first needs them.
    pub fn nbytes_on(&self, device: Device) -> Result<usize> {
        Ok(self.buffers_on(device)?.into_iter().sum())
    }

    fn buffers_on(&self, device: Device) -> Result<Vec<usize>> {
        let (gpu, pattern) = (device.resident()?, self.pattern());
        let indices = pattern
            .map_or(Vec::new(), |own| gpu.map_or(vec![own.nbytes()], |gpu| own.buffers(gpu)));
        let all = indices.into_iter().chain([self.values().nbytes()]);
        Ok(all.map(|bytes| gpu.map_or(bytes, |gpu| gpu.padded(bytes))).collect())
    }

    /// Refuses, with the bytes requested and available, if [`nbytes_on`](Self::nbytes_on) is more than
    /// `budget` or than a GPU has left. Nothing is uploaded.
    pub fn check_fits(&self, device: Device, budget: Option<usize>) -> Result<()> {
        let (buffers, budget) = (self.buffers_on(device)?, budget.unwrap_or(usize::MAX) as u64);
        let (requested, largest) =
            (buffers.iter().sum::<usize>() as u64, buffers.into_iter().max().unwrap_or(0) as u64);
        let memory = device.is_gpu().then(|| device.memory()).transpose()?;
        let (available, most) =
            memory.map_or((budget, budget), |own| (budget.min(own.available), own.largest_buffer));
        ensure!(
            requested <= available,
            OutOfMemory,
            "out of memory on {device}: {requested} bytes requested, {available} available"
        );
        ensure!(
            largest <= most,
            OutOfMemory,
            "out of memory on {device}: {largest} bytes requested in one buffer, {most} available"
        );
        Ok(())
    }
}
