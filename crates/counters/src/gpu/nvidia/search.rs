//! Where CUPTI may be. It is no part of the driver.
//!
//! The program's own copy comes first: once one is loaded, the dynamic loader gives it to whoever asks for that name.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::gpu::dynamic::c_bytes;

/// Names the file to use, or if it is empty switches CUDA off.
pub const VARIABLE: &str = "TACHOS_CUPTI";
/// The major versions whose layouts are known, newest first.
pub const VERSIONS: [u32; 2] = [13, 12];

/// Within a folder of Python packages.
const IN_WHEELS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
/// Within a toolkit, or a conda environment.
const IN_TOOLKITS: [&str; 3] = ["lib64", "extras/CUPTI/lib64", "lib"];

pub fn file_name(version: u32) -> String {
    format!("libcupti.so.{version}")
}

/// The copy that the program has loaded.
pub fn loaded() -> Option<PathBuf> {
    libraries().into_iter().find(|library| is_named(library, "libcupti"))
}

/// The files that exist, and bare names for the dynamic loader to look for, best first.
pub fn candidates(versions: &[u32]) -> impl Iterator<Item = PathBuf> {
    let libraries = libraries();
    let runtimes = libraries.iter().filter(|library| is_named(library, "libcudart"));
    let beside_runtime = runtimes.flat_map(|runtime| runtime.ancestors().skip(2).take(3)).map(Path::to_owned);
    let named =
        ["PAPI_CUDA_ROOT", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().flat_map(paths_in);
    let toolkits: Vec<_> = beside_runtime.chain(named).collect();
    let compilers = paths_in("PATH").into_iter().filter(|folder| folder.join("nvcc").exists());
    let usual = compilers.map(|folder| folder.join("..")).chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));

    let names = || versions.iter().map(|version| file_name(*version));
    let within = move |roots: Vec<PathBuf>, folders: &'static [&str]| {
        let folders = roots.into_iter().flat_map(move |root| folders.iter().map(move |folder| root.join(folder)));
        folders.flat_map(move |folder| names().map(move |name| folder.join(name))).filter(|file| file.exists())
    };
    within(package_folders(&libraries), &IN_WHEELS)
        .chain(within(toolkits, &IN_TOOLKITS))
        .chain(names().map(PathBuf::from))
        .chain(within(usual.collect(), &IN_TOOLKITS))
}

/// Those that libraries were loaded from, those in `PYTHONPATH`, and those of the interpreter's environment
/// and of the active one.
fn package_folders(libraries: &[PathBuf]) -> Vec<PathBuf> {
    let is_one = |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    // SAFETY: the kernel keeps the path that the program was started by, links unresolved, for as long as it runs.
    let program = Path::new(OsStr::from_bytes(unsafe { c_bytes(libc::getauxval(libc::AT_EXECFN) as _) }));
    let environments = program.parent().map(|folder| folder.join("..")).into_iter().chain(paths_in("VIRTUAL_ENV"));
    let pythons = environments.filter_map(|folder| folder.join("lib").read_dir().ok()).flatten();
    let pythons = pythons.flatten().map(|entry| entry.path()).filter(|folder| is_named(folder, "python3"));
    let mut folders: Vec<_> =
        libraries.iter().filter_map(|library| library.ancestors().find(is_one)).map(Path::to_owned).collect();
    folders.dedup();
    folders.extend(paths_in("PYTHONPATH").into_iter().chain(pythons.map(|folder| folder.join("site-packages"))));
    folders
}

fn is_named(path: &Path, beginning: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(beginning.as_bytes()))
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    let list = std::env::var_os(variable).unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn add(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and the list below.
        unsafe { (*paths.cast::<Vec<PathBuf>>()).push(OsStr::from_bytes(c_bytes((*library).dlpi_name)).into()) };
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `add` takes this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
