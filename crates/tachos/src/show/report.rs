//! A report, in each of the formats.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde_json::{Map, json};
use tachos_analysis::{Cpu, Filter, Report};
use tachos_trace::{Cell, State};

use super::catalog::wrapped;
use super::findings::{self, Worded};
use super::names::elided;
use super::section::{ALL_COLUMNS, Line, NUMBER_KEYS, Section, Shape, TEXT_KEYS, Value};
use super::trust::{self, Remark, Tone};
use super::{
    FAINT, GOOD, STRONG, WARNING, count_sections, cpu_sections, event_sections, grid, heap_sections, printable, ranks,
    table, units,
};
use crate::arguments::Format;

pub struct Layout {
    pub format: Format,
    /// Rows a table. The tree of regions gets twice as many.
    pub top: usize,
    pub full_names: bool,
    /// It is what `record` prints, which leaves out the details of stacks.
    pub is_summary: bool,
    /// The keys of the sections to show, or none for all.
    pub only: Vec<String>,
    pub width: usize,
}

/// Every key. Those from `DETAILS` on are left out of a summary.
pub const SECTIONS: [&str; 41] = [
    "findings",
    "ranks",
    "rank_spreads",
    "messages",
    "mpi_bytes",
    "regions",
    "ranges",
    "marks",
    "parallel_regions",
    "kernels",
    "kernels_by_region",
    "copies",
    "allocations",
    "device_spans",
    "api_calls",
    "devices",
    "device_times",
    "idle_causes",
    "kernel_counts",
    "energy",
    "region_counts",
    "event_functions",
    "functions",
    "python_functions",
    "thread_times",
    "heap_bytes",
    "heap_peak",
    "heap_leaks",
    "heap_counts",
    "heap_churn",
    "heap_access",
    "heap_by_region",
    "sensors",
    "lines",
    "call_tree",
    "callers",
    "functions_by_region",
    "waits",
    "python_lines",
    "python_call_tree",
    "python_callers",
];
const DETAILS: usize = 28;

/// Every one, empty or not.
pub(super) fn sections(report: &Report, filter: &Filter, top: usize) -> Vec<Section> {
    let mut sections = Vec::from(ranks::sections(report, top));
    sections.extend(event_sections::of(report, top));
    sections.extend(findings::sections(report, top));
    sections.extend(count_sections::of(report, top));
    sections.extend(heap_sections::of(report, top));
    sections.extend(cpu_sections::of(report, top, !filter.names.is_empty()));
    sections
}

pub fn write(out: &mut dyn Write, report: &Report, filter: &Filter, layout: &Layout) -> Result<()> {
    let (mut sections, remarks) = (sections(report, filter, layout.top), trust::remarks(report, filter));
    // A filter by name takes calls out of their context.
    let has_findings =
        filter.names.is_empty() && (layout.only.is_empty() || layout.only.iter().any(|key| key == "findings"));
    let findings = has_findings.then(|| findings::of(report));
    let found = findings.as_deref().unwrap_or_default();
    sections.retain(|section| !(layout.is_summary && SECTIONS[DETAILS..].contains(&section.key)));
    if layout.is_summary {
        sections.iter_mut().filter(|section| section.key.ends_with("functions")).for_each(Section::drop_idle_lines);
    }
    sections.retain(|section| layout.only.is_empty() || layout.only.iter().any(|key| key == section.key));
    let filled = || sections.iter().filter(|section| !section.lines.is_empty()).collect::<Vec<_>>();
    // A filter by name does not narrow these.
    let is_general = |section: &&Section| !filter.names.is_empty() && ["sensors", "ranks"].contains(&section.key);
    let heading = heading(report, filter, filled().iter().all(is_general));
    match layout.format {
        Format::Text => text(out, &heading, found, &filled(), &remarks, layout),
        Format::Markdown => markdown(out, &heading, found, &filled(), &remarks),
        Format::Json => json(out, report, findings.as_deref(), &sections, &remarks),
        Format::Csv => csv(out, found, &sections, &remarks),
    }
}

