//! From CUDA C++ to NVIDIA machine code.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{result, sys};

use crate::{Error, Result};

fn require_compiler() -> Result<()> {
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

/// Refuses unless NVRTC is there, and writes code for this major version of the driver and this
/// compute capability.
pub(super) fn check_serves(driver: i32, capability: i32) -> Result<()> {
    require_compiler()?;
    let (mut version, mut minor, mut count) = (0, 0, 0);
    // SAFETY: each only writes its results, and the list has the length that NVRTC gave.
    let capabilities = unsafe {
        sys::nvrtcVersion(&raw mut version, &raw mut minor);
        sys::nvrtcGetNumSupportedArchs(&raw mut count);
        let mut capabilities = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(capabilities.as_mut_ptr());
        capabilities
    };
    let problem = if driver < version {
        format!(
            "the NVIDIA driver is for CUDA {driver}, and NVRTC for {version}; update the driver"
        )
    } else if !capabilities.contains(&capability) {
        format!(
            "NVRTC {version}.{minor} cannot compile for sm_{capability}; use one that can, or the vulkan device"
        )
    } else {
        return Ok(());
    };
    Err(Error::Unavailable(problem))
}

/// The cubin for an `architecture` such as `sm_90`, or the compiler's log.
pub(super) fn compile(source: &str, architecture: &str) -> std::result::Result<Vec<u8>, String> {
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
    use std::path::{Path, PathBuf};

    use super::*;
    use crate::dense::FORMULA_KERNEL;
    use crate::source::EXPORT_VARIABLE;
    use crate::{Kind, sparse};

    fn files_under(folder: &Path) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
    }

    fn assert_compiles(source: &str) {
        let cubin = compile(source, "sm_90a").unwrap_or_else(|log| panic!("{log}\n{source}"));
        assert!(cubin.starts_with(b"\x7fELF"));
    }

    /// The `#[cube]` functions that the code above them launches.
    fn kernel_names() -> Vec<String> {
        let mut names = vec![FORMULA_KERNEL.into()];
        for path in files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
            let text = std::fs::read_to_string(path).unwrap();
            let mut items = text.split("\n#[cube]\n");
            let launches = items.next().unwrap().split_once("launch!(").unwrap_or_default().1;
            let defined = items.filter_map(|item| item.split_once("fn ")?.1.split_once('('));
            let launched = defined.filter(|(name, _)| launches.contains(&format!(" {name}(")));
            names.extend(launched.map(|(name, _)| name.into()));
        }
        names
    }

    /// Takes every form of every kernel that the tests on a device have exported.
    #[test]
    #[ignore = "needs NVRTC, and exported sources"]
    fn every_kernel_compiles_for_hopper_and_has_metal_source() {
        require_compiler().unwrap();
        let mut paths = files_under(std::env::var_os(EXPORT_VARIABLE).unwrap().as_ref());
        let names = kernel_names();
        assert!(names.len() > 30);
        let metal: Vec<_> =
            paths.extract_if(.., |path| path.extension().unwrap() == "metal").collect();
        let metal: Vec<_> =
            metal.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
        assert!(!metal.iter().any(|source| source.contains("#error")));
        for name in names {
            let entry = format!("[[kernel]]\nvoid {name}(");
            assert!(metal.iter().any(|source| source.contains(&entry)), "no test ran {name}");
        }
        let threads = std::thread::available_parallelism().unwrap().get();
        std::thread::scope(|scope| {
            for share in paths.chunks(paths.len().div_ceil(threads)) {
                scope.spawn(move || {
                    for path in share {
                        assert_compiles(&std::fs::read_to_string(path).unwrap());
                    }
                });
            }
        });
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn an_old_driver_or_card_is_told_what_to_do() {
        check_serves(13, 90).unwrap();
        assert!(check_serves(12, 90).unwrap_err().to_string().ends_with("update the driver"));
        assert!(check_serves(13, 61).unwrap_err().to_string().contains("cannot compile for sm_61"));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_tensor_core_kernel_compiles_for_hopper() {
        require_compiler().unwrap();
        [Kind::F16, Kind::BF16]
            .map(sparse::tensor_cores::source)
            .iter()
            .for_each(|source| assert_compiles(source));
    }
}
