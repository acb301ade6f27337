mod caps;
mod counting;
mod gpu;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use caps::Caps;
use counting::Counting;
use tachos_counters::{Options, Target};
use tachos_journal::Outcome;
use tachos_recorder::{GpuCounting, Watched, Watcher, exit_like};

use crate::arguments::{Stat, Wanted, take_gpu_events, wanted};
use crate::show;
use crate::show::counts::{Printer, Summary, Tally};

const USUAL_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults";
const USUAL_HARDWARE: &str = "cycles,instructions,branches,branch-misses";
const USUAL_TIMES: &str = "user_time,system_time";
/// How often the kernel's news of threads is taken.
const THREAD_INTERVAL: Duration = Duration::from_millis(1);

/// Returns only if nothing could be started.
pub fn stat(mut arguments: Stat) -> Result<()> {
    // A source's library may start threads, which must not take the signals.
    let mut watcher = Watcher::new(!arguments.command.is_empty())?;
    let other_target = (arguments.pid.map(Target::Process).or(arguments.tid.map(Target::Thread)))
        .or(arguments.cpu.map(Target::Cpu))
        .or(arguments.all_cpus.then_some(Target::Machine));
    let typed = arguments.events.clone();
    if arguments.events.is_empty() {
        let has_times = !arguments.per_thread && !matches!(other_target, Some(Target::Cpu(_) | Target::Machine));
        arguments.events =
            [USUAL_EVENTS, USUAL_HARDWARE, if has_times { USUAL_TIMES } else { "" }].map(Into::into).into();
    }
    let mut wanted = wanted("stat", &arguments.events);
    let mut gpu_events = take_gpu_events("stat", &mut wanted, &typed, &arguments.kernels);
    gpu_events.retain(|_| !arguments.command.is_empty());
    let task = arguments.pid.or(arguments.tid).map(|id| Watched::task(id as u32)).transpose()?;
    let caps = Caps::find(&arguments.set)?;
    let mut printer = Printer::new(open(arguments.output.as_deref())?, arguments.format);
    let mut summary = Summary::new(subject(&arguments, other_target), wanted.iter().flatten().map(Tally::of).collect());
    let (caps, mut outcome) = (caps.apply()?, Outcome::Exited(0));
    let session =
        Session { arguments: &arguments, wanted: &wanted, other_target, task: task.unwrap_or_else(Watched::nothing) };
    for _ in 0..arguments.repeat {
        let gpu = gpu::prepare(&arguments, &gpu_events)?;
        let mut ended = session.run(&mut watcher, gpu.as_ref(), &mut printer, &mut summary)?;
        if let Some(gpu) = gpu {
            ended = gpu::finish(&arguments, (&gpu_events, gpu), ended, &mut watcher, &mut summary)?;
        }
        if ended != Outcome::Exited(0) {
            outcome = ended;
        }
        if watcher.was_asked_to_end() || matches!(ended, Outcome::Signalled(_)) {
            break;
        }
    }
    let printed = printer.finish(&summary, outcome).context("cannot write the counts");
    for error in [caps.restore(), printed].into_iter().filter_map(Result::err) {
        show::tell(format_args!("{error:#}"));
        if matches!(outcome, Outcome::Exited(0) | Outcome::Detached) {
            outcome = Outcome::Exited(1);
        }
    }
    exit_like(outcome)
}

fn open(output: Option<&Path>) -> Result<Box<dyn Write>> {
    let Some(path) = output else { return Ok(show::buffered(io::stderr())) };
    if path == Path::new("-") {
        return Ok(show::buffered(io::stdout()));
    }
    let is_program = path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    ensure!(!is_program, "{} is a program: give -o another name", path.display());
    Ok(show::buffered(File::create(path).with_context(|| format!("cannot write {}", path.display()))?))
}

fn subject(arguments: &Stat, other_target: Option<Target>) -> String {
    match other_target {
        Some(Target::Process(pid)) => format!("process {pid}"),
        Some(Target::Thread(tid)) => format!("thread {tid}"),
        Some(Target::Cpu(cpu)) => format!("CPU {cpu}"),
        Some(_) => "all CPUs".into(),
        None => arguments.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "),
    }
}

struct Session<'a> {
    arguments: &'a Stat,
    wanted: &'a [Vec<Wanted>],
    /// What is counted, if not the command.
    other_target: Option<Target>,
    /// What is waited for, if there is no command.
    task: Watched,
}

impl Session<'_> {
    fn run(
        &self,
        watcher: &mut Watcher,
        gpu: Option<&GpuCounting>,
        printer: &mut Printer,
        summary: &mut Summary,
    ) -> Result<Outcome> {
        let Stat { command, interval, duration, per_thread, no_inherit, .. } = self.arguments;
        let start = |target| {
            let options = Options {
                target,
                inherit: !no_inherit,
                multiplex: true,
                per_thread: *per_thread,
                ..Options::default()
            };
            anyhow::Ok((Counting::start(self.wanted, options)?, Instant::now()))
        };
        let (child, (mut counting, began)) = match self.other_target {
            Some(target) if command.is_empty() => (None, start(target)?),
            target => watcher
                .launch(command, gpu, |pid| start(target.unwrap_or(Target::Command(pid))))
                .map(|(child, started)| (Some(child), started))?,
        };
        let after = |from: Instant, time: Option<Duration>| from.checked_add(time?);
        let (end, mut tick) = (after(began, *duration), after(began, *interval));
        let outcome = loop {
            let look = after(Instant::now(), per_thread.then_some(THREAD_INTERVAL));
            let ended =
                watcher.wait(child.as_ref().unwrap_or(&self.task), [end, tick, look].into_iter().flatten().min());
            let now = Instant::now();
            if let Some(outcome) = ended.or(end.filter(|end| now >= *end).map(|_| Outcome::Detached)) {
                break outcome;
            }
            counting.set.follow_threads();
            if tick.is_some_and(|tick| now >= tick) {
                printer.interval(now - began, &summary.tallies, &counting.interval());
                tick = std::iter::successors(tick, |tick| after(*tick, *interval)).find(|tick| *tick > Instant::now());
            }
        };
        let elapsed = began.elapsed();
        summary.add_run(elapsed, counting.stop());
        if interval.is_some() {
            printer.interval(elapsed, &summary.tallies, &counting.interval());
        }
        summary.is_user_only |= counting.set.is_user_only();
        (summary.lost_threads, summary.threads) = (counting.set.follow_threads(), counting.threads());
        Ok(outcome)
    }
}
