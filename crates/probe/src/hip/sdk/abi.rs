//! What is used of rocprofiler-sdk's interface, from 0.4 (ROCm 6.2) to 1.x.

use std::ffi::{c_char, c_int, c_void};

use crate::functions;

/// Kinds of `rocprofiler_callback_tracing_kind_t`.
pub const HSA_CORE: u32 = 1;
pub const HSA_AMD: u32 = 2;
pub const HSA_IMAGE: u32 = 3;
pub const HSA_FINALIZER: u32 = 4;
pub const HIP_RUNTIME: u32 = 5;
pub const HIP_COMPILER: u32 = 6;
pub const CODE_OBJECT: u32 = 10;
pub const KERNEL_DISPATCH: u32 = 12;
pub const MEMORY_COPY: u32 = 13;
pub const RCCL: u32 = 14;
pub const ROCDECODE: u32 = 18;
pub const ROCJPEG: u32 = 19;

/// Phases. A code object is loaded and unloaded in these too.
pub const ENTER: u32 = 1;
pub const EXIT: u32 = 2;

/// Operations.
pub const KERNEL_SYMBOL: u32 = 2;
pub const DISPATCH_COMPLETE: u32 = 2;
pub const HOST_TO_HOST: u32 = 1;
pub const HOST_TO_DEVICE: u32 = 2;
pub const DEVICE_TO_HOST: u32 = 3;

pub const AGENT_VERSION: u32 = 1;
pub const GPU_AGENT: u32 = 2;
/// That of `rocprofiler_hip_api_retval_t`, which ends a HIP call's payload.
pub const HIP_RESULT_BYTES: usize = 24;

/// `rocprofiler_callback_tracing_record_t`. Its correlation has two words before 1.0, and three since.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Event<const WORDS: usize> {
    context: u64,
    thread: u64,
    correlation: [u64; WORDS],
    pub kind: u32,
    pub operation: u32,
    pub phase: u32,
    /// It starts with its own size.
    pub payload: *const u64,
}

/// The word is the tool's, and is kept from each phase of one event to the next.
pub type Callback<const WORDS: usize> = unsafe extern "C" fn(Event<WORDS>, &mut u64, usize);

pub type ArgumentVisitor = unsafe extern "C" fn(
    kind: u32,
    operation: u32,
    position: u32,
    address: *const c_void,
    indirections: i32,
    type_name: *const c_char,
    name: *const c_char,
    text: *const c_char,
    dereferences: i32,
    data: *mut c_void,
) -> c_int;

pub type EachArgument<const WORDS: usize> =
    unsafe extern "C" fn(Event<WORDS>, ArgumentVisitor, i32, *mut c_void) -> u32;

#[repr(C)]
pub struct Configuration {
    pub size: usize,
    pub initialize: extern "C" fn(*const c_void, *mut c_void) -> c_int,
    pub finalize: Option<extern "C" fn(*mut c_void)>,
    pub data: usize,
}

#[repr(C)]
pub struct KernelSymbol {
    size: u64,
    pub id: u64,
    code_object: u64,
    pub name: *const c_char,
    object: u64,
    unread: [u32; 5],
    pub vector_registers: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dispatch {
    size: u64,
    pub start: u64,
    pub end: u64,
    info_size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    pub number: u64,
    pub scratch_bytes: u32,
    pub shared_bytes: u32,
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
}

#[repr(C)]
pub struct Copy {
    size: u64,
    pub start: u64,
    pub end: u64,
    pub to: u64,
    pub from: u64,
    pub bytes: u64,
}

/// The start of `rocprofiler_agent_v0_t`.
#[repr(C)]
pub struct Agent {
    size: u64,
    pub id: u64,
    pub kind: u32,
    unread: [u32; 57],
    pub name: *const c_char,
    vendor: *const c_char,
    pub product: *const c_char,
    model: *const c_char,
    pub node: u32,
}

pub type Configure = extern "C" fn(u32, *const c_char, u32, *mut c_void) -> *const Configuration;
pub type AgentVisitor = unsafe extern "C" fn(u32, *const *const Agent, usize, *mut c_void) -> u32;

functions!(Sdk {
    version = c"rocprofiler_get_version" (&mut u32, &mut u32, &mut u32);
    force_configure = c"rocprofiler_force_configure" (Configure);
    create_context = c"rocprofiler_create_context" (&mut u64);
    start_context = c"rocprofiler_start_context" (u64);
    subscribe = c"rocprofiler_configure_callback_tracing_service" (u64, u32, *const u32, usize, *const (), usize);
    operation_name = c"rocprofiler_query_callback_tracing_kind_operation_name" (u32, u32, &mut *const c_char, &mut u64);
    each_argument = c"rocprofiler_iterate_callback_tracing_kind_operation_args" ();
    each_agent = c"rocprofiler_query_available_agents" (u32, AgentVisitor, usize, *mut c_void);
});
