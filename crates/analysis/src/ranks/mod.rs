//! A job's ranks, side by side: where they ran, who waited for whom, and who talked to whom.

mod clocks;
mod spreads;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tachos_trace::cpu::{SampleTotal, Symbols};
use tachos_trace::ranks::{Clock, Numbers, Placement, Traffic};
use tachos_trace::{ThreadKey, Trace};

pub use self::clocks::{Aligner, Witness};
pub use self::spreads::{Part, Spread, Spreads};
use crate::filter::Selection;
use crate::idle::{self, DeviceTime};
use crate::summary::Device;
use crate::{Error, Filter, Samples, Summarizer, Summary, scan};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankTime {
    pub number: u32,
    pub hostname: String,
    pub cpus: Numbers,
    /// In calls and kernels that wait for other ranks.
    pub communication: u64,
}

/// The rank that waited least, and so was waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Straggler {
    pub rank: u32,
    /// How much longer the median other rank waited.
    pub waited: u64,
    /// Where it spent much of that beyond the others, with the time.
    pub doings: Vec<(Part, String, u64)>,
}

#[derive(Debug, Default)]
pub struct Job {
    pub ranks: Vec<RankTime>,
    pub spreads: Spreads,
    pub straggler: Option<Straggler>,
    /// Of whole runs.
    pub traffic: Vec<Traffic>,
    pub clocks: Vec<Clock>,
}

/// Whether a call of MPI or Gloo waits for other ranks' work. Starting up takes its own time, and so does a rank's own
/// reading and writing.
pub fn is_communication(call: &str) -> bool {
    let is_own_io = |call: &str| {
        ["File_read", "File_write", "File_i"].iter().any(|start| call.starts_with(start))
            && !call.ends_with("_all")
            && !call.ends_with("_ordered")
    };
    call.starts_with("gloo::")
        || call.strip_prefix("MPI_").is_some_and(|rest| !rest.starts_with("Init") && !is_own_io(rest))
}

impl Job {
    /// Spreads that are not stored take a scan, if it `may_scan`.
    pub(crate) fn read(
        trace: &Trace,
        placements: &[Placement],
        (selection, filter): (&Selection, &Filter),
        samples: &Samples,
        may_scan: bool,
    ) -> Result<Self, Error> {
        let chosen: HashSet<_> = selection.threads.iter().map(|thread| thread.key).collect();
        let (mut ranks, mut rank_of) = (BTreeMap::<u32, RankTime>::new(), HashMap::default());
        let is_chosen = |placement: &&Placement| {
            selection.narrowed(filter).is_none() || placement.threads.iter().any(|thread| chosen.contains(thread))
        };
        for Placement { hostname, threads, cpus, communication, rank } in placements.iter().filter(is_chosen) {
            let Some(number) = rank.as_ref().map(|rank| rank.number) else { continue };
            let own = ranks.entry(number).or_insert_with(|| RankTime {
                number,
                hostname: hostname.clone(),
                ..RankTime::default()
            });
            // A wrapper script may be bound more widely than the program that it starts.
            if *communication > own.communication {
                (own.cpus, own.communication) = (cpus.clone(), *communication);
            } else if own.communication == 0 {
                own.cpus.0.extend(&cpus.0);
            }
            rank_of.extend(threads.iter().map(|thread| (*thread, number)));
        }
        let is_whole = *filter == Filter::default();
        let mut traffic =
            if filter.cuts_processes() || !filter.names.is_empty() { Vec::new() } else { trace.traffic()? };
        traffic.retain(|row| is_whole || row.rank.is_some_and(|rank| ranks.contains_key(&rank)));
        let mut spreads = match crate::stored(trace, filter, Spreads::KIND)? {
            Some(spreads) => spreads,
            None if ranks.len() > 1 && may_scan => scan::by_rank(trace, selection, filter, &rank_of)?,
            None => Spreads::default(),
        };
        for (part, totals) in [(Part::Function, &samples.native), (Part::Python, &samples.python)] {
            add_functions(&mut spreads, part, totals, &samples.symbols, &rank_of);
        }
        for rank in ranks.values_mut() {
            rank.communication =
                rank.communication.max(spreads.device_communication.get(&rank.number).copied().unwrap_or(0));
        }
        let ranks: Vec<_> = ranks.into_values().collect();
        Ok(Self {
            straggler: straggler(&ranks, &spreads).filter(|_| is_whole),
            ranks,
            spreads,
            traffic,
            clocks: trace.clocks()?,
        })
    }