/// The command, and then sentences about the run.
pub(super) fn heading(report: &Report, filter: &Filter, is_empty: bool) -> Vec<String> {
    let (recording, first) = (report.provenance.recording.as_ref(), report.processes.first());
    let command = recording.map(|recording| &recording.command).or(first.map(|process| &process.command));
    let mut facts = vec![
        units::time(report.extent.duration()),
        units::counted(report.processes.len() as u64, "process", "processes"),
        units::counted(report.threads as u64, "thread", "threads")
            + if report.provenance.sampling.is_some() { "" } else { " with events" },
    ];
    if report.job.ranks.len() > 1 {
        facts.insert(1, units::counted(report.job.ranks.len() as u64, "rank", "ranks"));
    }
    facts.extend(recording.and_then(|recording| match recording.state {
        State::Exited(status) => Some(format!("exit status {status}")),
        State::Signalled(signal) => Some(format!("killed by signal {signal}")),
        State::Detached | State::Running | State::Unfinished => None,
    }));
    let started = recording.map(|recording| UNIX_EPOCH + Duration::from_nanos(recording.start_unix_ns.max(0) as u64));
    let place = first.map(|process| process.hostname.clone()).into_iter();
    let place: Vec<_> = place.chain(started.map(|time| humantime::format_rfc3339_seconds(time).to_string())).collect();
    let command = command.filter(|command| !command.is_empty()).map_or("(no command is known)", String::as_str);
    let mut lines = vec![command.into(), facts.join(" · "), place.join(" · ")];

    let lists = [("process", &filter.processes), ("thread", &filter.threads), ("name", &filter.names)];
    let lists = lists
        .into_iter()
        .filter(|(_, list)| !list.is_empty())
        .map(|(kind, list)| format!("{kind} {}", list.join(" or ")));
    let edges = [("from", filter.from), ("to", filter.to)]
        .into_iter()
        .filter_map(|(edge, at)| Some(format!("{edge} {}", units::time(at?))));
    let limits: Vec<_> = lists.chain(edges).collect();
    if !limits.is_empty() {
        lines.push(format!("Only {}{}", limits.join(", "), if is_empty { ": nothing matches" } else { "" }));
    }
    lines
}

fn text(
    out: &mut dyn Write,
    heading: &[String],
    findings: &[Worded],
    sections: &[&Section],
    remarks: &[Remark],
    layout: &Layout,
) -> Result<()> {
    for (line, style) in heading.iter().zip([STRONG, Default::default(), FAINT, WARNING]) {
        if line.is_empty() {
            continue;
        }
        let width = if layout.full_names { usize::MAX } else { layout.width };
        writeln!(out, "{style}{}{style:#}", elided(&printable(line), width))?;
    }
    if !findings.is_empty() {
        writeln!(out, "\n{STRONG}Findings{STRONG:#}\n{FAINT}{}{FAINT:#}", "─".repeat(layout.width))?;
    }
    for (finding, number) in findings.iter().zip(1..) {
        let [text, rest] = [finding.text.clone(), finding.details()].map(|text| wrapped(&text, 3, layout.width));
        writeln!(out, "{number}. {STRONG}{text}{STRONG:#}\n   {rest}")?;
    }
    for section in sections {
        table::write(out, section, layout)?;
    }
    writeln!(out, "\n{STRONG}Trust{STRONG:#}\n{FAINT}{}{FAINT:#}", "─".repeat(layout.width))?;
    let wrapped = |text: &str| {
        let options = textwrap::Options::new(layout.width - 2).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&printable(text), options).join("\n  ")
    };
    for remark in remarks {
        let (style, sign) = match remark.tone {
            Tone::Good => (GOOD, '✓'),
            Tone::Plain => (FAINT, '·'),
            Tone::Warning => (WARNING, '!'),
        };
        writeln!(out, "{style}{sign}{style:#} {}", wrapped(&remark.text))?;
        if !remark.fix.is_empty() {
            writeln!(out, "  {}", wrapped(&format!("Fix: {}.", remark.fix)))?;
        }
    }
    Ok(())
}

