//! From CUDA C++ to NVIDIA machine code.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{result, sys};

use crate::{Error, Result};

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

    /// A kernel is a `#[cube]` function that no other file can name and that is launched.
    fn kernel_names() -> Vec<String> {
        let mut names = Vec::new();
        for path in files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
            let text = std::fs::read_to_string(path).unwrap();
            for item in text.split("\n#[cube]\n").skip(1) {
                let name = item.split_once("fn ").unwrap().1.split(['(', '<']).next().unwrap();
                let launches = text.split("launch!(").skip(1);
                if launches
                    .filter_map(|call| call.split_once(")?"))
                    .any(|call| call.0.contains(&format!(" {name}(")))
                {
                    names.push(name.into());
                }
            }
        }
        names
    }

    /// Takes every form of every kernel that the tests on a device have exported.
    #[test]
    #[ignore = "needs NVRTC, and exported sources"]
    fn every_kernel_compiles_for_hopper_and_has_metal_source() {
        require_compiler().unwrap();
        let mut paths = files_under(std::env::var_os(EXPORT_VARIABLE).unwrap().as_ref());
        paths.retain(|path| path.extension().unwrap() == "cu");
        let names = kernel_names();
        assert!(names.len() > 30);
        for name in names {
            let is_named = |path: &PathBuf| {
                path.file_name().unwrap().to_str().unwrap().starts_with(&format!("{name}-"))
            };
            assert!(paths.iter().any(is_named), "no test ran {name}");
        }
        let threads = std::thread::available_parallelism().unwrap().get();
        std::thread::scope(|scope| {
            for share in paths.chunks(paths.len().div_ceil(threads)) {
                scope.spawn(move || {
                    for path in share {
                        assert_compiles(&std::fs::read_to_string(path).unwrap());
                        let metal = std::fs::read_to_string(path.with_extension("metal")).unwrap();
                        assert!(metal.contains("[[kernel]]"), "{metal}");
                    }
                });
            }
        });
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
