//! What Vulkan and Metal share: buffers and launches through wgpu.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};

use cubecl::future::block_on;
use cubecl::prelude::KernelDefinition;
use wgpu::BufferUsages;

use super::{Allocation, Driver, Launch, Limits, own};
use crate::device::lock;
use crate::kernel::WIDEST_TEAM;
use crate::source::cannot_compile;
use crate::{Error, Result};

/// Launches are submitted this many at a time, or when the host needs a result.
const BATCH: usize = 64;

/// Room for one launch's parameters. Every device's alignment divides it.
const PARAMETER_BYTES: usize = 1024;

/// Large copies go in parts, so that their staging takes little memory.
const COPY_BYTES: usize = 64 << 20;

pub(super) type Module = wgpu::ShaderModuleDescriptorPassthrough<'static>;

pub(super) struct Portable {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: Limits,
    translate: fn(KernelDefinition) -> Result<Module>,
    pipelines: Mutex<HashMap<Vec<u8>, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>>,
    parameters: wgpu::Buffer,
    batch: Mutex<Batch>,
    /// wgpu reports errors to a callback.
    failure: Arc<Mutex<Option<String>>>,
}

#[derive(Default)]
struct Batch {
    launches: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, [u32; 2])>,
    parameters: Vec<u8>,
    /// The last two submissions. The host runs no further ahead than that.
    submitted: [Option<wgpu::SubmissionIndex>; 2],
}

/// The adapters of one API, fastest kind first.
pub(super) fn adapters(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    use wgpu::DeviceType::*;
    if !wgpu::Instance::enabled_backend_features().contains(backends) {
        return Vec::new();
    }
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        flags: wgpu::InstanceFlags::empty().with_env(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let mut found = block_on(instance.enumerate_adapters(backends));
    let order = [DiscreteGpu, IntegratedGpu, VirtualGpu, Other, Cpu];
    found.sort_by_key(|adapter| {
        order.iter().position(|&kind| kind == adapter.get_info().device_type)
    });
    found
}

pub(super) fn lacks(adapter: &wgpu::Adapter, what: &str) -> Error {
    let name = adapter.get_info().name;
    Error::Unavailable(format!("{name} lacks {what}; update its driver, or use the cpu device"))
}

/// Refuses an adapter without what all kernels assume.
pub(super) fn check_adapter(adapter: &wgpu::Adapter, narrowest_subgroup: u32) -> Result<()> {
    // A size of 0 means that the driver does not say.
    if (1..WIDEST_TEAM as u32).contains(&narrowest_subgroup) {
        return Err(lacks(adapter, &format!("subgroups of {WIDEST_TEAM} lanes")));
    }
    if !adapter.features().contains(wgpu::Features::SHADER_INT64) {
        return Err(lacks(adapter, "64-bit integers"));
    }
    Ok(())
}

fn failed(cause: impl ToString) -> Error {
    Error::Driver(cause.to_string())
}

fn buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    let usage = usage | BufferUsages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}

impl Portable {
    pub fn new(
        adapter: &wgpu::Adapter,
        (device, queue): (wgpu::Device, wgpu::Queue),
        memory: u64,
        translate: fn(KernelDefinition) -> Result<Module>,
    ) -> Self {
        let failure = Arc::<Mutex<Option<String>>>::default();
        let slot = failure.clone();
        device.on_uncaptured_error(Arc::new(move |error| {
            lock(&slot).get_or_insert(error.to_string());
        }));
        // Not the device's, which CubeCL lifts for kernels with 64-bit addresses.
        let own = adapter.limits();
        Self {
            limits: Limits {
                memory,
                buffer: own.max_buffer_size.min(own.max_storage_buffer_binding_size),
                has_f64: device.features().contains(wgpu::Features::SHADER_F64),
            },
            parameters: buffer(&device, (BATCH * PARAMETER_BYTES) as u64, BufferUsages::STORAGE),
            pipelines: Mutex::default(),
            batch: Mutex::default(),
            device,
            queue,
            translate,
            failure,
        }
    }

