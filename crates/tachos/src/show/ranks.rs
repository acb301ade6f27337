//! The tables of a job's ranks, and what to know of their CPUs and clocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tachos_analysis::Report;
use tachos_analysis::ranks::{Job, Part, RankTime, Spread};

use super::section::*;
use super::trust::Tone;
use super::units;

const LISTED_NODES: usize = 4;

pub fn sections(report: &Report, top: usize) -> [Section; 4] {
    let (job, run) = (&report.job, report.window.duration());
    let rank = |rank: &RankTime| Line {
        name: format!("rank {}", rank.number),
        remark: format!("{}, CPUs {}", rank.hostname, rank.cpus),
        values: vec![Value::Time(rank.communication), Value::share(rank.communication, run)],
        texts: vec![("hostname", rank.hostname.clone()), ("cpus", rank.cpus.to_string())],
        numbers: vec![("rank", rank.number.into())],
        ..Line::default()
    };
    let kinds = [(Part::Region, "region"), (Part::Kernel, "kernel"), (Part::Call, "call")]
        .into_iter()
        .filter(|_| job.ranks.len() > 1);
    let mut spreads: Vec<_> =
        kinds.flat_map(|(part, kind)| job.spreads.of(part).map(move |(name, spread)| (kind, name, spread))).collect();
    spreads.sort_by_key(|(.., spread)| Reverse(spread.most));
    let spread = |(kind, name, spread): (&str, &str, &Spread)| Line {
        name: name.into(),
        remark: kind.into(),
        values: vec![
            Value::Count(spread.ranks),
            Value::Time(spread.least),
            Value::Time(spread.total / spread.ranks.max(1)),
            Value::Time(spread.most),
            Value::Rank(spread.slowest),
        ],
        texts: vec![("kind", kind.into())],
        ..Line::default()
    };
    let pair = |((from, to), sums): ((u32, u32), _)| Line {
        numbers: vec![("rank", from.into()), ("peer", to.into())],
        ..moved(format!("rank {from} → rank {to}"), sums)
    };
    let pairs = sums(job, |row| row.rank.zip(row.peer));
    let calls = sums(job, |row| Some(row.call.clone()).filter(|_| row.bytes > 0));
    [
        Section::flat("ranks", "Ranks", &[COMMUNICATION, SHARE], top, job.ranks.iter().map(rank)),
        Section::flat(
            "rank_spreads",
            "Across ranks",
            &[RANKS, MIN, MEAN, MAX, SLOWEST],
            top,
            spreads.into_iter().map(spread),
        ),
        Section::flat("messages", "Who talks to whom", &[MESSAGES, BYTES], top, pairs.into_iter().map(pair)),
        Section::flat(
            "mpi_bytes",
            "Moved by MPI",
            &[CALLS, BYTES],
            top,
            calls.into_iter().map(|(call, sums)| moved(call, sums)),
        ),
    ]
}

fn moved(name: String, [calls, bytes]: [u64; 2]) -> Line {
    Line { name, values: vec![Value::Count(calls), Value::Bytes(bytes)], ..Line::default() }
}

/// Calls and bytes, the most bytes first.
fn sums<Key: Ord>(job: &Job, key: impl Fn(&tachos_trace::ranks::Traffic) -> Option<Key>) -> Vec<(Key, [u64; 2])> {
    let mut sums = BTreeMap::<Key, [u64; 2]>::new();
    for (key, row) in job.traffic.iter().filter_map(|row| Some((key(row)?, row))) {
        let [calls, bytes] = sums.entry(key).or_default();
        (*calls, *bytes) = (calls.saturating_add(row.calls), bytes.saturating_add(row.bytes));
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, [_, bytes])| Reverse(*bytes));
    sums
}

/// Each has its tone, its kind, its text and its fix.
pub fn remarks(job: &Job) -> Vec<(Tone, &'static str, String, &'static str)> {
    let (sharing, mut remarks) = (job.sharing(), Vec::new());
    if !sharing.is_empty() {
        let node = |(hostname, ranks, cpus): &(&str, _, _)| format!("ranks {ranks} share CPUs {cpus} on {hostname}");
        let more = if sharing.len() > LISTED_NODES {
            format!("; and so on {} more nodes", sharing.len() - LISTED_NODES)
        } else {
            String::new()
        };
        let text =
            format!("Binding: {}{more}.", Vec::from_iter(sharing.iter().take(LISTED_NODES).map(node)).join("; "));
        remarks.push((
            Tone::Warning,
            "shared_cpus",
            text,
            "give each rank CPUs of its own, as with --bind-to core or --cpu-bind=cores",
        ));
    }
    let by = |method: &str| Vec::from_iter(job.clocks.iter().filter(|clock| clock.method == method));
    let (fitted, by_wall) = (by("collectives"), by("wall clock"));
    let ranks = |count: usize| units::counted(count as u64, "rank is", "ranks are");
    if let Some(error) = fitted.iter().filter_map(|clock| clock.error_ns).max() {
        let drift = fitted.iter().map(|clock| clock.drift.abs() * 1e6).fold(0.0, f64::max);
        let text = format!(
            "Clocks: {} aligned by collectives and messages, to within {}, with a drift of up to {drift:.1} ppm.",
            ranks(fitted.len()),
            units::time(error.cast_unsigned())
        );
        remarks.push((Tone::Plain, "clocks", text, ""));
    }
    if let count @ 1.. = by("ring").len() {
        let text =
            format!("Clocks: {} aligned by a ring of messages, as if the quickest of them took no time.", ranks(count));
        remarks.push((Tone::Plain, "clocks", text, ""));
    }
    if !by_wall.is_empty() {
        let text = format!(
            "Clocks: {} aligned by the wall clock, so the error is that of the nodes' time service: about 1ms with NTP, and not known here.",
            ranks(by_wall.len())
        );
        remarks.push((Tone::Plain, "clocks", text, ""));
    } else if fitted.is_empty() && job.clocks.len() > 1 {
        remarks.push((Tone::Plain, "clocks", "Clocks: all ranks have the same, so there is no error.".into(), ""));
    }
    remarks
}
