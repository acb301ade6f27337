use std::path::Path;

use anyhow::{Context, Result};
use tachos_analysis::Filter;
use tachos_journal::Outcome;
use tachos_recorder::{Libraries, Recorded, Recorder, Schedule, Settings, Signals, exit_like};
use tachos_trace::Trace;
use tachos_wire::clock::ClockKind;

use crate::arguments::{self, Format, Record};
use crate::show::report::Layout;
use crate::show::{self, units};
use crate::{building, source};

const LIBRARIES: Libraries<'_> =
    Libraries { preload: include_bytes!(env!("PRELOAD_LIBRARY")), probe: include_bytes!(env!("PROBE_LIBRARY")) };
const SUMMARY_ROWS: usize = 8;

/// Returns only if the command could not be started.
pub fn record(arguments: Record) -> Result<()> {
    let Record { output, quiet, delay, duration, period, .. } = &arguments;
    if period.is_some() && period <= duration {
        arguments::refuse("record", "--period must be longer than --duration");
    }
    let (output, quiet) = (source::followed(output), *quiet);
    tachos_trace::check_writable(&output)?;
    let settings = Settings {
        journal: tachos_journal::path_beside(&output),
        schedule: Schedule { delay: delay.unwrap_or_default(), duration: *duration, period: *period },
        clock: if arguments.monotonic_clock { ClockKind::Monotonic } else { ClockKind::best() },
        command: arguments.command,
        scratch: arguments.scratch,
        flush_interval: arguments.flush_interval,
        start_paused: arguments.start_paused,
        capture_region: arguments.capture_region,
        max_size: arguments.max_size,
    };
    let recorder = Recorder::start(settings, LIBRARIES)?;
    if let Some(moved) = &recorder.moved_aside {
        show::tell(format_args!("an earlier run's journal is now {}; `tachos recover` reads it", moved.display()));
    }
    let Recorded { mut outcome, journal, signals, claim } = recorder.run();
    let written = journal.map_err(Into::into).and_then(|journal| write_trace(&journal, &output, &signals));
    drop(claim);
    match written {
        Ok(()) if quiet => {}
        // Its standard error may be closed, which is no reason to hide how the command ended.
        Ok(()) => _ = summarize(&output),
        Err(error) => {
            show::tell(format_args!("{error:#}"));
            if outcome == Outcome::Exited(0) {
                outcome = Outcome::Exited(1);
            }
        }
    }
    exit_like(outcome)
}

fn write_trace(journal: &Path, output: &Path, signals: &Signals) -> Result<()> {
    let kept = || format!("the recording is kept; `tachos recover {} [-o FILE]` builds its trace", journal.display());
    building::build(journal, output, signals)
        .map_err(|error| anyhow::anyhow!("{:#}\n{}", anyhow::Error::from(error), kept()))?;
    tachos_journal::remove(journal).with_context(|| format!("cannot remove {}", journal.display()))
}

fn summarize(output: &Path) -> Result<()> {
    let (filter, mut stderr) = (Filter::default(), show::buffered(std::io::stderr()));
    let report = tachos_analysis::report(&Trace::open(output)?, &filter)?;
    let layout =
        Layout { format: Format::Text, top: SUMMARY_ROWS, full_names: false, width: show::width(std::io::stderr()) };
    writeln!(stderr)?;
    show::report::write(&mut stderr, &report, &filter, &layout)?;
    let (name, size) = (output.display().to_string(), units::bytes(output.metadata()?.len()));
    writeln!(stderr, "\nWrote {0} ({size}). For more: tachos report {0}", show::printable(&name))?;
    Ok(stderr.flush()?)
}
