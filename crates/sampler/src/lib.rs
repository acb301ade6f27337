//! Takes stack samples of a job, and follows when its threads run and wait.
//!
//! The kernel's perf events do that where they are allowed, and timers in the probe where they are not. Either way a
//! sample is unwound as it arrives, so no stack memory is kept. Naming the addresses is left to the builder.

#![deny(unsafe_code)]

mod cfi;
mod heap;
mod modules;
mod perf;
mod python;
mod space;
mod stacks;
mod timer;
mod tracker;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tachos_counters::{Definition, Error, Event, Kind};
use tachos_journal::Note;
use tachos_journal::cpu::{CpuEvent, Method, Sampling, ThreadState};
pub use tachos_symbols::Binary;
use tachos_wire::buffer::{Buffer, CHUNK_BYTES};
use tachos_wire::clock::{Clock, ClockKind};
use tachos_wire::handshake::Hello;

pub use crate::heap::Heap;
use crate::perf::Perf;
use crate::python::Python;
pub use crate::stacks::Stacks;
use crate::timer::Timers;
use crate::tracker::Tracker;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Of a thread's CPU time.
    pub period: Duration,
    /// How much of a stack is copied for each sample. A multiple of 8.
    pub stack_bytes: u32,
    /// Of wall-clock time.
    pub python_period: Option<Duration>,
}

/// Numbers the job's processes.
pub trait Registry {
    fn found(&mut self, pid: u32, parent_pid: u32, at: u64) -> u32;
    fn ended(&mut self, process: u32, at: u64);
}

enum Source {
    Perf(Perf),
    Timers(Timers),
}

pub struct Sampler {
    settings: Settings,
    clock: Clock,
    source: Source,
    tracker: Tracker,
    event: Option<Event>,
}

impl Sampler {
    /// For the child that this thread starts next.
    pub fn for_child(settings: Settings, is_on: bool) -> io::Result<Self> {
        Ok(Self::new(settings, Source::Perf(Perf::open(&settings, &[], is_on)?), is_on))
    }

    /// For processes that sample themselves, and hand over their buffers through [`Self::attach`].
    pub fn for_timers(settings: Settings, is_on: bool) -> Self {
        Self::new(Settings { stack_bytes: CHUNK_BYTES as u32, ..settings }, Source::Timers(Timers::default()), is_on)
    }

    /// For a running process, and the threads and children that it starts from now on. It is process 0.
    pub fn for_process(settings: Settings, pid: u32, is_on: bool) -> io::Result<Self> {
        let entries = std::fs::read_dir(format!("/proc/{pid}/task"))?;
        let threads: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        if threads.is_empty() {
            return Err(rustix::io::Errno::SRCH.into());
        }
        let mut sampler = Self::new(settings, Source::Perf(Perf::open(&settings, &threads, is_on)?), is_on);
        sampler.adopt(pid);
        for tid in threads {
            let stat = std::fs::read(format!("/proc/{pid}/task/{tid}/stat")).unwrap_or_default();
            let (open, close) =
                (stat.iter().position(|byte| *byte == b'('), stat.iter().rposition(|byte| *byte == b')'));
            let task = sampler.tracker.known(pid, tid as u32, sampler.clock.monotonic());
            if let (Some(mut task), Some(open), Some(close)) = (task, open, close) {
                task.rename(&stat[open + 1..close]);
                task.enter(if stat.get(close + 2) == Some(&b'R') { ThreadState::Running } else { ThreadState::Asleep });
            }
        }
        sampler.tracker.known(pid, pid, 0).iter_mut().for_each(tracker::Task::read_maps);
        Ok(sampler)
    }

    fn new(settings: Settings, source: Source, is_on: bool) -> Self {
        let clock = Clock::new(ClockKind::Monotonic);
        let mut tracker = Tracker::new(Python::new(settings.python_period, clock));
        tracker.output.is_muted = !is_on;
        tracker.python.set_muted(!is_on);
        Self { settings, clock, source, tracker, event: None }
    }

