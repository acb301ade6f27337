//! The recorder's loop.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SocketFlags, accept_with};
use rustix::process::Pid;
use tachos_heap::ledger::Ledger;
use tachos_journal::{CounterKind, Frame, Hold, Host, Outcome, Session, Writer};
use tachos_sampler::{Binary, Heap, Sampler, Stacks};
use tachos_wire::buffer::Buffer;
use tachos_wire::clock::Clock;
use tachos_wire::control::{Gate, Loss};
use tachos_wire::handshake::{self, Hello, Request};

use crate::attached::Attached;
use crate::counting::{self, Plan};
use crate::folder::Folder;
use crate::heaps::{self, Heaps};
use crate::notes::Notes;
use crate::target::Root;
use crate::timeline::Timeline;
use crate::{Error, Libraries, Schedule, Settings, Signals, calibration, failed_to, gpu, temporary_folders};

/// How often buffers are looked at between flushes, at most.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// A quarter of the time in which one CPU can fill a buffer. Each look takes a rank with one CPU off it.
const WATCH_INTERVAL_A_CPU: Duration = Duration::from_millis(50);
/// How often an idle journal is written to, and a busy one synced to disk.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How much that a full disk refuses is held in memory before new events are dropped.
const BACKLOG_LIMIT: usize = 16 << 20;
/// How many of the sampler's events make a flush urgent, and fill a frame.
const CPU_EVENTS: usize = 10_000;

pub struct Recorder {
    settings: Settings,
    signals: Signals,
    folder: Folder,
    journal: Writer,
    clock: Clock,
    started: Instant,
    root: Root,
    sampler: Option<Sampler>,
    heaps: Heaps,
    /// For where there is no sampler to number stacks.
    stacks: Stacks,
    timeline: Timeline,
    /// Which of the sampler's files have hung up. Their rings may still fill, so they are drained on a timer.
    hung_up: Vec<bool>,
    attached: Attached,
    /// Accepted, but with no message yet.
    connections: Vec<OwnedFd>,
    gate: Gate,
    hold: Option<Hold>,
    totals: (Vec<(Loss, u64)>, u64),
    notes: Notes,
    flushed: Instant,
    heartbeat: Instant,
    syncer: Option<SyncSender<()>>,
    /// Where a dead job's journal that was in the way has been moved.
    pub moved_aside: Option<PathBuf>,
}

pub struct Recorded {
    pub outcome: Outcome,
    /// Where to read the journal, or why its end could not be written anywhere.
    pub journal: Result<PathBuf, Error>,
    /// The files that stacks passed through, by module.
    pub binaries: HashMap<u32, Binary>,
    pub signals: Signals,
    pub claim: Claim,
}

/// While this lives, others take the journal for a running recording's.
pub struct Claim {
    _folder: Folder,
    /// Ending it may take a moment, which the trace does not wait for.
    _timeline: Timeline,
}

