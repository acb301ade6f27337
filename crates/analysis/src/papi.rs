//! Sums the regions of PAPI's high-level API over threads and ranks, and derives the metrics that PAPI's script does.

use std::collections::{HashMap, HashSet};

use crate::filter::Pattern;

pub const REAL_TIME: &str = "real_time_nsec";
pub const CPU_TIME: &str = "perf::TASK-CLOCK";

/// Millions a second of one thread's real time.
const RATES: [(&str, &str); 6] = [
    ("PAPI_FP_INS", "MFLIPS/s"),
    ("PAPI_VEC_SP", "Single precision vector/SIMD instructions rate in M/s"),
    ("PAPI_VEC_DP", "Double precision vector/SIMD instructions rate in M/s"),
    ("PAPI_FP_OPS", "MFLOPS/s"),
    ("PAPI_SP_OPS", "Single precision MFLOPS/s"),
    ("PAPI_DP_OPS", "Double precision MFLOPS/s"),
];

/// One record of a file.
pub struct Entry<'a> {
    pub name: &'a str,
    pub calls: u64,
    pub values: &'a [(&'a str, i64)],
}

#[derive(Default)]
pub struct Sums {
    /// The events whose values are levels, which have no total.
    pub instants: HashSet<String>,
    pub ranks: u64,
    pub threads: u64,
    regions: Vec<Gathered>,
    indices: HashMap<String, usize>,
}

#[derive(Default)]
struct Gathered {
    region: Region,
    /// The latest rank and thread that had it.
    seen: (u64, u64),
    /// All are kept, for the median.
    values: Vec<(String, Vec<i64>)>,
}

#[derive(Default)]
pub struct Region {
    pub name: String,
    pub calls: u64,
    pub ranks: u64,
    /// Of all ranks.
    pub threads: u64,
    pub events: Vec<Spread>,
}

pub struct Spread {
    pub name: String,
    pub total: Option<i64>,
    pub least: i64,
    pub median: f64,
    pub most: i64,
    /// How many of the region's records lack it.
    pub missing: usize,
}

impl Sums {
    pub fn next_rank(&mut self) {
        self.ranks += 1;
    }

    pub fn next_thread(&mut self) {
        self.threads += 1;
    }

    pub fn add(&mut self, entry: &Entry<'_>) {
        let index = self.indices.get(entry.name).copied().unwrap_or_else(|| {
            self.regions.push(Gathered {
                region: Region { name: entry.name.into(), ..Region::default() },
                ..Gathered::default()
            });
            *self.indices.entry(entry.name.into()).or_insert(self.regions.len() - 1)
        });
        let Gathered { region, seen, values } = &mut self.regions[index];
        region.calls = region.calls.saturating_add(entry.calls);
        region.ranks += u64::from(seen.0 != self.ranks);
        region.threads += u64::from(seen.1 != self.threads);
        *seen = (self.ranks, self.threads);
        for (usual, (name, value)) in entry.values.iter().enumerate() {
            let is_usual = values.get(usual).is_some_and(|known| known.0 == *name);
            match if is_usual { Some(usual) } else { values.iter().position(|known| known.0 == *name) } {
                Some(position) => values[position].1.push(*value),
                None => values.push(((*name).into(), vec![*value])),
            }
        }
    }

    /// Those that match one of `names`, or all if there are none, the longest first.
    pub fn regions(self, names: &[String]) -> Vec<Region> {
        let patterns: Vec<_> = names.iter().map(|name| Pattern::new(name)).collect();
        let finish = |Gathered { region, values, .. }| {
            let records = values.iter().map(|(_, all): &(_, Vec<i64>)| all.len()).max().unwrap_or(0);
            let spread = |(name, mut all): (String, Vec<i64>)| {
                all.sort_unstable();
                Spread {
                    total: (!self.instants.contains(&name)).then(|| all.iter().copied().fold(0, i64::saturating_add)),
                    name,
                    least: all[0],
                    median: f64::midpoint(all[(all.len() - 1) / 2] as f64, all[all.len() / 2] as f64),
                    most: all[all.len() - 1],
                    missing: records - all.len(),
                }
            };
            Region { events: values.into_iter().map(spread).collect(), ..region }
        };
        let is_wanted =
            |it: &Gathered| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(&it.region.name));
        let mut regions: Vec<_> = self.regions.into_iter().filter(is_wanted).map(finish).collect();
        regions.sort_by_key(|region| std::cmp::Reverse(region.total(REAL_TIME)));
        regions
    }
}

impl Region {
    pub fn event(&self, name: &str) -> Option<&Spread> {
        self.events.iter().find(|event| event.name.eq_ignore_ascii_case(name))
    }

    pub fn total(&self, name: &str) -> Option<i64> {
        self.event(name)?.total
    }

    /// Under the names that `papi_hl_output_writer.py` gives them. Its real time is that of the longest record.
    pub fn metrics(&self) -> Vec<(&'static str, f64)> {
        let whole = |name| self.event(name).filter(|event| event.missing == 0)?.total.map(|total| total as f64);
        let ratio = |above, below, scale: f64| Some(whole(above)? * scale / whole(below).filter(|below| *below > 0.0)?);
        let fixed = [
            ("Real time in s", self.event(REAL_TIME).map(|time| time.most as f64 / 1e9)),
            ("CPU time in s", whole(CPU_TIME).map(|time| time / 1e9)),
            ("IPC", ratio("PAPI_TOT_INS", "PAPI_TOT_CYC", 1.0)),
        ];
        let all = fixed.into_iter().chain(RATES.map(|(event, name)| (name, ratio(event, REAL_TIME, 1e3))));
        all.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
