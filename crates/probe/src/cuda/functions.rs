//! What is recorded of each function. CUPTI names them, so those of a newer release are covered too.

use self::Parameter::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// CUPTI may report device work or allocations under its correlation number.
    Issues,
    /// It surely will, if the call succeeds outside a graph's capture.
    Launches,
    StartsProfiler,
    StopsProfiler,
}

/// Each of these that is read has a word of its own in CUPTI's structure of a call's parameters.
#[derive(Clone, Copy)]
pub enum Parameter {
    Unread,
    To,
    From,
    Size(&'static str),
    Pointer(&'static str),
    Stream,
}

pub struct Function {
    /// As a program's source spells it.
    pub name: Box<str>,
    pub role: Role,
    pub parameters: &'static [Parameter],
    /// To it, the null stream is the thread's own.
    pub is_per_thread: bool,
}

/// Parts of the names of functions that only read or set a little state. Frameworks call several for each kernel.
const TRIVIAL: [&str; 12] = [
    "Get",
    "PeekAtLastError",
    "CallConfiguration",
    "cudaSetDevice",
    "cuCtxSetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "IsCapturing",
    "ExchangeStreamCaptureMode",
    "Occupancy",
    "TensorMap",
    "__cudaRegister",
];
const SLOW_QUERIES: [&str; 3] = ["MemGetInfo", "GetDeviceProperties", "cuModuleGetFunction"];

/// The beginnings of names, after `cu` or `cuda`.
const ISSUING: [&str; 17] = [
    "Memcpy",
    "Memset",
    "Malloc",
    "Free",
    "HostAlloc",
    "HostRegister",
    "HostUnregister",
    "MemAlloc",
    "MemFree",
    "MemHost",
    "MemCreate",
    "MemRelease",
    "MemMap",
    "MemUnmap",
    "Array",
    "DeviceReset",
    "CtxDestroy",
];

impl Function {
    /// From CUPTI's name for it, such as `cudaMemcpyAsync_ptsz_v7000`. `None` if it is not recorded.
    pub fn named(symbol: &str) -> Option<Self> {
        let has_any = |parts: &[&str]| parts.iter().any(|part| symbol.contains(part));
        if has_any(&TRIVIAL) && !has_any(&SLOW_QUERIES) {
            return None;
        }
        let name = symbol.trim_start_matches('_').split('_').next()?;
        let action = name.strip_prefix("cuda").or(name.strip_prefix("cu"))?;
        let role = match action {
            "ProfilerStart" => Role::StartsProfiler,
            "ProfilerStop" => Role::StopsProfiler,
            "LaunchHostFunc" => Role::Plain,
            _ if action.starts_with("Launch") || action == "GraphLaunch" => Role::Launches,
            _ if ISSUING.iter().any(|beginning| action.starts_with(beginning)) => Role::Issues,
            _ => Role::Plain,
        };
        let parameters = parameters(name, symbol.split('_').any(|suffix| suffix == "v2"));
        Some(Self { name: name.into(), role, parameters, is_per_thread: has_any(&["_ptsz", "_ptds"]) })
    }
}

/// A kernel's launch has none: its kernel's row has them all. Where a driver's function has a second version, the first
/// has 32-bit addresses.
fn parameters(name: &str, is_second_version: bool) -> &'static [Parameter] {
    const BYTES: Parameter = Size("bytes");
    const COUNT: Parameter = Size("count");
    const ADDRESS: Parameter = Pointer("address");
    const EVENT: Parameter = Pointer("event");
    match (name, is_second_version) {
        ("cudaMemcpy" | "cuMemcpy", false) | ("cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD", true) => {
            &[To, From, BYTES]
        }
        ("cuMemcpyAsync", false) | ("cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync" | "cuMemcpyDtoDAsync", true) => {
            &[To, From, BYTES, Stream]
        }
        ("cudaMemcpyAsync", false) => &[To, From, BYTES, Unread, Stream],
        ("cudaMemcpyPeer" | "cuMemcpyPeer", false) => &[To, Unread, From, Unread, BYTES],
        ("cudaMemcpyPeerAsync" | "cuMemcpyPeerAsync", false) => &[To, Unread, From, Unread, BYTES, Stream],
        ("cudaMemset", false) => &[To, Unread, BYTES],
        ("cudaMemsetAsync", false) => &[To, Unread, BYTES, Stream],
        ("cuMemsetD8" | "cuMemsetD16" | "cuMemsetD32", true) => &[To, Unread, COUNT],
        ("cuMemsetD8Async" | "cuMemsetD16Async" | "cuMemsetD32Async", false) => &[To, Unread, COUNT, Stream],
        ("cudaMalloc" | "cudaMallocHost" | "cudaMallocManaged" | "cudaHostAlloc", false)
        | ("cuMemHostAlloc" | "cuMemAllocManaged", false)
        | ("cuMemAlloc" | "cuMemAllocHost", true) => &[Unread, BYTES],
        ("cudaMallocAsync" | "cuMemAllocAsync", false) => &[Unread, BYTES, Stream],
        ("cudaFree" | "cudaFreeHost" | "cuMemFreeHost", false) | ("cuMemFree", true) => &[ADDRESS],
        ("cudaFreeAsync" | "cuMemFreeAsync", false) => &[ADDRESS, Stream],
        ("cudaStreamSynchronize" | "cuStreamSynchronize", false) => &[Stream],
        ("cudaStreamWaitEvent" | "cuStreamWaitEvent", false) => &[Stream, EVENT],
        ("cudaEventSynchronize" | "cuEventSynchronize", false) => &[EVENT],
        ("cudaEventRecord" | "cudaEventRecordWithFlags" | "cuEventRecord" | "cuEventRecordWithFlags", false) => {
            &[EVENT, Stream]
        }
        ("cudaGraphLaunch" | "cuGraphLaunch", false) => &[Pointer("graph"), Stream],
        _ => &[],
    }
}
