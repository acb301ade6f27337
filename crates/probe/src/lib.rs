//! The part of tachos that runs inside the measured program, as `libtachos_probe.so.1`.
//!
//! It owns all in-process state. Each source is one module with the C entry points that its runtime calls, and all of
//! them record through [`thread`]. The library is loaded on demand: by the NVTX headers, by the OpenCL loader, by
//! NVIDIA's driver, by an OpenMP runtime, or by the small C library in `preload/`, which is the only thing that every
//! process gets.
//!
//! The program must behave as it would alone. So nothing here waits for the recorder, changes `errno`, prints or
//! panics, and the lints below keep panics out. Only the counters of `record -e` keep descriptors.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing, clippy::print_stderr)]

mod api;
mod counting;
mod cuda;
mod gpu_counts;
mod heap;
mod hip;
mod mpi;
mod nvtx;
mod opencl;
mod opengl;
mod openmp;
mod papi;
mod pause;
mod process;
mod recording;
mod roctx;
mod scope;
mod slot;
mod thread;
mod timer;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tachos_counters::functions;
use tachos_counters::gpu::dynamic::{Library, c_bytes};

/// Runs a slow path that may call into libc, and puts `errno` back.
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's own, and lives as long as it does.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// Starts a thread of the probe's own.
fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<std::thread::JoinHandle<()>> {
    // SAFETY: the sets are this function's own. The thread inherits the mask, and so takes none of the program's signals.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = std::thread::Builder::new().name("tachos".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls a function of the preloaded library, if that is there.
///
/// # Safety
/// The function takes nothing and returns a `T`.
unsafe fn ask_preload<T>(function: &std::ffi::CStr) -> Option<T> {
    // SAFETY: by the contract. `dlerror` clears a failure, which the program would otherwise find.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        libc::dlerror();
        std::mem::transmute::<*mut std::ffi::c_void, Option<extern "C" fn() -> T>>(address).map(|function| function())
    }
}

/// At most the first `limit` bytes.
#[inline(always)]
fn cut(text: &[u8], limit: usize) -> &[u8] {
    text.get(..limit).unwrap_or(text)
}