    /// For each node on which some have the same CPUs: its name, those ranks, and all their CPUs.
    pub fn sharing(&self) -> Vec<(&str, Numbers, Numbers)> {
        let mut users = BTreeMap::<(&str, u32), Vec<&RankTime>>::new();
        for rank in &self.ranks {
            rank.cpus.0.iter().for_each(|cpu| users.entry((&rank.hostname, *cpu)).or_default().push(rank));
        }
        let mut nodes = BTreeMap::<&str, (Numbers, Numbers)>::new();
        for ((hostname, cpu), ranks) in users.into_iter().filter(|(_, ranks)| ranks.len() > 1) {
            let (sharers, cpus) = nodes.entry(hostname).or_default();
            sharers.0.extend(ranks.iter().map(|rank| rank.number));
            cpus.0.insert(cpu);
        }
        nodes.into_iter().map(|(hostname, (ranks, cpus))| (hostname, ranks, cpus)).collect()
    }
}

fn add_functions(
    spreads: &mut Spreads,
    part: Part,
    totals: &[SampleTotal],
    symbols: &Symbols,
    rank_of: &HashMap<ThreadKey, u32>,
) {
    let mut by_rank = BTreeMap::<u32, Vec<(&str, u64)>>::new();
    for total in totals.iter().filter(|total| !symbols.call_of(total.context).is_some_and(is_communication)) {
        let location = symbols.frames_of(total.stack).next().and_then(|(_, frame)| frame.locations.first());
        if let Some((rank, location)) = rank_of.get(&total.thread).zip(location) {
            by_rank.entry(*rank).or_default().push((&location.function, total.weight));
        }
    }
    by_rank.into_iter().for_each(|(rank, times)| spreads.add_part(rank, part, times));
}

fn straggler(ranks: &[RankTime], spreads: &Spreads) -> Option<Straggler> {
    let mut waiting: Vec<_> = ranks.iter().filter(|rank| rank.communication > 0).collect();
    waiting.sort_by_key(|rank| rank.communication);
    let (least, others) = waiting.split_first()?;
    let waited = others.get(others.len().checked_sub(1)? / 2)?.communication - least.communication;
    let doing = |rank: u32, part| {
        let own = spreads.of(part).filter(|(name, spread)| spread.slowest == rank && !is_communication(name));
        let (name, excess) =
            own.map(|(name, spread)| (name, spread.excess(ranks.len() as u64))).max_by_key(|(_, excess)| *excess)?;
        (excess >= waited / 3).then(|| (part, name.to_owned(), excess))
    };
    let described = |rank: u32| {
        let parts = [Part::OwnRegion, Part::Kernel, Part::Call, Part::Python, Part::Function];
        Straggler { rank, waited, doings: parts.into_iter().filter_map(|part| doing(rank, part)).collect() }
    };
    // Of ranks that are about equally slow, the spreads tell only of one.
    let tied = waiting.iter().take_while(|rank| rank.communication - least.communication <= waited / 10);
    tied.map(|rank| described(rank.number)).find(|it| !it.doings.is_empty()).or_else(|| Some(described(least.number)))
}

/// Adds up ranks' own traces, so that the job's needs no scan.
pub struct Combiner {
    summarizer: Summarizer,
    has_merged_names: bool,
    devices: Vec<Device>,
    spreads: Spreads,
    idle: Vec<DeviceTime>,
}

impl Default for Combiner {
    fn default() -> Self {
        Self {
            summarizer: Summarizer::new(&[]),
            has_merged_names: false,
            devices: Vec::new(),
            spreads: Spreads::default(),
            idle: Vec::new(),
        }
    }
}

impl Combiner {
    /// Nothing is added if it fails.
    pub fn add(&mut self, trace: &Trace, rank: u32, clock: &Clock) -> Result<(), Error> {
        let filter = Filter::default();
        let summary = match crate::stored::<Summary>(trace, &filter, Summary::KIND)? {
            Some(summary) => summary,
            None => scan::summarize(trace, &crate::select(trace, &filter)?.2, &filter)?,
        };
        let idle =
            if summary.kernels.is_empty() { Vec::new() } else { idle::scan(trace, None, tachos_trace::Span::ALL)? };
        for mut device in idle {
            device.shift.iter_mut().for_each(|shift| shift.at = clock.time(shift.at));
            device.rank = Some(rank);
            self.idle.push(device);
        }
        self.summarizer.absorb(&summary);
        self.spreads.add(rank, &summary);
        self.has_merged_names |= summary.has_merged_names;
        self.devices.extend(
            summary
                .devices
                .into_iter()
                .map(|device| Device { name: format!("{}, rank {rank}", device.name), ..device }),
        );
        Ok(())
    }

    /// Each with what it is stored under.
    pub fn finish(self) -> [(&'static str, String); 3] {
        let summary = self.summarizer.finish(&[]);
        let summary = Summary {
            devices: self.devices,
            has_merged_names: self.has_merged_names || summary.has_merged_names,
            ..summary
        };
        [
            (Summary::KIND, summary.to_json()),
            (Spreads::KIND, serde_json::json!(self.spreads).to_string()),
            (idle::KIND, idle::to_json(&self.idle)),
        ]
    }
}