fn markdown(
    out: &mut dyn Write,
    heading: &[String],
    findings: &[Worded],
    sections: &[&Section],
    remarks: &[Remark],
) -> Result<()> {
    for (line, prefix) in heading.iter().zip(["# ", "\n- ", "- ", "- "]).filter(|(line, _)| !line.is_empty()) {
        writeln!(out, "{prefix}{}", grid::markdown_text(line))?;
    }
    if !findings.is_empty() {
        writeln!(out, "\n## Findings\n")?;
    }
    for (finding, number) in findings.iter().zip(1..) {
        writeln!(
            out,
            "{number}. **{}** {}",
            grid::markdown_text(&finding.text),
            grid::markdown_text(&finding.details())
        )?;
    }
    for section in sections {
        writeln!(out, "\n## {}\n", section.title)?;
        let labels = if section.shape == Shape::Groups { &["Region", "Name"][..] } else { &["Name"] };
        let headings: Vec<_> =
            labels.iter().copied().chain(section.columns.iter().map(|column| column.heading)).collect();
        let rows = section.lines.iter().map(|line| {
            let sign = if line.open > Some(0) { table::OPEN_SIGN } else { "" };
            let names = match section.shape {
                Shape::Flat => vec![
                    format!("{}{sign} {}", line.label.as_ref().unwrap_or(&line.name), line.remark).trim_end().into(),
                ],
                Shape::Tree => vec![line.path.clone() + sign],
                Shape::Groups if line.path.is_empty() => vec![table::NO_REGION.into(), line.name.clone()],
                Shape::Groups => vec![line.path.clone(), line.name.clone()],
            };
            Ok(names.into_iter().chain(line.values.iter().map(|value| value.for_people())).collect())
        });
        grid::markdown(out, &headings, |column| column >= labels.len(), rows)?;
        if section.omitted > 0 {
            writeln!(out, "\n… and {} more.", units::count(section.omitted as u64))?;
        }
    }
    writeln!(out, "\n## Trust\n")?;
    for Remark { text, fix, .. } in remarks {
        let text = if fix.is_empty() { text.clone() } else { format!("{text} Fix: {fix}.") };
        writeln!(out, "- {}", grid::markdown_text(&text))?;
    }
    Ok(())
}

fn integer(number: u64) -> Cell {
    Cell::Integer(number.try_into().unwrap_or(i64::MAX))
}

/// A line's exact figures, under the keys that its section has.
fn fields(section: &Section, line: &Line) -> Vec<(&'static str, Cell)> {
    let mut fields = vec![("name", Cell::Text(line.name.clone()))];
    fields.extend((section.shape != Shape::Flat).then(|| ("path", Cell::Text(line.path.clone()))));
    fields.extend((section.shape == Shape::Tree).then(|| ("depth", integer(line.depth as u64))));
    fields.extend(section.columns.iter().zip(&line.values).map(|(column, value)| match *value {
        Value::Count(number) | Value::Time(number) | Value::Bytes(number) => (column.key, integer(number)),
        Value::Rank(rank) => (column.key, Cell::Integer(rank.into())),
        Value::Amount(whole) if whole.fract() == 0.0 => (column.key, Cell::Integer(whole as i64)),
        Value::Share(real) | Value::Amount(real) => (column.key, Cell::Real(real)),
        Value::Missing | Value::Blank => (column.key, Cell::Null),
    }));
    fields.extend(line.open.map(|open| ("open", integer(open))));
    fields.extend(line.texts.iter().map(|(key, text)| (*key, Cell::Text(text.clone()))));
    fields.extend(line.numbers.iter().map(|(key, number)| (*key, Cell::Integer(*number))));
    fields
}

