//! rocprofiler-sdk, AMD's interface for tools from ROCm 6.2.
//!
//! It sees a library only if that offers its functions after a tool has appeared. So tachos loads it at the first offer,
//! and only when it can: librocprofiler-register aborts the program if it is told of a tool and finds no SDK.

mod abi;
mod calls;
mod counting;
mod work;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use tachos_wire::record::Source;

use self::abi::{Callback, Configuration, Event, Sdk};
use super::functions::{Function, Layout};
use super::{WISHES, note};
use crate::Library;
use crate::{c_bytes, lock};

const FILE: &str = "librocprofiler-sdk.so";
/// While this is 1, librocprofiler-register hands offers to the SDK.
const INVITATION: &CStr = c"ROCPROFILER_REGISTER_FORCE_LOAD";
/// More than any kind has.
const OPERATION_LIMIT: u32 = 4096;

static SDK: OnceLock<Sdk> = OnceLock::new();
/// By kind, and then by operation.
static FUNCTIONS: OnceLock<Vec<Vec<Option<Function>>>> = OnceLock::new();
static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
static IS_TRACING: AtomicBool = AtomicBool::new(false);
/// How many offers are being made, and the program's own value of the variable.
static OFFERS: Mutex<(u32, Option<CString>)> = Mutex::new((0, None));

pub fn is_tracing() -> bool {
    IS_TRACING.load(SeqCst)
}

/// Has the coming offer passed to the SDK, if that is in use. `register` is an address in librocprofiler-register.
pub fn invite(register: *const c_void) -> bool {
    static WAS_TRIED: AtomicBool = AtomicBool::new(false);
    if WAS_TRIED.swap(true, SeqCst) {
        if is_tracing() {
            set_invitation();
        }
        return is_tracing();
    }
    let Some(path) = find(register) else { return false };
    // The SDK sets the variable too, so the program's value is saved first.
    set_invitation();
    if let Err(cause) = start(&path) {
        note(&format!("{} cannot be used, so the runtime's tracer hook is tried: {cause}", path.display()), "");
        withdraw_invitation();
    }
    is_tracing()
}

fn set_invitation() {
    let (offers, before) = &mut *lock(&OFFERS);
    *offers += 1;
    if *offers == 1 {
        // SAFETY: these are C strings. There is no safe way to change the environment, and the SDK does the same.
        unsafe {
            let value = libc::getenv(INVITATION.as_ptr());
            *before = (!value.is_null()).then(|| CStr::from_ptr(value).into());
            libc::setenv(INVITATION.as_ptr(), c"1".as_ptr(), 1);
        }
    }
}

/// A child that inherited the variable, and has no SDK, would abort.
pub fn withdraw_invitation() {
    let (offers, before) = &mut *lock(&OFFERS);
    *offers = offers.saturating_sub(1);
    // SAFETY: as above.
    unsafe {
        match before {
            _ if *offers > 0 => 0,
            Some(value) => libc::setenv(INVITATION.as_ptr(), value.as_ptr(), 1),
            None => libc::unsetenv(INVITATION.as_ptr()),
        }
    };
}

/// The SDK of the same installation, unless the process is better left to the hook.
fn find(register: *const c_void) -> Option<PathBuf> {
    let has = |prefix| Library::find_loaded(prefix).is_some();
    // A program that has loaded the SDK could no longer configure it, and HSA passes ROCTracer by once there is a tool.
    let traces_itself = has(FILE) || has("libroctracer64");
    // OpenCL and OpenMP are built on HSA too, and are sources of their own.
    if traces_itself || !(has("libamdhip64") || WISHES.hsa_calls) {
        return None;
    }
    let register = Library::path_at(register)?;
    ["", ".1", ".0"]
        .map(|suffix| register.with_file_name(format!("{FILE}{suffix}")))
        .into_iter()
        .find(|path| path.exists())
}

fn start(path: &Path) -> Result<(), String> {
    extern "C" fn configure(_: u32, _: *const c_char, _: u32, _: *mut c_void) -> *const Configuration {
        // The SDK writes to it.
        let size = size_of::<Configuration>();
        Box::leak(Box::new(Configuration { size, initialize, finalize: None, data: 0 }))
    }
    extern "C" fn initialize(_: *const c_void, _: *mut c_void) -> c_int {
        let outcome = OUTCOME.get_or_init(|| match SDK.get() {
            Some(sdk) if version(sdk).0 == 0 => subscribe::<2>(sdk),
            Some(sdk) => subscribe::<3>(sdk),
            None => Ok(()),
        });
        if outcome.is_ok() { 0 } else { -1 }
    }
    let library = Library::open(path, 0)?;
    let sdk = Sdk::of(library)?;
    counting::load(library);
    let (major, minor) = version(&sdk);
    if !((0, 4)..(2, 0)).contains(&(major, minor)) {
        return Err(format!("its version, {major}.{minor}, is not known"));
    }
    // SAFETY: `configure` has that signature, and the probe is never unloaded.
    check("rocprofiler_force_configure", unsafe { (SDK.get_or_init(|| sdk).force_configure)(configure) })?;
    OUTCOME.get().cloned().unwrap_or(Err("it did not start the tool".into()))?;
    // That is where librocprofiler-register looks first.
    Library::open(path, libc::RTLD_GLOBAL)?;
    IS_TRACING.store(true, SeqCst);
    Ok(())
}

