//! The recorder's loop.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SocketFlags, accept_with};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit};
use tachos_journal::{Frame, Hold, Host, Note, Outcome, Session, Writer};
use tachos_wire::buffer::Buffer;
use tachos_wire::clock::Clock;
use tachos_wire::control::{Gate, Loss};
use tachos_wire::handshake::{self, Request};

use crate::attached::Attached;
use crate::folder::Folder;
use crate::{Error, Libraries, Settings, Signals, calibration, failed_to, launch, temporary_folders};

/// How often buffers are looked at between flushes. The fastest program takes thirty times as long to fill one.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// How often an idle journal is written to, and a busy one synced to disk.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How much that a full disk refuses is held in memory before new events are dropped.
const BACKLOG_LIMIT: usize = 16 << 20;
const NOTE_LIMIT: usize = 100;

pub struct Recorder {
    settings: Settings,
    signals: Signals,
    folder: Folder,
    journal: Writer,
    clock: Clock,
    started: Instant,
    command: Pid,
    attached: Attached,
    /// Accepted, but with no message yet.
    connections: Vec<OwnedFd>,
    gate: Gate,
    hold: Option<Hold>,
    totals: (Vec<(Loss, u64)>, u64),
    notes: BTreeSet<Note>,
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
    pub signals: Signals,
    pub claim: Claim,
}

/// While this lives, others take the journal for a running recording's.
pub struct Claim {
    _folder: Folder,
}

impl Recorder {
    /// Nothing is left behind if this fails.
    pub fn start(settings: Settings, libraries: Libraries<'_>) -> Result<Self, Error> {
        let signals = Signals::take_over()?;
        let (libraries, folder) = (libraries.unpack()?, Folder::create(&settings)?);
        let clock = Clock::new(settings.clock);
        let command_line = nul_terminated(&settings.command);
        let session = Session {
            tachos_version: env!("CARGO_PKG_VERSION").into(),
            host: Host::this(),
            command: command_line.clone(),
            clock: settings.clock,
            max_size: settings.max_size,
            capture_region: settings.capture_region.clone(),
            event_cost_ps: calibration::event_cost(&clock).unwrap_or(0),
            folder: folder.path().as_os_str().as_bytes().into(),
            started: clock.reading(),
        };
        let (at, started) = (session.started.monotonic, Instant::now());
        let (mut journal, moved_aside) = Writer::create(&settings.journal, settings.scratch.as_deref(), session)?;
        let gate = Gate {
            paused: settings.start_paused,
            closed: !settings.schedule.state(Duration::ZERO).0,
            ..Gate::default()
        };
        folder.control.set_gate(gate);
        let command = launch::spawn(&settings.command, &libraries, folder.path(), &signals)
            .inspect_err(|_| _ = tachos_journal::remove(&settings.journal))?;

        // Only now, so that the command does not inherit it.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (pid, parent_pid) = (command.as_raw_pid() as u32, std::process::id());
        journal.push(&Frame::Process { process: 0, pid, parent_pid, at, command: &command_line });
        let mut recorder = Self {
            syncer: start_syncer(&journal),
            attached: Attached::new(command),
            connections: Vec::new(),
            hold: None,
            totals: Default::default(),
            notes: BTreeSet::new(),
            flushed: started,
            heartbeat: started,
            settings,
            signals,
            folder,
            journal,
            clock,
            started,
            command,
            gate,
            moved_aside,
        };
        recorder.publish_gate(at);
        if let Some(note) = launch::obstacle(&recorder.settings.command[0]) {
            recorder.note(note);
        }
        Ok(recorder)
    }

    /// Returns when the command has ended, whatever it leaves running, with everything in the journal.
    pub fn run(mut self) -> Recorded {
        let outcome = loop {
            let next_change = self.follow_schedule();
            let next_flush = self.settings.flush_interval.min(HEARTBEAT).saturating_sub(self.flushed.elapsed());
            let next_watch = if self.attached.has_buffers() { WATCH_INTERVAL } else { Duration::MAX };
            self.wait(next_change.min(next_flush).min(next_watch));
            self.signals.forward_to(self.command);
            if let Some(outcome) = self.reap() {
                break outcome;
            }
            if next_flush.is_zero() || self.attached.is_pressing() {
                self.flush();
            }
        };
        self.finish(outcome)
    }

