//! The names that AMD's runtimes give to device activity, in ROCTracer's text and in `.rpd` files alike.

use tachos_trace::record::{DEVICE_FILL, Dispatch, Kind, Lane, Movement, copies};

pub const ASYNC_COPY: &str = "async-copy";
pub const MARKER: &str = "rocm_marker_api";

const COPIES: [(&str, &str); 4] = [
    ("HostToDevice", copies::HOST_TO_DEVICE),
    ("DeviceToHost", copies::DEVICE_TO_HOST),
    ("DeviceToDevice", copies::DEVICE_TO_DEVICE),
    ("HostToHost", copies::HOST_TO_HOST),
];

/// The record's name, category and kind. Any name that is not the runtime's own is a kernel's.
pub fn activity(name: &str, lane: Lane, bytes: u64) -> (&str, &'static str, Kind<'static>) {
    let copy = |name| (name, "rocm_memory_copy", Kind::Transfer(lane, Movement::named(name, lane.device, bytes)));
    let direction = name.strip_prefix("Copy").or(name.strip_prefix("hcMemcpy")).map(|rest| rest.trim_end_matches("2D"));
    if let Some((_, name)) = COPIES.iter().find(|(own, _)| direction == Some(own)) {
        return copy(name);
    }
    match name {
        ASYNC_COPY | "CopyImage" | "CopyImageToBuffer" | "CopyBufferToImage" => copy(name),
        "FillBuffer" | "FillImage" => (name, DEVICE_FILL, Kind::DeviceSpan(lane)),
        "hcCommandMarker"
        | "Marker"
        | "InternalMarker"
        | "Barrier"
        | "StreamWait"
        | "StreamWrite"
        | "Unknown command type" => (name, "device_wait", Kind::DeviceSpan(lane)),
        _ => (name, "rocm_kernel_dispatch", Kind::Kernel(lane, Dispatch::default())),
    }
}

/// The runtime's name for a copy of rocpd's name.
pub fn copy_name(name: &str) -> Option<String> {
    COPIES.iter().find(|(_, standard)| *standard == name).map(|(own, _)| format!("Copy{own}"))
}

/// The category of a call, for formats that give only its name.
pub fn call_category(name: &str) -> Option<&'static str> {
    let name = name.trim_start_matches('_');
    let has =
        |prefix| name.strip_prefix(prefix).is_some_and(|rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase()));
    [
        ("hip", "rocm_hip_api"),
        ("hsaKmt", "rocm_kfd_api"),
        ("cuda", "cuda_api"),
        ("cu", "cuda_api"),
        ("cl", "opencl_api"),
    ]
    .into_iter()
    .find_map(|(prefix, category)| has(prefix).then_some(category))
    .or(name.starts_with("hsa_").then_some("rocm_hsa_api"))
}
