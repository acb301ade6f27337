//! The tables of `record -e` and `--sample-on`.

use tachos_analysis::{RegionCount, Report};

use super::section::*;

pub fn of(report: &Report, top: usize) -> [Section; 2] {
    [region_counts(&report.counts, top), event_functions(report, top)]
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