    /// Also takes a stack each time that the event has happened `every` times more.
    pub fn add_event(&mut self, event: Event, every: Option<u64>) -> Result<(), Error> {
        let refused = |cause: &str| Err(Error::Unavailable { cause: cause.into(), fix: String::new() });
        match (&mut self.source, &event.definition, event.info.kind) {
            (Source::Perf(perf), Definition::Perf(encoding), Kind::Count) => {
                perf.add_event(&self.settings, encoding, every, !self.tracker.output.is_muted)?
            }
            (Source::Perf(_), ..) => return refused("only a single perf event can take samples"),
            (Source::Timers(_), ..) => return event.check().and(refused("perf events cannot take samples here")),
        }
        self.event = Some(event);
        Ok(())
    }

    pub fn event(&self) -> Option<&Event> {
        self.event.as_ref()
    }

    /// Says which pid process 0 has.
    pub fn adopt(&mut self, pid: u32) {
        self.tracker.adopt(pid, 0);
    }

    pub fn describe(&self) -> Sampling {
        Sampling {
            method: if let Source::Perf(_) = self.source { Method::PerfEvents } else { Method::Timer },
            period_ns: self.settings.period.as_nanos() as u64,
            stack_bytes: self.settings.stack_bytes,
            python_period_ns: self.settings.python_period.unwrap_or_default().as_nanos() as u64,
        }
    }

    /// They become readable when it is time to drain.
    pub fn files(&self) -> Vec<&OwnedFd> {
        if let Source::Perf(perf) = &self.source { perf.files().collect() } else { Vec::new() }
    }

    pub fn attach(&mut self, process: u32, pid: u32, buffer: Buffer, hello: &Hello) {
        if let Source::Timers(timers) = &mut self.source {
            timers.attach(pid, buffer);
            self.tracker.adopt(pid, process);
            self.tracker.output.events.push(CpuEvent::Command {
                process,
                at: hello.at,
                command: hello.command.clone(),
            });
            self.tracker.known(pid, pid, self.clock.monotonic()).iter_mut().for_each(tracker::Task::start_again);
        }
    }

    /// Takes in everything up to now. With `checkpoint`, also the states that threads are still in.
    pub fn drain(&mut self, registry: &mut dyn Registry, checkpoint: bool) {
        let now = self.clock.monotonic();
        self.tracker.take_python_samples();
        match &mut self.source {
            Source::Perf(perf) => perf.drain(&mut self.tracker, registry, now, self.settings.period.as_nanos() as u64),
            Source::Timers(timers) => timers.drain(&mut self.tracker, now),
        }
        if checkpoint {
            self.tracker.checkpoint(now);
        }
    }

    pub fn set_on(&mut self, registry: &mut dyn Registry, is_on: bool) {
        if self.tracker.output.is_muted == is_on {
            self.drain(registry, true);
            self.tracker.output.is_muted = !is_on;
            self.tracker.python.set_muted(!is_on);
            if let Source::Perf(perf) = &self.source {
                perf.set_sampling(is_on);
            }
        }
    }

    /// Call it after a drain.
    pub fn retire(&mut self, process: u32, pid: u32, at: u64) {
        if let (Source::Timers(timers), true) = (&mut self.source, self.tracker.is(pid, process)) {
            timers.retire(pid);
        }
        self.tracker.retire(pid, process, at);
    }

    /// Ends every thread now. Call it after a drain.
    pub fn stop(&mut self) {
        if let Source::Perf(perf) = &self.source {
            perf.count_last_losses(&mut self.tracker);
        }
        self.tracker.retire_all(self.clock.monotonic());
        self.source = Source::Timers(Timers::default());
    }

    /// How long the job's threads were seen to run.
    pub fn running_time(&self) -> Duration {
        Duration::from_nanos(self.tracker.output.running_ns)
    }

    pub fn backlog(&self) -> usize {
        self.tracker.output.events.len()
    }

    pub fn take_events(&mut self) -> Vec<CpuEvent> {
        std::mem::take(&mut self.tracker.output.events)
    }

    /// Programs that have run without the probe since the last call.
    pub fn take_unprobed(&mut self) -> Vec<String> {
        std::mem::take(&mut self.tracker.output.unprobed)
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        self.tracker.python.take_notes()
    }

    /// The heap's stacks are numbered with the samples'.
    pub fn stacks(&mut self) -> &mut Stacks {
        &mut self.tracker.stacks
    }
}
