//! The runtime's tracer hook, which ROCTracer is built on.
//!
//! The hook is private. For each call it writes past the call's arguments into the runtime's stack, so the size of those
//! must be known for the runtime's version, and nothing is written until it is.

mod seat;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::OnceLock;

use tachos_wire::record::{Deed, Shape, TransferKind};

use super::calls::{self, Correlation};
use super::devices::{self, Work};
use super::functions::{Function, Layout};
use super::{WISHES, note, note_off, timed};
use crate::{Library, functions};
use crate::{c_bytes, recording};

/// As major and minor numbers. All have the layouts below.
const KNOWN_VERSIONS: RangeInclusive<(u32, u32)> = (6, 0)..=(7, 1);
const USE_SDK: &str = "install rocprofiler-sdk beside the runtime";
/// More than the runtime has.
const FUNCTION_LIMIT: u32 = 1024;

const DEVICE_DOMAIN: u32 = 2;
const CALL_DOMAIN: u32 = 3;
const DISPATCH: u32 = 0;
const COPY: u32 = 1;
const TRACED: c_int = 0;
const UNTRACED: c_int = -1;

/// It is set in our correlation numbers, since work may outlast a change of the hook's owner.
const OURS: Correlation = 1 << 63;

type Hook = unsafe extern "C" fn(domain: u32, operation: u32, data: *mut c_void) -> c_int;
type Phase = unsafe extern "C" fn(operation: u32, call: *mut Call);

/// `hip_api_trace_data_t`.
#[repr(C)]
struct Call {
    correlation: Correlation,
    phase: u32,
    arguments: [u64; 187],
    unread: [u64; 3],
    /// The arguments are filled in only if there is one.
    enter: Option<Phase>,
    exit: Option<Phase>,
}

const _: () = assert!(std::mem::offset_of!(Call, enter) == 1520 + 16);

/// `activity_record_t`.
#[repr(C)]
struct Activity {
    domain: u32,
    /// A `cl_command_type`.
    command: u32,
    operation: u32,
    correlation: Correlation,
    start: u64,
    end: u64,
    node: u32,
    queue: u64,
    bytes_or_name: usize,
}

functions!(Runtime {
    register = c"hipRegisterTracerCallback" (Option<Hook>);
    version = c"hipRuntimeGetVersion" (&mut u32);
});

struct Installed {
    path: PathBuf,
    runtime: Runtime,
    name_of: unsafe extern "C" fn(u32) -> *const c_char,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();
/// By their numbers. There are none if the version is not known.
static FUNCTIONS: OnceLock<Vec<Option<Function>>> = OnceLock::new();

/// The path of the HIP runtime that the code at `caller` is part of, or is linked to.
pub fn runtime_at(caller: *const c_void) -> Option<PathBuf> {
    let library = Library::open(&Library::path_at(caller)?, libc::RTLD_NOLOAD).ok()?;
    Library::path_at(library.symbol(c"hipRuntimeGetVersion")?)
}

pub fn install(path: PathBuf) {
    if let Some(installed) = INSTALLED.get() {
        if installed.path != path {
            note(&format!("a second runtime in one process, {}, is not recorded", path.display()), "");
        }
        return;
    }
    let loaded = Library::open(&path, libc::RTLD_NOLOAD)
        .and_then(|library| Ok((Runtime::of(library)?, library.symbol(c"hipApiName").ok_or("it has no hipApiName")?)));
    let (runtime, name_of) = match loaded {
        Ok(loaded) => loaded,
        Err(error) => return note_off(&format!("{} cannot be used: {error}", path.display()), "use HIP 6 or later"),
    };
    // SAFETY: this is its signature in AMD's headers.
    let name_of = unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn(u32) -> *const c_char>(name_of) };
    if let (Ok(()), Some(installed)) = (INSTALLED.set(Installed { path, runtime, name_of }), INSTALLED.get()) {
        seat::take(installed.runtime.register, hook);
    }
}

