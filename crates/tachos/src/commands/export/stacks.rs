use std::path::Path;

use anyhow::{Result, bail};
use tachos_analysis::Filter;
use tachos_formats::{Stacks, folded, pprof};
use tachos_trace::{Span, Trace};

use super::Destination;
use crate::arguments::{ExportFormat, StackKind};
use crate::show;

pub struct Choice {
    pub format: ExportFormat,
    pub stacks: StackKind,
    pub unsampled: bool,
}

pub fn write(trace: &Trace, file: &Path, filter: &Filter, choice: &Choice, destination: &Destination) -> Result<()> {
    let provenance = trace.provenance()?;
    let (Some(sampling), Some(samples)) = (provenance.sampling, tachos_analysis::samples(trace, filter)?) else {
        bail!("{} has no stack samples: it was recorded by another tool, or with --sample-rate 0", file.display());
    };
    let is_python = choice.stacks == StackKind::Python;
    let stacks = Stacks {
        symbols: &samples.symbols,
        samples: if is_python { &samples.python } else { &samples.native },
        unsampled_ns: if choice.unsampled && !is_python { samples.unsampled() } else { 0 },
        period_ns: if is_python { sampling.python_period_ns } else { sampling.period_ns } as u64,
        is_wall_clock: is_python,
        span: provenance.recording.map_or(Span::default(), |recording| Span {
            start: recording.start_unix_ns,
            end: recording.start_unix_ns.saturating_add(recording.end_ns.saturating_sub(recording.start_ns)),
        }),
    };
    if stacks.samples.is_empty() {
        show::tell(format_args!("there are no {} samples to export", if is_python { "Python" } else { "native" }));
    } else if !is_python && !samples.python.is_empty() {
        show::tell(format_args!("these are the native stacks; --stacks python gives Python's"));
    }
    let is_pprof = choice.format == ExportFormat::Pprof;
    destination.write(false, |out| Ok(if is_pprof { pprof::write(out, &stacks) } else { folded::write(out, &stacks) }?))
}
