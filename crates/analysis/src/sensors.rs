//! The range of each timeline, and the energy that was used while each region was open.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_trace::{Series, Span, Trace};

use crate::filter::{Pattern, Selection};
use crate::{Error, Filter, OTHER_NAMES, qualified};

const NAME_LIMIT: usize = 10_000;

/// Over all processes and nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct SensorRange {
    /// With the GPU's number, if it is of one.
    pub name: String,
    pub unit: String,
    pub readings: u64,
    pub least: f64,
    pub most: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Energy {
    /// `None` is the whole run.
    pub region: Option<String>,
    /// What used it, such as `CPUs` or `GPU 1`.
    pub user: String,
    /// While a call of the region was open, summed over nodes.
    pub time: u64,
    /// `None` if no reading covers any of that time.
    pub joules: Option<f64>,
    /// The part of the time that readings cover. The rest is taken to be like it.
    pub share: f64,
}

/// Joules so far at each reading's time. Between two, the power is taken to be steady.
#[derive(Default)]
struct Curve(Vec<(i64, f64)>);

impl Curve {
    fn integral(mut self) -> Self {
        let (mut joules, mut last) = (0.0, None);
        for (at, value) in &mut self.0 {
            if let Some((then, watts)) = last.replace((*at, *value)) {
                joules += watts.midpoint(*value) * Span { start: then, end: *at }.duration() as f64 / 1e9;
            }
            *value = joules;
        }
        self
    }

    fn span(&self) -> Span {
        Span { start: self.0.first().map_or(0, |first| first.0), end: self.0.last().map_or(0, |last| last.0) }
    }

    /// `at` is within the span, which is not empty.
    fn at(&self, at: i64) -> f64 {
        let next = self.0.partition_point(|point| point.0 < at).max(1);
        let ((start, before), (end, after)) = (self.0[next - 1], self.0[next]);
        before + (after - before) * at.abs_diff(start) as f64 / end.abs_diff(start).max(1) as f64
    }

