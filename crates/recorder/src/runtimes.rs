//! Makes one call into a GPU or OpenMP runtime, so that a recording of that shows whether the runtime is heard.

#![allow(unsafe_code, reason = "vendors' libraries")]

use std::ffi::{c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

pub struct Runtime {
    pub name: &'static str,
    /// What the probe's notes call it.
    pub source: &'static str,
    /// For when it is not there.
    pub fix: &'static str,
    files: &'static [&'static str],
    call: unsafe fn(&Library) -> Result<u32, libloading::Error>,
}

const OWN_COPY: &str = "none is needed for a program that brings its own copy";

pub static RUNTIMES: [Runtime; 5] = [
    Runtime {
        name: "CUDA",
        source: "CUDA",
        fix: "install NVIDIA's driver, or start the container with --gpus all",
        files: &["libcuda.so.1"],
        call: start_cuda,
    },
    Runtime {
        name: "HIP",
        source: "HIP",
        fix: "set ROCM_PATH to ROCm's folder; that is not needed for a program that brings its own copy",
        files: &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
        call: start_hip,
    },
    Runtime {
        name: "OpenCL",
        source: "OpenCL",
        fix: "install ocl-icd and the device's driver",
        files: &["libOpenCL.so.1"],
        call: start_opencl,
    },
    Runtime {
        name: "OpenMP, LLVM's",
        source: "OpenMP",
        fix: OWN_COPY,
        files: &["libomp.so.5", "libomp.so", "libiomp5.so"],
        call: run_parallel,
    },
    Runtime {
        name: "OpenMP, GCC's",
        source: "OpenMP",
        fix: OWN_COPY,
        files: &["libgomp.so.1"],
        call: run_wrapped_parallel,
    },
];

impl Runtime {
    /// Gives the library that answered, or the cause. A broken one may end the process.
    pub fn start(&self) -> Result<String, String> {
        let rocm = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("lib");
        let in_rocm = self.files.iter().map(|file| rocm.join(file)).filter(|file| file.exists());
        let open = |file: PathBuf| {
            // SAFETY: the library is trusted as much as a program's own use of it.
            unsafe { Library::open(Some(&file), RTLD_NOW | RTLD_GLOBAL) }.map(|library| (file, library))
        };
        let mut attempts = self.files.iter().map(PathBuf::from).chain(in_rocm).map(open);
        let (file, library) = attempts.find_map(Result::ok).ok_or(format!("{} cannot be loaded", self.files[0]))?;
        // SAFETY: each function is called as its vendor's header declares it.
        let status = unsafe { (self.call)(&library) };
        std::mem::forget(library);
        match status.map_err(|error| error.to_string())? {
            0 => Ok(file.display().to_string()),
            status => {
                Err(format!("{} finds no device that it can use (error {})", file.display(), status.cast_signed()))
            }
        }
    }
}

unsafe fn start_cuda(library: &Library) -> Result<u32, libloading::Error> {
    // SAFETY: see `Runtime::start`. With no context the second call fails, and is recorded all the same.
    unsafe {
        let status = library.get::<extern "C" fn(c_uint) -> u32>(b"cuInit")?(0);
        library.get::<extern "C" fn() -> u32>(b"cuCtxSynchronize")?();
        Ok(status)
    }
}

unsafe fn start_hip(library: &Library) -> Result<u32, libloading::Error> {
    // SAFETY: see `Runtime::start`.
    unsafe {
        library.get::<extern "C" fn(c_uint) -> u32>(b"hipInit")?(0);
        Ok(library.get::<extern "C" fn() -> u32>(b"hipDeviceSynchronize")?())
    }
}

unsafe fn start_opencl(library: &Library) -> Result<u32, libloading::Error> {
    // SAFETY: see `Runtime::start`.
    let platforms =
        unsafe { library.get::<extern "C" fn(c_uint, *mut c_void, &mut c_uint) -> u32>(b"clGetPlatformIDs") };
    Ok(platforms?(0, null_mut(), &mut 0))
}

/// LLVM's runtime has GCC's entry points too.
unsafe fn run_parallel(library: &Library) -> Result<u32, libloading::Error> {
    type Body = extern "C" fn(*mut c_void);
    extern "C" fn nothing(_: *mut c_void) {}
    // SAFETY: see `Runtime::start`.
    let parallel = unsafe { library.get::<extern "C" fn(Body, *mut c_void, c_uint, c_uint)>(b"GOMP_parallel") };
    parallel?(nothing, null_mut(), 1, 0);
    Ok(0)
}

/// As a program would find it, which is in the preloaded library.
unsafe fn run_wrapped_parallel(_: &Library) -> Result<u32, libloading::Error> {
    // SAFETY: see `Runtime::start`.
    unsafe { run_parallel(&Library::this()) }
}
