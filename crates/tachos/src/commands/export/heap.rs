use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use tachos_analysis::Filter;
use tachos_formats::{folded, pprof};
use tachos_memprof::Schema;
use tachos_trace::Trace;
use tachos_trace::heap::Sums;

use super::Destination;
use super::stacks::{Choice, unix_span};
use crate::arguments::{ExportFormat, HeapMeasure};
use crate::commands::memprof::write_indexed;
use crate::show::{self, units};

pub fn write(trace: &Trace, file: &Path, filter: &Filter, choice: &Choice, destination: &Destination) -> Result<()> {
    ensure!(
        !filter.cuts_processes(),
        "the heap's sums are of whole processes and runs; only --process and --name apply"
    );
    let Some((heap, symbols)) = tachos_analysis::heap(trace, filter)? else {
        bail!("{} has no heap profile: record it with --heap", file.display());
    };
    let span = unix_span(&trace.provenance()?);
    if choice.format == ExportFormat::Memprof {
        let started = UNIX_EPOCH + Duration::from_nanos(span.start.max(0) as u64);
        let profile = tachos_memprof::recorded::convert(&symbols, &heap.stacks, started);
        let profile = profile.with_context(|| format!("cannot make a profile of {}", file.display()))?;
        match (heap.method.watches_access, units::share(heap.measured_bytes as f64 / heap.total.bytes.max(1) as f64)) {
            (true, share) => {
                show::tell(format_args!("use was measured for {share} of the bytes; the rest is not cold"))
            }
            (false, _) => show::tell(format_args!("nothing is cold, since it was not recorded with --heap-access")),
        }
        return write_indexed(&profile, choice.memprof_version, Schema::USUAL, destination);
    }
    let weight = |sums: &Sums| match choice.measure.unwrap_or_default() {
        HeapMeasure::Bytes => sums.bytes,
        HeapMeasure::Count => sums.count,
        HeapMeasure::Peak => sums.peak_bytes,
        HeapMeasure::Leaked => sums.leaked_bytes,
        HeapMeasure::ShortLived => sums.short_lived,
    };
    let weights = heap.stacks.iter().map(|site| (site.stack, site.is_cut, weight(&site.sums))).filter(|it| it.2 > 0);
    destination.write(false, |out| match choice.format {
        ExportFormat::Pprof => Ok(pprof::write_heap(out, &symbols, &heap.stacks, span)?),
        _ => Ok(folded::write_weights(out, &symbols, weights)?),
    })
}
