//! Perfetto's protobuf, as track events. The messages have only the fields that are written.

use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use prost::Message;
use serde_json::{Map, Value};
use tachos_analysis::qualified;
use tachos_trace::record::{Kind, Lane, Record};
use tachos_trace::{Links, Records};

use crate::ExportError;
use crate::nesting::Nesting;

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    parent_uuid: u64,
    #[prost(message, optional, tag = "8")]
    counter: Option<CounterDescriptor>,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pid: i32,
    #[prost(int32, required, tag = "2")]
    tid: i32,
    #[prost(string, tag = "5")]
    thread_name: String,
}

#[derive(Message)]
struct CounterDescriptor {
    #[prost(string, tag = "6")]
    unit_name: String,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, repeated, tag = "22")]
    categories: Vec<String>,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(double, optional, tag = "44")]
    double_counter_value: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    flow_ids: Vec<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(int64, optional, tag = "4")]
    int_value: Option<i64>,
    #[prost(double, optional, tag = "5")]
    double_value: Option<f64>,
    #[prost(string, optional, tag = "6")]
    string_value: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
const INCREMENTAL_STATE_CLEARED: u32 = 1;
const PACKET_FIELD: u32 = 1;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Track {
    Process,
    Thread(i64),
    Ranges(i64),
    Lane(Lane),
    /// A lane's barriers and annotations, which would otherwise overlap its kernels.
    BesideLane(Lane),
    Memory,
    Counter(Option<i64>, String),
}

struct Writer<'a, W> {
    out: W,
    buffer: Vec<u8>,
    /// Added to every time, since Perfetto has none below 0.
    shift: i64,
    commands: HashMap<i64, &'a str>,
    thread_names: HashMap<(i64, i64), &'a str>,
    used_tids: HashSet<i32>,
    /// By pid, track and layer.
    uuids: HashMap<(i64, Track, usize), u64>,
    current: Option<(i64, Track)>,
    /// The uuids of open slices, and of open ranges.
    open: [Nesting<u64>; 2],
}

/// `earliest` is the start of the first record.
pub fn write(out: impl Write, records: &Records<'_>, earliest: i64) -> Result<(), ExportError> {
    let mut writer = Writer {
        out,
        buffer: Vec::new(),
        shift: earliest.min(0).saturating_neg(),
        commands: records.names.processes.iter().map(|(pid, command)| (*pid, command.as_str())).collect(),
        thread_names: records.names.threads.iter().map(|(pid, tid, name)| ((*pid, *tid), name.as_str())).collect(),
        used_tids: HashSet::default(),
        uuids: HashMap::default(),
        current: None,
        open: Default::default(),
    };
    writer.packet(TracePacket { sequence_flags: INCREMENTAL_STATE_CLEARED, ..TracePacket::default() })?;
    records.each(Links::OfWork, |record| writer.record(record).map_err(ExportError::from))?;
    Ok(writer.leave_until(i64::MAX)?)
}

