use std::io::{self, Write};

use tachos_analysis::qualified;
use tachos_trace::record::{Kind, Lane, Marking, Record, is_call};
use tachos_trace::{Links, Records, Span};

use super::line::{Shape, shape};
use super::{HIP_MARKER, WHOLE, arguments};
use crate::ExportError;
use crate::amd::{self, ASYNC_COPY};
use crate::nesting::Nesting;

struct Writer<'a> {
    out: &'a mut dyn Write,
    track: (Option<i64>, Option<i64>, Option<Lane>),
    /// Lines to print when their interval ends, as the tracer does.
    ending: Nesting<String>,
    pops: Nesting<String>,
    ranges: u64,
}

/// In the shapes of October 2024.
pub fn write(out: &mut dyn Write, records: &Records<'_>) -> Result<(), ExportError> {
    for (pid, _) in &records.names.processes {
        writeln!(out, "ROCtracer ({pid}):")?;
    }
    lines(out, records, |_| true)
}

pub(super) fn lines(
    out: &mut dyn Write,
    records: &Records<'_>,
    is_shown: fn(&Record<'_>) -> bool,
) -> Result<(), ExportError> {
    let mut writer =
        Writer { out, track: Default::default(), ending: Nesting::default(), pops: Nesting::default(), ranges: 0 };
    records.each(Links::All, |record| {
        if is_shown(record) { writer.record(record).map_err(ExportError::from) } else { Ok(()) }
    })?;
    Ok(writer.leave_until(i64::MAX)?)
}

/// A kernel with counters is written whole, and then as its plain line.
pub(super) fn has_twin(record: &Record<'_>) -> bool {
    matches!(&record.kind, Kind::Kernel(_, dispatch) if !dispatch.counters.is_empty()) && activity(record).is_some()
}

impl Writer<'_> {
    fn leave_until(&mut self, now: i64) -> io::Result<()> {
        while let Some((_, line)) = self.ending.leave(now).or_else(|| self.pops.leave(now)) {
            writeln!(self.out, "{line}")?;
        }
        Ok(())
    }

    fn record(&mut self, record: &Record<'_>) -> io::Result<()> {
        let lane = record.kind.lane();
        let track = (record.pid, record.tid.filter(|_| lane.is_none()), lane);
        let is_same_track = std::mem::replace(&mut self.track, track) == track;
        self.leave_until(if is_same_track { record.span.start } else { i64::MAX })?;
        let whole = || WHOLE.to_owned() + &serde_json::to_string(record).expect("a record always serialises");
        let line = match &record.kind {
            Kind::Region(marking) | Kind::Mark(marking) => {
                match is_call(&record.category).then(|| call(record)).flatten() {
                    None if !qualified(marking.domain.as_deref(), &record.name).contains(['\n', '\r']) => {
                        return self.marker(record, marking);
                    }
                    line => line,
                }
            }
            _ if has_twin(record) => activity(record).map(|twin| format!("{}\n{twin}", whole())),
            _ => activity(record),
        };
        self.ending.enter(record.span, line.unwrap_or_else(whole));
        Ok(())
    }

    fn marker(&mut self, record: &Record<'_>, marking: &Marking<'_>) -> io::Result<()> {
        let (Span { start, end }, thread) = (record.span, thread(record));
        let text = qualified(marking.domain.as_deref(), &record.name);
        match record.kind {
            Kind::Mark(_) if record.category == HIP_MARKER => {
                writeln!(self.out, "{start}:{} {thread} MARK(name({text}))", start.saturating_add(1))
            }
            Kind::Mark(_) => writeln!(self.out, "{start} {thread} 0:0:\"{text}\""),
            _ if marking.range => {
                self.ranges += 1;
                self.ending.enter(record.span, format!("{end} {thread} 4:{}:\"\"", self.ranges));
                writeln!(self.out, "{start} {thread} 3:{}:\"{text}\"", self.ranges)
            }
            _ => {
                // The tracer gives a push the id 0, so there is room for a link.
                writeln!(self.out, "{start} {thread} 1:{}:\"{text}\"", record.link)?;
                let pop = format!("{end} {thread} 2:0:\"\"");
                // Pushes and pops pair in the order of their lines, so one that does not nest is popped at once.
                if self.pops.layer_for(record.span) > 0 {
                    return writeln!(self.out, "{pop}");
                }
                self.pops.enter(record.span, pop);
                Ok(())
            }
        }
    }
}

fn thread(record: &Record<'_>) -> String {
    format!("{}:{}", record.pid.unwrap_or(0), record.tid.or(record.pid).unwrap_or(0))
}

/// `None` if its line would be misread, even without arguments.
fn call(record: &Record<'_>) -> Option<String> {
    [&*record.arguments, ""].into_iter().find_map(|json| {
        let mut line = format!("{}:{} {} {}", record.span.start, record.span.end, thread(record), record.name);
        arguments::from_json(json, &mut line);
        line += &format!(" :{}", record.link);
        let is_read_back =
            |call: &super::line::Call<'_>| call.name == record.name && call.correlation == Some(record.link);
        (matches!(shape(&line).0, Shape::Call(call) if is_read_back(&call)) && !line.contains(['\n', '\r']))
            .then_some(line)
    })
}

/// `None` if it has no line, or one that would be misread.
fn activity(record: &Record<'_>) -> Option<String> {
    let (lane, Span { start, end }, pid) = (record.kind.lane()?, record.span, record.pid?);
    let name = amd::copy_name(&record.name).unwrap_or(record.name.to_string());
    let line = match &*name {
        ASYNC_COPY => format!("{start}:{end} {name}:{}:{pid}", record.link),
        _ => format!("{start}:{end} {}:{} {name}:{}:{pid}", lane.device, lane.queue, record.link),
    };
    let Shape::Activity(read) = shape(&line).0 else { return None };
    let (read_name, _, kind) = amd::activity(read.name, lane, 0);
    let is_same_kind = std::mem::discriminant(&kind) == std::mem::discriminant(&record.kind);
    (is_same_kind && read_name == record.name && !line.contains(['\n', '\r'])).then_some(line)
}