impl Recorder {
    /// Nothing is left behind if this fails.
    pub fn start(mut settings: Settings, libraries: Libraries<'_>) -> Result<Self, Error> {
        let signals = Signals::take_over()?;
        let capture = settings.capture_region.as_deref().unwrap_or_default();
        let (libraries, folder) =
            (libraries.unpack()?, Folder::create(settings.clock, settings.flush_interval, capture)?);
        let plan = Plan::of(&settings.counted);
        let has_opengl = !settings.gpu.names.is_empty() && tachos_counters::gpu::has_nouveau();
        plan.publish(folder.path(), has_opengl)
            .and_then(|()| gpu::publish(&settings.gpu, folder.path()))
            .map_err(failed_to("hand the events to the probe"))?;
        let (clock, command) = (Clock::new(settings.clock), settings.target.command_line()?);
        let published = settings.heap.iter().try_for_each(|method| heaps::publish(method, folder.path(), &clock));
        published.map_err(failed_to("hand the settings to the heap profiler"))?;
        let session = Session {
            tachos_version: env!("CARGO_PKG_VERSION").into(),
            host: Host::this(),
            command: command.clone(),
            clock: settings.clock,
            max_size: settings.max_size,
            capture_region: settings.capture_region.clone(),
            event_cost_ps: calibration::event_cost(&clock).unwrap_or(0),
            folder: folder.path().as_os_str().as_bytes().into(),
            started: clock.reading(),
        };
        let (at, started, heaps) = (session.started.monotonic, Instant::now(), Heaps::new(session.started));
        let (mut journal, moved_aside) = Writer::create(&settings.journal, settings.scratch.as_deref(), session)?;
        settings.diversion.take().map(|builder| journal.divert(builder)).transpose()?;
        let closed = !settings.schedule.state(Duration::ZERO).0;
        let gate = Gate { paused: settings.start_paused, closed, ..Gate::default() };
        folder.control.set_gate(gate);
        let (root, sampler, first_notes) = Root::start(&settings, &libraries, &folder, &signals, !closed)
            .inspect_err(|_| _ = tachos_journal::remove(&settings.journal))?;

        settings.choice.iter().for_each(|choice| journal.push(&Frame::Choice(choice.clone())));
        settings.heap.inspect(|method| journal.push(&Frame::HeapMethod(*method)));
        let (mut attached, mut notes) = (Attached::default(), Notes::new());
        attached.rank.clone_from(&settings.rank);
        attached.add(Some(root.pid), root.parent_pid, at, command);
        attached.look_at_placements(at);
        attached.journal_births(&mut journal);
        sampler.as_ref().inspect(|sampler| journal.push(&Frame::Sampling(sampler.describe())));
        if !plan.counters.is_empty() {
            journal.push(&Frame::Counters(plan.counters));
        }
        if let Some(event) = sampler.as_ref().and_then(Sampler::event) {
            journal.push(&Frame::SampledEvent(counting::described(event, CounterKind::Count, false)));
        }
        first_notes.into_iter().chain(plan.notes).for_each(|note| notes.add(&mut journal, note));
        let mut recorder = Self {
            syncer: start_syncer(&journal),
            hung_up: vec![false; sampler.as_ref().map_or(0, |sampler| sampler.files().len())],
            timeline: Timeline::start(settings.timeline),
            heaps,
            stacks: Stacks::default(),
            connections: Vec::new(),
            hold: None,
            totals: Default::default(),
            flushed: started,
            heartbeat: started,
            settings,
            signals,
            folder,
            journal,
            clock,
            started,
            root,
            sampler,
            attached,
            gate,
            notes,
            moved_aside,
        };
        recorder.timeline.follow(recorder.attached.living());
        recorder.publish_gate(at, false);
        // A rank that is killed at once is still known for what it was.
        let _ = recorder.journal.flush();
        Ok(recorder)
    }

    /// Returns when the command has ended, whatever it leaves running, with everything in the journal.
    pub fn run(mut self) -> Recorded {
        let cpus = std::thread::available_parallelism().map_or(u32::MAX, |cpus| cpus.get() as u32);
        let outcome = loop {
            let is_over = self.settings.schedule.state(self.started.elapsed()) == (false, Duration::MAX);
            if is_over && !self.root.is_child() {
                break Outcome::Detached;
            }
            let next_change = self.follow_schedule();
            let next_flush = self.settings.flush_interval.min(HEARTBEAT).saturating_sub(self.flushed.elapsed());
            let next_watch = match (self.hung_up.contains(&true), self.attached.has_greeted()) {
                (true, _) => WATCH_INTERVAL,
                (false, true) => WATCH_INTERVAL.max(WATCH_INTERVAL_A_CPU / cpus),
                (false, false) => Duration::MAX,
            };
            self.wait(next_change.min(next_flush).min(next_watch), next_flush.is_zero());
            if let Some(outcome) = self.root.check(&self.signals) {
                break outcome;
            }
            let has_many_events = self.sampler.as_ref().is_some_and(|sampler| sampler.backlog() > CPU_EVENTS);
            if next_flush.is_zero() || has_many_events || self.attached.is_pressing() {
                self.flush();
            }
        };
        self.finish(outcome)
    }

