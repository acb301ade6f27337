//! The tables of markers, calls and device work.

use tachos_analysis::{Report, Row, Summary, openmp};

use super::section::*;

const TIMES: &[Column] = &[CALLS, TOTAL, MEAN, MIN, MAX, SHARE];

/// Every section, empty or not, in the order in which they are shown.
pub fn of(report: &Report, top: usize) -> Vec<Section> {
    let summary = &report.summary;
    let flat = |key, title, columns, rows: &[Row], can_be_open: bool| {
        let whole = total(rows);
        let lines = rows.iter().map(|row| Line {
            open: can_be_open.then_some(row.open),
            label: label(key, row),
            ..line(row, columns, whole, 0)
        });
        Section::flat(key, title, columns, top, lines)
    };
    vec![
        regions(summary, top.saturating_mul(2)),
        flat("ranges", "Ranges", TIMES, &summary.ranges, true),
        flat("marks", "Marks", &[CALLS], &summary.marks, false),
        parallel_regions(summary, top),
        flat("kernels", "Kernels", TIMES, &summary.kernels, false),
        launches(summary, top),
        flat("copies", "Copies", &[CALLS, BYTES, TOTAL, MEAN, MIN, MAX, SHARE], &summary.copies, false),
        flat("allocations", "Device memory", &[CALLS, BYTES, TOTAL], &summary.allocations, false),
        flat("device_spans", "Other device work", TIMES, &summary.device_spans, false),
        flat("api_calls", "API calls", TIMES, &summary.calls, true),
        devices(report),
    ]
}

fn line(row: &Row, columns: &[Column], whole: u64, self_time: u64) -> Line {
    let value = |column: &Column| match *column {
        CALLS => Value::Count(row.calls),
        SELF => Value::Time(self_time),
        MEAN => Value::Time(row.mean()),
        MIN => Value::Time(row.min),
        MAX => Value::Time(row.max),
        BYTES => Value::Bytes(row.bytes),
        SHARE => Value::share(row.total, whole),
        _ => Value::Time(row.total),
    };
    Line { name: row.name.clone(), values: columns.iter().map(value).collect(), ..Line::default() }
}

/// rocpd's `MEMORY_COPY_HOST_TO_DEVICE` reads better as `host to device`.
fn label(section: &str, row: &Row) -> Option<String> {
    let words = || row.name.trim_start_matches("MEMORY_").trim_start_matches("COPY_").replace('_', " ").to_lowercase();
    ["copies", "allocations"].contains(&section).then(words)
}

fn total<'a>(rows: impl IntoIterator<Item = &'a Row>) -> u64 {
    rows.into_iter().fold(0, |sum, row| sum.saturating_add(row.total))
}

fn path_of(summary: &Summary, region: Option<usize>) -> String {
    path(summary.ancestry(region).map(|region| region.row.name.as_str()))
}

fn regions(summary: &Summary, top: usize) -> Section {
    let (all, columns) = (&summary.regions, &[CALLS, TOTAL, SELF, MEAN, MIN, MAX, SHARE]);
    let chosen =
        largest(all.iter().map(|region| if region.shown { region.row.total.saturating_add(1) } else { 0 }), top);
    let shown = all.iter().filter(|region| region.shown);
    let roots =
        shown.clone().filter(|region| !summary.ancestry(region.parent).next().is_some_and(|parent| parent.shown));
    let whole = total(roots.map(|region| &region.row));
    let (mut lines, mut depths) = (Vec::new(), vec![None::<usize>; all.len()]);
    for (index, region) in all.iter().enumerate().filter(|(index, region)| region.shown && chosen[*index]) {
        let depth = region.parent.and_then(|parent| *depths.get(parent)?).map_or(0, |above| above + 1);
        depths[index] = Some(depth);
        let (path, open) = (path_of(summary, Some(index)), Some(region.row.open));
        // A root that a filter has cut out of the tree says where it was.
        let label = (depth == 0).then(|| path.clone());
        lines.push(Line { path, depth, open, label, ..line(&region.row, columns, whole, region.self_time) });
    }
    Section {
        key: "regions",
        title: "Regions",
        shape: Shape::Tree,
        columns,
        omitted: shown.count() - lines.len(),
        lines,
    }
}

fn parallel_regions(summary: &Summary, top: usize) -> Section {
    let lines = openmp::parallel_regions(&summary.calls).into_iter().map(|region| Line {
        values: vec![
            Value::Count(region.calls),
            Value::Count(region.threads),
            Value::Time(region.total),
            Value::Time(region.of_total(region.barrier_time)),
            Value::share(region.barrier_time, region.thread_time),
            Value::Time(region.of_total(region.lock_time)),
        ],
        name: region.site.into(),
        open: Some(region.open),
        ..Line::default()
    });
    let columns = &[CALLS, THREADS, TOTAL, IMBALANCE, IMBALANCE_SHARE, LOCKS];
    Section::flat("parallel_regions", "Parallel regions", columns, top, lines)
}

/// Empty if no kernel was launched in a region.
fn launches(summary: &Summary, top: usize) -> Section {
    let groups = if summary.launches.iter().any(|group| group.region.is_some()) { &summary.launches[..] } else { &[] };
    let all: Vec<_> = groups.iter().flat_map(|group| group.kernels.iter().map(|row| (group.region, row))).collect();
    let (chosen, whole) = (largest(all.iter().map(|(_, row)| row.total), top), total(&summary.kernels));
    let kept = all.iter().zip(chosen).filter(|(_, chosen)| *chosen);
    let lines: Vec<_> =
        kept.map(|((region, row), _)| Line { path: path_of(summary, *region), ..line(row, TIMES, whole, 0) }).collect();
    Section {
        key: "kernels_by_region",
        title: "Kernels by region",
        shape: Shape::Groups,
        columns: TIMES,
        omitted: all.len() - lines.len(),
        lines,
    }
}

fn devices(report: &Report) -> Section {
    let lines = report.summary.devices.iter().map(|device| {
        let share = Value::share(device.busy, report.window.duration());
        let values = vec![Value::Count(device.operations), Value::Time(device.active), Value::Time(device.busy), share];
        Line { name: format!("{}: {}", device.index, device.name), values, ..Line::default() }
    });
    Section::flat("devices", "Devices", &[OPERATIONS, ACTIVE, BUSY, SHARE], usize::MAX, lines)
}
