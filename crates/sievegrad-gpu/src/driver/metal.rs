//! Finding a Metal device.

use cubecl::future::block_on;
use cubecl::prelude::KernelDefinition;

use super::portable::{Module, Portable, adapters, check_adapter, lacks};
use super::{Driver, Found, no_such_device};
use crate::kernel::CUBE;
use crate::{Error, Result, source};

/// No Mac's SIMD groups are narrower, though wgpu reports the 4 of old phones.
const NARROWEST_SUBGROUP: u32 = 8;

fn request(adapter: &wgpu::Adapter) -> Result<(wgpu::Device, wgpu::Queue)> {
    use wgpu::Features;
    block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: Features::PASSTHROUGH_SHADERS
            | Features::SUBGROUP
            | Features::SHADER_INT64,
        required_limits: adapter.limits(),
        // SAFETY: passthrough shaders are the one such feature, and their use is marked unsafe.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    }))
    .map_err(|error| lacks(adapter, &format!("what the kernels need ({error})")))
}

/// What the device can use without paging. On Apple silicon that is a share of the host's memory.
fn memory(device: &wgpu::Device) -> u64 {
    #[cfg(target_os = "macos")]
    // SAFETY: this only reads a property.
    if let Some(own) = unsafe { device.as_hal::<wgpu::hal::api::Metal>() } {
        return objc2_metal::MTLDevice::recommendedMaxWorkingSetSize(&**own.raw_device());
    }
    device.limits().max_buffer_size
}

pub(crate) fn devices() -> Vec<Found> {
    let describe = |adapter: &wgpu::Adapter| {
        (adapter.get_info().name, request(adapter).map_or(0, |(device, _)| memory(&device)))
    };
    adapters(wgpu::Backends::METAL).iter().map(describe).collect()
}

pub(crate) fn open(index: usize) -> Result<Box<dyn Driver>> {
    if !cfg!(target_os = "macos") {
        return Err(Error::Unavailable("Metal needs macOS; use cuda, vulkan or cpu here".into()));
    }
    let all = adapters(wgpu::Backends::METAL);
    let adapter = all.get(index).ok_or_else(|| no_such_device("Metal", index, all.len()))?;
    check_adapter(adapter, NARROWEST_SUBGROUP)?;
    let opened = request(adapter)?;
    let memory = memory(&opened.0);
    Ok(Box::new(Portable::new(adapter, opened, memory, translate)))
}

fn translate(kernel: KernelDefinition) -> Result<Module> {
    let msl = Some(source::metal(kernel)?.into());
    Ok(Module { msl, num_workgroups: (CUBE as u32, 1, 1), ..Default::default() })
}
