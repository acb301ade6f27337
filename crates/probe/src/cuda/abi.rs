//! CUPTI's constants and layouts.
//!
//! A record gains fields only at its end, so the beginnings that are declared here are the same from 12.0 to 13.5.

#![allow(dead_code, reason = "a layout names the fields between those that are read")]

use std::ffi::{c_char, c_void};

pub type Status = u32;
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;
pub const NOT_COMPATIBLE: Status = 14;
pub const MULTIPLE_SUBSCRIBERS: Status = 39;

pub const DRIVER_DOMAIN: u32 = 1;
pub const RUNTIME_DOMAIN: u32 = 2;
pub const RESOURCE_DOMAIN: u32 = 3;
pub const CONTEXT_ENDING: u32 = 2;
pub const GRAPH_NODE_CREATED: u32 = 13;
pub const STATE_DOMAIN: u32 = 6;
pub const FATAL_ERROR: u32 = 1;
pub const ENTER: u32 = 0;

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const SERIAL_KERNEL: u32 = 3;
pub const CONCURRENT_KERNEL: u32 = 10;
pub const PEER_MEMCPY: u32 = 22;
pub const MEMORY: u32 = 49;

pub const FORCED_FLUSH: u32 = 1;

pub const RELEASE: u32 = 2;
pub const PAGEABLE: u32 = 1;
pub const PINNED: u32 = 2;
pub const DEVICE_STATIC: u32 = 6;
pub const MANAGED_STATIC: u32 = 7;

pub type Callback = unsafe extern "C" fn(*const c_void, u32, u32, *const c_void);
pub type BufferRequest = unsafe extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type BufferReturn = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct CallData {
    pub site: u32,
    function_name: *const c_char,
    pub parameters: *const u8,
    pub result: *const Status,
    pub symbol_name: *const c_char,
    pub context: Handle,
    context_id: u32,
    correlation_data: *mut u64,
    pub correlation: u32,
}

/// `CUpti_StateData`.
#[repr(C)]
pub struct StateData {
    pub status: Status,
    message: *const c_char,
}

/// `CUpti_ActivityKernel9` and later.
#[repr(C)]
pub struct Kernel {
    kind: u32,
    configurations: [u8; 2],
    pub registers: u16,
    partitioned_caches: [u32; 2],
    pub start: u64,
    pub end: u64,
    completed: u64,
    pub device: u32,
    context: u32,
    pub stream: u32,
    pub blocks: [u32; 3],
    pub block: [u32; 3],
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes: u32,
    local_total: u32,
    pub correlation: u32,
    grid_id: i64,
    pub name: *const c_char,
}

/// What copies and memsets begin with.
#[repr(C)]
pub struct Transfer {
    kind: u32,
    /// Of a copy.
    pub direction: u8,
    memory_kinds_and_flags: [u8; 3],
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    context: u32,
    pub stream: u32,
    /// In `CUpti_ActivityMemcpy5`, `CUpti_ActivityMemset4` and later.
    pub correlation: u32,
}

/// `CUpti_ActivityMemcpyPtoP4` and later.
#[repr(C)]
pub struct PeerCopy {
    kinds_and_flags: [u32; 2],
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    device: u32,
    context: u32,
    pub stream: u32,
    pub from_device: u32,
    from_context: u32,
    pub to_device: u32,
    to_context: u32,
    pub correlation: u32,
}

/// `CUpti_ActivityMemory3` and later.
#[repr(C)]
pub struct Memory {
    kind: u32,
    pub operation: u32,
    pub memory_kind: u32,
    pub correlation: u32,
    pub address: u64,
    pub bytes: u64,
    pub time: u64,
    program_counter: u64,
    process: u32,
    pub device: u32,
}
