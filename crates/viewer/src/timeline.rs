//! Reads a trace into tracks, in one pass and in bounded memory.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::{Value, json};
use tachos_analysis::{Error, Filter, OTHER_NAMES, Report, qualified};
use tachos_trace::cpu::ThreadState;
use tachos_trace::record::{Kind, Lane, Record, is_call};
use tachos_trace::{Doing, Links, Names, Span, Trace};

use crate::Numbers;
use crate::rows::{Rows, Slice};
use crate::stacks::{Samples, Tree};

const NAME_LIMIT: usize = 30_000;
const NAME_BYTES: usize = 1000;
const POINT_LIMIT: usize = 100_000;
/// The probe's threads come and go, and would each have a nearly empty track.
const PROBE_THREAD: &str = "tachos";

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum What {
    Region,
    Call,
    Mark,
    Kernel,
    Copy,
    Device,
    State,
    Function,
}

/// In the order in which a process's tracks are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// A thread's id, and then its states, regions and calls, ranges, marks, or sampled functions.
    Thread(i64, u8),
    /// A device, stream and queue, and whether it has the spans that are not work.
    Device([i64; 3], bool),
}

/// With the sums of the whole run.
#[derive(Serialize)]
struct Name {
    text: String,
    kind: What,
    calls: u64,
    total: u64,
    min: u64,
    max: u64,
}

#[derive(Default)]
struct Counter {
    points: Vec<(i64, f64)>,
    unit: String,
    seen: u64,
}

#[derive(Default)]
pub struct Timeline {
    window: Span,
    rows: Rows,
    tracks: BTreeMap<(i64, Place), usize>,
    names: Vec<Name>,
    name_ids: HashMap<What, HashMap<Box<str>, u32>>,
    details: HashMap<String, u32>,
    counters: BTreeMap<(i64, Option<i64>, String), Counter>,
    points: usize,
    point_halvings: u32,
    described: Value,
    stacks: Numbers,
}

impl Timeline {
    pub fn read(trace: &Trace, report: &Report, filter: &Filter) -> Result<Self, Error> {
        let (mut timeline, symbols) = (Self { window: report.window, ..Self::default() }, &report.cpu.symbols);
        let records = tachos_analysis::records(trace, filter)?;
        records.each(Links::OfWork, |record| {
            timeline.take(record);
            Ok::<_, Error>(())
        })?;
        let mut samples: [Samples; 2] = Default::default();
        let mut last = None;
        let probes = records.names.threads.iter().filter(|(pid, tid, name)| pid != tid && name == PROBE_THREAD);
        let probes: HashSet<_> = probes.map(|(pid, tid, _)| (*pid, *tid)).collect();
        trace.doings(None, false, |key, span, doing| {
            let Some(thread) =
                records.thread(key).filter(|_| span.end >= report.window.start && span.start < report.window.end)
            else {
                return;
            };
            match doing {
                Doing::State(_) if probes.contains(&(thread.pid, thread.tid)) => {}
                Doing::State(state @ (ThreadState::Running | ThreadState::Preempted)) => {
                    let name = if state == ThreadState::Running { "running" } else { "waiting for a CPU" };
                    timeline.push((thread.pid, Place::Thread(thread.tid, 0)), span, (What::State, name), "", 0);
                }
                Doing::Sample { stack, weight, is_python } => {
                    samples[usize::from(is_python)].push(span.start, stack, weight);
                    let function = symbols.frames_of(stack).next().and_then(|(_, frame)| frame.locations.first());
                    if let Some(location) = function.filter(|_| !is_python) {
                        let before = last
                            .replace((key, span.start))
                            .filter(|last| last.0 == key)
                            .map_or(i64::MIN, |last| last.1);
                        let span = Span { start: span.start.saturating_sub_unsigned(weight).max(before), ..span };
                        timeline.push(
                            (thread.pid, Place::Thread(thread.tid, 4)),
                            span,
                            (What::Function, &location.function),
                            "",
                            0,
                        );
                    }
                }
                _ => {}
            }
        })?;
        let mut tree = Tree::default();
        let counts = samples
            .each_ref()
            .map(|samples| samples.encode(&mut tree, symbols, report.window.start, &mut timeline.stacks));
        let heap = report.heap.as_ref().map(|heap| tree.heap(symbols, heap));
        let is_thinned =
            tree.is_cut || timeline.point_halvings > 0 || samples.iter().any(|samples| samples.halvings > 0);
        let groups = timeline.groups(&records.names);
        timeline.described = json!({"samples": counts, "heap": heap, "isThinned": is_thinned, "tree": tree.encode(&mut timeline.stacks), "groups": groups});
        Ok(timeline)
    }

