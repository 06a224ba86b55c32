//! Finding a Vulkan device, and writing its kernels as SPIR-V.

use ash::vk;
use cubecl::future::block_on;
use cubecl::prelude::*;
use cubecl::{Compiler, WgpuCompilationOptions};
use cubecl_spirv::{GLCompute, SpirvCompiler};

use super::portable::{Module, Portable, adapters, check_adapter, lacks};
use super::{Driver, Found, no_such_device};
use crate::Result;
use crate::dense::FORMULA_KERNEL;
use crate::source::cannot_compile;

/// The bytes of the largest heap on the device, and whether it has Vulkan 1.2 with small integers.
fn inspect(adapter: &wgpu::Adapter) -> (u64, bool) {
    // SAFETY: these only read properties, of a physical device that `adapter` keeps alive.
    unsafe {
        let own = adapter.as_hal::<wgpu::hal::api::Vulkan>().expect("it is a Vulkan adapter");
        let (instance, device) = (own.shared_instance().raw_instance(), own.raw_physical_device());
        let memory = instance.get_physical_device_memory_properties(device);
        let heaps = memory.memory_heaps_as_slice().iter();
        let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let bytes = local.map(|heap| heap.size).max().unwrap_or(0);
        if instance.get_physical_device_properties(device).api_version < vk::API_VERSION_1_2 {
            return (bytes, false);
        }
        let mut first = vk::PhysicalDeviceVulkan11Features::default();
        let mut second = vk::PhysicalDeviceVulkan12Features::default();
        let mut all =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut first).push_next(&mut second);
        instance.get_physical_device_features2(device, &mut all);
        let needed = [
            all.features.shader_int16,
            first.storage_buffer16_bit_access,
            second.shader_int8,
            second.storage_buffer8_bit_access,
        ];
        (bytes, needed == [vk::TRUE; 4])
    }
}

pub(crate) fn devices() -> Vec<Found> {
    let describe = |adapter: &wgpu::Adapter| (adapter.get_info().name, inspect(adapter).0);
    adapters(wgpu::Backends::VULKAN).iter().map(describe).collect()
}

pub(crate) fn open(index: usize) -> Result<Box<dyn Driver>> {
    let all = adapters(wgpu::Backends::VULKAN);
    let adapter = all.get(index).ok_or_else(|| no_such_device("Vulkan", index, all.len()))?;
    check_adapter(adapter, adapter.get_info().subgroup_min_size)?;
    let (memory, is_capable) = inspect(adapter);
    // This turns on the features that CubeCL's SPIR-V relies on, which wgpu does not know of.
    let request = || block_on(cubecl_wgpu::vulkan::request_vulkan_device(adapter));
    let opened = is_capable.then(request).flatten().ok_or_else(|| {
        lacks(adapter, "Vulkan 1.2 with its memory model and 8-bit and 16-bit integers")
    })?;
    Ok(Box::new(Portable::new(adapter, opened, memory, translate)))
}

fn translate(kernel: KernelDefinition) -> Result<Module> {
    let name = kernel.options.kernel_name.clone();
    let mut options =
        WgpuCompilationOptions { supports_u64: true, supports_vulkan: true, ..Default::default() };
    options.vulkan.max_spirv_version = (1, 5);
    let compiled = SpirvCompiler::<GLCompute>::default()
        .compile(kernel, &options, ExecutionMode::Unchecked, AddressType::U32.unsigned_type())
        .map_err(|error| cannot_compile(&name, error))?;
    let words = compiled.assembled_module;
    let words = if name == FORMULA_KERNEL { as_written(words) } else { words };
    Ok(Module { spirv: Some(words.into()), ..Default::default() })
}

/// Marks all float arithmetic `NoContraction`. Drivers otherwise apply the algebra of real numbers,
/// which cancels the corrections in the elementary functions.
fn as_written(mut words: Vec<u32>) -> Vec<u32> {
    const HEADER: usize = 5;
    const DECORATE: u32 = 71;
    const NO_CONTRACTION: u32 = 42;
    /// `OpFAdd`, `OpFSub`, `OpFMul` and `OpFDiv`.
    const ARITHMETIC: [u32; 4] = [129, 131, 133, 136];

    let (mut at, mut annotations, mut marks) = (HEADER, None, Vec::new());
    while let Some(&first) = words.get(at) {
        match first & 0xffff {
            DECORATE => annotations = annotations.or(Some(at)),
            opcode if ARITHMETIC.contains(&opcode) => {
                marks.extend([3 << 16 | DECORATE, words[at + 2], NO_CONTRACTION]);
            }
            _ => {}
        }
        at += first as usize >> 16;
    }
    let annotations = annotations.expect("every buffer is decorated with its binding");
    words.splice(annotations..annotations, marks);
    words
}
