//! From a kernel to NVIDIA machine code: CubeCL writes CUDA C++, and NVRTC compiles it.

use std::ffi::{CStr, CString};

use cubecl::Compiler;
use cubecl::prelude::*;
use cubecl_cpp::cuda::CudaDialect;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cudarc::nvrtc::{result, sys};

use crate::kernel::{CUBE, Kernel};
use crate::{Error, Result};

pub(super) struct Compiled {
    pub cubin: Vec<u8>,
    pub shared_bytes: u32,
}

pub(super) fn require_compiler() -> Result<()> {
    // SAFETY: this only loads the vendor's library.
    if unsafe { sys::is_culib_present() } {
        return Ok(());
    }
    Err(Error::Unavailable(
        "NVRTC, the CUDA run-time compiler, was not found; install the CUDA 13 toolkit, or the \
         nvidia-cuda-nvrtc wheel with its nvidia/cu13/lib folder on the library path"
            .into(),
    ))
}

/// Compiles `kernel` for an `architecture` such as `sm_90`.
pub(super) fn compile(kernel: Kernel, architecture: &str) -> Result<Compiled> {
    let failed =
        |cause: String| Error::Driver(format!("cannot compile {}: {cause}", kernel.name()));
    let supports_features = CppSupportedFeatures { grid_constants: true, ..Default::default() };
    let options = CompilationOptions { warp_size: 32, supports_features };
    let program = CppCompiler::<CudaDialect<CudaWmmaCompiler>>::default()
        .compile(kernel.define(), &options, ExecutionMode::Unchecked, kernel.address_type())
        .map_err(|error| failed(error.to_string()))?;
    // NVRTC has all of this header that the kernels use built in, so users need no toolkit.
    let source = program.to_string().replace("#include <cuda_runtime.h>", "");
    // Left to itself, the compiler saves registers by waiting for each load before the next.
    let source = source.replace(
        &format!("__launch_bounds__({CUBE})"),
        &format!("__launch_bounds__({CUBE}, {})", kernel.resident_cubes),
    );
    let cubin = to_cubin(&source, architecture).map_err(failed)?;
    Ok(Compiled { cubin, shared_bytes: program.shared_memory_size() as u32 })
}

fn to_cubin(source: &str, architecture: &str) -> std::result::Result<Vec<u8>, String> {
    let source = CString::new(source).map_err(|error| error.to_string())?;
    let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
    // SAFETY: `program` is live until the last line, and `cubin` has the size that NVRTC asks for.
    unsafe {
        let cubin =
            result::compile_program(program, &[format!("--gpu-architecture={architecture}")])
                .and_then(|()| {
                    let mut size = 0;
                    sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                    let mut cubin = vec![0u8; size];
                    sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
                    Ok(cubin)
                })
                .map_err(|error| match result::get_program_log(program) {
                    Ok(log) => {
                        format!("{error}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy())
                    }
                    Err(_) => error.to_string(),
                });
        let _ = result::destroy_program(program);
        cubin
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Precision, gather, sddmm, spmm};

    #[test]
    #[ignore = "needs NVRTC"]
    fn every_kernel_compiles_for_hopper() {
        require_compiler().unwrap();
        let (single, double) = (Precision::F32, Precision::F64);
        for (precision, vector) in [(single, 1), (single, 2), (single, 4), (double, 1), (double, 2)]
        {
            let mut kernels = vec![
                gather::rows_kernel(precision, vector),
                spmm::spills_kernel(precision, vector),
            ];
            kernels.push(spmm::slots_kernel(precision, vector, 8, 2, 1));
            for team in [1, 2, 4, 8] {
                kernels.push(spmm::slots_kernel(precision, vector, team, 1, 2));
                kernels.push(sddmm::batches_kernel(precision, vector, team));
            }
            for kernel in kernels {
                assert!(compile(kernel, "sm_90a").unwrap().cubin.starts_with(b"\x7fELF"));
            }
        }
    }
}
