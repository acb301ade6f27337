//! A report's tables, in a form that every output format can take.

use std::cmp::Reverse;

use tachos_analysis::{Report, Row, Summary};

use super::units;

/// How many enclosing regions a path names.
const PATH_DEPTH: usize = 32;
const PATH_SEPARATOR: &str = " > ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Calls,
    Total,
    SelfTime,
    Mean,
    Min,
    Max,
    Bytes,
    Operations,
    Busy,
    Active,
    Share,
}

use Column::*;

impl Column {
    pub const ALL: [Self; 11] = [Calls, Total, SelfTime, Mean, Min, Max, Bytes, Operations, Busy, Active, Share];

    /// The key in JSON and CSV, and the heading.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Calls => ("calls", "Calls"),
            Total => ("total_ns", "Total"),
            SelfTime => ("self_ns", "Self"),
            Mean => ("mean_ns", "Mean"),
            Min => ("min_ns", "Min"),
            Max => ("max_ns", "Max"),
            Bytes => ("bytes", "Bytes"),
            Operations => ("operations", "Operations"),
            Busy => ("busy_ns", "Busy"),
            Active => ("active_ns", "First to last"),
            Share => ("share", "Share"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Value {
    Count(u64),
    Time(u64),
    Bytes(u64),
    Share(f64),
}

impl Value {
    pub fn for_people(self) -> String {
        match self {
            Self::Count(count) => units::count(count),
            Self::Time(time) => units::time(time),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::Share(share) => units::share(share),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Flat,
    /// A line's path ends with its own name.
    Tree,
    /// A line's path is the region that it was launched in.
    Groups,
}

pub struct Section {
    pub key: &'static str,
    pub title: &'static str,
    pub shape: Shape,
    pub columns: &'static [Column],
    pub lines: Vec<Line>,
    /// How many lines `--top` left out.
    pub omitted: usize,
}

#[derive(Default)]
pub struct Line {
    pub row: Row,
    pub path: String,
    pub depth: usize,
    self_time: u64,
    active: u64,
    /// What its share is of.
    whole: u64,
}

impl Line {
    pub fn value(&self, column: Column) -> Value {
        let row = &self.row;
        match column {
            Calls | Operations => Value::Count(row.calls),
            Total | Busy => Value::Time(row.total),
            SelfTime => Value::Time(self.self_time),
            Mean => Value::Time(row.mean()),
            Min => Value::Time(row.min),
            Max => Value::Time(row.max),
            Active => Value::Time(self.active),
            Bytes => Value::Bytes(row.bytes),
            Share => Value::Share(row.total as f64 / self.whole.max(1) as f64),
        }
    }
}

/// Every section, empty or not, in the order in which they are shown.
pub fn of(report: &Report, top: usize) -> Vec<Section> {
    const TIMES: &[Column] = &[Calls, Total, Mean, Min, Max, Share];
    let summary = &report.summary;
    let section = |key, title, shape, columns, (lines, all): (Vec<Line>, usize)| Section {
        key,
        title,
        shape,
        columns,
        omitted: all - lines.len(),
        lines,
    };
    let flat = |key, title, columns, rows: &[Row]| {
        let whole = total(rows);
        let lines = rows.iter().take(top).map(|row| Line { row: row.clone(), whole, ..Line::default() });
        section(key, title, Shape::Flat, columns, (lines.collect(), rows.len()))
    };
    vec![
        section(
            "regions",
            "Regions",
            Shape::Tree,
            &[Calls, Total, SelfTime, Mean, Min, Max, Share],
            regions(summary, top.saturating_mul(2)),
        ),
        flat("ranges", "Ranges", TIMES, &summary.ranges),
        flat("marks", "Marks", &[Calls], &summary.marks),
        flat("kernels", "Kernels", TIMES, &summary.kernels),
        section("kernels_by_region", "Kernels by region", Shape::Groups, TIMES, launches(summary, top)),
        flat("copies", "Copies", &[Calls, Bytes, Total, Mean, Min, Max, Share], &summary.copies),
        flat("allocations", "Device memory", &[Calls, Bytes, Total], &summary.allocations),
        flat("api_calls", "API calls", TIMES, &summary.calls),
        section("devices", "Devices", Shape::Flat, &[Operations, Active, Busy, Share], devices(report)),
    ]
}

fn total<'a>(rows: impl IntoIterator<Item = &'a Row>) -> u64 {
    rows.into_iter().fold(0, |sum, row| sum.saturating_add(row.total))
}

fn path(summary: &Summary, region: Option<usize>) -> String {
    let mut names: Vec<_> =
        summary.ancestry(region).take(PATH_DEPTH + 1).map(|region| region.row.name.as_str()).collect();
    if let Some(outermost) = names.get_mut(PATH_DEPTH) {
        *outermost = "…";
    }
    names.reverse();
    names.join(PATH_SEPARATOR)
}

/// Which items are among the `top` largest. Of equal ones, the earlier win.
fn largest(totals: impl Iterator<Item = u64>, top: usize) -> Vec<bool> {
    let mut order: Vec<_> = totals.map(Reverse).zip(0..).collect();
    order.sort_unstable();
    let mut chosen = vec![false; order.len()];
    order.iter().take(top).for_each(|(_, index): &(_, usize)| chosen[*index] = true);
    chosen
}

fn regions(summary: &Summary, top: usize) -> (Vec<Line>, usize) {
    let all = &summary.regions;
    let chosen =
        largest(all.iter().map(|region| if region.shown { region.row.total.saturating_add(1) } else { 0 }), top);
    let is_root =
        |region: &&tachos_analysis::Region| !summary.ancestry(region.parent).next().is_some_and(|parent| parent.shown);
    let whole = total(all.iter().filter(|region| region.shown).filter(is_root).map(|region| &region.row));
    let (mut lines, mut depths) = (Vec::new(), vec![None::<usize>; all.len()]);
    for (index, region) in all.iter().enumerate().filter(|(index, region)| region.shown && chosen[*index]) {
        let depth = region.parent.and_then(|parent| *depths.get(parent)?).map_or(0, |above| above + 1);
        depths[index] = Some(depth);
        let (row, path) = (region.row.clone(), path(summary, Some(index)));
        lines.push(Line { row, path, depth, self_time: region.self_time, active: 0, whole });
    }
    (lines, all.iter().filter(|region| region.shown).count())
}

/// Empty if no kernel was launched in a region.
fn launches(summary: &Summary, top: usize) -> (Vec<Line>, usize) {
    let groups = if summary.launches.iter().any(|group| group.region.is_some()) { &summary.launches[..] } else { &[] };
    let all: Vec<_> = groups.iter().flat_map(|group| group.kernels.iter().map(|row| (group.region, row))).collect();
    let (chosen, whole) = (largest(all.iter().map(|(_, row)| row.total), top), total(&summary.kernels));
    let lines = all.iter().zip(chosen).filter(|(_, chosen)| *chosen);
    let lines = lines.map(|((region, row), _)| Line {
        row: (*row).clone(),
        path: path(summary, *region),
        whole,
        ..Line::default()
    });
    (lines.collect(), all.len())
}

fn devices(report: &Report) -> (Vec<Line>, usize) {
    let lines = report.summary.devices.iter().map(|device| {
        let name = format!("{}: {}", device.index, device.name);
        let row = Row { name, calls: device.operations, total: device.busy, ..Row::default() };
        Line { row, active: device.active, whole: report.window.duration(), ..Line::default() }
    });
    (lines.collect(), report.summary.devices.len())
}
