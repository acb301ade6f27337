//! A report, as the page of `view` takes it.

use serde_json::{Value as Json, json};
use tachos_analysis::{Filter, Report};

use super::findings::{self, Worded};
use super::section::{Line, Section, Shape, Value};
use super::trust::{self, Remark, Tone};
use super::{report, units};

/// The tables that the page does not work out from its timeline.
const TABLES: [&str; 13] = [
    "ranks",
    "rank_spreads",
    "messages",
    "mpi_bytes",
    "idle_causes",
    "device_times",
    "parallel_regions",
    "kernel_counts",
    "region_counts",
    "energy",
    "thread_times",
    "waits",
    "heap_bytes",
];
/// A trace with no timeline, or only its end, still has these.
const SUMS: [&str; 5] = ["regions", "kernels", "api_calls", "functions", "python_functions"];

pub fn of(report: &Report, filter: &Filter, top: usize, has_timeline: bool) -> Json {
    let kept = tachos_analysis::kept_time(report);
    let heading = report::heading(report, filter, false);
    let finding = |it: Worded| json!({"saving": it.saving(), "text": it.text, "evidence": it.evidence, "advice": it.advice, "subject": it.subject});
    let remark = |Remark { tone, text, fix, .. }| json!({"isWarning": tone == Tone::Warning, "text": if fix.is_empty() { text } else { format!("{text} Fix: {fix}.") }});
    let mut sections = report::sections(report, filter, top);
    sections.retain(|section| {
        !section.lines.is_empty()
            && (TABLES.contains(&section.key) || (!has_timeline || kept.is_some()) && SUMS.contains(&section.key))
    });
    json!({
        "title": heading[0],
        "facts": Vec::from_iter(heading[1..].iter().filter(|line| !line.is_empty()).map(String::as_str)).join(" · "),
        "notice": kept.map(|kept| match kept {
            0 => "No timeline was kept. The tables are of the whole run.".into(),
            _ => format!("Only the last {} of the timeline was kept, and the tables made from it are of that part.", units::time(kept)),
        }),
        "kept": kept,
        "findings": Vec::from_iter(findings::of(report).into_iter().map(finding)),
        "tables": Vec::from_iter(sections.iter().map(|section| table(section, has_timeline))),
        "trust": Vec::from_iter(trust::remarks(report, filter).into_iter().map(remark)),
    })
}

fn table(section: &Section, has_timeline: bool) -> Json {
    let number = |value: &Value| match *value {
        Value::Count(number) | Value::Time(number) | Value::Bytes(number) => number as f64,
        Value::Share(real) | Value::Amount(real) => real,
        Value::Rank(rank) => rank.into(),
        Value::Missing | Value::Blank => -1.0,
    };
    let is_grouped = section.lines.iter().any(|line| line.path != section.lines[0].path);
    let line = |line: &Line| {
        let name = match section.shape {
            Shape::Tree => line.path.clone(),
            Shape::Groups if is_grouped && !line.path.is_empty() => format!("{} › {}", line.path, line.name),
            _ => line.label.clone().unwrap_or(line.name.clone()),
        };
        json!({
            "name": if line.remark.is_empty() { name } else { format!("{name} · {}", line.remark) },
            "texts": Vec::from_iter(line.values.iter().map(|value| value.for_people())),
            "values": Vec::from_iter(line.values.iter().map(number)),
        })
    };
    let scope = if has_timeline && SUMS.contains(&section.key) { ", whole run" } else { "" };
    json!({"title": format!("{}{scope}", section.title), "headings": Vec::from_iter(section.columns.iter().map(|column| column.heading)), "lines": Vec::from_iter(section.lines.iter().map(line))})
}
