//! ROCTx: every function of `libroctx64` and `librocprofiler-sdk-roctx`, with their return values.
//!
//! Linked calls arrive through the preloaded library, which also answers a `dlopen` of either name with this one.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use tachos_wire::record::Source;

use crate::c_bytes;
use crate::thread::{self, Scope};

const SCOPE: Scope = Scope::of(Source::Roctx);

/// ROCTracer's hook. A program that traces itself with it, as `torch.profiler` can, still gets its markers.
static TRACER: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

#[derive(Clone, Copy)]
enum Operation {
    Mark,
    Push,
    Pop,
    Start,
    Stop,
}

#[inline(always)]
fn tell_tracer(operation: Operation, message: *const c_char, range: u64) {
    const ROCTX_DOMAIN: u32 = 6;
    #[repr(C)]
    struct Arguments(*const c_char, u64);
    type Tracer = extern "C" fn(u32, u32, *mut Arguments) -> c_int;
    #[cold]
    #[inline(never)]
    extern "C" fn call(tracer: Tracer, operation: u32, message: *const c_char, range: u64) {
        tracer(ROCTX_DOMAIN, operation, &mut Arguments(message, range));
    }
    // SAFETY: it is null, or what was registered as a function of this type.
    if let Some(tracer) = unsafe { std::mem::transmute::<*mut c_void, Option<Tracer>>(TRACER.load(Relaxed)) } {
        call(tracer, operation as u32, message, range);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRegisterTracerCallback(tracer: *mut c_void) {
    TRACER.store(tracer, Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn roctx_version_major() -> u32 {
    4
}

#[unsafe(no_mangle)]
extern "C" fn roctx_version_minor() -> u32 {
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(message: *const c_char) {
    tell_tracer(Operation::Mark, message, 0);
    // SAFETY: the caller passes a C string.
    thread::mark(SCOPE, unsafe { c_bytes(message) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(message: *const c_char) -> c_int {
    tell_tracer(Operation::Push, message, 0);
    // SAFETY: the caller passes a C string.
    thread::push(&SCOPE, unsafe { c_bytes(message) })
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    tell_tracer(Operation::Pop, ptr::null(), 0);
    thread::pop(&SCOPE)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(message: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let range = thread::start(SCOPE, unsafe { c_bytes(message) });
    tell_tracer(Operation::Start, message, range);
    range
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(range: u64) {
    thread::stop(range);
    tell_tracer(Operation::Stop, ptr::null(), range);
}

fn set_paused(tid: u64, paused: bool) -> c_int {
    let granted = u32::try_from(tid).ok().and_then(|tid| thread::with(|thread| thread.set_paused(tid, paused)));
    if granted == Some(true) { 0 } else { -1 }
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerPause(tid: u64) -> c_int {
    set_paused(tid, true)
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerResume(tid: u64) -> c_int {
    set_paused(tid, false)
}

#[unsafe(no_mangle)]
extern "C" fn roctxGetThreadId(tid: Option<&mut u64>) -> c_int {
    let Some(tid) = tid else { return -1 };
    *tid = rustix::thread::gettid().as_raw_pid() as u64;
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxNameOsThread(name: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    thread::with(|thread| thread.name_thread(None, unsafe { c_bytes(name) })).map_or(-1, |()| 0)
}

// HIP and HSA objects are not traced, so their names are accepted and unused, as by AMD's library with no tool.

#[unsafe(no_mangle)]
extern "C" fn roctxNameHsaAgent(_name: *const c_char, _agent: *const c_void) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxNameHipDevice(_name: *const c_char, _device: c_int) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxNameHipStream(_name: *const c_char, _stream: *const c_void) -> c_int {
    0
}
