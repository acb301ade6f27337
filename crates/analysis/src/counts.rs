//! Adds up what was counted in regions, by the region's name. A call within another of the same name is part of that.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tachos_trace::{Count, CounterInfo, Summing, Trace};

use crate::filter::{Pattern, Selection};
use crate::{Error, Filter, OTHER_NAMES, qualified};

const NAME_LIMIT: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegionCount {
    pub region: String,
    pub counter: String,
    pub unit: String,
    pub calls: u64,
    /// `None` if it was counted in no call, or its formula divides by zero.
    pub value: Option<f64>,
    /// Whether the value is a total, rather than a mean or a ratio.
    pub is_total: bool,
    /// The part of the calls' time in which it was counted. Below 1, the value is an estimate.
    pub share: f64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    valued_calls: u64,
    /// What was really counted, before any scaling.
    counted: f64,
    time: f64,
    counted_time: f64,
}

#[derive(Clone, Default)]
pub struct Counts {
    counters: Vec<CounterInfo>,
    /// One for each counter.
    regions: HashMap<String, Vec<Sum>>,
}

impl Counts {
    /// What it is stored under.
    pub const KIND: &str = "region_counts";

    /// The index that it is added under.
    pub fn counter(&mut self, info: &CounterInfo) -> usize {
        self.counters.iter().position(|known| known.name == info.name).unwrap_or_else(|| {
            self.counters.push(info.clone());
            self.counters.len() - 1
        })
    }

    pub fn add(&mut self, region: &str, duration: u64, counts: impl IntoIterator<Item = (usize, Count)>) {
        let region =
            if self.regions.len() < NAME_LIMIT || self.regions.contains_key(region) { region } else { OTHER_NAMES };
        let sums = match self.regions.get_mut(region) {
            Some(sums) => sums,
            None => self.regions.entry(region.into()).or_default(),
        };
        sums.resize(self.counters.len(), Sum::default());
        for (counter, Count { value, share }) in counts {
            let (sum, time) = (&mut sums[counter], duration.max(1) as f64);
            (sum.calls, sum.time) = (sum.calls + 1, sum.time + time);
            if !value.is_nan() {
                sum.valued_calls += 1;
                (sum.counted, sum.counted_time) = (sum.counted + value * share, sum.counted_time + time * share);
            }
        }
    }

    /// The longest regions first.
    pub fn finish(&self) -> Vec<RegionCount> {
        let time = |sums: &[Sum]| sums.iter().map(|sum| sum.time).fold(0.0, f64::max);
        let mut regions: Vec<_> = self.regions.iter().collect();
        regions.sort_by(|one, other| time(other.1).total_cmp(&time(one.1)).then(one.0.cmp(other.0)));
        let mut rows = Vec::new();
        for (region, sums) in regions {
            let shown = self.counters.iter().zip(sums).enumerate();
            for (index, (info, sum)) in shown.filter(|(_, (info, sum))| !info.is_operand && sum.calls > 0) {
                let (value, share) = self.value(sums, index).unzip();
                rows.push(RegionCount {
                    region: region.clone(),
                    counter: info.name.clone(),
                    unit: info.unit.clone(),
                    calls: sum.calls,
                    value,
                    is_total: info.summing == Summing::Total,
                    share: share.unwrap_or(0.0),
                });
            }
        }
        rows
    }

    /// With its share.
    fn value(&self, sums: &[Sum], counter: usize) -> Option<(f64, f64)> {
        let sum = sums.get(counter)?;
        let share = sum.counted_time / sum.time;
        let (value, share) = match &self.counters[counter].summing {
            Summing::Total => (sum.counted / share, share),
            Summing::Mean => (sum.counted / sum.valued_calls as f64, share),
            Summing::Formula(expression) => self.evaluate(sums, counter, expression)?,
        };
        value.is_finite().then_some((value, share))
    }

    /// Operands come before their ratio, so no formula can lead back to itself.
    fn evaluate(&self, sums: &[Sum], ratio: usize, expression: &str) -> Option<(f64, f64)> {
        let (mut stack, mut least_share) = (Vec::new(), 1.0_f64);
        for word in expression.split_terminator('|') {
            let operand = self.counters[..ratio].iter().position(|info| info.name == word);
            let value = match (operand, word.parse()) {
                (Some(operand), _) => {
                    let (value, share) = self.value(sums, operand)?;
                    least_share = least_share.min(share);
                    value
                }
                (None, Ok(number)) => number,
                (None, Err(_)) => match (word, stack.pop()?, stack.pop()?) {
                    ("+", right, left) => left + right,
                    ("-", right, left) => left - right,
                    ("*", right, left) => left * right,
                    ("/", right, left) => left / right,
                    _ => return None,
                },
            };
            stack.push(value);
        }
        Some((stack.pop()?, least_share))
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self.finish()).to_string()
    }
}

