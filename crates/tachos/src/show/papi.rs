//! The report on the output of PAPI's high-level API.

use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value as Json, json};
use tachos_analysis::papi::{REAL_TIME, Region, Spread};
use tachos_trace::Cell;

use super::report::Layout;
use super::section::*;
use super::{STRONG, grid, table, units};
use crate::arguments::Format;

const RANKS: Column = Column { key: "ranks", heading: "Ranks" };
const SUM: Column = Column { key: "total", heading: "Total" };
const MEDIAN: Column = Column { key: "median", heading: "Median" };
const HEADINGS: [&str; 9] = ["region", "calls", "ranks", "threads", "name", "total", "min", "median", "max"];

pub struct Summary {
    pub regions: Vec<Region>,
    pub ranks: u64,
    pub threads: u64,
    pub warnings: Vec<String>,
}

pub fn write(out: &mut dyn Write, summary: &Summary, layout: &Layout) -> Result<()> {
    let shown = &summary.regions[..summary.regions.len().min(layout.top)];
    match layout.format {
        Format::Text => text(out, summary, shown, layout),
        Format::Json => {
            let Summary { ranks, threads, warnings, .. } = summary;
            let regions: Vec<_> = shown.iter().map(object).collect();
            let document = json!({ "ranks": ranks, "threads": threads, "regions": regions, "warnings": warnings });
            Ok(writeln!(out, "{}", grid::json_text(&format!("{document:#}")))?)
        }
        format => grid::write(out, format, &HEADINGS.map(Into::into), shown.iter().flat_map(rows).map(Ok)),
    }
}

fn figures(event: &Spread) -> [Cell; 4] {
    let median =
        if event.median.fract() == 0.0 { Cell::Integer(event.median as i64) } else { Cell::Real(event.median) };
    [event.total.map_or(Cell::Null, Cell::Integer), Cell::Integer(event.least), median, Cell::Integer(event.most)]
}

fn object(region: &Region) -> Json {
    let spread =
        |event| HEADINGS[5..].iter().map(|key| (*key).into()).zip(figures(event).map(grid::json_value)).collect();
    let events: Map<_, _> =
        region.events.iter().map(|event| (event.name.clone(), Json::Object(spread(event)))).collect();
    let metrics: Map<_, _> = region.metrics().into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let Region { name, calls, ranks, threads, .. } = region;
    json!({ "name": name, "calls": calls, "ranks": ranks, "threads": threads, "events": events, "metrics": metrics })
}

/// A metric's value stands as its total.
fn rows(region: &Region) -> Vec<Vec<Cell>> {
    let counts = [region.calls, region.ranks, region.threads].map(|count| Cell::Integer(count as i64));
    let row = |name: &str, figures: [Cell; 4]| {
        [&[Cell::Text(region.name.clone())][..], &counts, &[Cell::Text(name.into())], &figures].concat()
    };
    let metrics = region
        .metrics()
        .into_iter()
        .map(|(name, value)| row(name, [Cell::Real(value), Cell::Null, Cell::Null, Cell::Null]));
    region.events.iter().map(|event| row(&event.name, figures(event))).chain(metrics).collect()
}

fn text(out: &mut dyn Write, summary: &Summary, shown: &[Region], layout: &Layout) -> Result<()> {
    let (ranks, threads) =
        (units::counted(summary.ranks, "rank", "ranks"), units::counted(summary.threads, "thread", "threads"));
    writeln!(out, "{STRONG}PAPI's regions{STRONG:#}\n{ranks} · {threads}")?;
    let overview = |region: &Region| {
        let times = region.event(REAL_TIME).map_or([None; 2], |time| [time.total, Some(time.most)]);
        let times = times.map(|time| time.map_or(Value::Missing, |time| Value::Time(time.max(0) as u64)));
        let values = [&[region.calls, region.ranks, region.threads].map(Value::Count)[..], &times].concat();
        Line { name: region.name.clone(), values, ..Line::default() }
    };
    let line = |region: &Region, name: &str, values| Line {
        name: name.into(),
        path: region.name.clone(),
        values,
        ..Line::default()
    };
    let (mut counts, mut metrics) = (Vec::new(), Vec::new());
    for region in shown {
        for event in region.events.iter().filter(|event| ![REAL_TIME, "cycles"].contains(&&*event.name)) {
            let total = event.total.map_or(Value::Blank, |total| Value::Amount(total as f64));
            let spread = [event.least as f64, event.median, event.most as f64].map(Value::Amount);
            counts.push(line(region, &event.name, [&[total][..], &spread].concat()));
        }
        metrics
            .extend(region.metrics().into_iter().map(|(name, value)| line(region, name, vec![Value::Amount(value)])));
    }
    let grouped = |title, columns, lines| Section { key: "", title, shape: Shape::Groups, columns, lines, omitted: 0 };
    let sections = [
        Section::flat(
            "",
            "Regions",
            &[CALLS, RANKS, THREADS, TOTAL, MAX],
            layout.top,
            summary.regions.iter().map(overview),
        ),
        grouped("Counts by region", &[SUM, LEAST, MEDIAN, MOST], counts),
        grouped("Metrics by region", &[AMOUNT], metrics),
    ];
    Ok(sections
        .iter()
        .filter(|section| !section.lines.is_empty())
        .try_for_each(|section| table::write(out, section, layout))?)
}
