//! The adapter to `sievegrad-gpu`.

use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use sievegrad_gpu::Buffer;
use sievegrad_gpu::{self as kernels, Api, Gpu, Precision};

use super::{Backend, Primitives, Spmm};
use crate::ops::IndexMap;
use crate::sparse::Layout;
use crate::tensor::{Array, Memory};
use crate::{DType, Device, Error, Result};

type NthDevice = fn(usize) -> Device;

const APIS: &[(Api, NthDevice)] = &[
    #[cfg(feature = "cuda")]
    (Api::Cuda, Device::Cuda),
    #[cfg(feature = "vulkan")]
    (Api::Vulkan, Device::Vulkan),
];

/// One value per device, made on first use.
pub(crate) struct PerDevice<T>(Mutex<Vec<(Device, T)>>);

pub(crate) type StructureCopies = PerDevice<Arc<kernels::Structure>>;
pub(crate) type IndexCopies = PerDevice<Arc<kernels::Indices>>;

impl<T> Default for PerDevice<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> PerDevice<T> {
    fn get(&self, device: Device, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut made = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, value)) = made.iter().find(|(owner, _)| *owner == device) {
            return Ok(value.clone());
        }
        let value = make()?;
        made.push((device, value.clone()));
        Ok(value)
    }
}

pub(crate) fn devices() -> Vec<(Device, String)> {
    APIS.iter().flat_map(|&(api, nth)| (0..).map(nth).zip(api.device_names())).collect()
}

pub(super) fn open(device: Device) -> Result<Backend> {
    static OPEN: PerDevice<Backend> = PerDevice(Mutex::new(Vec::new()));
    OPEN.get(device, || {
        let (Device::Cuda(index) | Device::Vulkan(index)) = device else { unreachable!() };
        let (api, _) =
            APIS.iter().find(|(_, nth)| nth(index) == device).ok_or_else(|| device.not_built())?;
        let gpu = Gpu::open(*api, index)?;
        Ok(Box::leak(Box::new(Adapter { device, gpu })))
    })
}

pub(crate) fn download(buffer: &Buffer, bytes: usize) -> Result<sievegrad_cpu::Buffer> {
    let mut host = sievegrad_cpu::Buffer::new::<u8>(bytes)?;
    buffer.download(host.as_mut_slice())?;
    Ok(host)
}

struct Adapter {
    device: Device,
    gpu: &'static Gpu,
}

impl Adapter {
    fn precision(&self, op: &str, dtype: DType) -> Result<Precision> {
        match dtype {
            DType::F32 => Ok(Precision::F32),
            DType::F64 if self.gpu.has_f64() => Ok(Precision::F64),
            _ => Err(self.unsupported(&format!("{op} in {dtype}"))),
        }
    }

    fn structure(&self, layout: &Layout) -> Result<Arc<kernels::Structure>> {
        layout.on_gpus.get(self.device, || {
            let host = &layout.structure;
            let cols = host.shape()[1];
            Ok(Arc::new(kernels::Structure::new(self.gpu, cols, host.offsets()?, host.columns())?))
        })
    }
}

fn buffer(array: &Array) -> &Buffer {
    match array.memory() {
        Memory::Gpu(buffer) => buffer,
        Memory::Host(_) => unreachable!("the operands' devices were compared"),
    }
}

impl Primitives for Adapter {
    fn device(&self) -> Device {
        self.device
    }

    fn upload(&self, bytes: &[u8]) -> Result<Memory> {
        Ok(Memory::Gpu(self.gpu.upload(bytes)?))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.gpu.synchronize()?)
    }

    fn gather(&self, map: &IndexMap, x: &Array, [outer, _, width]: [usize; 3]) -> Result<Memory> {
        let precision = self.precision("gather", x.dtype)?;
        let (sievegrad_cpu::Rows::Narrow(positions), 1) = (map.rows(), outer) else {
            return Err(self.unsupported("slicing, or indexing past 2^32"));
        };
        let upload = || Ok(Arc::new(kernels::Indices::new(self.gpu, positions, map.bound)?));
        Ok(Memory::Gpu(map.on_gpus.get(self.device, upload)?.gather(
            buffer(x),
            width,
            precision,
        )?))
    }

    fn spmm(&self, Spmm { layout, values, x, heads, width }: Spmm) -> Result<Memory> {
        if heads != 1 {
            return Err(self.unsupported("a product with heads"));
        }
        let precision = self.precision("sparse matmul", x.dtype)?;
        Ok(Memory::Gpu(self.structure(layout)?.spmm(
            buffer(values),
            buffer(x),
            width,
            precision,
        )?))
    }

    fn sddmm(
        &self,
        layout: &Layout,
        left: &Array,
        right: &Array,
        [heads, width]: [usize; 2],
    ) -> Result<Memory> {
        if heads != 1 {
            return Err(self.unsupported("a product with heads"));
        }
        let precision = self.precision("sddmm", left.dtype)?;
        Ok(Memory::Gpu(self.structure(layout)?.sddmm(
            buffer(left),
            buffer(right),
            width,
            precision,
        )?))
    }
}

impl From<kernels::Error> for Error {
    fn from(error: kernels::Error) -> Self {
        match error {
            kernels::Error::OutOfMemory { .. } => Error::OutOfMemory(error.to_string()),
            _ => Error::Device(error.to_string()),
        }
    }
}
