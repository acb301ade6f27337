use std::fmt;
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::{Value, json};
use tachos_trace::record::{Kind, Lane, Marking, Record};
use tachos_trace::{Links, Records};

use super::{Exact, kineto};
use crate::ExportError;

/// Lanes of devices are shown as threads, numbered from here.
const FIRST_LANE_TID: i64 = 1 << 24;

/// Shown in microseconds, to the last digit.
struct Time(i64);

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanoseconds = self.0.unsigned_abs();
        write!(out, "{}{}.{:03}", if self.0 < 0 { "-" } else { "" }, nanoseconds / 1000, nanoseconds % 1000)
    }
}

struct Writer<W> {
    out: W,
    separator: &'static str,
    lanes: HashMap<(i64, Lane), i64>,
    ranges: u64,
}

pub fn write(mut out: impl Write, records: &Records<'_>) -> Result<(), ExportError> {
    let names = &records.names;
    let devices: Value = names.devices.iter().map(|(number, name)| json!({ "id": number, "name": name })).collect();
    write!(out, r#"{{"displayTimeUnit":"ns","deviceProperties":{devices},"traceEvents":["#)?;
    let mut writer = Writer { out, separator: "\n", lanes: HashMap::default(), ranges: 0 };
    names.processes.iter().try_for_each(|(pid, name)| writer.name("process_name", *pid, *pid, name))?;
    names.threads.iter().try_for_each(|(pid, tid, name)| writer.name("thread_name", *pid, *tid, name))?;
    records.each(Links::OfWork, |record| writer.record(record).map_err(ExportError::from))?;
    Ok(writeln!(writer.out, "\n]}}")?)
}

impl<W: Write> Writer<W> {
    /// Leaves the event open for more members.
    fn begin(&mut self, phase: char, category: &str, name: &str, (pid, tid): (i64, i64), at: i64) -> io::Result<()> {
        write!(self.out, r#"{}{{"ph":"{phase}","cat":"#, std::mem::replace(&mut self.separator, ",\n"))?;
        serde_json::to_writer(&mut self.out, category)?;
        self.out.write_all(br#","name":"#)?;
        serde_json::to_writer(&mut self.out, name)?;
        write!(self.out, r#","pid":{pid},"tid":{tid},"ts":{}"#, Time(at))
    }

    fn name(&mut self, what: &str, pid: i64, tid: i64, name: &str) -> io::Result<()> {
        if name.is_empty() {
            return Ok(());
        }
        self.begin('M', "__metadata", what, (pid, tid), 0)?;
        write!(self.out, r#","args":{}}}"#, json!({ "name": name }))
    }

    fn thread(&mut self, record: &Record<'_>) -> io::Result<(i64, i64)> {
        let pid = record.pid.unwrap_or(0);
        let Some(lane) = record.kind.lane() else { return Ok((pid, record.tid.unwrap_or(pid))) };
        if !self.lanes.contains_key(&(pid, lane)) {
            let tid = FIRST_LANE_TID + self.lanes.len() as i64;
            self.lanes.insert((pid, lane), tid);
            self.name("thread_name", pid, tid, &lane.label())?;
        }
        Ok((pid, self.lanes[&(pid, lane)]))
    }

    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let (thread, span, mut name) = (self.thread(record)?, record.span, record.name.clone());
        // Kernels and copies have Kineto's categories, which analysis scripts look for.
        let (phase, category) = match &record.kind {
            Kind::Region(Marking { range: true, .. }) => ('b', &*record.category),
            Kind::Mark(_) => ('i', &*record.category),
            Kind::Kernel(..) => ('X', "kernel"),
            Kind::Transfer(..) => ('X', "gpu_memcpy"),
            Kind::Reading(reading) => {
                reading.device.inspect(|device| name = format!("{name} (device {device})").into());
                ('C', &*record.category)
            }
            _ => ('X', &*record.category),
        };
        self.begin(phase, category, &name, thread, span.start)?;
        self.ranges += u64::from(phase == 'b');
        match phase {
            'X' => write!(self.out, r#","dur":{}"#, Time(span.end.saturating_sub(span.start))),
            'b' => write!(self.out, r#","id":{}"#, self.ranges),
            'i' => write!(self.out, r#","s":"t""#),
            _ => Ok(()),
        }?;
        let has_arguments = !record.arguments.is_empty();
        if has_arguments {
            write!(self.out, r#","args":{}"#, record.arguments)?;
        } else if let facts @ [_, ..] = &*crate::facts::facts(record) {
            write!(self.out, r#","args":{}"#, Value::from_iter(facts.iter().cloned()))?;
        }
        let is_plain = matches!(&record.kind, Kind::Region(marking) | Kind::Mark(marking) if marking.domain.is_none() && !marking.open);
        if !is_plain || record.link != 0 || kineto::is_interpreted(category) {
            let Record { category, tid, link, kind, .. } = record.clone();
            let name = (name != record.name).then(|| record.name.clone());
            self.out.write_all(br#","tachos":"#)?;
            serde_json::to_writer(&mut self.out, &Exact { name, category, tid, link, has_arguments, kind })?;
        }
        self.out.write_all(b"}")?;
        if phase == 'b' {
            self.begin('e', category, &name, thread, span.end)?;
            write!(self.out, r#","id":{}}}"#, self.ranges)?;
        }
        if record.link != 0 && phase == 'X' && !matches!(record.kind, Kind::Memory(_)) {
            let is_work = record.kind.lane().is_some();
            self.begin(if is_work { 'f' } else { 's' }, "ac2g", "ac2g", thread, span.start)?;
            write!(self.out, r#","id":{}{}}}"#, record.link, if is_work { r#","bp":"e""# } else { "" })?;
        }
        Ok(())
    }
}
