//! Where the time went. Data in, data out: nothing here prints.
//!
//! One [`Summarizer`] does the arithmetic. The builder feeds it as it writes a trace and stores the result there, so a
//! plain report reads no events. With a [`Filter`], or on another tool's file, a sorted scan feeds it instead.

#![forbid(unsafe_code)]

mod counts;
mod cpu;
pub mod diff;
mod filter;
mod findings;
pub mod golden;
mod heap;
pub mod idle;
mod names;
pub mod openmp;
pub mod papi;
mod profile;
pub mod ranks;
pub mod rules;
mod samples;
mod scan;
mod sensors;
mod summarizer;
mod summary;

use tachos_trace::cpu::Symbols;
use tachos_trace::{CounterInfo, ProcessInfo, Provenance, Records, Span, Trace};

pub use counts::{Counts, RegionCount};
pub use cpu::{Cpu, Times, Wait};
pub use filter::Filter;
pub use findings::{Finding, Problem, findings, kept_time};
pub use heap::{Heap, HeapSite};
pub use names::{Family, NameId, OTHER_NAMES, qualified};
pub use profile::{Function, HotLine, Profile};
pub use samples::{CUT, Samples, UNSAMPLED};
pub use sensors::{Energy, SensorRange};
pub use summarizer::{Entry, Place, Stack, Summarizer};
pub use summary::{Device, Launches, Region, Row, Summary};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] tachos_trace::Error),
    #[error("no {kind} matches `{pattern}`; the trace has {known}")]
    NoMatch { kind: &'static str, pattern: String, known: String },
    #[error("the time window is empty: the recording lasts {:.3?}", std::time::Duration::from_nanos(*.0))]
    EmptyWindow(u64),
}

#[derive(Debug)]
pub struct Report {
    pub provenance: Provenance,
    /// The whole recording.
    pub extent: Span,
    /// The part that the filter leaves.
    pub window: Span,
    pub processes: Vec<ProcessInfo>,
    pub threads: usize,
    pub summary: Summary,
    pub cpu: Cpu,
    pub heap: Option<Heap>,
    pub counts: Vec<RegionCount>,
    /// Each one's `region` is a kernel.
    pub kernel_counts: Vec<RegionCount>,
    /// What the samples on an event are of.
    pub sampled_event: Option<CounterInfo>,
    pub sensors: Vec<SensorRange>,
    pub energy: Vec<Energy>,
    pub idle: Vec<idle::DeviceTime>,
    /// How many the processes may use together, or 0 if that is not known.
    pub cpus: u64,
    pub job: ranks::Job,
}

pub fn report(trace: &Trace, filter: &Filter) -> Result<Report, Error> {
    report_with(trace, filter, u64::MAX)
}

/// As [`report`], but energy is by region, and time by rank, only if that takes no time.
pub fn quick_report(trace: &Trace) -> Result<Report, Error> {
    report_with(trace, &Filter::default(), 200_000)
}

fn report_with(trace: &Trace, filter: &Filter, most_calls: u64) -> Result<Report, Error> {
    let (provenance, extent, selection) = select(trace, filter)?;
    let summary: Summary = match stored(trace, filter, Summary::KIND)? {
        Some(summary) => summary,
        None => scan::summarize(trace, &selection, filter)?,
    };
    let samples = provenance.sampling.as_ref().map(|_| Samples::read(trace, &selection, filter)).transpose()?;
    let (is_sampled, method) = (samples.is_some(), trace.heap_method()?);
    let regions = summary.regions.iter().map(|region| &region.row);
    let calls = regions.chain(&summary.ranges).chain(&summary.calls).fold(0, |sum, row| row.calls.saturating_add(sum));
    let (samples, placements) = (samples.unwrap_or_default(), trace.placements()?);
    let job = ranks::Job::read(trace, &placements, (&selection, filter), &samples, calls <= most_calls)?;
    let mut cpu = Cpu::of(samples, &selection.threads);
    if !is_sampled && method.is_some() {
        cpu.symbols = trace.symbols()?;
    }
    let heap = method.map(|method| Heap::read(trace, method, &cpu.symbols, (&selection, filter))).transpose()?;
    let window = Span { start: selection.window.start.max(extent.start), end: selection.window.end.min(extent.end) };
    let idle = match stored(trace, filter, idle::KIND)? {
        Some(idle) => idle,
        None if filter.names.is_empty() => idle::scan(trace, selection.narrowed(filter).as_deref(), selection.window)?,
        None => Vec::new(),
    };
    let cpus = placements.iter().flat_map(|placement| placement.cpus.0.iter().map(|cpu| (&placement.hostname, cpu)));
    let (sensors, energy) = sensors::read(trace, (&selection, filter), window, calls <= most_calls)?;
    Ok(Report {
        idle,
        cpus: cpus.collect::<foldhash::HashSet<_>>().len() as u64,
        job,
        sensors,
        energy,
        counts: counts::read(trace, &selection, filter)?,
        kernel_counts: counts::read_kernels(trace, &selection, filter)?,
        sampled_event: trace.sampled_event()?,
        provenance,
        extent,
        window,
        processes: selection.processes,
        threads: selection.threads.iter().filter(|thread| thread.lane.is_none()).count(),
        summary,
        cpu,
        heap,
    })
}

/// A stored result is of the whole trace.
fn stored<T: serde::de::DeserializeOwned>(trace: &Trace, filter: &Filter, kind: &str) -> Result<Option<T>, Error> {
    let json = if *filter == Filter::default() { trace.stored_summary(kind)? } else { None };
    Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
}

/// `None` if the trace was not sampled.
pub fn samples(trace: &Trace, filter: &Filter) -> Result<Option<Samples>, Error> {
    let (provenance, _, selection) = select(trace, filter)?;
    provenance.sampling.map(|_| Samples::read(trace, &selection, filter)).transpose()
}

/// `None` if the heap was not profiled.
pub fn heap(trace: &Trace, filter: &Filter) -> Result<Option<(Heap, Symbols)>, Error> {
    let ((_, _, selection), Some(method)) = (select(trace, filter)?, trace.heap_method()?) else { return Ok(None) };
    let symbols = trace.symbols()?;
    Ok(Some((Heap::read(trace, method, &symbols, (&selection, filter))?, symbols)))
}

/// For export. The filter's names have no effect.
pub fn records<'a>(trace: &'a Trace, filter: &Filter) -> Result<Records<'a>, Error> {
    if *filter == Filter::default() {
        return Ok(trace.records(None, Span::ALL)?);
    }
    let (_, _, selection) = select(trace, filter)?;
    Ok(trace.records(selection.narrowed(filter).as_deref(), selection.window)?)
}

fn select(trace: &Trace, filter: &Filter) -> Result<(Provenance, Span, filter::Selection), Error> {
    trace.require_one_partition()?;
    let provenance = trace.provenance()?;
    let extent = match &provenance.recording {
        Some(recording) => Span { start: recording.start_ns, end: recording.end_ns },
        None => trace.extent()?,
    };
    Ok((provenance, extent, filter.select(trace, extent)?))
}
