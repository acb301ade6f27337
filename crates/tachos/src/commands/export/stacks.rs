use std::path::Path;

use anyhow::{Result, bail};
use tachos_analysis::Filter;
use tachos_formats::{Stacks, folded, pprof};
use tachos_trace::{Provenance, Span, Trace};

use super::Destination;
use crate::arguments::{ExportFormat, HeapMeasure, StackKind};
use crate::show;

pub struct Choice {
    pub format: ExportFormat,
    pub stacks: StackKind,
    pub unsampled: bool,
    pub measure: Option<HeapMeasure>,
    pub memprof_version: u64,
}

/// The recording's, in Unix time.
pub fn unix_span(provenance: &Provenance) -> Span {
    provenance.recording.as_ref().map_or(Span::default(), |recording| Span {
        start: recording.start_unix_ns,
        end: recording.start_unix_ns.saturating_add(recording.end_ns.saturating_sub(recording.start_ns)),
    })
}

pub fn write(trace: &Trace, file: &Path, filter: &Filter, choice: &Choice, destination: &Destination) -> Result<()> {
    let provenance = trace.provenance()?;
    let (Some(sampling), Some(samples)) = (&provenance.sampling, tachos_analysis::samples(trace, filter)?) else {
        bail!("{} has no stack samples: it was recorded by another tool, or with --sample-rate 0", file.display());
    };
    let is_python = choice.stacks == StackKind::Python;
    let event = trace.sampled_event()?.filter(|_| choice.stacks == StackKind::Event);
    if choice.stacks == StackKind::Event && event.is_none() {
        bail!("{} has no samples on an event: record it with --sample-on", file.display());
    }
    let (kind, chosen, period) = match choice.stacks {
        StackKind::Native | StackKind::Heap => ("native", &samples.native, sampling.period_ns),
        StackKind::Python => ("Python", &samples.python, sampling.python_period_ns),
        StackKind::Event => ("event", &samples.event, 1),
    };
    let is_native = choice.stacks == StackKind::Native;
    let stacks = Stacks {
        symbols: &samples.symbols,
        samples: chosen,
        unsampled_ns: if choice.unsampled && is_native { samples.unsampled() } else { 0 },
        period_ns: period as u64,
        is_wall_clock: is_python,
        event: event.as_ref().map(|event| event.name.as_str()),
        span: unix_span(&provenance),
    };
    if stacks.samples.is_empty() {
        show::tell(format_args!("there are no {kind} samples to export"));
    } else if is_native && !samples.python.is_empty() {
        show::tell(format_args!("these are the native stacks; --stacks python gives Python's"));
    }
    let is_pprof = choice.format == ExportFormat::Pprof;
    destination.write(false, |out| Ok(if is_pprof { pprof::write(out, &stacks) } else { folded::write(out, &stacks) }?))
}