fn json(
    out: &mut dyn Write,
    report: &Report,
    findings: Option<&[Worded]>,
    sections: &[Section],
    remarks: &[Remark],
) -> Result<()> {
    let provenance = &report.provenance;
    let mut document = json!({
        "recording": provenance.recording,
        "window": { "start_ns": report.window.start, "end_ns": report.window.end },
        "processes": report.processes,
        "threads": report.threads,
    });
    let Cpu { native, python, unsampled, .. } = &report.cpu;
    document["sampling"] = json!(provenance.sampling);
    if let Some(sampling) = document["sampling"].as_object_mut() {
        let counts =
            [("samples", native.samples), ("cut_samples", native.cut_samples), ("python_samples", python.samples)];
        let times = [("cpu_ns", native.time), ("unsampled_ns", *unsampled)];
        sampling.extend(report.sampled_event.as_ref().map(|event| ("event".into(), event.name.as_str().into())));
        sampling.extend(counts.into_iter().chain(times).map(|(key, number)| (key.into(), number.into())));
    }
    document["heap"] = json!(report.heap.as_ref().map(heap_sections::totals));
    findings.inspect(|findings| document["findings"] = json!(findings));
    document["straggler"] =
        json!(report.job.straggler.as_ref().map(|slow| json!({"rank": slow.rank, "waited_ns": slow.waited})));
    document["clocks"] = json!(report.job.clocks);
    for section in sections {
        let object = |line| {
            fields(section, line)
                .into_iter()
                .map(|(key, cell)| (key.into(), grid::json_value(cell)))
                .collect::<Map<_, _>>()
        };
        document[section.key] = section.lines.iter().map(object).collect();
    }
    let warnings: Vec<_> =
        remarks.iter().filter(|remark| remark.tone == Tone::Warning).map(|remark| &remark.text).collect();
    document["trust"] = json!({
        "warnings": warnings,
        "losses": provenance.losses,
        "notes": provenance.notes,
        "pauses": provenance.pauses,
        "sources": provenance.sources,
    });
    Ok(writeln!(out, "{}", grid::json_text(&format!("{document:#}")))?)
}

/// One table, with a column that says which section a row is of.
fn csv(out: &mut dyn Write, findings: &[Worded], sections: &[Section], remarks: &[Remark]) -> Result<()> {
    let figures = ALL_COLUMNS.iter().map(|column| column.key).collect::<Vec<_>>();
    let keys = [
        &["section", "name", "path", "depth"],
        &figures[..],
        &["open"],
        &TEXT_KEYS,
        &NUMBER_KEYS,
        &["count", "text", "fix"],
    ]
    .concat();
    let lines =
        sections.iter().flat_map(|section| section.lines.iter().map(|line| (section.key, fields(section, line))));
    let remarks = remarks.iter().map(|Remark { kind, count, text, fix, .. }| {
        let texts = [("name", kind), ("text", text), ("fix", fix)].map(|(key, text)| (key, Cell::Text(text.clone())));
        ("trust", texts.into_iter().chain(count.map(|count| ("count", integer(count)))).collect())
    });
    let findings = findings.iter().map(|Worded { kind, text, evidence, advice, saving_ns, saving_share, .. }| {
        let texts = [("name", (*kind).into()), ("text", format!("{text} {evidence}")), ("fix", advice.clone())]
            .map(|(key, text)| (key, Cell::Text(text)));
        (
            "findings",
            texts
                .into_iter()
                .chain([("total_ns", integer(*saving_ns)), ("share", Cell::Real(*saving_share))])
                .collect(),
        )
    });
    let rows = findings.chain(lines).chain(remarks).map(|(section, mut fields)| {
        fields.push(("section", Cell::Text(section.into())));
        let cell =
            |key: &&str| fields.iter().find(|(other, _)| other == key).map_or(Cell::Null, |(_, cell)| cell.clone());
        Ok(keys.iter().map(cell).collect())
    });
    grid::csv(out, &keys, rows)
}
