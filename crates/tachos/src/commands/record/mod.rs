mod keeping;
mod ranks;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tachos_analysis::{Filter, Report};
use tachos_builder::Binaries;
use tachos_counters::gpu::selection::Request;
use tachos_journal::{Outcome, heap};
use tachos_recorder::{Libraries, Pace, Recorded, Recorder, Sampling, Schedule, Settings, Signals, Target, exit_like};
use tachos_trace::Trace;
use tachos_wire::clock::ClockKind;

use self::keeping::Keeper;
use self::ranks::Place;
use crate::arguments::{self, Format, HeapMode, Record};
use crate::live::Printer;
use crate::show::report::Layout;
use crate::show::{self, units};
use crate::{building, embedded, source};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const SHORT_LIFE_NS: u64 = 1_000_000;
const SUMMARY_ROWS: usize = 8;

/// Returns only if the command could not be started.
pub fn record(arguments: Record) -> Result<()> {
    let Record { output, quiet, delay, duration, period, .. } = &arguments;
    if period.is_some() && period <= duration {
        arguments::refuse("record", "--period must be longer than --duration");
    }
    let (output, quiet) = (source::followed(output), *quiet);
    if arguments.pid.is_some() && arguments.sample_rate == 0 {
        arguments::refuse("record", "-p can only sample, so --sample-rate cannot be 0");
    }
    if arguments.sample_on.is_some() && arguments.sample_rate == 0 {
        arguments::refuse("record", "--sample-on needs stacks, so --sample-rate cannot be 0");
    }
    let heap = heap_method(&arguments);
    let mut counted = arguments::wanted("record", &arguments.events);
    let names = arguments::take_gpu_events("record", &mut counted, &arguments.events, &arguments.kernels);
    counted.iter_mut().for_each(|group| group.retain(|(name, _)| !names.contains(name)));
    let opengl = embedded::for_gpu(&names);
    let sampled_event = match arguments::wanted("record", arguments.sample_on.as_slice()).concat()[..] {
        [] => None,
        [ref event] => Some((event.clone(), arguments.sample_every)),
        _ => arguments::refuse("record", "--sample-on takes one event"),
    };
    let roctracer = &arguments.roctracer;
    let read = || Ok((roctracer.choice()?, roctracer.schedule()?, roctracer.flush_interval()?, roctracer.folder()?));
    let (choice, control, flush_rate, folder) =
        read().unwrap_or_else(|error: anyhow::Error| arguments::refuse("record", &format!("{error:#}")));
    let (schedule, starts_off) = control
        .filter(|_| delay.or(*duration).is_none())
        .unwrap_or((Schedule { delay: delay.unwrap_or_default(), duration: *duration, period: *period }, false));
    let flush_interval = arguments.flush_interval.or(flush_rate).unwrap_or(FLUSH_INTERVAL);
    let place = Place::find(&output, &arguments)?;
    let output = place.as_ref().map_or(output, Place::trace);
    let kept = arguments.keep_last.or(arguments.summary_only.then_some(Duration::ZERO));
    if kept.is_some() && folder.is_some() {
        arguments::refuse(
            "record",
            "ROCTracer's files need the whole timeline, which --summary-only and --keep-last drop",
        );
    }
    let (keeper, diversion) = kept.map(Keeper::new).unzip();
    let is_mpi =
        place.is_some() || arguments.command.first().is_some_and(|program| tachos_recorder::is_mpi_program(program));
    let (is_live, journal) = (roctracer.live || folder.is_some(), tachos_journal::path_beside(&output));
    tachos_trace::check_writable(&output)?;
    if let Err(tachos_trace::Error::Foreign(..)) = Trace::open(&output) {
        ensure!(
            output.metadata()?.mode() & 0o111 == 0,
            "{} is a program, not a trace: give -o another name",
            output.display()
        );
        show::tell(format_args!("{0} is not a trace, and will be kept as {0}.old", output.display()));
    }
    let settings = Settings {
        journal: journal.clone(),
        schedule,
        choice,
        clock: if arguments.monotonic_clock { ClockKind::Monotonic } else { ClockKind::best() },
        target: arguments.pid.map_or(Target::Command(arguments.command), Target::Process),
        sampling: period_of(arguments.sample_rate).map(|period| Sampling {
            period,
            stack_bytes: arguments.stack_size,
            python_period: period_of(arguments.python_rate),
        }),
        counted,
        gpu: Request { names, kernels: arguments.kernels, is_for_totals: false },
        sampled_event,
        heap,
        timeline: match arguments.timeline_interval {
            _ if arguments.no_timeline => Pace::Off,
            interval => interval.map_or(Pace::Thrifty, Pace::Every),
        },
        scratch: arguments.scratch,
        flush_interval,
        start_paused: arguments.start_paused || starts_off,
        capture_region: arguments.capture_region,
        max_size: arguments.max_size,
        rank: place.as_ref().map(|place| place.rank.clone()),
        diversion,
    };
    let papi = if arguments.papi { &embedded::PAPI[..] } else { &[] };
    let preloaded = &[
        if heap.is_some() { &embedded::HEAP[..] } else { &[] },
        papi,
        opengl,
        if is_mpi { embedded::MPI } else { &[] },
    ]
    .concat();
    let recorder = Recorder::start(settings, Libraries { own: &embedded::RECORDING, preloaded })?;
    if let Some(moved) = &recorder.moved_aside {
        show::tell(format_args!("an earlier run's journal is now {}; `tachos recover` reads it", moved.display()));
    }
    if let Some(pid) = arguments.pid.filter(|_| !quiet && arguments.duration.is_none()) {
        show::tell(format_args!("sampling process {pid}; Ctrl-C ends it"));
    }
    let printer = is_live.then(|| Printer::start(&journal, folder.as_deref(), flush_interval)).flatten();
    let keeper = keeper.map(|keeper| keeper.start(&journal, &output));
    let Recorded { mut outcome, journal, binaries, signals, claim } = recorder.run();
    let written = journal.map_err(Into::into).and_then(|journal| {
        match (keeper, &place) {
            (Some(finish), _) => finish(binaries).with_context(|| kept_for_recovery(&journal))?,
            (None, Some(place)) => {
                if !place.build_if_quick(&journal, binaries, &signals).with_context(|| kept_for_recovery(&journal))? {
                    return Ok(());
                }
            }
            (None, None) => write_trace(&journal, &output, binaries, &signals)?,
        }
        tachos_journal::remove(&journal).with_context(|| format!("cannot remove {}", journal.display()))
    });
    drop(claim);
    if let Some(printer) = printer {
        // The trace is safe, so a signal may end the wait for a reader that has stalled.
        drop(signals);
        printer.finish();
    } else if place.is_some() {
        drop(signals);
    }
    match written {
        Ok(()) if quiet => {}
        // Its standard error may be closed, which is no reason to hide how the command ended.
        Ok(()) => _ = place.map_or_else(|| summarize_trace(&output), |place| place.summarize()),
        Err(error) => {
            show::tell(format_args!("{error:#}"));
            if matches!(outcome, Outcome::Exited(0) | Outcome::Detached) {
                outcome = Outcome::Exited(1);
            }
        }
    }
    exit_like(outcome)
}