    fn wait(&mut self, timeout: Duration, is_thorough: bool) {
        let rings = self.sampler.as_ref().map(Sampler::files).unwrap_or_default();
        let polled: Vec<_> = (0..rings.len()).filter(|ring| !self.hung_up[*ring]).collect();
        let files = polled
            .iter()
            .map(|ring| rings[*ring])
            .chain(self.attached.pidfds())
            .chain(&self.connections)
            .chain(self.root.pidfd());
        let files = files.map(AsFd::as_fd).chain([self.signals.as_fd(), self.folder.listener.as_fd()]);
        let mut watched: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        let _ = poll(&mut watched, timeout.try_into().ok().as_ref());
        let ready: Vec<_> = watched.iter().map(PollFd::revents).collect();
        polled
            .iter()
            .zip(&ready)
            .for_each(|(ring, flags)| self.hung_up[*ring] = flags.intersects(PollFlags::HUP | PollFlags::ERR));

        self.drain_sampler(false);
        let deaths = ready[polled.len()..].iter().map(|flags| !flags.is_empty());
        self.attached.notice_deaths(deaths, is_thorough, self.clock.monotonic());
        for connection in std::mem::take(&mut self.connections) {
            self.serve(connection);
        }
        // Even an `accept` that finds nobody makes a socket.
        let is_called = is_thorough || ready.last().is_some_and(|listener| !listener.is_empty());
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        while is_called && let Ok(connection) = accept_with(&self.folder.listener, flags) {
            self.serve(connection);
        }
    }

    fn drain_sampler(&mut self, checkpoint: bool) {
        self.sampler.iter_mut().for_each(|sampler| sampler.drain(&mut self.attached, checkpoint));
    }

