//! What `stat` prints. Intervals are written as they come, in every format.

mod summary;
mod text;

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Map, Value as Json, json};
pub use summary::{Summary, Tally};
use tachos_counters::{Reading, Result, Thread, Value};
use tachos_journal::Outcome;
use tachos_trace::Cell;

use super::grid::{self, Csv};
use crate::arguments::Format;

const COLUMNS: [&str; 10] =
    ["scope", "time_ns", "tid", "thread", "name", "value", "unit", "share", "margin_95", "error"];

pub struct Printer {
    out: Box<dyn Write>,
    format: Format,
    has_begun: bool,
    /// A failure must not end the counting, since the command runs on.
    written: io::Result<()>,
}

enum Scope<'a> {
    Total,
    Interval(Duration),
    Thread(&'a Thread),
}

fn cell(value: Value) -> Cell {
    match value {
        Value::Integer(integer) => Cell::Integer(integer),
        Value::Real(real) => Cell::Real(real),
    }
}

/// One for each of [`COLUMNS`].
fn cells(scope: &Scope<'_>, tally: &Tally, reading: &Result<Reading>) -> [Cell; 10] {
    let text = |text: &str| Cell::Text(text.into());
    let (word, time, thread, margin) = match scope {
        Scope::Total => ("total", None, None, tally.margin()),
        Scope::Interval(end) => ("interval", Some(end.as_nanos() as i64), None, None),
        Scope::Thread(thread) => ("thread", None, Some(thread), None),
    };
    [
        text(word),
        time.map_or(Cell::Null, Cell::Integer),
        thread.map_or(Cell::Null, |thread| Cell::Integer(thread.tid.into())),
        thread.map_or(Cell::Null, |thread| text(&thread.name)),
        text(&tally.name),
        reading.as_ref().map_or(Cell::Null, |reading| cell(reading.value)),
        text(&tally.unit),
        reading.as_ref().map_or(Cell::Null, |reading| Cell::Real(reading.share)),
        margin.map_or(Cell::Null, Cell::Real),
        reading.as_ref().err().map_or(Cell::Null, |error| text(&error.to_string())),
    ]
}

fn object(scope: &Scope<'_>, tally: &Tally, reading: &Result<Reading>) -> Map<String, Json> {
    let fields = COLUMNS.into_iter().zip(cells(scope, tally, reading)).skip(4);
    let fields = fields.filter(|(key, _)| *key != "margin_95" || matches!(scope, Scope::Total));
    fields.map(|(key, cell)| (key.into(), grid::json_value(cell))).collect()
}

fn objects(scope: &Scope<'_>, tallies: &[Tally], readings: &[Result<Reading>]) -> Vec<Map<String, Json>> {
    tallies.iter().zip(readings).map(|(tally, reading)| object(scope, tally, reading)).collect()
}

fn total(tally: &Tally) -> Map<String, Json> {
    let run = |run: &Result<Reading>| run.as_ref().map_or(Json::Null, |reading| grid::json_value(cell(reading.value)));
    let mut object = object(&Scope::Total, tally, &tally.mean());
    object.extend([("source".into(), tally.source.into()), ("runs".into(), tally.runs.iter().map(run).collect())]);
    object
}

impl Printer {
    pub fn new(out: Box<dyn Write>, format: Format) -> Self {
        Self { out, format, has_begun: false, written: Ok(()) }
    }

    /// `end` is counted from the start.
    pub fn interval(&mut self, end: Duration, tallies: &[Tally], readings: &[Result<Reading>]) {
        let scope = Scope::Interval(end);
        let written = match self.format {
            Format::Text => text::interval(&mut self.out, end, tallies, readings),
            Format::Csv | Format::Markdown => self.rows(&scope, tallies, readings),
            Format::Json => {
                let line = json!({"time_ns": end.as_nanos() as u64, "events": objects(&scope, tallies, readings)});
                let before = if self.has_begun { "," } else { "{\"intervals\":[" };
                write!(self.out, "{before}\n{}", grid::json_text(&line.to_string()))
            }
        };
        self.has_begun = true;
        if let Err(error) = written.and_then(|()| self.out.flush()) {
            self.written = Err(error);
        }
    }

    fn rows(&mut self, scope: &Scope<'_>, tallies: &[Tally], readings: &[Result<Reading>]) -> io::Result<()> {
        let mut rows = tallies.iter().zip(readings).map(|(tally, reading)| cells(scope, tally, reading));
        let needs_headings = !std::mem::replace(&mut self.has_begun, true);
        if self.format == Format::Csv {
            let mut table =
                if needs_headings { Csv::new(&mut self.out, &COLUMNS)? } else { Csv::continuing(&mut self.out) };
            rows.try_for_each(|row| table.row(&row))?;
            return table.finish();
        }
        let headings =
            [COLUMNS.map(String::from), COLUMNS.map(|_| "---".into())].into_iter().filter(|_| needs_headings);
        let mut lines = headings.chain(rows.map(|row| row.each_ref().map(grid::plain)));
        lines.try_for_each(|line| grid::markdown_row(&mut self.out, &line))
    }

    /// A reader that has left is no failure.
    pub fn finish(mut self, summary: &Summary, outcome: Outcome) -> io::Result<()> {
        let Summary { tallies, threads, elapsed, notes, .. } = summary;
        if self.format != Format::Text {
            notes.iter().for_each(|note| super::tell(format_args!("{note}")));
        }
        let written = match self.format {
            Format::Text => text::summary(&mut self.out, summary, outcome),
            Format::Json => self.json(summary, outcome),
            Format::Csv | Format::Markdown => threads
                .iter()
                .try_for_each(|(thread, readings)| self.rows(&Scope::Thread(thread), tallies, readings))
                .and_then(|()| self.rows(&Scope::Total, tallies, &Vec::from_iter(tallies.iter().map(Tally::mean))))
                .and_then(|()| self.rows(&Scope::Total, std::slice::from_ref(elapsed), &[elapsed.mean()])),
        };
        match written.and_then(|()| self.out.flush()).and(self.written) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }

    fn json(&mut self, summary: &Summary, outcome: Outcome) -> io::Result<()> {
        let thread = |(thread, readings): &(Thread, Vec<_>)| {
            let events = objects(&Scope::Thread(thread), &summary.tallies, readings);
            json!({"tid": thread.tid, "name": thread.name, "events": events})
        };
        let rest = json!({
            "events": Vec::from_iter(summary.tallies.iter().map(total)),
            "elapsed": total(&summary.elapsed),
            "threads": Vec::from_iter(summary.threads.iter().map(thread)),
            "lost_threads": summary.lost_threads,
            "user_only": summary.is_user_only,
            "notes": summary.notes,
            "target": summary.subject,
            "exit_status": if let Outcome::Exited(status) = outcome { Some(status) } else { None },
            "signal": if let Outcome::Signalled(signal) = outcome { Some(signal) } else { None },
        });
        let before = if self.has_begun { "\n]," } else { "{" };
        writeln!(self.out, "{before}{}", grid::json_text(&format!("{rest:#}")[1..]))
    }
}
