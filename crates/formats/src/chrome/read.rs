use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tachos_trace::import::{Hints, Run};
use tachos_trace::record::{Kind, Marking, Reading, Record};
use tachos_trace::{Agent, Span};

use super::converted::Devices;
use super::{Exact, kineto};
use crate::import::{Damage, Stop};
use crate::json::{self, Element, Json, text_of};
use crate::number::{self, Decimal};

/// Processes and threads that have only a name are numbered from here, above Linux's own.
const FIRST_NAMED_ID: i64 = 1 << 25;
/// With more events than this begun and not ended, a further one is damage.
const OPEN_LIMIT: usize = 1_000_000;

/// Writers differ in which of these are strings.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    ph: Option<&'a RawValue>,
    #[serde(borrow)]
    cat: Option<&'a RawValue>,
    #[serde(borrow)]
    name: Option<&'a RawValue>,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    tid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    id2: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    #[serde(borrow)]
    tachos: Option<&'a RawValue>,
}

pub fn starts_with_event(text: &str) -> bool {
    json::first::<Event<'_>>(text).is_ok_and(|(event, _)| event.ph.is_some())
}

/// An event that has begun.
struct Open {
    record: Record<'static>,
    stream: Option<i64>,
    exact: Option<Box<RawValue>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Pairing {
    Thread(Option<i64>, Option<i64>),
    /// The process if the id is local to it, the category and the id.
    Id(Option<i64>, String, String),
}

struct Reader<'a, 'b> {
    run: &'a mut Run<'b>,
    damage: Damage,
    named_ids: HashMap<String, i64>,
    devices: Devices,
    open: HashMap<Pairing, Vec<Open>>,
    open_count: usize,
    latest: i64,
}

pub fn read(json: &mut Json<'_, '_>, run: &mut Run<'_>) -> Result<(), Stop> {
    let (damage, named_ids, devices, open) = Default::default();
    let mut reader = Reader { run, damage, named_ids, devices, open, open_count: 0, latest: i64::MIN };
    json.records(|text| match text {
        // Some writers close their array with one.
        _ if text.starts_with("{}") => Ok(Element::Taken(2)),
        _ => Element::of(text, |event| reader.event(&event)),
    })?;
    let mut left: Vec<_> = std::mem::take(&mut reader.open).into_values().flatten().collect();
    left.sort_by_key(|open| (open.record.pid, open.record.tid, open.record.span.start));
    left.into_iter().try_for_each(|open| reader.end(open, None, ""))?;
    json.damage.absorb(reader.damage);
    Ok(())
}

/// Kineto's `deviceProperties`.
pub fn read_devices(json: &mut Json<'_, '_>, run: &mut Run<'_>) -> Result<(), Stop> {
    json.elements(|json| {
        let device = json.value::<Value>()?.unwrap_or_default();
        if let (Some(number), Some(name)) = (device["id"].as_f64(), device["name"].as_str()) {
            run.cast.name_device(number as i64, &Agent { is_cpu: false, name, vendor: "" });
        }
        Ok(())
    })
}

fn nanoseconds(microseconds: Option<&RawValue>) -> Option<i64> {
    Decimal::parse(&text_of(microseconds))?.scaled(3)
}

fn object(value: Option<&RawValue>) -> &str {
    value
        .map(RawValue::get)
        .filter(|json| json.starts_with('{') && !json[1..].trim_start().starts_with('}'))
        .unwrap_or_default()
}

impl Reader<'_, '_> {
    fn id(&mut self, text: &str) -> i64 {
        number::integer(text).unwrap_or_else(|| match self.named_ids.get(text) {
            Some(id) => *id,
            None => {
                let id = FIRST_NAMED_ID + self.named_ids.len() as i64;
                *self.named_ids.entry(text.into()).or_insert(id)
            }
        })
    }

