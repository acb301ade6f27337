//! The JSON that AMD's converters write: `rocprof`'s `results.json`, and that of `rpd2tracing`. Their events have no
//! category, and each GPU is a process called `GPU0`, `GPU1` and so on.

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use tachos_trace::Span;
use tachos_trace::record::{Kind, Lane, Record};

use crate::amd;
use crate::json::text_of;
use crate::number;

#[derive(Default, Deserialize)]
struct Arguments<'a> {
    #[serde(borrow, rename = "BeginNs")]
    start: Option<&'a RawValue>,
    #[serde(borrow, rename = "EndNs")]
    end: Option<&'a RawValue>,
    #[serde(borrow, rename = "dev-id")]
    device: Option<&'a RawValue>,
    #[serde(borrow, rename = "queue-id")]
    queue: Option<&'a RawValue>,
    /// `rpd2tracing`'s kind of operation, or a call's arguments.
    #[serde(borrow)]
    desc: Option<&'a RawValue>,
}

/// The processes that stand for devices. `rocprof` has one more for copies.
#[derive(Default)]
pub struct Devices(HashMap<i64, i64>);

impl Devices {
    pub fn name_process(&mut self, pid: i64, name: &str) {
        let device = if name == "COPY" { Some(0) } else { name.strip_prefix("GPU").and_then(|rest| rest.parse().ok()) };
        self.0.extend(device.map(|device| (pid, device)));
    }

    pub fn interpret(&self, record: &mut Record<'_>, json: &str) {
        if !record.category.is_empty() || !matches!(record.kind, Kind::Region(_)) {
            return;
        }
        let arguments: Arguments<'_> = serde_json::from_str(json).unwrap_or_default();
        let [start, end, device, queue] = [arguments.start, arguments.end, arguments.device, arguments.queue]
            .map(|value| number::integer(&text_of(value)));
        match start.zip(end).filter(|(start, end)| start <= end) {
            // The event's own times are rounded to microseconds.
            Some((start, end)) => record.span = Span { start, end },
            None if arguments.desc.is_none() => return,
            None => {}
        }
        let Some(owner) = record.pid.and_then(|pid| self.0.get(&pid)) else {
            record.category = amd::call_category(&record.name).unwrap_or_default().into();
            return;
        };
        let (lane, desc) =
            (Lane::new(device.unwrap_or(*owner), queue.or(record.tid).unwrap_or(0)), text_of(arguments.desc));
        // Early versions leave the correlation number in the name.
        let numbered = record.name.rsplit_once(':').filter(|(_, id)| id.parse::<u64>().is_ok());
        let own_name = numbered.map_or(&*record.name, |(name, _)| name);
        let (name, category, kind) = match amd::activity(if desc.is_empty() { own_name } else { &desc }, lane, 0) {
            _ if desc.starts_with("UserMarker") => (own_name, "device_annotation", Kind::DeviceSpan(lane)),
            (_, category, kind @ Kind::Kernel(..)) => (own_name, category, kind),
            other => other,
        };
        record.name = name.to_owned().into();
        (record.pid, record.tid, record.category, record.kind) = (None, None, category.into(), kind);
    }
}
