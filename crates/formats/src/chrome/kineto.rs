//! Kineto's categories and arguments. Before 2022 it spelled them differently.

use serde::Deserialize;
use serde_json::value::RawValue;
use tachos_trace::record::{DEVICE_FILL, Dispatch, Kind, Lane, Memory, Movement, Record, copies};

use crate::amd;
use crate::json::text_of;

#[derive(Clone, Copy, PartialEq)]
enum Category {
    Call,
    Kernel,
    Copy,
    DeviceSpan(&'static str),
    Annotation,
    Instant,
}

fn category(name: &str) -> Option<Category> {
    Some(match name {
        "kernel" | "Kernel" => Category::Kernel,
        "gpu_memcpy" | "Memcpy" => Category::Copy,
        "gpu_memset" | "Memset" => Category::DeviceSpan(DEVICE_FILL),
        "cuda_sync" => Category::DeviceSpan("device_wait"),
        "gpu_user_annotation" => Category::DeviceSpan("device_annotation"),
        "user_annotation" => Category::Annotation,
        "cpu_instant_event" => Category::Instant,
        "Runtime"
        | "cuda_runtime"
        | "cuda_driver"
        | "xpu_runtime"
        | "xpu_driver"
        | "mtia_runtime"
        | "privateuse1_runtime"
        | "privateuse1_driver" => Category::Call,
        _ => return None,
    })
}

/// Whether an event of this category is read as something else than it says.
pub fn is_interpreted(name: &str) -> bool {
    category(name).is_some()
}

#[derive(Default, Deserialize)]
struct Arguments<'a> {
    #[serde(borrow)]
    correlation: Option<&'a RawValue>,
    #[serde(borrow, alias = "Device Id")]
    device: Option<&'a RawValue>,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    #[serde(borrow, alias = "Bytes")]
    bytes: Option<&'a RawValue>,
    #[serde(borrow)]
    size: Option<&'a RawValue>,
    #[serde(borrow)]
    grid: Option<&'a RawValue>,
    #[serde(borrow)]
    block: Option<&'a RawValue>,
    #[serde(borrow, rename = "shared memory")]
    shared: Option<&'a RawValue>,
    #[serde(borrow, rename = "registers per thread")]
    registers: Option<&'a RawValue>,
    #[serde(borrow, rename = "fromDevice")]
    from_device: Option<&'a RawValue>,
    #[serde(borrow, rename = "toDevice")]
    to_device: Option<&'a RawValue>,
    #[serde(borrow, rename = "inDevice")]
    in_device: Option<&'a RawValue>,
    #[serde(borrow, rename = "Addr")]
    address: Option<&'a RawValue>,
}

fn number<T: std::str::FromStr>(value: Option<&RawValue>) -> Option<T> {
    let text = text_of(value);
    text.strip_suffix(".0").unwrap_or(&text).parse().ok()
}

/// Makes of a plain region or mark what its category says. A device's event has the device for its pid, and the stream
/// for its thread. Gives the bytes that a call says it copies.
pub fn interpret<'a>(record: &mut Record<'a>, json: &'a str, stream: Option<i64>) -> u64 {
    let Some(category) = category(&record.category) else { return 0 };
    let is_region = matches!(record.kind, Kind::Region(_));
    if category == Category::Annotation {
        record.category = "user".into();
        return 0;
    } else if if category == Category::Instant { record.name != "[memory]" } else { !is_region } {
        return 0;
    }
    let arguments: Arguments<'_> = serde_json::from_str(json).unwrap_or_default();
    let device = number(arguments.device.or(arguments.in_device)).or(record.pid).unwrap_or(0);
    let lane = Lane::new(device, number(arguments.stream).or(stream).unwrap_or(0));
    let bytes: i64 = number(arguments.bytes).unwrap_or(0);
    record.link = number(arguments.correlation).unwrap_or(0);
    let (name, kind) = match category {
        Category::Call => {
            let other = if record.category.starts_with(['c', 'R']) { "cuda_api" } else { "other_api" };
            record.category = amd::call_category(&record.name).unwrap_or(other).into();
            return number(arguments.size).unwrap_or(0);
        }
        // The host's memory has the device -1.
        Category::Instant if number(arguments.device).is_some_and(|device: i64| device >= 0) => {
            let address = number::<i128>(arguments.address).unwrap_or(0) as u64;
            record.name = if bytes < 0 { "FREE" } else { "ALLOC" }.into();
            record.category = "memory_allocate".into();
            record.kind = Kind::Memory(Memory {
                device: Some(device),
                address,
                bytes: bytes.unsigned_abs(),
                ..Memory::default()
            });
            return 0;
        }
        Category::Instant | Category::Annotation => return 0,
        Category::DeviceSpan(name) => (name, Kind::DeviceSpan(lane)),
        Category::Kernel => {
            let sizes = |value: Option<&'a RawValue>| serde_json::from_str::<[&RawValue; 3]>(value?.get()).ok();
            let sizes =
                |value| sizes(value).map_or([0u64; 3], |sizes| sizes.map(|size| number(Some(size)).unwrap_or(0)));
            let (blocks, workgroup) = (sizes(arguments.grid), sizes(arguments.block));
            let dispatch = Dispatch {
                grid: std::array::from_fn(|axis| blocks[axis].saturating_mul(workgroup[axis])),
                workgroup,
                shared_bytes: number(arguments.shared),
                registers: [number(arguments.registers).unwrap_or(0), 0, 0],
                ..Dispatch::default()
            };
            ("kernel_dispatch", Kind::Kernel(lane, dispatch))
        }
        Category::Copy => {
            let name = direction(&record.name);
            let mut movement = Movement::named(name, device, bytes.max(0) as u64);
            movement.from = number(arguments.from_device).or(movement.from);
            movement.to = number(arguments.to_device).or(movement.to);
            // Kineto's own name says whether the memory was pinned.
            let (own_name, members) = (serde_json::Value::from(&*record.name), json.get(1..).unwrap_or("}"));
            let comma = if members.trim_start().starts_with('}') { "" } else { "," };
            (record.arguments, record.name) = (format!("{{\"name\":{own_name}{comma}{members}").into(), name.into());
            ("memory_copy", Kind::Transfer(lane, movement))
        }
    };
    (record.pid, record.tid, record.category, record.kind) = (None, None, name.into(), kind);
    0
}

/// Of `Memcpy HtoD (…)`, where an array or a peer is a device too, or of AMD's `CopyHostToDevice`.
fn direction(name: &str) -> &'static str {
    let code =
        name.split(' ').find_map(|word| word.split_once("to").or(word.split_once('2')).filter(|_| word.len() <= 4));
    let ends = code.or(name.strip_prefix("Copy").and_then(|ends| ends.split_once("To")));
    match ends.map(|(from, to)| (from.starts_with('H'), to.starts_with('H'))) {
        Some((true, false)) => copies::HOST_TO_DEVICE,
        Some((false, true)) => copies::DEVICE_TO_HOST,
        Some((false, false)) => copies::DEVICE_TO_DEVICE,
        Some((true, true)) => copies::HOST_TO_HOST,
        None => copies::UNKNOWN,
    }
}