    fn add_to(&self, sum: &mut Sum, span: Span) {
        let (start, end) = (span.start.max(self.span().start), span.end.min(self.span().end));
        sum.time = sum.time.saturating_add(span.duration());
        if start < end {
            (sum.covered, sum.joules) =
                (sum.covered.saturating_add(end.abs_diff(start)), sum.joules + self.at(end) - self.at(start));
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    time: u64,
    covered: u64,
    joules: f64,
}

/// By node, and then by what uses the energy.
type Meters = BTreeMap<i64, BTreeMap<String, Curve>>;

/// Whose energy a series tells, and whether it is in watts.
fn user(series: &Series) -> Option<(String, bool)> {
    Some(match (&*series.name, series.gpu) {
        ("cpu_energy", _) => ("CPUs".into(), false),
        ("memory_energy", _) => ("Memory".into(), false),
        ("platform_energy", _) => ("Platform".into(), false),
        (name @ ("device_energy" | "device_power"), Some(gpu)) => (format!("GPU {gpu}"), name == "device_power"),
        _ => return None,
    })
}

/// `by_region` reads every region, and so takes time.
pub(crate) fn read(
    trace: &Trace,
    (selection, filter): (&Selection, &Filter),
    whole: Span,
    by_region: bool,
) -> Result<(Vec<SensorRange>, Vec<Energy>), Error> {
    let mut series = trace.series()?;
    let is_chosen = |pid| selection.processes.iter().any(|process| process.pid == pid);
    series.retain(|one| !one.name.starts_with("process_") || filter.processes.is_empty() || is_chosen(one.pid));
    let mut extremes = vec![(0, f64::MAX, f64::MIN); series.len()];
    let mut curves: Vec<_> = series.iter().map(|one| user(one).map(|user| (user, Curve::default()))).collect();
    trace.readings(&series, |index, at, value| {
        curves[index].iter_mut().for_each(|(_, curve)| curve.0.push((at, value)));
        if (selection.window.start..selection.window.end).contains(&at) {
            let (readings, least, most) = extremes[index];
            extremes[index] = (readings + 1, least.min(value), most.max(value));
        }
    })?;

    let mut ranges = BTreeMap::new();
    for (one, (readings, least, most)) in series.iter().zip(extremes).filter(|(_, extremes)| extremes.0 > 0) {
        let name = one.gpu.map_or(one.name.clone(), |gpu| format!("{} [GPU {gpu}]", one.name));
        let empty = SensorRange { name, unit: one.unit.clone(), readings: 0, least, most };
        let range = ranges.entry((one.gpu, &one.name)).or_insert(empty);
        (range.readings, range.least, range.most) =
            (range.readings + readings, range.least.min(least), range.most.max(most));
    }

    // Ranks on one node each read the same meters. A counter is better than watts, and then a longer series.
    let mut candidates: Vec<_> =
        series.iter().zip(curves).filter_map(|(one, curve)| Some((one.node, curve?))).collect();
    candidates.retain(|(_, (_, curve))| curve.span().duration() > 0);
    candidates.sort_by_key(|(_, ((_, is_power), curve))| (!is_power, curve.span().duration()));
    let mut meters = Meters::new();
    for (node, ((user, is_power), curve)) in candidates {
        meters.entry(node).or_default().insert(user, if is_power { curve.integral() } else { curve });
    }
    let mut tally = Tally { meters: &meters, regions: HashMap::default() };
    meters.keys().for_each(|node| tally.add("", *node, whole));
    let mut energy = tally.rows(false);
    if by_region && !meters.is_empty() {
        tally.regions.clear();
        tally.add_regions(trace, selection, filter)?;
        energy.extend(tally.rows(true));
    }
    Ok((ranges.into_values().collect(), energy))
}

struct Tally<'a> {
    meters: &'a Meters,
    /// For each node: the time up to which the region is counted, and a sum for each meter.
    regions: HashMap<String, BTreeMap<i64, (i64, Vec<Sum>)>>,
}

impl Tally<'_> {
    fn add_regions(&mut self, trace: &Trace, selection: &Selection, filter: &Filter) -> Result<(), Error> {
        let patterns: Vec<_> = filter.names.iter().map(|text| Pattern::new(text)).collect();
        let (mut matched_until, window) = (HashMap::default(), selection.window);
        Ok(trace.marked(selection.narrowed(filter).as_deref(), |region| {
            let (name, until) =
                (qualified(region.domain, region.name), matched_until.entry(region.thread).or_insert(i64::MIN));
            if patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&name)) {
                *until = region.span.end.max(*until);
            }
            let span = Span { start: region.span.start.max(window.start), end: region.span.end.min(window.end) };
            if region.span.start < *until && span.start < span.end {
                self.add(&name, region.node, span);
            }
        })?)
    }

    /// Spans come in the order of their start, so time that calls share is counted once.
    fn add(&mut self, name: &str, node: i64, span: Span) {
        let Some(meters) = self.meters.get(&node) else { return };
        let name = if self.regions.len() < NAME_LIMIT || self.regions.contains_key(name) { name } else { OTHER_NAMES };
        let nodes = match self.regions.get_mut(name) {
            Some(nodes) => nodes,
            None => self.regions.entry(name.into()).or_default(),
        };
        let (until, sums) = nodes.entry(node).or_insert_with(|| (i64::MIN, vec![Sum::default(); meters.len()]));
        if span.end > *until {
            let span = Span { start: span.start.max(std::mem::replace(until, span.end)), end: span.end };
            meters.values().zip(sums).for_each(|(curve, sum)| curve.add_to(sum, span));
        }
    }

    /// The regions with the most energy first.
    fn rows(&self, are_regions: bool) -> Vec<Energy> {
        let of_region = |(name, nodes): (&String, &BTreeMap<i64, (i64, Vec<Sum>)>)| {
            let mut users = BTreeMap::<&String, Sum>::new();
            for (user, sum) in nodes.iter().flat_map(|(node, (_, sums))| self.meters[node].keys().zip(sums)) {
                let all = users.entry(user).or_default();
                (all.time, all.covered) = (all.time.saturating_add(sum.time), all.covered.saturating_add(sum.covered));
                all.joules += sum.joules;
            }
            let row = |(user, Sum { time, covered, joules }): (&String, Sum)| {
                let (region, share) = (are_regions.then(|| name.clone()), covered as f64 / time.max(1) as f64);
                Energy { region, user: user.clone(), time, joules: (covered > 0).then(|| joules / share), share }
            };
            users.into_iter().map(row).collect::<Vec<_>>()
        };
        let mut regions: Vec<_> = self.regions.iter().map(of_region).collect();
        let total = |rows: &[Energy]| rows.iter().filter_map(|row| row.joules).sum::<f64>();
        regions.sort_by(|one, other| total(other).total_cmp(&total(one)).then(one[0].region.cmp(&other[0].region)));
        regions.concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    #[test]
    fn overlapping_calls_count_once_and_time_without_readings_is_estimated() {
        // 10 W in the second second, and 30 W in the third.
        let curve = Curve(vec![(SECOND, 100.0), (2 * SECOND, 110.0), (3 * SECOND, 140.0)]);
        let meters = Meters::from([(1, [("CPUs".into(), curve)].into())]);
        let mut tally = Tally { meters: &meters, regions: HashMap::default() };
        for (name, start, end) in
            [("early", 0, 5), ("edge", 5, 15), ("step", 15, 22), ("step", 16, 18), ("step", 20, 25)]
        {
            tally.add(name, 1, Span { start: start * SECOND / 10, end: end * SECOND / 10 });
        }
        let rows: Vec<_> = tally.rows(true).iter().map(|row| (row.joules, row.share)).collect();
        assert_eq!(rows, [(Some(20.0), 1.0), (Some(10.0), 0.5), (None, 0.0)]);
    }

    #[test]
    fn watts_become_joules() {
        let curve = Curve(vec![(0, 100.0), (2 * SECOND, 200.0), (3 * SECOND, 200.0)]).integral();
        assert_eq!([2 * SECOND, 3 * SECOND].map(|at| curve.at(at)), [300.0, 500.0]);
    }
}