    fn serve(&mut self, connection: OwnedFd) {
        match handshake::receive(&connection) {
            Ok(Some((Request::Attach(hello), file))) => self.take_buffer(&connection, &hello, file, false),
            Ok(Some((Request::Sample(hello), file))) => self.take_buffer(&connection, &hello, file, true),
            Ok(Some((Request::Heap, file))) => self.take_ledger(&connection, file),
            Ok(Some((order, _))) => {
                self.gate.paused = order == Request::Pause;
                self.gate.orders = self.gate.orders.wrapping_add(1);
                self.publish_gate(self.clock.monotonic(), true);
                let _ = handshake::send(
                    &connection,
                    &if self.hold.is_some() { Request::Pause } else { Request::Resume },
                    None,
                );
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => self.connections.push(connection),
            Ok(None) | Err(_) => {}
        }
    }

    fn take_buffer(&mut self, connection: &OwnedFd, hello: &Hello, file: Option<OwnedFd>, is_for_samples: bool) {
        let pid = peer(connection);
        // So that the process's fork is known, and its previous program's samples are in.
        self.drain_sampler(false);
        match (file.ok_or(rustix::io::Errno::MFILE).and_then(|file| Buffer::open(&file)), &mut self.sampler, pid) {
            (Ok(buffer), Some(sampler), Some(number)) if is_for_samples => {
                sampler.attach(self.attached.greet(pid, hello, None), number.as_raw_pid() as u32, buffer, hello);
            }
            (Ok(buffer), ..) => _ = self.attached.greet(pid, hello, Some(buffer).filter(|_| !is_for_samples)),
            (Err(error), ..) => self.tell_unmapped("probe", error),
        }
    }

    fn take_ledger(&mut self, connection: &OwnedFd, file: Option<OwnedFd>) {
        let pid = peer(connection);
        self.drain_sampler(false);
        match file.ok_or(rustix::io::Errno::MFILE).and_then(|file| Ledger::open(&file)) {
            Ok(ledger) => {
                let heap = Heap::new(ledger, pid.map_or(0, |pid| pid.as_raw_pid() as u32));
                self.heaps.add(self.attached.greet(pid, &heap.hello(self.clock.monotonic()), None), heap);
            }
            Err(error) => self.tell_unmapped("heap", error),
        }
    }

    fn tell_unmapped(&mut self, source: &str, error: rustix::io::Errno) {
        let cause = format!("a process is not recorded, since the recorder could not map its buffer: {error}");
        self.notes.say(&mut self.journal, source, cause, "raise the limits on address space and descriptors");
    }

    /// Gives the time until the schedule next changes.
    fn follow_schedule(&mut self) -> Duration {
        let (is_open, lasting) = self.settings.schedule.state(self.started.elapsed());
        if self.gate.closed == is_open {
            self.gate.closed = !is_open;
            self.publish_gate(self.clock.monotonic(), false);
        }
        lasting
    }

    /// An order is journalled even if it changes no hold, since it overrules the program's own.
    fn publish_gate(&mut self, at: u64, is_order: bool) {
        self.folder.control.set_gate(self.gate);
        let hold = match self.gate {
            Gate { closed: true, .. } => Some(Hold::Schedule),
            Gate { paused: true, orders: 0, .. } => Some(Hold::StartPaused),
            Gate { paused: true, .. } => Some(Hold::Control),
            Gate { .. } => None,
        };
        if std::mem::replace(&mut self.hold, hold) != hold || is_order {
            self.journal.push(&Frame::Hold { at, hold });
        }
        // A pause leaves it on, since the program may resume itself.
        let is_on = !self.gate.closed && !self.gate.full;
        self.sampler.iter_mut().for_each(|sampler| sampler.set_on(&mut self.attached, is_on));
    }

    fn flush(&mut self) {
        self.flushed = Instant::now();
        let is_heartbeat = self.heartbeat.elapsed() >= HEARTBEAT;
        let has_records = self.attached.survey();
        self.drain_sampler(is_heartbeat);
        let mut events = self.take_cpu_events();
        self.attached.gone().for_each(|(gone, ..)| self.heaps.end(|process| process == gone));
        let stacks = self.sampler.as_mut().map_or(&mut self.stacks, Sampler::stacks);
        let heaps = self.heaps.read(stacks, &mut events, &self.clock);
        if has_records || is_heartbeat || !events.is_empty() {
            self.journal.push(&Frame::Clock(self.clock.reading()));
        }
        self.attached.look_at_placements(self.clock.monotonic());
        self.attached.journal_births(&mut self.journal);
        events.chunks(CPU_EVENTS).for_each(|events| self.journal.push(&Frame::Cpu(events.into())));
        heaps.iter().for_each(|frame| self.journal.push(frame));
        self.timeline.follow(self.attached.living());
        let sensed = self.timeline.take().collect();
        self.journal_sensed(sensed);
        self.attached.journal(&mut self.journal);
        let totals = (self.folder.control.losses(), self.folder.control.probe_ticks());
        if totals != self.totals {
            self.journal.push(&Frame::Totals { losses: totals.0.clone(), probe_ticks: totals.1 });
            self.totals = totals;
        }
        while let Some(note) = self.folder.next_note() {
            self.notes.add(&mut self.journal, note);
        }
        if let Err(error) = self.journal.flush() {
            let cause = format!("the journal could not be written for a time: {error}");
            self.notes.say(&mut self.journal, "recording", cause, "free some space, or move it with --scratch");
        }
        // A trace is more than twice as large as its journal, so by now the builder has all that it can use.
        let has_enough = self.settings.max_size.is_some_and(|limit| self.journal.size() > limit / 2);
        let is_full = has_enough || self.journal.backlog() > BACKLOG_LIMIT;
        if std::mem::replace(&mut self.gate.full, is_full) != is_full {
            self.publish_gate(self.clock.monotonic(), false);
            let (cause, fix) = match has_enough {
                true => ("sampling stopped when the recording reached --max-size", "raise it, or lower --sample-rate"),
                false if self.journal.is_diverted() => (
                    "events came faster than they could be added up, so recording stopped for a time",
                    "mark fewer regions",
                ),
                false => ("sampling stopped while the disk was full", "free some space"),
            };
            if is_full && self.sampler.is_some() {
                self.notes.say(&mut self.journal, "CPU stacks", cause.into(), fix);
            }
        }
        if is_heartbeat {
            self.heartbeat = self.flushed;
            self.syncer.as_ref().map(|syncer| syncer.try_send(()));
        }
    }

    fn journal_sensed(&mut self, frames: Vec<Frame<'_>>) {
        let is_on = !self.gate.closed && !self.gate.full;
        frames
            .iter()
            .filter(|frame| is_on || matches!(frame, Frame::Note(_)))
            .for_each(|frame| self.journal.push(frame));
    }

    fn take_cpu_events(&mut self) -> Vec<tachos_journal::cpu::CpuEvent> {
        let Some(sampler) = &mut self.sampler else { return Vec::new() };
        self.attached.gone().for_each(|(process, pid, at)| sampler.retire(process, pid, at));
        sampler.take_notes().into_iter().for_each(|note| self.notes.add(&mut self.journal, note));
        let unprobed = sampler.take_unprobed();
        if self.root.is_child() {
            self.notes.name_unprobed(&mut self.journal, unprobed);
        }
        sampler.take_events()
    }

    fn finish(mut self, outcome: Outcome) -> Recorded {
        self.folder.control.set_gate(Gate { closed: true, ..self.gate });
        // Before the command's end is journalled, since the readings are kept with it.
        let sensed = self.timeline.stop().collect();
        self.journal_sensed(sensed);
        self.wait(Duration::ZERO, true);
        if self.root.is_child() {
            self.notes.name_survivors(&mut self.journal, self.attached.living().map(|(_, pid)| pid));
        }
        if !self.folder.is_whole() {
            let cause = format!(
                "{} was removed during the run, so processes that started later had no probe",
                self.folder.path().display()
            );
            self.notes.say(&mut self.journal, "probe", cause, "give tachos a TMPDIR that the job does not clean");
        }
        self.drain_sampler(false);
        if let Some(sampler) = &mut self.sampler {
            sampler.stop();
            if self.root.is_child() && self.settings.schedule == Schedule::default() {
                self.notes.check_coverage(&mut self.journal, sampler.running_time());
            }
        }
        gpu::explain_absence(&self.settings.gpu, self.folder.path())
            .into_iter()
            .for_each(|note| self.notes.add(&mut self.journal, note));
        self.heaps.end(|_| true);
        self.flush();
        self.journal.push(&Frame::End { at: self.clock.monotonic(), outcome });
        self.journal.end_diversion();
        let journal = match self.journal.flush().and_then(|()| self.journal.sync()) {
            Ok(()) => Ok(self.settings.journal),
            Err(error) => {
                drop(self.syncer);
                let rescued = temporary_folders().find_map(|folder| self.journal.rescue(&folder).ok());
                rescued.ok_or(error).map_err(failed_to("write the end of the journal"))
            }
        };
        // They were meant for the command.
        self.signals.discard();
        let binaries = self.sampler.map_or(self.stacks, |mut sampler| std::mem::take(sampler.stacks())).into_binaries();
        Recorded {
            outcome,
            journal,
            binaries,
            signals: self.signals,
            claim: Claim { _folder: self.folder, _timeline: self.timeline },
        }
    }
}

fn peer(connection: &OwnedFd) -> Option<Pid> {
    getsockopt(connection, PeerCredentials).ok().and_then(|peer| Pid::from_raw(peer.pid()))
}

/// Syncs on a thread of its own, since a slow disk must not hold up the draining.
fn start_syncer(journal: &Writer) -> Option<SyncSender<()>> {
    let (file, (requests, received)) = (journal.file().ok()?, sync_channel(1));
    std::thread::Builder::new().spawn(move || received.iter().for_each(|()| _ = file.sync_data())).ok()?;
    Some(requests)
}