    pub fn has_slices(&self) -> bool {
        !self.tracks.is_empty()
    }

    fn take(&mut self, record: &Record<'_>) {
        let (pid, tid) = (record.pid.unwrap_or(0), record.tid.unwrap_or(0));
        let on = |Lane { device, queue, stream }, is_aside| Place::Device([device, stream, queue], is_aside);
        let sizes = |[x, y, z]: [u64; 3]| format!("{x} × {y} × {z}");
        let (place, what, domain, detail) = match &record.kind {
            Kind::Region(_) if record.category.ends_with("_sampling") => return,
            Kind::Region(marking) => {
                let what = if is_call(&record.category) { What::Call } else { What::Region };
                let detail = if marking.open { "It never ended" } else { "" };
                (Place::Thread(tid, 1 + u8::from(marking.range)), what, marking.domain.as_deref(), detail.into())
            }
            Kind::Mark(marking) => (Place::Thread(tid, 3), What::Mark, marking.domain.as_deref(), String::new()),
            Kind::Kernel(lane, kernel) if kernel.grid == [0; 3] => {
                (on(*lane, false), What::Kernel, None, String::new())
            }
            Kind::Kernel(lane, kernel) => (
                on(*lane, false),
                What::Kernel,
                None,
                format!("{} work-items, in groups of {}", sizes(kernel.grid), sizes(kernel.workgroup)),
            ),
            Kind::Transfer(lane, copy) => (on(*lane, false), What::Copy, None, format!("{} bytes", copy.bytes)),
            Kind::DeviceSpan(lane) => (on(*lane, true), What::Device, None, String::new()),
            Kind::Memory(_) => return,
            Kind::Reading(reading) => {
                return self.take_reading(
                    (pid, reading.device, record.name.to_string()),
                    record.span.start,
                    reading.value,
                    &reading.unit,
                );
            }
        };
        // A script's numbers have 53 bits.
        let link = (record.link % (1 << 50)).cast_signed();
        self.push((pid, place), record.span, (what, &qualified(domain, &record.name)), &detail, link);
    }

    fn take_reading(&mut self, key: (i64, Option<i64>, String), at: i64, value: f64, unit: &str) {
        let counter = self.counters.entry(key).or_insert_with(|| Counter { unit: unit.into(), ..Counter::default() });
        if counter.seen.is_multiple_of(1 << self.point_halvings) && value.is_finite() {
            counter.points.push((at, value));
            self.points += 1;
        }
        counter.seen += 1;
        if self.points > POINT_LIMIT + self.counters.len() {
            self.counters
                .values_mut()
                .for_each(|counter| counter.points = counter.points.iter().copied().step_by(2).collect());
            (self.points, self.point_halvings) =
                (self.counters.values().map(|counter| counter.points.len()).sum(), self.point_halvings + 1);
        }
    }