/// Either of the other two flags implies `--heap`.
fn heap_method(arguments: &Record) -> Option<heap::Method> {
    let interval = match (arguments.heap, arguments.heap_interval, arguments.heap_access) {
        (Some(HeapMode::Exact), Some(_), _) => arguments::refuse("record", "--heap=exact takes no --heap-interval"),
        (Some(HeapMode::Exact), ..) => 0,
        (_, Some(interval), _) => interval,
        (_, None, true) => 4 << 10,
        (mode, None, false) => mode.map(|_| 64 << 10)?,
    };
    Some(heap::Method { interval, short_life_ns: SHORT_LIFE_NS, watches_access: arguments.heap_access })
}

fn period_of(hertz: u32) -> Option<Duration> {
    Duration::from_secs(1).checked_div(hertz)
}

fn kept_for_recovery(journal: &Path) -> String {
    format!("the recording is kept; `tachos recover {} [-o FILE]` builds its trace", journal.display())
}

fn write_trace(journal: &Path, output: &Path, binaries: Binaries, signals: &Signals) -> Result<()> {
    building::build(journal, output, binaries, signals)
        .map_err(|error| anyhow::anyhow!("{:#}\n{}", anyhow::Error::from(error), kept_for_recovery(journal)))
}

fn summarize_trace(output: &Path) -> Result<()> {
    summarize(&tachos_analysis::quick_report(&Trace::open(output)?)?, output, &units::bytes(output.metadata()?.len()))
}

fn summarize(report: &Report, output: &Path, size: &str) -> Result<()> {
    let (filter, mut stderr) = (Filter::default(), show::buffered(std::io::stderr()));
    let layout = Layout {
        format: Format::Text,
        top: SUMMARY_ROWS,
        full_names: false,
        is_summary: true,
        only: Vec::new(),
        width: show::width(std::io::stderr()),
    };
    writeln!(stderr)?;
    show::report::write(&mut stderr, report, &filter, &layout)?;
    let name = output.display().to_string();
    writeln!(stderr, "\nWrote {0} ({size}). For more: tachos report {0}", show::printable(&name))?;
    Ok(stderr.flush()?)
}
