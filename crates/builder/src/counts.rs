//! The counts of regions, and what all counters are.

use std::rc::Rc;

use foldhash::HashMap;
use tachos_analysis::Counts;
use tachos_journal::{Counter, CounterKind};
use tachos_trace::{Count, CounterId, CounterInfo, EventId, ProcessId, Result, Summing, Traits, Writer};

use crate::thread::Named;

/// The most that one call may have.
pub const COUNT_LIMIT: usize = 1024;

/// Counters' names, with their values in one kernel.
pub type KernelCounts = Vec<(Rc<str>, f64)>;

#[derive(Clone, Default)]
pub struct Counters {
    /// Each with its index in the sums.
    known: HashMap<Rc<str>, (usize, CounterInfo)>,
    pub sums: Counts,
    pub has_counts: bool,
    /// Whether the recorder asked for counts in regions.
    pub is_asked: bool,
    rows: Vec<(CounterId, Count)>,
}

/// A process's rows, by the counter's index.
#[derive(Clone, Default)]
pub struct Rows(HashMap<usize, CounterId>);

pub fn info(Counter { name, source, unit, description, kind, is_operand }: Counter) -> CounterInfo {
    let summing = match kind {
        CounterKind::Count => Summing::Total,
        CounterKind::Level => Summing::Mean,
        CounterKind::Ratio(expression) => Summing::Formula(expression),
    };
    CounterInfo { name, source, unit, description, summing, is_operand }
}

impl Counters {
    pub fn describe(&mut self, info: CounterInfo) {
        self.known.insert(info.name.as_str().into(), (self.sums.counter(&info), info));
    }

    pub fn describe_if_new(&mut self, name: &str, summing: Summing) {
        if !self.known.contains_key(name) && self.known.len() < COUNT_LIMIT {
            self.describe(CounterInfo { name: name.into(), summing, ..CounterInfo::default() });
        }
    }

    pub fn describe_of_gpu(&mut self, info: CounterInfo) {
        if self.known.len() < COUNT_LIMIT {
            self.describe(info);
        }
    }

    pub fn info(&mut self, name: &str) -> Option<&CounterInfo> {
        self.describe_if_new(name, Summing::Total);
        self.known.get(name).map(|(_, info)| info)
    }

    /// The event row of one call. It is added to the sums under the name and duration in `summed`.
    pub fn write(
        &mut self,
        writer: &mut Writer,
        (process, rows): (ProcessId, &mut Rows),
        named: Named,
        summed: Option<(&str, u64)>,
        counts: &[(Rc<str>, Count)],
    ) -> Result<EventId> {
        self.rows.clear();
        for (name, count) in counts {
            self.describe_if_new(name, Summing::Total);
            let Some((index, info)) = self.known.get(name) else { continue };
            let row = match rows.0.get(index) {
                Some(row) => *row,
                None => *rows.0.entry(*index).or_insert(writer.host_counter(process, info, false)?),
            };
            self.rows.push((row, *count));
        }
        if let Some((region, duration)) = summed {
            let indexed = counts.iter().filter_map(|(name, count)| Some((self.known.get(name)?.0, *count)));
            self.sums.add(region, duration, indexed);
        }
        self.has_counts = true;
        writer.counted_event(
            [named.category, named.string],
            Traits { domain: named.domain, ..Traits::default() },
            &self.rows,
        )
    }
}