/// A count cannot be cut, so a call that crosses an edge of the window is left out.
pub(crate) fn read(trace: &Trace, selection: &Selection, filter: &Filter) -> Result<Vec<RegionCount>, Error> {
    let stored = if *filter == Filter::default() { trace.stored_summary(Counts::KIND)? } else { None };
    if let Some(rows) = stored.and_then(|json| serde_json::from_str(&json).ok()) {
        return Ok(rows);
    }
    let patterns: Vec<_> = filter.names.iter().map(|text| Pattern::new(text)).collect();
    let (mut counts, mut thread, mut latest, mut is_taken) = (Counts::default(), None, None, false);
    let (mut open, mut matched_until) = (Vec::<(String, i64)>::new(), i64::MIN);
    trace.region_counts(selection.narrowed(filter).as_deref(), |region, info, count| {
        let (name, span) = (qualified(region.domain, region.name), region.span);
        if thread.replace(region.thread) != Some(region.thread) {
            (open, matched_until) = (Vec::new(), i64::MIN);
        }
        if latest.replace(region.id) != Some(region.id) {
            if patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&name)) {
                matched_until = matched_until.max(span.end);
            }
            open.retain(|(_, end)| *end > span.start);
            is_taken = span.start < matched_until
                && (selection.window.start <= span.start && span.end <= selection.window.end)
                && open.iter().all(|(outer, _)| *outer != name);
            open.extend(is_taken.then(|| (name.to_string(), span.end)));
        }
        if is_taken {
            let counter = counts.counter(info);
            counts.add(&name, span.duration(), [(counter, count)]);
        }
    })?;
    Ok(counts.finish())
}

/// The same for kernels. Only their own names are matched.
pub(crate) fn read_kernels(trace: &Trace, selection: &Selection, filter: &Filter) -> Result<Vec<RegionCount>, Error> {
    let mut counts = Counts::default();
    let indices: HashMap<_, _> =
        trace.kernel_counters()?.iter().map(|(id, info)| (*id, counts.counter(info))).collect();
    if indices.is_empty() {
        return Ok(Vec::new());
    }
    let patterns: Vec<_> = filter.names.iter().map(|text| Pattern::new(text)).collect();
    trace.kernel_counts(selection.narrowed(filter).as_deref(), |kernel, span, counter, value| {
        let is_within = selection.window.start <= span.start && span.end <= selection.window.end;
        if is_within && (patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(kernel))) {
            counts.add(
                kernel,
                span.duration(),
                indices.get(&counter).map(|index| (*index, Count { value, share: 1.0 })),
            );
        }
    })?;
    Ok(counts.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_missed_their_turn_are_estimated_from_the_others() {
        let mut counts = Counts::default();
        let info = |name: &str, summing| CounterInfo { name: name.into(), summing, ..CounterInfo::default() };
        let [work, cycles] = ["work", "cycles"].map(|name| counts.counter(&info(name, Summing::Total)));
        let ratio = counts.counter(&info("rate", Summing::Formula("work|2|*|cycles|/|".into())));
        let (whole, missed) = (|value| Count { value, share: 1.0 }, Count { value: f64::NAN, share: 0.0 });
        counts.add("step", 100, [(work, whole(50.0)), (cycles, whole(100.0)), (ratio, whole(1.0))]);
        counts.add("step", 200, [(work, Count { value: 100.0, share: 0.5 }), (cycles, whole(200.0)), (ratio, missed)]);
        counts.add("step", 100, [(work, missed), (cycles, whole(100.0)), (ratio, missed)]);
        counts.add("blink", 1, [(work, missed), (cycles, whole(1.0)), (ratio, missed)]);
        let rows: Vec<_> = counts.finish().iter().map(|row| (row.value, row.share)).collect();
        assert_eq!(rows[..3], [(Some(200.0), 0.5), (Some(400.0), 1.0), (Some(1.0), 0.5)]);
        assert_eq!(rows[3..], [(None, 0.0), (Some(1.0), 1.0), (None, 0.0)]);
    }
}