    fn compile(&self, launch: &Launch) -> Result<(wgpu::ComputePipeline, wgpu::BindGroupLayout)> {
        let module = (self.translate)((launch.define)()?)?;
        let is_written = launch.buffers.iter().map(|buffer| buffer.1).chain([false]);
        let entry = |(is_written, binding): (bool, u32)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: !is_written },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation]
            .map(|filter| self.device.push_error_scope(filter));
        let bindings = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &is_written.zip(0..).map(entry).collect::<Vec<_>>(),
        });
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&bindings)],
            ..Default::default()
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(launch.name),
            layout: Some(&layout),
            // SAFETY: the module is CubeCL's, with these bindings, in the device's own language.
            module: &unsafe { self.device.create_shader_module_passthrough(module) },
            entry_point: Some(launch.name),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        errors
            .first()
            .map_or(Ok((pipeline, bindings)), |error| Err(cannot_compile(launch.name, error)))
    }

    /// `None` if there is no room.
    fn try_buffer(&self, bytes: u64, usage: BufferUsages) -> Option<wgpu::Buffer> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let made = buffer(&self.device, bytes, usage);
        block_on(scope.pop()).is_none().then_some(made)
    }

    /// Submits the batch, and then what `finish` adds.
    fn submit(
        &self,
        batch: &mut Batch,
        finish: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        if !batch.launches.is_empty() {
            self.queue.write_buffer(&self.parameters, 0, &batch.parameters);
            batch.parameters.clear();
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, bindings, [width, height]) in batch.launches.drain(..) {
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                pass.dispatch_workgroups(width, height, 1);
            }
        }
        finish(&mut encoder);
        let [oldest, last] = std::mem::take(&mut batch.submitted);
        batch.submitted = [last, Some(self.queue.submit([encoder.finish()]))];
        oldest.map_or(Ok(()), |oldest| self.wait_for(Some(oldest)))
    }

    /// Waits for a submission, or for all.
    fn wait_for(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        // wgpu panics when the device is lost, as when a display's watchdog ends a long kernel.
        match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(polled) => polled.map(drop).map_err(failed)?,
            Err(_) => *lock(&self.failure) = Some("it was lost; restart the process".into()),
        }
        // Work may have been lost, so the failure stays.
        lock(&self.failure).as_ref().map_or(Ok(()), |failure| Err(failed(failure)))
    }
}

impl Driver for Portable {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn free_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn allocate(&'static self, bytes: u64) -> Result<Option<Box<Allocation>>> {
        Ok(self
            .try_buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC)
            .map(|block| Box::new(block) as _))
    }

    fn upload(&self, contents: &[u8], target: &Allocation) -> Result<()> {
        let mut batch = lock(&self.batch);
        for (part, start) in contents.chunks(COPY_BYTES).zip((0..).step_by(COPY_BYTES)) {
            // A write goes ahead of the next submission, whose launches may use the block's last contents.
            if !batch.launches.is_empty() || start > 0 {
                self.submit(&mut batch, |_| ())?;
            }
            let (words, rest) = part.split_at(part.len() / 4 * 4);
            self.queue.write_buffer(own(target), start, words);
            if !rest.is_empty() {
                let last: [u8; 4] = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
                self.queue.write_buffer(own(target), start + words.len() as u64, &last);
            }
        }
        self.submit(&mut batch, |_| ())
    }

    fn download(&self, source: &Allocation, start: usize, host: &mut [u8]) -> Result<()> {
        for (part, start) in host.chunks_mut(COPY_BYTES).zip((start as u64..).step_by(COPY_BYTES)) {
            let bytes = part.len().next_multiple_of(4) as u64;
            let staging = self
                .try_buffer(bytes, BufferUsages::MAP_READ)
                .ok_or(Error::OutOfMemory { requested: bytes, available: 0 })?;
            self.submit(&mut lock(&self.batch), |encoder| {
                encoder.copy_buffer_to_buffer(own(source), start, &staging, 0, bytes);
            })?;
            let (sender, mapped) = mpsc::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
            self.wait_for(None)?;
            mapped.recv().map_err(failed)?.map_err(failed)?;
            part.copy_from_slice(&staging.get_mapped_range(..)[..part.len()]);
        }
        Ok(())
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        let known = lock(&self.pipelines).get(launch.key).cloned();
        let (pipeline, layout) = match known {
            Some(known) => known,
            None => {
                let compiled = self.compile(&launch)?;
                lock(&self.pipelines).entry(launch.key.into()).or_insert(compiled).clone()
            }
        };
        assert!(size_of_val(launch.parameters) <= PARAMETER_BYTES);
        let mut batch = lock(&self.batch);
        let offset = batch.parameters.len();
        batch.parameters.extend_from_slice(bytemuck::cast_slice(launch.parameters));
        batch.parameters.resize(offset + PARAMETER_BYTES, 0);
        let parameters = wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer: &self.parameters,
            offset: offset as u64,
            size: wgpu::BufferSize::new(PARAMETER_BYTES as u64),
        });
        let buffers =
            launch.buffers.iter().map(|buffer| own::<wgpu::Buffer>(buffer.0).as_entire_binding());
        let entry = |(resource, binding)| wgpu::BindGroupEntry { binding, resource };
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &buffers.chain([parameters]).zip(0..).map(entry).collect::<Vec<_>>(),
        });
        batch.launches.push((pipeline, bindings, launch.axes()));
        if batch.launches.len() < BATCH { Ok(()) } else { self.submit(&mut batch, |_| ()) }
    }

    fn synchronize(&self) -> Result<()> {
        self.submit(&mut lock(&self.batch), |_| ())?;
        self.wait_for(None)
    }
}