    /// Deaths are noticed before connections are taken, so that no buffer of a dead process can still be on its way.
    fn wait(&mut self, timeout: Duration) {
        let own = [self.signals.as_fd(), self.folder.listener.as_fd()].into_iter();
        let files = self.attached.pidfds().chain(&self.connections).map(AsFd::as_fd).chain(own);
        let mut watched: Vec<_> = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN)).collect();
        let _ = poll(&mut watched, timeout.try_into().ok().as_ref());
        let ready: Vec<_> = watched.iter().map(|file| !file.revents().is_empty()).collect();
        self.attached.notice_deaths(ready.into_iter(), self.clock.monotonic());
        for connection in std::mem::take(&mut self.connections) {
            self.serve(connection);
        }
        while let Ok(connection) = accept_with(&self.folder.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            self.serve(connection);
        }
    }

    fn serve(&mut self, connection: OwnedFd) {
        let now = self.clock.monotonic();
        match handshake::receive(&connection) {
            Ok(Some((Request::Attach(hello), file))) => {
                let peer = getsockopt(&connection, PeerCredentials).ok().and_then(|peer| Pid::from_raw(peer.pid()));
                match file.ok_or(rustix::io::Errno::MFILE).and_then(|file| Buffer::open(&file)) {
                    Ok(buffer) => self.attached.attach(peer, hello, buffer, now),
                    Err(error) => self.note(Note {
                        source: "probe".into(),
                        cause: format!(
                            "a process is not recorded, since the recorder could not map its buffer: {error}"
                        ),
                        fix: "raise the limits on address space and descriptors".into(),
                    }),
                }
            }
            Ok(Some((order, _))) => {
                self.gate.paused = order == Request::Pause;
                self.gate.orders = self.gate.orders.wrapping_add(1);
                self.publish_gate(now);
                let _ = handshake::send(&connection, &order, None);
            }
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => self.connections.push(connection),
            Ok(None) | Err(_) => {}
        }
    }

    /// Reaps every child, since orphans come to a recorder that is PID 1.
    fn reap(&self) -> Option<Outcome> {
        let ended = std::iter::from_fn(|| rustix::process::wait(WaitOptions::NOHANG).ok().flatten());
        let (_, status) = ended.filter(|(pid, _)| *pid == self.command).last()?;
        status.exit_status().map(Outcome::Exited).or(status.terminating_signal().map(Outcome::Signalled))
    }

    /// Gives the time until the schedule next changes.
    fn follow_schedule(&mut self) -> Duration {
        let (is_open, lasting) = self.settings.schedule.state(self.started.elapsed());
        if self.gate.closed == is_open {
            self.gate.closed = !is_open;
            self.publish_gate(self.clock.monotonic());
        }
        lasting
    }

    fn publish_gate(&mut self, at: u64) {
        self.folder.control.set_gate(self.gate);
        let hold = match self.gate {
            Gate { closed: true, .. } => Some(Hold::Schedule),
            Gate { paused: true, orders: 0, .. } => Some(Hold::StartPaused),
            Gate { paused: true, .. } => Some(Hold::Control),
            Gate { .. } => None,
        };
        if std::mem::replace(&mut self.hold, hold) != hold {
            self.journal.push(&Frame::Hold { at, hold });
        }
    }

    fn note(&mut self, note: Note) {
        if self.notes.len() < NOTE_LIMIT && self.notes.insert(note.clone()) {
            self.journal.push(&Frame::Note(note));
        }
    }

    fn flush(&mut self) {
        self.flushed = Instant::now();
        let is_heartbeat = self.heartbeat.elapsed() >= HEARTBEAT;
        if self.attached.survey() || is_heartbeat {
            self.journal.push(&Frame::Clock(self.clock.reading()));
        }
        self.attached.journal(&mut self.journal);
        let totals = (self.folder.control.losses(), self.folder.control.probe_ticks());
        if totals != self.totals {
            self.journal.push(&Frame::Totals { losses: totals.0.clone(), probe_ticks: totals.1 });
            self.totals = totals;
        }
        while let Some(note) = self.folder.next_note() {
            self.note(note);
        }
        if let Err(error) = self.journal.flush() {
            let cause = format!("the journal could not be written for a time: {error}");
            self.note(Note {
                source: "recording".into(),
                cause,
                fix: "free some space, or move it with --scratch".into(),
            });
        }
        // A trace is more than twice as large as its journal, so by now the builder has all that it can use.
        let has_enough = self.settings.max_size.is_some_and(|limit| self.journal.size() > limit / 2);
        self.gate.full = has_enough || self.journal.backlog() > BACKLOG_LIMIT;
        self.folder.control.set_gate(self.gate);
        if is_heartbeat {
            self.heartbeat = self.flushed;
            self.syncer.as_ref().map(|syncer| syncer.try_send(()));
        }
    }

    fn finish(mut self, outcome: Outcome) -> Recorded {
        self.gate.closed = true;
        self.folder.control.set_gate(self.gate);
        self.wait(Duration::ZERO);
        let living = self.attached.living();
        if living > 0 {
            let processes = if living == 1 { "1 process".into() } else { format!("{living} processes") };
            let cause = format!("{processes} outlived the command; what came after its end is not recorded");
            self.note(Note { source: "recording".into(), cause, fix: "have the command wait for its children".into() });
        }
        self.flush();
        self.journal.push(&Frame::End { at: self.clock.monotonic(), outcome });
        let journal = match self.journal.flush().and_then(|()| self.journal.file()?.sync_data()) {
            Ok(()) => Ok(self.settings.journal),
            Err(error) => {
                drop(self.syncer);
                let rescued = temporary_folders().find_map(|folder| self.journal.rescue(&folder).ok());
                rescued.ok_or(error).map_err(failed_to("write the end of the journal"))
            }
        };
        // They were meant for the command.
        self.signals.discard();
        Recorded { outcome, journal, signals: self.signals, claim: Claim { _folder: self.folder } }
    }
}

/// Syncs on a thread of its own, since a slow disk must not hold up the draining.
fn start_syncer(journal: &Writer) -> Option<SyncSender<()>> {
    let (file, (requests, received)) = (journal.file().ok()?, sync_channel(1));
    std::thread::Builder::new().spawn(move || received.iter().for_each(|()| _ = file.sync_data())).ok()?;
    Some(requests)
}

fn nul_terminated(arguments: &[OsString]) -> Vec<u8> {
    arguments.iter().flat_map(|argument| argument.as_bytes().iter().copied().chain([0])).collect()
}
