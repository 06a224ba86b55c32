//! A kernel as CUDA C++ and as Metal source.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use cubecl::Compiler;
use cubecl::prelude::*;
use cubecl_cpp::cuda::CudaDialect;
use cubecl_cpp::cuda::mma::CudaWmmaCompiler;
use cubecl_cpp::metal::MslDialect;
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cubecl_cpp::{ComputeKernel, Dialect};

use crate::kernel::CUBE;
use crate::{Error, Result};

/// Names a folder that gets the sources of every kernel that is compiled. One in f64 has none for Metal.
pub(crate) const EXPORT_VARIABLE: &str = "SIEVEGRAD_KERNEL_SOURCES";

pub(crate) fn cannot_compile(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::Driver(format!("cannot compile {name}: {cause}"))
}

fn translate<D: Dialect>(
    kernel: KernelDefinition,
    grid_constants: bool,
) -> Result<ComputeKernel<D>> {
    let name = kernel.options.kernel_name.clone();
    let supports_features = CppSupportedFeatures { grid_constants, ..Default::default() };
    let options = CompilationOptions { warp_size: 32, supports_features };
    CppCompiler::<D>::default()
        .compile(kernel, &options, ExecutionMode::Unchecked, AddressType::U32.unsigned_type())
        .map_err(|error| cannot_compile(&name, error))
}

/// The source for `resident` cubes per multiprocessor, and the shared memory that it needs.
pub(crate) fn cuda(kernel: KernelDefinition, resident: usize) -> Result<(String, usize)> {
    let program = translate::<CudaDialect<CudaWmmaCompiler>>(kernel, true)?;
    // NVRTC has all of this header that the kernels use built in, so users need no toolkit.
    let source = program.to_string().replace("#include <cuda_runtime.h>", "");
    // Left to itself, the compiler saves registers by waiting for each load before the next.
    let bounds = format!("__launch_bounds__({CUBE}");
    Ok((source.replace(&bounds, &format!("{bounds}, {resident}")), program.shared_memory_size()))
}

pub(crate) fn metal(kernel: KernelDefinition) -> Result<String> {
    // By default, Metal's compiler reorders arithmetic and assumes that there is no NaN.
    let strict = "#if __METAL_VERSION__ >= 320\n#pragma METAL fp math_mode(safe)\n#endif";
    Ok(format!("{strict}\n{}", translate::<MslDialect>(kernel, false)?))
}

pub(crate) fn export(
    name: &str,
    define: &dyn Fn() -> KernelDefinition,
    resident: usize,
) -> Result<()> {
    let Some(folder) = std::env::var_os(EXPORT_VARIABLE) else { return Ok(()) };
    let sources = [("cu", cuda(define(), resident)?.0), ("metal", metal(define())?)];
    let mut hasher = DefaultHasher::new();
    sources[0].hash(&mut hasher);
    let exists =
        |(extension, _): &&(&str, String)| *extension == "cu" || !sources[0].1.contains("double");
    sources.iter().filter(exists).try_for_each(|(extension, source)| {
        let path = Path::new(&folder).join(format!("{name}-{:016x}.{extension}", hasher.finish()));
        std::fs::write(&path, source).map_err(|cause| {
            Error::Unavailable(format!("{EXPORT_VARIABLE}: {}: {cause}", path.display()))
        })
    })
}
