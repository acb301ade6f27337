//! The shared libraries that the build script has made, each under its SONAME.

use tachos_recorder::Library;

macro_rules! libraries {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))),*]
    };
}

pub static RECORDING: [Library<'_>; 3] = libraries!("libtachos_preload.so", "libtachos_probe.so.1", "libtachos_mpi.so");
/// The preloaded library adds it for a launcher's children.
pub static MPI: &[Library<'_>] = RECORDING.split_at(2).1;
pub static HEAP: [Library<'_>; 1] = libraries!("libtachos_heap.so");
static OPENGL: [Library<'_>; 1] = libraries!("libtachos_opengl.so");
/// The library, and then empty ones that lead its other names to it.
pub static PAPI: [Library<'_>; 6] =
    libraries!("libpapi.so.7.2", "libpapi.so", "libpapi.so.6.0", "libpapi.so.7.0", "libpapi.so.7.1", "libpapi.so.7.3");
pub static OTHERS: [Library<'_>; 3] = libraries!("libsde.so.1", "libroctx64.so.4", "librocprofiler-sdk-roctx.so.1");

/// What must be preloaded to count these on a GPU.
pub fn for_gpu(names: &[String]) -> &'static [Library<'static>] {
    if !names.is_empty() && tachos_counters::gpu::has_nouveau() { &OPENGL } else { &[] }
}
