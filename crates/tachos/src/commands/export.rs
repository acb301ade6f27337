use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tachos_formats::{Stacks, folded, pprof};
use tachos_trace::Span;

use crate::arguments::{self, Export, ExportFormat, StackKind};
use crate::{show, source};

pub fn export(arguments: Export) -> Result<()> {
    let Export { file, format, output, stacks, unsampled, filter } = arguments;
    if format == ExportFormat::Pprof && output.is_none() && std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        arguments::refuse("export", "pprof's format is binary: give -o FILE");
    }
    let is_input = |output: &Path| {
        output.canonicalize().is_ok_and(|output| file.canonicalize().is_ok_and(|input| input == output))
    };
    ensure!(!output.as_deref().is_some_and(is_input), "{} is the trace itself; give -o another name", file.display());
    let trace = source::open(&file)?;
    let (provenance, samples) = (trace.provenance()?, tachos_analysis::samples(&trace, &filter.into_filter("export"))?);
    let (Some(recording), Some(sampling), Some(samples)) = (provenance.recording, provenance.sampling, samples) else {
        bail!("{} has no stack samples: it was recorded by another tool, or with --sample-rate 0", file.display());
    };
    let is_python = stacks == StackKind::Python;
    let stacks = Stacks {
        symbols: &samples.symbols,
        samples: if is_python { &samples.python } else { &samples.native },
        unsampled_ns: if unsampled && !is_python { samples.unsampled() } else { 0 },
        period_ns: if is_python { sampling.python_period_ns } else { sampling.period_ns } as u64,
        is_wall_clock: is_python,
        span: Span {
            start: recording.start_unix_ns,
            end: recording.start_unix_ns.saturating_add(recording.end_ns.saturating_sub(recording.start_ns)),
        },
    };
    if stacks.samples.is_empty() {
        show::tell(format_args!("there are no {} samples to export", if is_python { "Python" } else { "native" }));
    } else if !is_python && !samples.python.is_empty() {
        show::tell(format_args!("these are the native stacks; --stacks python gives Python's"));
    }
    let write = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        if format == ExportFormat::Pprof { pprof::write(&mut out, &stacks) } else { folded::write(&mut out, &stacks) }?;
        out.flush()
    };
    match output.filter(|output| output != Path::new("-")) {
        None => Ok(write(&mut std::io::stdout())?),
        Some(output) => {
            write_whole(&source::followed(&output), write).with_context(|| format!("cannot write {}", output.display()))
        }
    }
}

/// A plain file appears whole or not at all. A pipe or a device is written as it is.
fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> std::io::Result<()> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&mut std::fs::File::create(path)?);
    }
    let usual = std::fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(usual).tempfile_in(path.parent().unwrap_or(path))?;
    write(&mut file)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
