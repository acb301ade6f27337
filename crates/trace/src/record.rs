//! One timed thing, as every format has it. Importers make these, and exporters are given them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::Span;

/// A link's low bits are the runtime's correlation number. The rest keep apart the numbers of several processes.
pub const CORRELATION_BITS: u32 = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record<'a> {
    /// What a format leaves out here is taken from the linked call.
    pub pid: Option<i64>,
    /// For a device's work, the thread that issued it.
    pub tid: Option<i64>,
    pub span: Span,
    pub name: Cow<'a, str>,
    pub category: Cow<'a, str>,
    /// Equal for a call and the work that it issued, or 0.
    pub link: u64,
    /// A JSON object, or empty.
    pub arguments: Cow<'a, str>,
    pub kind: Kind<'a>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind<'a> {
    /// A call too: the category tells them apart.
    Region(Marking<'a>),
    Mark(Marking<'a>),
    Kernel(Lane, Dispatch<'a>),
    Transfer(Lane, Movement),
    /// Whatever else takes time on a device: fills, barriers, waits and annotations.
    DeviceSpan(Lane),
    Memory(Memory),
    Reading(Reading<'a>),
}

impl Default for Kind<'_> {
    fn default() -> Self {
        Self::Region(Marking::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marking<'a> {
    pub domain: Option<Cow<'a, str>>,
    /// It was started and stopped by id, and so need not nest.
    pub range: bool,
    /// It never ended.
    pub open: bool,
}

/// Where on a device work runs. A format that has only queues or only streams gives one number for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lane {
    pub device: i64,
    pub queue: i64,
    pub stream: i64,
}

impl Lane {
    pub fn new(device: i64, queue: i64) -> Self {
        Self { device, queue, stream: queue }
    }

    pub fn label(self) -> String {
        match self {
            Self { device, queue, stream } if queue == stream => format!("Device {device} stream {stream}"),
            Self { device, queue, stream } => format!("Device {device} stream {stream} queue {queue}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch<'a> {
    /// Empty if it is the name.
    pub symbol: Cow<'a, str>,
    /// In work-items, or 0 if it is not known.
    pub grid: [u64; 3],
    pub workgroup: [u64; 3],
    pub shared_bytes: Option<u32>,
    pub scratch_bytes: Option<u32>,
    /// Vector, accumulation and scalar.
    pub registers: [u32; 3],
    /// Unless it is 0, a record with counters adds them to the kernel of the same id, if there is one.
    pub id: u64,
    pub counters: Vec<(String, f64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Movement {
    /// Devices' numbers. `None` is the host.
    pub from: Option<i64>,
    pub to: Option<i64>,
    pub from_address: u64,
    pub to_address: u64,
    pub bytes: u64,
}

impl Movement {
    /// Between the ends that a copy's name gives.
    pub fn named(name: &str, device: i64, bytes: u64) -> Self {
        let end = |is_host: bool| (!is_host).then_some(device);
        Self { from: end(name.contains("HOST_TO")), to: end(name.ends_with("TO_HOST")), bytes, ..Self::default() }
    }
}

/// The record's name is the action: `ALLOC`, `FREE`, `REALLOC` or `RECLAIM`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub device: Option<i64>,
    pub address: u64,
    pub bytes: u64,
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Real,
    Virtual,
    Scratch,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading<'a> {
    pub device: Option<i64>,
    pub value: f64,
    pub unit: Cow<'a, str>,
}

/// rocpd's names for copies.
pub mod copies {
    pub const HOST_TO_DEVICE: &str = "MEMORY_COPY_HOST_TO_DEVICE";
    pub const DEVICE_TO_HOST: &str = "MEMORY_COPY_DEVICE_TO_HOST";
    pub const DEVICE_TO_DEVICE: &str = "MEMORY_COPY_DEVICE_TO_DEVICE";
    pub const HOST_TO_HOST: &str = "MEMORY_COPY_HOST_TO_HOST";
    pub const UNKNOWN: &str = "MEMORY_COPY_UNKNOWN";
}

/// The categories of device spans during which the device is busy.
pub const DEVICE_FILL: &str = "device_fill";
pub const DEVICE_GRAPH: &str = "device_graph";

pub const UNNAMED_KERNEL: &str = "KernelExecution";

/// What AMD's runtimes call a kernel whose name they do not give.
pub fn is_unnamed(kernel: &str) -> bool {
    matches!(kernel, UNNAMED_KERNEL | "hcCommandKernel" | "Task")
}

pub fn is_marker(category: &str) -> bool {
    category == "user" || category.ends_with("marker_api") || category.starts_with("MARKER_")
}

pub fn is_call(category: &str) -> bool {
    (category.ends_with("_api") || category.contains("_API")) && !is_marker(category)
}

impl Record<'_> {
    /// For one that was read whole from a file.
    pub fn is_sound(&self) -> bool {
        let is_object = |json| serde_json::from_str::<serde_json::Map<_, _>>(json).is_ok();
        self.span.start <= self.span.end && (self.arguments.is_empty() || is_object(&self.arguments))
    }
}

impl Kind<'_> {
    pub fn lane(&self) -> Option<Lane> {
        match self {
            Self::Kernel(lane, _) | Self::Transfer(lane, _) | Self::DeviceSpan(lane) => Some(*lane),
            _ => None,
        }
    }
}
