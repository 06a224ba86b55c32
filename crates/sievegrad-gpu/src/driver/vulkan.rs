//! Vulkan, through CubeCL's wgpu runtime.

use cubecl::prelude::*;
use cubecl::server::{Handle, KernelArguments, MetadataBindingInfo, ServerError};
use cubecl::stream_id::StreamId;
use cubecl::wgpu::{AutoCompiler, RuntimeOptions, WgpuDevice, WgpuRuntime, init_setup};
use wgpu::DeviceType;

use super::{Allocation, Driver, Launch, no_such_device, own};
use crate::kernel::WIDEST_TEAM;
use crate::{Error, Result};

pub(crate) struct Vulkan(ComputeClient<WgpuRuntime>);

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        Error::Driver(error.to_string())
    }
}

/// Adapters with CubeCL's name for each, fastest kind first.
fn adapters() -> Vec<(wgpu::AdapterInfo, WgpuDevice)> {
    let backends = wgpu::Backends::VULKAN;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let found = cubecl::future::block_on(instance.enumerate_adapters(backends));
    let of_kind = |kind, device: fn(usize) -> WgpuDevice| {
        let infos = found.iter().map(wgpu::Adapter::get_info);
        infos.filter(move |info| info.device_type == kind).zip((0..).map(device))
    };
    of_kind(DeviceType::DiscreteGpu, WgpuDevice::DiscreteGpu)
        .chain(of_kind(DeviceType::IntegratedGpu, WgpuDevice::IntegratedGpu))
        .chain(of_kind(DeviceType::VirtualGpu, WgpuDevice::VirtualGpu))
        .chain(of_kind(DeviceType::Cpu, |_| WgpuDevice::Cpu).take(1))
        .collect()
}

pub(crate) fn device_names() -> Vec<String> {
    adapters().into_iter().map(|(info, _)| info.name).collect()
}

impl Vulkan {
    pub fn open(index: usize) -> Result<Self> {
        // CubeCL panics when asked for an adapter that is not there.
        let adapters = adapters();
        let Some((info, device)) = adapters.get(index) else {
            return Err(no_such_device("Vulkan", index, adapters.len()));
        };
        // A size of 0 means that the driver does not say.
        if (1..WIDEST_TEAM as u32).contains(&info.subgroup_min_size) {
            return Err(Error::Unavailable(format!(
                "{} has subgroups of {}, and the kernels need {WIDEST_TEAM}; use the cpu device",
                info.name, info.subgroup_min_size
            )));
        }
        init_setup::<cubecl::wgpu::Vulkan>(device, RuntimeOptions::default());
        let mut client = WgpuRuntime::client(device);
        // SAFETY: the client is new, and all of its work uses this one stream from here on.
        unsafe { client.set_stream(StreamId { value: 0 }) };
        Ok(Self(client))
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        let (requested, available) = (bytes as u64, self.0.properties().memory.max_page_size);
        if requested > available {
            Err(Error::OutOfMemory { requested, available })
        } else {
            Ok(())
        }
    }
}

impl Driver for Vulkan {
    fn has_f64(&self) -> bool {
        self.0.properties().supports_type(f64::as_type_native_unchecked())
    }

    fn allocate(&'static self, bytes: usize) -> Result<Box<Allocation>> {
        self.check_size(bytes)?;
        Ok(Box::new(self.0.empty(bytes)))
    }

    fn upload(&'static self, contents: &[u8], bytes: usize) -> Result<Box<Allocation>> {
        self.check_size(bytes)?;
        let mut staged = vec![0; bytes];
        staged[..contents.len()].copy_from_slice(contents);
        Ok(Box::new(self.0.create(cubecl::bytes::Bytes::from_bytes_vec(staged))))
    }

    fn download(&self, source: &Allocation, host: &mut [u8]) -> Result<()> {
        let read = self.0.read_one(own::<Handle>(source).clone())?;
        host.copy_from_slice(&read[..host.len()]);
        Ok(())
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        let arguments = KernelArguments {
            buffers: launch
                .buffers
                .iter()
                .map(|&buffer| own::<Handle>(buffer).clone().binding())
                .collect(),
            info: MetadataBindingInfo {
                dynamic_metadata_offset: launch.parameters.len(),
                data: launch.parameters,
            },
            tensor_maps: Vec::new(),
        };
        let task = Box::new(KernelTask::<AutoCompiler, _>::new(launch.kernel));
        let grid = CubeCount::Static(launch.grid[0], launch.grid[1], 1);
        // SAFETY: the caller's promise.
        unsafe { self.0.launch_unchecked(task, grid, arguments) };
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(cubecl::future::block_on(self.0.sync())?)
    }
}
