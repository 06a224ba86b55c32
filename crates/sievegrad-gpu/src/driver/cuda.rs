//! CUDA, through the driver API.
//!
//! CubeCL's own CUDA runtime queues launches to another thread, which takes longer than most
//! sparse products do. It also hides its stream, and pools memory so that sanitizers see no edges.

use std::collections::{HashMap, VecDeque};
use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};

use super::{Allocation, Driver, Launch, no_such_device, nvrtc, own};
use crate::buffer::PADDING;
use crate::kernel::{CUBE, Kernel, Variant};
use crate::{Error, Result};

const MOST_SPARE_BLOCKS: usize = 32;

pub(crate) struct Cuda {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    architecture: String,
    functions: Mutex<HashMap<Variant, Function>>,
    /// Freed `(address, bytes)`, oldest first. On one stream they can be reused at once.
    spare: Mutex<VecDeque<(CUdeviceptr, usize)>>,
    most_spare_bytes: usize,
}

#[derive(Clone, Copy)]
struct Function {
    handle: sys::CUfunction,
    shared_bytes: u32,
}

// SAFETY: the driver lets any thread launch a function, and its module is never unloaded.
unsafe impl Send for Function {}

struct Block {
    owner: &'static Cuda,
    address: CUdeviceptr,
    bytes: usize,
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Error::Driver(error.to_string())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// cudarc panics if it is called without one.
fn has_driver() -> bool {
    // SAFETY: this only loads the vendor's library.
    unsafe { sys::is_culib_present() }
}

pub(crate) fn device_names() -> Vec<String> {
    let count = if has_driver() { CudaContext::device_count().unwrap_or(0) } else { 0 };
    (0..count)
        .map_while(|index| result::device::get(index).and_then(result::device::get_name).ok())
        .collect()
}

impl Cuda {
    pub fn open(index: usize) -> Result<Self> {
        if !has_driver() {
            return Err(Error::Unavailable(
                "no NVIDIA driver was found; install one, or use the cpu device".into(),
            ));
        }
        let found = CudaContext::device_count()? as usize;
        if index >= found {
            return Err(no_such_device("CUDA", index, found));
        }
        nvrtc::require_compiler()?;
        let context = CudaContext::new(index)?;
        let (major, minor) = context.compute_capability()?;
        Ok(Self {
            stream: context.new_stream()?,
            architecture: format!("sm_{major}{minor}"),
            functions: Mutex::default(),
            spare: Mutex::default(),
            most_spare_bytes: context.total_mem()? / 16,
            context,
        })
    }

    /// The stream, with its context made current on this thread.
    fn enter(&self) -> Result<sys::CUstream> {
        self.context.bind_to_thread()?;
        Ok(self.stream.cu_stream())
    }

    fn function(&self, kernel: Kernel) -> Result<Function> {
        let mut functions = lock(&self.functions);
        if let Some(&function) = functions.get(&kernel.variant) {
            return Ok(function);
        }
        let nvrtc::Compiled { cubin, shared_bytes } = nvrtc::compile(kernel, &self.architecture)?;
        let name = CString::new(kernel.variant.name).expect("an identifier holds no NUL");
        // SAFETY: the image is NVRTC's output for this device.
        let handle = unsafe {
            result::module::get_function(result::module::load_data(cubin.as_ptr().cast())?, name)?
        };
        Ok(*functions.entry(kernel.variant).or_insert(Function { handle, shared_bytes }))
    }

    fn block(&'static self, bytes: usize) -> Result<Block> {
        let mut spare = lock(&self.spare);
        if let Some(at) = spare.iter().rposition(|block| block.1 == bytes)
            && let Some((address, _)) = spare.remove(at)
        {
            return Ok(Block { owner: self, address, bytes });
        }
        let stream = self.enter()?;
        // SAFETY: the stream is live.
        let allocate = || unsafe { result::malloc_async(stream, bytes) };
        let address = allocate().or_else(|_| {
            self.trim(&mut spare, 0);
            self.stream.synchronize()?;
            allocate()
        });
        match address {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Err(Error::OutOfMemory {
                requested: bytes as u64,
                available: result::mem_get_info()?.0 as u64,
            }),
            address => {
                let block = Block { owner: self, address: address?, bytes };
                // Kernels load a buffer's padding with its last quad, and write none.
                // SAFETY: every block is at least that long.
                unsafe {
                    result::memset_d8_async(
                        block.address + (bytes - PADDING) as u64,
                        0,
                        PADDING,
                        stream,
                    )?
                };
                Ok(block)
            }
        }
    }

    fn trim(&self, spare: &mut VecDeque<(CUdeviceptr, usize)>, most_bytes: usize) {
        while (spare.len() > MOST_SPARE_BLOCKS
            || spare.iter().map(|block| block.1).sum::<usize>() > most_bytes)
            && let Ok(stream) = self.enter()
            && let Some((address, _)) = spare.pop_front()
        {
            // SAFETY: nothing owns a spare block, and the free queues behind its last use.
            let _ = unsafe { result::free_async(address, stream) };
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut spare = lock(&self.owner.spare);
        spare.push_back((self.address, self.bytes));
        self.owner.trim(&mut spare, self.owner.most_spare_bytes);
    }
}

impl Driver for Cuda {
    fn has_f64(&self) -> bool {
        true
    }

    fn allocate(&'static self, bytes: usize) -> Result<Box<Allocation>> {
        Ok(Box::new(self.block(bytes)?))
    }

    fn upload(&'static self, contents: &[u8], bytes: usize) -> Result<Box<Allocation>> {
        let (block, stream, len) = (self.block(bytes)?, self.enter()?, contents.len());
        assert!(len <= bytes);
        // SAFETY: both writes lie within the block, and `contents` outlives the wait.
        unsafe {
            if len > 0 {
                result::memcpy_htod_async(block.address, contents, stream)?;
            }
            if len < bytes {
                result::memset_d8_async(block.address + len as u64, 0, bytes - len, stream)?;
            }
        }
        self.synchronize()?;
        Ok(Box::new(block))
    }

    fn download(&self, source: &Allocation, host: &mut [u8]) -> Result<()> {
        let block: &Block = own(source);
        assert!(host.len() <= block.bytes);
        // SAFETY: the read lies within the block, and `host` outlives the wait.
        unsafe { result::memcpy_dtoh_async(host, block.address, self.enter()?)? };
        self.synchronize()
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        let stream = self.enter()?;
        let Function { handle, shared_bytes } = self.function(launch.kernel)?;
        let addresses =
            launch.buffers.iter().map(|&buffer| &raw const own::<Block>(buffer).address);
        let mut arguments: Vec<*mut c_void> = addresses
            .chain([launch.parameters.as_ptr()])
            .map(|argument| argument.cast_mut().cast())
            .collect();
        let (grid, cube) = ((launch.grid[0], launch.grid[1], 1), (CUBE as u32, 1, 1));
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        Ok(unsafe {
            result::launch_kernel(handle, grid, cube, shared_bytes, stream, &mut arguments)
        }?)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(self.stream.synchronize()?)
    }
}