fn version(sdk: &Sdk) -> (u32, u32) {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: it only answers.
    unsafe { (sdk.version)(&mut major, &mut minor, &mut 0) };
    (major, minor)
}

fn check(function: &str, status: u32) -> Result<(), String> {
    if status == 0 { Ok(()) } else { Err(format!("{function} gave error {status}")) }
}

/// Markers are left out: the probe has them already.
fn source_of(kind: u32) -> Option<Source> {
    match kind {
        abi::HSA_CORE | abi::HSA_AMD | abi::HSA_IMAGE | abi::HSA_FINALIZER => Some(Source::Hsa),
        abi::HIP_RUNTIME | abi::HIP_COMPILER => Some(Source::Hip),
        abi::RCCL => Some(Source::Rccl),
        abi::ROCDECODE => Some(Source::RocDecode),
        abi::ROCJPEG => Some(Source::RocJpeg),
        _ => None,
    }
}

/// None for a kind that this version lacks.
fn list_functions(sdk: &Sdk, kind: u32) -> Vec<Option<Function>> {
    let source = source_of(kind).filter(|source| *source != Source::Hsa || WISHES.hsa_calls);
    let name = |operation| {
        let mut name = std::ptr::null();
        // SAFETY: it gives a static C string.
        let status = source.map(|_| unsafe { (sdk.operation_name)(kind, operation, &mut name, &mut 0) })?;
        // SAFETY: as above.
        (status == 0).then(|| str::from_utf8(unsafe { c_bytes(name) }).unwrap_or_default())
    };
    let function = |name: &'static str| match kind {
        // The compiler's other calls register each kernel, before `main`.
        abi::HIP_COMPILER if !name.ends_with("CallConfiguration") => None,
        abi::HIP_RUNTIME | abi::HIP_COMPILER => Function::named(name, Layout::Sdk),
        _ => Some(Function::bare(name)),
    };
    (0..OPERATION_LIMIT).map_while(name).map(function).collect()
}

fn subscribe<const WORDS: usize>(sdk: &Sdk) -> Result<(), String> {
    let mut context = 0;
    // SAFETY: it only answers.
    check("rocprofiler_create_context", unsafe { (sdk.create_context)(&mut context) })?;
    check("rocprofiler_query_available_agents", work::describe_agents(sdk))?;
    let subscribe = |kind: u32, operations: &[u32]| {
        let callback = callback::<WORDS> as Callback<WORDS> as *const ();
        // SAFETY: the callback has this version's signature. No operations means all of them.
        let status =
            unsafe { (sdk.subscribe)(context, kind, operations.as_ptr(), operations.len(), callback, kind as usize) };
        check("rocprofiler_configure_callback_tracing_service", status)
    };
    subscribe(abi::CODE_OBJECT, &[abi::KERNEL_SYMBOL])?;
    subscribe(abi::KERNEL_DISPATCH, &[])?;
    subscribe(abi::MEMORY_COPY, &[])?;
    let kinds = FUNCTIONS.get_or_init(|| (0..=abi::ROCJPEG).map(|kind| list_functions(sdk, kind)).collect());
    for (kind, functions) in (0..).zip(kinds) {
        let operations: Vec<_> =
            (0..).zip(functions).filter_map(|(id, function)| function.as_ref().map(|_| id)).collect();
        if !operations.is_empty() {
            subscribe(kind, &operations)?;
        }
    }
    counting::subscribe(context);
    // SAFETY: it is the context just made.
    check("rocprofiler_start_context", unsafe { (sdk.start_context)(context) })
}

/// `kind` is the one that was subscribed to.
unsafe extern "C" fn callback<const WORDS: usize>(event: Event<WORDS>, kept: &mut u64, kind: usize) {
    if event.kind as usize != kind {
        static WAS_TOLD: AtomicBool = AtomicBool::new(false);
        if !WAS_TOLD.swap(true, SeqCst) {
            super::note_off("the records of rocprofiler-sdk have an unknown layout", "set TACHOS_HIP=hook");
        }
        return;
    }
    let function = || FUNCTIONS.get()?.get(kind)?.get(event.operation as usize)?.as_ref();
    // SAFETY: the kind says what the payload is.
    unsafe {
        match (source_of(event.kind).zip(function()), event.kind) {
            (Some((Source::Hip, function)), _) => calls::of_hip(function, &event, kept),
            (Some((source, function)), _) => calls::of_other(source, function, event, kept),
            (_, abi::CODE_OBJECT) => work::symbol(&event),
            (_, abi::KERNEL_DISPATCH) => work::dispatch(&event, kept),
            (_, abi::MEMORY_COPY) => work::copy(&event, kept),
            _ => {}
        }
    }
}