/// The runtime cannot tell its version while it is starting, so this waits for its first call of the hook.
#[cold]
fn list_functions() -> &'static [Option<Function>] {
    let list = || {
        let (Some(Installed { path, runtime, name_of }), mut number) = (INSTALLED.get(), 0) else { return Vec::new() };
        // SAFETY: it only answers.
        calls::unseen(|| unsafe { (runtime.version)(&mut number) });
        let (major, minor) = (number / 10_000_000, number / 100_000 % 100);
        if !KNOWN_VERSIONS.contains(&(major, minor)) {
            let cause = format!("{} is HIP {major}.{minor}, and its tracer hook has an unknown layout", path.display());
            note_off(&cause, USE_SDK);
            seat::leave();
            return Vec::new();
        }
        if WISHES.hsa_calls {
            recording::get().note("HSA", "calls are not recorded, since they need rocprofiler-sdk", USE_SDK);
        }
        devices::describe();
        seat::watch();
        // SAFETY: it gives a static C string for any number.
        let name = |id| unsafe { CStr::from_ptr(name_of(id)) }.to_str().ok();
        (0..FUNCTION_LIMIT).map(|id| Function::named(name(id)?, Layout::Hook)).collect()
    };
    if calls::is_unseen() { &[] } else { FUNCTIONS.get_or_init(|| timed(list)) }
}

#[inline(always)]
fn function(id: u32) -> Option<&'static Function> {
    FUNCTIONS.get().map_or_else(list_functions, Vec::as_slice).get(id as usize)?.as_ref()
}

unsafe extern "C" fn hook(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    if domain != CALL_DOMAIN {
        // SAFETY: these are the hook's arguments.
        return unsafe { hear_of_device(domain, operation, data.cast()) };
    }
    let (Some(function), call) = (function(operation).filter(|_| !data.is_null()), data.cast::<Call>()) else {
        return UNTRACED;
    };
    let Some(correlation) = calls::enter(function) else { return UNTRACED };
    // SAFETY: the version is known, so this is what the data is. It is not yet initialised.
    unsafe {
        (*call).correlation = correlation | OURS;
        ((*call).enter, (*call).exit) = if function.is_bare() {
            (None, Some(exit_bare as Phase))
        } else {
            (Some(begin as Phase), Some(exit as Phase))
        };
    }
    TRACED
}

unsafe extern "C" fn begin(id: u32, call: *mut Call) {
    // SAFETY: the runtime has filled in the arguments of that function.
    function(id).inspect(|function| unsafe { calls::begin(function, (&raw const (*call).arguments).cast()) });
}

unsafe extern "C" fn exit(id: u32, call: *mut Call) {
    // SAFETY: as above. The hook is not told what a call returns.
    function(id).inspect(|function| unsafe { calls::exit(function, (&raw const (*call).arguments).cast(), 0) });
}

unsafe extern "C" fn exit_bare(_: u32, _: *mut Call) {
    calls::exit_bare();
}

/// With no activity, the runtime asks whether such work is traced.
///
/// # Safety
/// These are the hook's arguments.
#[inline(never)]
unsafe fn hear_of_device(domain: u32, operation: u32, activity: *const Activity) -> c_int {
    let is_known = FUNCTIONS.get().is_some_and(|functions| !functions.is_empty());
    if !is_known || domain != DEVICE_DOMAIN || ![DISPATCH, COPY].contains(&operation) {
        return UNTRACED;
    }
    // SAFETY: the version is known, so this is what the data is.
    let Some(activity) = (unsafe { activity.as_ref() }) else { return TRACED };
    let transfer = |kind, bytes| Deed::Transfer { kind, bytes };
    let bytes = activity.bytes_or_name as u64;
    let deed = match activity.command {
        _ if operation == DISPATCH => {
            let shape = Shape { grid: [0; 3], workgroup: [0; 3], shared_bytes: 0, scratch_bytes: 0, registers: 0 };
            // SAFETY: a kernel's name lasts as long as the call.
            Deed::Kernel { name: unsafe { c_bytes(activity.bytes_or_name as *const c_char) }, shape }
        }
        // Reads, writes and fills, of a buffer, of its rectangle or of an image.
        0x11f3 | 0x1201 | 0x11f6 => transfer(TransferKind::DeviceToHost, bytes),
        0x11f4 | 0x1202 | 0x11f7 => transfer(TransferKind::HostToDevice, bytes),
        0x1207 | 0x1208 => transfer(TransferKind::Fill, bytes),
        _ => transfer(TransferKind::DeviceToDevice, bytes),
    };
    let correlation = match activity.correlation {
        calls::SKIPPED => calls::SKIPPED,
        ours @ OURS.. => ours - OURS,
        _ => 0,
    };
    let (gpu, times) = (devices::of_node(activity.node), devices::times(activity.start, activity.end));
    Work { correlation, gpu, stream: activity.queue as u32, times, deed }.write();
    TRACED
}
