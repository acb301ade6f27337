//! The tables of the heap.

use std::cmp::Reverse;

use serde_json::{Value as Json, json};
use tachos_analysis::{Heap, HeapSite, Report};
use tachos_trace::heap::Sums;

use super::section::*;

type Measure = fn(&Sums) -> u64;

const TABLES: [(&str, &str, Measure, &[Column]); 6] = [
    ("heap_bytes", "Heap, by bytes allocated", |it| it.bytes, &[BYTES, SHARE, BLOCKS, LIFETIME]),
    ("heap_peak", "Heap, live at the peak", |it| it.peak_bytes, &[PEAK_BYTES, SHARE]),
    ("heap_leaks", "Heap, never freed", |it| it.leaked_bytes, &[LEAKED_BYTES, SHARE, LEAKED_BLOCKS]),
    ("heap_counts", "Heap, by allocations", |it| it.count, &[BLOCKS, SHARE, LEAST_BYTES, MOST_BYTES]),
    ("heap_churn", "Heap, short-lived", |it| it.short_lived, &[SHORT_LIVED, SHARE, BLOCKS, LIFETIME]),
    ("heap_access", "Heap, how much it is used", |it| it.bytes * it.access.measured.min(1), &[BYTES, MEASURED, IN_USE]),
];

fn values(sums: &Sums, columns: &[Column], share: Value) -> Vec<Value> {
    let value = |column: &Column| match *column {
        BYTES => Value::Bytes(sums.bytes),
        PEAK_BYTES => Value::Bytes(sums.peak_bytes),
        LEAKED_BYTES => Value::Bytes(sums.leaked_bytes),
        LEAST_BYTES => Value::Bytes(sums.least_size),
        MOST_BYTES => Value::Bytes(sums.most_size),
        BLOCKS => Value::Count(sums.count),
        LEAKED_BLOCKS => Value::Count(sums.leaked_count),
        SHORT_LIVED => Value::Count(sums.short_lived),
        LIFETIME => Value::Time((sums.lifetime_ns / sums.count.max(1) as f64) as u64),
        MEASURED => Value::Share(sums.access.measured_share()),
        IN_USE => sums.access.used_share().map_or(Value::Missing, Value::Share),
        _ => share,
    };
    columns.iter().map(value).collect()
}

fn line(site: &HeapSite, values: Vec<Value>) -> Line {
    let HeapSite { location, module, .. } = site;
    let remark = match location.line {
        0 if location.function.starts_with(module) => String::new(),
        0 => module.clone(),
        line => format!("{}:{line}", location.file.rsplit('/').next().unwrap_or_default()),
    };
    Line {
        name: location.function.to_string(),
        remark,
        values,
        texts: vec![("module", module.clone()), ("file", location.file.to_string())],
        numbers: vec![("line", location.line.into())],
        ..Line::default()
    }
}

/// Every section, empty or not.
pub fn of(report: &Report, top: usize) -> Vec<Section> {
    let heap = report.heap.as_ref();
    let total = heap.map(|heap| heap.total).unwrap_or_default();
    let table = |(key, title, measure, columns): (_, _, Measure, _)| {
        let mut sites: Vec<_> =
            heap.iter().flat_map(|heap| &heap.sites).filter(|site| measure(&site.sums) > 0).collect();
        sites.sort_by_key(|site| Reverse(measure(&site.sums)));
        let share = |site: &HeapSite| Value::share(measure(&site.sums), measure(&total));
        let lines = sites.iter().map(|site| line(site, values(&site.sums, columns, share(site))));
        Section::flat(key, title, columns, top / 2 + 1, lines)
    };
    let regions = heap.map(|heap| &heap.regions[..]).filter(|all| all.iter().any(|(place, _)| *place != 0));
    let columns = &[BYTES, SHARE, BLOCKS, PEAK_BYTES, LEAKED_BYTES];
    let lines = regions.unwrap_or_default().iter().map(|(place, sums)| Line {
        name: path(report.cpu.symbols.regions_of(*place)),
        label: (*place == 0).then(|| super::table::NO_REGION.into()),
        values: values(sums, columns, Value::share(sums.bytes, total.bytes)),
        ..Line::default()
    });
    TABLES
        .map(table)
        .into_iter()
        .chain([Section::flat("heap_by_region", "Heap by region", columns, top, lines)])
        .collect()
}

pub fn totals(heap: &Heap) -> Json {
    let Heap { method, total, .. } = heap;
    json!({
        "mode": if method.interval == 0 { "exact" } else { "sampled" },
        "interval_bytes": method.interval,
        "allocations": total.count,
        "bytes": total.bytes,
        "peak_bytes": total.peak_bytes,
        "leaked_allocations": total.leaked_count,
        "leaked_bytes": total.leaked_bytes,
        "short_lived": total.short_lived,
        "measured_bytes": method.watches_access.then_some(heap.measured_bytes),
    })
}
