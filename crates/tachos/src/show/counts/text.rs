use std::io::{self, Write};
use std::time::Duration;

use tachos_counters::{Error, Reading, Result, Value};
use tachos_journal::Outcome;
use unicode_width::UnicodeWidthStr;

use super::{Summary, Tally};
use crate::show::{FAINT, STRONG, WARNING, printable, units};

/// An event, what it is divided by, and how to say the result.
type Remark = (&'static str, &'static str, fn(f64) -> String);

const REMARKS: [Remark; 5] = [
    ("task-clock", "elapsed", |ratio| format!("{ratio:.2} CPUs busy")),
    ("cycles", "task-clock", |ratio| format!("{ratio:.2} GHz")),
    ("instructions", "cycles", |ratio| format!("{ratio:.2} a cycle")),
    ("branch-misses", "branches", |ratio| format!("{} of branches", units::share(ratio))),
    ("cache-misses", "cache-references", |ratio| format!("{} of references", units::share(ratio))),
];

/// A value for people, with its unit.
pub fn amount(value: Value, unit: &str) -> String {
    let number = match value {
        Value::Integer(time @ 0..) if unit == "ns" => return units::time(time as u64),
        Value::Integer(count @ 0..) => units::count(count as u64),
        Value::Integer(count) => format!("-{}", units::count(count.unsigned_abs())),
        Value::Real(real) => units::amount(real),
    };
    if unit.is_empty() { number } else { format!("{number} {}", printable(unit)) }
}

fn figure(tally: &Tally, reading: &Result<Reading>) -> String {
    match reading {
        Ok(reading) => amount(reading.value, &tally.unit),
        Err(Error::Undefined) => "undefined".into(),
        Err(_) => "not counted".into(),
    }
}

fn doubt(reading: &Result<Reading>) -> Option<String> {
    let share = reading.as_ref().ok()?.share;
    (share < 1.0).then(|| format!("estimated from {} of the time", units::share(share.min(0.999))))
}

fn line(
    out: &mut dyn Write,
    tally: &Tally,
    reading: &Result<Reading>,
    width: usize,
    remarks: &[String],
) -> io::Result<()> {
    let name = printable(&tally.name);
    write!(out, "{:>20}  {name}", figure(tally, reading))?;
    if !remarks.is_empty() {
        write!(out, "{:room$}  {FAINT}{}{FAINT:#}", "", remarks.join(", "), room = width.saturating_sub(name.width()))?;
    }
    writeln!(out)
}

pub fn interval(out: &mut dyn Write, end: Duration, tallies: &[Tally], readings: &[Result<Reading>]) -> io::Result<()> {
    // What never opened is explained once, at the end.
    for (tally, reading) in
        tallies.iter().zip(readings).filter(|pair| !matches!(pair.1, Err(Error::Unavailable { .. })))
    {
        write!(out, "{:>10.3}s", end.as_secs_f64())?;
        line(out, tally, reading, 0, &Vec::from_iter(doubt(reading)))?;
    }
    Ok(())
}

pub fn summary(out: &mut dyn Write, summary: &Summary, outcome: Outcome) -> io::Result<()> {
    let all = || summary.tallies.iter().chain([&summary.elapsed]);
    let width = all().map(|tally| tally.name.width()).max().unwrap_or(0).min(32);
    for (thread, readings) in &summary.threads {
        writeln!(out, "\n{STRONG}Thread {} ({}){STRONG:#}", thread.tid, printable(&thread.name))?;
        for (tally, reading) in summary.tallies.iter().zip(readings).filter(|(tally, _)| tally.mean().is_ok()) {
            line(out, tally, reading, width, &Vec::from_iter(doubt(reading)))?;
        }
    }
    let runs = summary.elapsed.runs.len();
    let method =
        if runs > 1 { format!(": means of {runs} runs, with 95% confidence intervals") } else { String::new() };
    writeln!(out, "\n{STRONG}Counts of {}{STRONG:#}{method}\n", printable(&summary.subject))?;
    let value_of = |name: &str| Some(all().find(|tally| tally.name == name)?.mean().ok()?.value.real());
    for tally in all() {
        let (reading, counted) = (tally.mean(), tally.runs.iter().flatten().count());
        let margin = tally.margin().zip(value_of(&tally.name)).map(|(margin, mean)| match margin {
            0.0 => "±0".into(),
            _ if mean == 0.0 => format!("±{}", amount(Value::Real(margin), "")),
            _ => format!("±{}", units::share(margin / mean.abs())),
        });
        let ratio = REMARKS
            .iter()
            .find(|remark| remark.0 == tally.name)
            .and_then(|(name, by, say)| Some(say(value_of(name)? / value_of(by).filter(|by| *by > 0.0)?)));
        let gaps = (1..runs).contains(&counted).then(|| format!("counted in {counted} of the runs"));
        line(
            out,
            tally,
            &reading,
            width,
            &Vec::from_iter([margin, ratio, doubt(&reading), gaps].into_iter().flatten()),
        )?;
    }
    let notes = notes(summary, outcome);
    if !notes.is_empty() {
        writeln!(out)?;
    }
    let wrapping = textwrap::Options::new(78).subsequent_indent("  ").break_words(false);
    let wrapping = wrapping.word_splitter(textwrap::WordSplitter::NoHyphenation);
    notes
        .iter()
        .try_for_each(|note| writeln!(out, "{WARNING}!{WARNING:#} {}", textwrap::fill(&printable(note), &wrapping)))
}

fn notes(summary: &Summary, outcome: Outcome) -> Vec<String> {
    let mut causes: Vec<(&Error, Vec<&str>)> = Vec::new();
    for tally in &summary.tallies {
        if let Some(error) = tally.runs.iter().find_map(|run| run.as_ref().err()) {
            match causes.iter_mut().find(|(cause, _)| *cause == error) {
                Some((_, names)) => names.push(&tally.name),
                None => causes.push((error, vec![&tally.name])),
            }
        }
    }
    let mut notes: Vec<_> = causes.iter().map(|(cause, names)| format!("{}: {cause}", names.join(", "))).collect();
    notes.extend(summary.notes.iter().cloned());
    if summary.is_user_only {
        notes.push(
            "The kernel's part of each count is left out; as root, run: sysctl kernel.perf_event_paranoid=1".into(),
        );
    }
    if summary.lost_threads > 0 {
        notes.push(format!("{} threads came and went too fast, and count for the first", summary.lost_threads));
    }
    match outcome {
        Outcome::Exited(0) | Outcome::Detached => {}
        Outcome::Exited(status) => notes.push(format!("The command exited with status {status}")),
        Outcome::Signalled(signal) => notes.push(format!("The command was ended by signal {signal}")),
    }
    notes
}