    fn thread(&mut self, event: &Event<'_>) -> (Option<i64>, Option<i64>) {
        let (process, thread) = (text_of(event.pid), text_of(event.tid));
        // Kineto's own bookkeeping belongs to the process that it traced.
        let pid = (!["", "Spans", "Traces"].contains(&&*process)).then(|| self.id(&process));
        let tid = (!thread.is_empty()).then(|| self.id(&thread));
        if let Some(pid) = pid.filter(|_| number::integer(&process).is_none()) {
            self.run.cast.name_process_once(pid, &process);
        }
        if let Some(tid) = tid.filter(|_| number::integer(&thread).is_none()) {
            self.run.cast.name_thread_once(pid.or(self.run.cast.main_pid).unwrap_or(0), tid, &thread);
        }
        (pid, tid)
    }

    /// False if it is none.
    fn event(&mut self, event: &Event<'_>) -> Result<bool, Stop> {
        let phase = text_of(event.ph);
        let left_out = match &*phase {
            "X" | "B" | "E" | "b" | "e" | "S" | "F" | "i" | "I" | "n" | "T" | "p" | "R" | "C" => {
                return self.timed(event, &phase);
            }
            "M" => return Ok(self.metadata(event)),
            // These repeat the correlation numbers.
            "s" | "t" | "f" if ["ac2g", "async_gpu", "async_cpu_to_gpu"].contains(&&*text_of(event.cat)) => {
                return Ok(true);
            }
            "s" | "t" | "f" if text_of(event.cat) == "async" && text_of(event.name) == "launch" => return Ok(true),
            "s" | "t" | "f" => "flow events between slices",
            "N" | "O" | "D" | "V" | "v" => "object and memory snapshots",
            "P" => "stack samples",
            "c" | "(" | ")" | "=" => "clock, context and id events",
            _ => return Ok(false),
        };
        self.damage.leave_out(left_out, 1);
        Ok(true)
    }

    fn metadata(&mut self, event: &Event<'_>) -> bool {
        let (arguments, (pid, tid)) =
            (serde_json::from_str::<Value>(object(event.args)).unwrap_or_default(), self.thread(event));
        match (&*text_of(event.name), arguments["name"].as_str(), pid.unwrap_or(0)) {
            ("process_name", Some(name), pid) => {
                self.devices.name_process(pid, name);
                self.run.cast.name_process(pid, name);
            }
            ("thread_name", Some(name), pid) => self.run.cast.name_thread(pid, tid.unwrap_or(pid), name),
            _ => {}
        }
        true
    }

    fn timed(&mut self, event: &Event<'_>, phase: &str) -> Result<bool, Stop> {
        let Some(start) = nanoseconds(event.ts) else { return Ok(false) };
        let (pid, tid) = self.thread(event);
        let stream = number::integer(text_of(event.tid).trim_start_matches("stream "));
        let (name, category, arguments) = (text_of(event.name), text_of(event.cat), object(event.args));
        let span = Span { start, end: start };
        let mut record = Record { pid, tid, span, name, category, arguments: arguments.into(), ..Record::default() };
        let pairing = || match (phase, event.id2.map_or("", RawValue::get)) {
            ("B" | "E", _) => Pairing::Thread(pid, tid),
            (_, "") => Pairing::Id(None, record.category.to_string(), text_of(event.id).into()),
            (_, id) => Pairing::Id(pid.filter(|_| id.contains("local")), record.category.to_string(), id.into()),
        };
        self.latest = self.latest.max(start);
        match phase {
            "X" => {
                // One that never ended has no length, or a negative one.
                let Some(length) = event.dur.map_or(Some(-1), |_| nanoseconds(event.dur)) else { return Ok(false) };
                let Some(end) = start.checked_add(length.max(0)) else { return Ok(false) };
                (record.span.end, self.latest) = (end, self.latest.max(end));
                record.kind = Kind::Region(Marking { open: length < 0, ..Marking::default() });
            }
            "B" | "b" | "S" if self.open_count == OPEN_LIMIT => return Ok(false),
            "B" | "b" | "S" => {
                let pairing = pairing();
                let [name, category, arguments] =
                    [record.name, record.category, record.arguments].map(|text| Cow::from(text.into_owned()));
                let kind = Kind::Region(Marking { range: phase != "B", ..Marking::default() });
                let record = Record { pid, tid, span, name, category, link: 0, arguments, kind };
                self.open.entry(pairing).or_default().push(Open {
                    record,
                    stream,
                    exact: event.tachos.map(RawValue::to_owned),
                });
                self.open_count += 1;
                return Ok(true);
            }
            "E" | "e" | "F" => {
                match self.take_open(pairing(), &record) {
                    Some(open) => self.end(open, Some(start), arguments)?,
                    None => self.damage.lose("unbalanced", "end events had nothing to end"),
                }
                return Ok(true);
            }
            "C" if event.tachos.is_none() => return self.counters(record, &text_of(event.id)),
            _ => record.kind = Kind::Mark(Marking::default()),
        }
        self.keep(record, arguments, stream, event.tachos)
    }

