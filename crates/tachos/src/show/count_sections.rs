//! The tables of the timeline, `record -e` and `--sample-on`.

use tachos_analysis::{Energy, RegionCount, Report, SensorRange};

use super::section::*;

const WHOLE_RUN: &str = "(the whole run)";

pub fn of(report: &Report, top: usize) -> [Section; 5] {
    [
        Section { key: "kernel_counts", title: "Counts by kernel", ..region_counts(&report.kernel_counts, top) },
        energy(&report.energy, top),
        region_counts(&report.counts, top),
        event_functions(report, top),
        sensors(&report.sensors, top),
    ]
}

/// `top` is of regions.
fn energy(rows: &[Energy], top: usize) -> Section {
    let line = |row: &Energy| {
        let amounts = [row.joules, row.joules.map(|joules| joules * 1e9 / row.time as f64)];
        let [joules, watts] = amounts.map(|amount| amount.map_or(Value::Missing, Value::Amount));
        Line {
            name: row.user.clone(),
            path: row.region.clone().unwrap_or(WHOLE_RUN.into()),
            values: vec![joules, watts, Value::Time(row.time), Value::Share(row.share)],
            ..Line::default()
        }
    };
    let lines: Vec<_> =
        rows.chunk_by(|one, other| one.region == other.region).take(top / 2 + 2).flatten().map(line).collect();
    let (columns, omitted) = (&[JOULES, WATTS, TOTAL, COUNTED_SHARE], rows.len() - lines.len());
    Section { key: "energy", title: "Energy by region", shape: Shape::Groups, columns, omitted, lines }
}

fn sensors(ranges: &[SensorRange], top: usize) -> Section {
    let lines = ranges.iter().map(|range| Line {
        name: range.name.clone(),
        remark: range.unit.clone(),
        values: vec![Value::Count(range.readings), Value::Amount(range.least), Value::Amount(range.most)],
        texts: vec![("unit", range.unit.clone())],
        ..Line::default()
    });
    Section::flat("sensors", "Timelines", &[READINGS, LEAST, MOST], top.saturating_mul(2), lines)
}

/// `top` is of regions.
fn region_counts(counts: &[RegionCount], top: usize) -> Section {
    let shown = counts.chunk_by(|one, other| one.region == other.region).take(top / 2 + 1).flatten();
    let line = |count: &RegionCount| {
        let amount = |value: Option<f64>| value.map_or(Value::Missing, Value::Amount);
        let mean = count.value.map(|value| if count.is_total { value / count.calls as f64 } else { value });
        Line {
            name: count.counter.clone(),
            path: count.region.clone(),
            remark: count.unit.clone(),
            values: vec![Value::Count(count.calls), amount(count.value), amount(mean), Value::Share(count.share)],
            texts: vec![("unit", count.unit.clone())],
            ..Line::default()
        }
    };
    let lines: Vec<_> = shown.map(line).collect();
    Section {
        key: "region_counts",
        title: "Counts by region",
        shape: Shape::Groups,
        columns: &[CALLS, AMOUNT, AMOUNT_A_CALL, COUNTED_SHARE],
        omitted: counts.len() - lines.len(),
        lines,
    }
}

fn event_functions(report: &Report, top: usize) -> Section {
    let profile = &report.cpu.event;
    let lines = profile.functions.iter().map(|function| {
        let both = [function.self_time, function.total];
        let values = both.map(|events| [Value::Count(events), Value::share(events, profile.time)]);
        super::cpu_sections::line(function, values.as_flattened().into())
    });
    Section::flat("event_functions", "Functions by event", &[SELF_EVENTS, SELF_SHARE, EVENTS, SHARE], top, lines)
}