impl<W: Write> Writer<'_, W> {
    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        self.buffer.clear();
        prost::encoding::message::encode(
            PACKET_FIELD,
            &TracePacket { trusted_packet_sequence_id: 1, ..packet },
            &mut self.buffer,
        );
        self.out.write_all(&self.buffer)
    }

    fn event(&mut self, at: i64, event: TrackEvent) -> io::Result<()> {
        let timestamp = Some(at.saturating_add(self.shift).max(0) as u64);
        self.packet(TracePacket { timestamp, track_event: Some(event), ..TracePacket::default() })
    }

    /// Describes the track the first time.
    fn uuid(&mut self, pid: i64, track: &Track, layer: usize, unit: &str) -> io::Result<u64> {
        let key = (pid, track.clone(), layer);
        if let Some(uuid) = self.uuids.get(&key) {
            return Ok(*uuid);
        }
        let parent_uuid = if *track == Track::Process { 0 } else { self.uuid(pid, &Track::Process, 0, "")? };
        let mut descriptor =
            TrackDescriptor { uuid: self.uuids.len() as u64 + 1, parent_uuid, ..TrackDescriptor::default() };
        let thread_name = |tid: &i64| self.thread_names.get(&(pid, *tid)).copied().unwrap_or_default();
        // To Perfetto a thread id is of one process only, and 0 is the idle task.
        let is_usable = |id: i64| i32::try_from(id).ok().filter(|id| *id > 0);
        match track {
            Track::Process => {
                let process_name = self.commands.get(&pid).copied().unwrap_or_default();
                match is_usable(pid) {
                    Some(pid) => {
                        descriptor.process = Some(ProcessDescriptor { pid, process_name: process_name.into() })
                    }
                    None => descriptor.name = format!("{process_name} {pid}").trim().into(),
                }
            }
            Track::Thread(tid) => match (is_usable(pid), is_usable(*tid)) {
                (Some(pid), Some(id))
                    if layer == 0 && (id == pid || !self.commands.contains_key(tid)) && self.used_tids.insert(id) =>
                {
                    descriptor.thread = Some(ThreadDescriptor { pid, tid: id, thread_name: thread_name(tid).into() });
                }
                _ => descriptor.name = format!("Thread {tid} {}", thread_name(tid)).trim().into(),
            },
            Track::Ranges(tid) => descriptor.name = format!("Ranges of thread {tid}"),
            Track::Lane(lane) => descriptor.name = lane.label(),
            Track::BesideLane(lane) => descriptor.name = lane.label() + ", other work",
            Track::Memory => descriptor.name = "Allocations".into(),
            Track::Counter(device, name) => {
                descriptor.name = device.map_or(name.clone(), |device| format!("{name} (device {device})"));
                descriptor.counter = Some(CounterDescriptor { unit_name: unit.into() });
            }
        }
        let uuid = *self.uuids.entry(key).or_insert(descriptor.uuid);
        self.packet(TracePacket { track_descriptor: Some(descriptor), ..TracePacket::default() })?;
        Ok(uuid)
    }

    fn leave_until(&mut self, now: i64) -> io::Result<()> {
        while let Some((end, track_uuid)) = self.open.iter_mut().find_map(|open| open.leave(now)) {
            self.event(end, TrackEvent { kind: SLICE_END, track_uuid, ..TrackEvent::default() })?;
        }
        Ok(())
    }

    fn reading(&mut self, record: &Record<'_>, track: Track, unit: &str, value: f64) -> io::Result<()> {
        let track_uuid = self.uuid(record.pid.unwrap_or(0), &track, 0, unit)?;
        self.event(
            record.span.start,
            TrackEvent { kind: COUNTER, track_uuid, double_counter_value: Some(value), ..TrackEvent::default() },
        )
    }

    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let pid = record.pid.unwrap_or(0);
        let tid = record.tid.unwrap_or(pid);
        let (track, marking) = match &record.kind {
            Kind::Region(marking) | Kind::Mark(marking) => (Track::Thread(tid), Some(marking)),
            Kind::Kernel(lane, _) | Kind::Transfer(lane, _) => (Track::Lane(*lane), None),
            Kind::DeviceSpan(lane) => (Track::BesideLane(*lane), None),
            Kind::Memory(_) => (Track::Memory, None),
            Kind::Reading(reading) => {
                return self.reading(
                    record,
                    Track::Counter(reading.device, record.name.to_string()),
                    &reading.unit,
                    reading.value,
                );
            }
        };
        let is_same_track =
            self.current.replace((pid, track.clone())).is_some_and(|current| current == (pid, track.clone()));
        self.leave_until(if is_same_track { record.span.start } else { i64::MAX })?;

        let (is_range, is_instant) =
            (marking.is_some_and(|marking| marking.range), matches!(record.kind, Kind::Mark(_)));
        let layer = self.open[usize::from(is_range)].layer_for(record.span);
        let track_uuid = self.uuid(pid, &if is_range { Track::Ranges(tid) } else { track }, layer, "")?;
        let arguments =
            (!record.arguments.is_empty()).then(|| serde_json::from_str::<Map<_, _>>(&record.arguments).ok());
        let arguments =
            arguments.flatten().map_or_else(|| crate::facts::facts(record), |members| members.into_iter().collect());
        let event = TrackEvent {
            debug_annotations: arguments.into_iter().map(annotation).collect(),
            kind: if is_instant { INSTANT } else { SLICE_BEGIN },
            track_uuid,
            categories: Vec::from_iter((!record.category.is_empty()).then(|| record.category.to_string())),
            name: qualified(marking.and_then(|marking| marking.domain.as_deref()), &record.name).into(),
            double_counter_value: None,
            flow_ids: Vec::from_iter((record.link != 0).then_some(record.link)),
        };
        self.event(record.span.start, event)?;
        if !is_instant {
            self.open[usize::from(is_range)].enter(record.span, track_uuid);
        }
        if let Kind::Kernel(lane, dispatch) = &record.kind {
            for (name, value) in crate::facts::summed(&dispatch.counters) {
                self.reading(record, Track::Counter(Some(lane.device), name.into()), "", value)?;
            }
        }
        Ok(())
    }
}

fn annotation((name, value): (String, Value)) -> DebugAnnotation {
    let (int_value, double_value) = (value.as_i64(), value.as_f64().filter(|_| value.is_f64()));
    let string_value = match value {
        Value::String(text) => Some(text),
        other => (int_value.is_none() && double_value.is_none()).then(|| other.to_string()),
    };
    DebugAnnotation { int_value, double_value, string_value, name }
}