    fn take_open(&mut self, pairing: Pairing, end: &Record<'_>) -> Option<Open> {
        const SEARCHED: usize = 100;
        let stack = self.open.get_mut(&pairing)?;
        // Processes may use the same id, and events of one id need not nest.
        let is_same = |open: &Open| open.record.pid == end.pid && open.record.name == end.name;
        let depth = stack.iter().rev().take(SEARCHED).position(is_same).filter(|_| matches!(pairing, Pairing::Id(..)));
        let open = stack.remove(stack.len() - 1 - depth.unwrap_or(0));
        if stack.is_empty() {
            self.open.remove(&pairing);
        }
        self.open_count -= 1;
        Some(open)
    }

    fn end(&mut self, Open { mut record, stream, exact }: Open, end: Option<i64>, more: &str) -> Result<(), Stop> {
        record.span.end = end.unwrap_or(self.latest).max(record.span.start);
        if let Kind::Region(marking) = &mut record.kind {
            marking.open = end.is_none();
        }
        if !more.is_empty() {
            let members = |json: &str| serde_json::from_str::<Map<_, _>>(json).unwrap_or_default();
            record.arguments =
                Value::from_iter(members(&record.arguments).into_iter().chain(members(more))).to_string().into();
        }
        let arguments = record.arguments.clone();
        self.keep(record, &arguments, stream, exact.as_deref()).map(drop)
    }

    fn counters(&mut self, record: Record<'_>, id: &str) -> Result<bool, Stop> {
        let series = serde_json::from_str::<Map<_, _>>(&record.arguments).unwrap_or_default();
        for (key, value) in &series {
            let value = value.as_f64().or_else(|| value.as_str()?.parse().ok());
            let Some(value) = value.filter(|value| value.is_finite()) else {
                self.damage.leave_out("counter values that are no numbers", 1);
                continue;
            };
            let is_implied = series.len() == 1 && (key == "value" || *key == record.name);
            let words = [&*record.name, id, if is_implied { "" } else { key }];
            let name = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").into();
            let kind = Kind::Reading(Reading { value, ..Reading::default() });
            self.run.record(&Record { name, kind, arguments: "".into(), ..record.clone() })?;
        }
        Ok(!series.is_empty())
    }

    fn keep<'a>(
        &mut self,
        mut record: Record<'a>,
        arguments: &'a str,
        stream: Option<i64>,
        exact: Option<&RawValue>,
    ) -> Result<bool, Stop> {
        let mut hints = Hints::default();
        match exact.and_then(|exact| serde_json::from_str(exact.get()).ok()) {
            Some(Exact { name, category, tid, link, has_arguments, kind }) => {
                let arguments = if has_arguments { record.arguments } else { "".into() };
                record = Record { name: name.unwrap_or(record.name), category, tid, link, arguments, kind, ..record };
            }
            None => {
                hints.bytes = kineto::interpret(&mut record, arguments, stream);
                self.devices.interpret(&mut record, arguments);
            }
        }
        self.run.call(&record, &hints)?;
        Ok(true)
    }
}