    fn push(&mut self, track: (i64, Place), span: Span, (kind, text): (What, &str), detail: &str, link: i64) {
        let clamp = |time: i64| time.min(self.window.end).max(self.window.start);
        let (span, ids) =
            (Span { start: clamp(span.start), end: clamp(span.end) }, self.name_ids.entry(kind).or_default());
        let text = &text[..text.floor_char_boundary(NAME_BYTES)];
        let text = if self.names.len() < NAME_LIMIT || ids.contains_key(text) { text } else { OTHER_NAMES };
        let name = ids.get(text).copied().unwrap_or_else(|| {
            self.names.push(Name { text: text.into(), kind, calls: 0, total: 0, min: u64::MAX, max: 0 });
            *ids.entry(text.into()).or_insert(self.names.len() as u32 - 1)
        });
        let (sums, time) = (&mut self.names[name as usize], span.duration());
        (sums.calls, sums.total, sums.min, sums.max) =
            (sums.calls + 1, sums.total.saturating_add(time), sums.min.min(time), sums.max.max(time));
        let detail = match (self.details.get(detail), self.details.len()) {
            (Some(known), _) => *known,
            (None, count) if count < NAME_LIMIT && !detail.is_empty() => {
                *self.details.entry(detail.into()).or_insert(count as u32 + 1)
            }
            _ => 0,
        };
        let rows = *self.tracks.entry(track).or_insert_with(|| self.rows.new_track());
        self.rows.push(rows, Slice::new(span, name, detail, link), matches!(track.1, Place::Thread(_, 1)));
    }

    /// A group is a process. Its tracks are in the order of `self.tracks`, and its counters in that of `self.counters`.
    fn groups(&self, names: &Names) -> Value {
        let threads: HashMap<_, _> =
            names.threads.iter().map(|(pid, tid, name)| ((*pid, *tid), name.as_str())).collect();
        let device =
            |index: i64| names.devices.iter().find(|device| device.0 == index).map_or("", |device| device.1.as_str());
        let mut groups = BTreeMap::<i64, [Vec<Value>; 2]>::new();
        for (&(pid, place), rows) in &self.tracks {
            let (name, remark, part) = match place {
                Place::Thread(tid, part) => {
                    let name = threads.get(&(pid, tid)).copied().filter(|name| !name.is_empty()).unwrap_or("Thread");
                    (format!("{name} {tid}"), "", ["states", "thread", "ranges", "marks", "samples"][usize::from(part)])
                }
                Place::Device([index, stream, queue], is_aside) => (
                    Lane { device: index, stream, queue }.label(),
                    device(index),
                    if is_aside { "spans" } else { "device" },
                ),
            };
            let rows: Vec<_> = self.rows.tracks[*rows].iter().map(Vec::len).collect();
            groups.entry(pid).or_default()[0].push(json!({"name": name, "remark": remark, "part": part, "rows": rows}));
        }
        for ((pid, device, name), Counter { points, unit, .. }) in &self.counters {
            let name = device.map_or(name.clone(), |device| format!("{name}, device {device}"));
            let (times, values): (Vec<_>, Vec<_>) =
                points.iter().map(|(at, value)| (at.saturating_sub(self.window.start), *value as f32)).unzip();
            groups.entry(*pid).or_default()[1]
                .push(json!({"name": name, "unit": unit, "times": times, "values": values}));
        }
        let commands: HashMap<_, _> = names.processes.iter().map(|(pid, command)| (*pid, command)).collect();
        let group = |(pid, [tracks, counters]): (i64, [Vec<Value>; 2])| json!({"pid": pid, "rank": names.ranks.get(&pid), "name": commands.get(&pid), "tracks": tracks, "counters": counters});
        groups.into_iter().map(group).collect()
    }

    pub(crate) fn encode(mut self, numbers: &mut Numbers) -> Value {
        for row in self.tracks.values().flat_map(|track| &self.rows.tracks[*track]) {
            self.rows.encode(row, self.window.start, numbers);
        }
        numbers.0.append(&mut self.stacks.0);
        let mut details = Vec::from_iter(self.details.into_iter().chain([(String::new(), 0)]));
        details.sort_unstable_by_key(|(_, number)| *number);
        let details: Vec<_> = details.into_iter().map(|(text, _)| text).collect();
        let more =
            [("names", json!(self.names)), ("details", json!(details)), ("duration", json!(self.window.duration()))];
        let more =
            more.into_iter().chain([("resolution", json!(self.rows.resolution)), ("hidden", json!(self.rows.hidden))]);
        more.for_each(|(key, value)| self.described[key] = value);
        self.described
    }
}
