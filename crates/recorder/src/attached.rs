//! The job's processes: those that the sampler has seen start, and those that have handed over a buffer.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, getrlimit, pidfd_open, test_kill_process};
use tachos_journal::{Frame, Rank, Writer};
use tachos_sampler::Registry;
use tachos_wire::buffer::{Buffer, Drain, Piece};
use tachos_wire::handshake::Hello;

use crate::placement::Placement;

/// Each dead process keeps its mapping until the next flush.
const DEAD_LIMIT: usize = 256;
/// For the sampler's events and files, and for connections.
const SPARE_DESCRIPTORS: u64 = 768;

#[derive(Default)]
struct Process {
    key: u32,
    /// `None` if it is outside the recorder's pid namespace.
    pid: Option<Pid>,
    born_at: u64,
    /// `None` until it says hello.
    start_stamp: Option<u64>,
    /// Readable once the process has died. Old kernels and some sandboxes give none.
    pidfd: Option<OwnedFd>,
    died_at: Option<u64>,
    /// Connections have been taken since its death, so no buffer of its can still be on the way.
    is_gone: bool,
    /// Its parent's pid, and its command or for a fork nothing. Until it is journalled.
    birth: Option<(u32, Vec<u8>)>,
    /// One for each program that it has run since the last flush, the current one last.
    images: Vec<Image>,
    placement: Placement,
}

struct Image {
    /// Until it is journalled.
    hello: Option<Hello>,
    drain: Drain,
    pieces: Vec<Piece>,
}

#[derive(Default)]
pub struct Attached {
    processes: Vec<Process>,
    next_key: u32,
    bytes: Vec<u8>,
    /// The recorder's own.
    pub rank: Option<Rank>,
}

impl Process {
    fn number(&self) -> u32 {
        self.pid.map_or(0, |pid| pid.as_raw_pid() as u32)
    }
}

impl Registry for Attached {
    fn found(&mut self, pid: u32, parent_pid: u32, at: u64) -> u32 {
        self.add(Pid::from_raw(pid as i32), parent_pid, at, Vec::new())
    }

    fn ended(&mut self, process: u32, at: u64) {
        // A process that gains privileges is lost to the sampler, and lives on.
        let known = self.processes.iter_mut().rfind(|known| known.key == process && known.pidfd.is_none());
        if let Some(known) = known {
            known.died_at = Some(at);
        }
    }
}

impl Attached {
    /// The first is process 0.
    pub fn add(&mut self, pid: Option<Pid>, parent_pid: u32, born_at: u64, command: Vec<u8>) -> u32 {
        if let Some(namesake) = self.processes.iter_mut().rfind(|known| pid.is_some() && known.pid == pid) {
            namesake.died_at.get_or_insert(born_at);
        }
        let key = self.next_key;
        self.next_key += 1;
        self.processes.push(Process { key, pid, born_at, birth: Some((parent_pid, command)), ..Process::default() });
        key
    }

    /// The number of the process that has said this.
    pub fn greet(&mut self, pid: Option<Pid>, hello: &Hello, buffer: Option<Buffer>) -> u32 {
        let known =
            self.processes.iter().rposition(|known| pid.is_some() && known.pid == pid && known.born_at <= hello.at);
        let known =
            known.filter(|index| self.processes[*index].start_stamp.is_none_or(|stamp| stamp == hello.start_stamp));
        let index = known.unwrap_or_else(|| {
            self.add(pid, hello.parent_pid, hello.at, hello.command.clone());
            self.processes.len() - 1
        });
        let has_room =
            self.pidfds().count() as u64 + SPARE_DESCRIPTORS < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let process = &mut self.processes[index];
        if process.start_stamp.replace(hello.start_stamp).is_none() && process.died_at.is_none() && has_room {
            process.pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        }
        let image = |buffer| Image { hello: Some(hello.clone()), drain: Drain::new(buffer), pieces: Vec::new() };
        process.images.extend(buffer.map(image));
        pid.inspect(|pid| process.placement.look(*pid, self.rank.as_ref()));
        process.key
    }

    pub fn pidfds(&self) -> impl Iterator<Item = &OwnedFd> {
        self.processes.iter().filter_map(|process| process.pidfd.as_ref())
    }

    /// `ready` has an entry for each of [`Self::pidfds`]. Others are asked for only if `is_thorough`.
    /// Take the waiting connections next.
    pub fn notice_deaths(&mut self, mut ready: impl Iterator<Item = bool>, is_thorough: bool, now: u64) {
        for process in &mut self.processes {
            let is_missing = |pid| is_thorough && test_kill_process(pid) == Err(Errno::SRCH);
            let has_died =
                if process.pidfd.is_some() { ready.next() == Some(true) } else { process.pid.is_some_and(is_missing) };
            if has_died || process.died_at.is_some() {
                (process.pidfd, process.is_gone) = (None, true);
                process.died_at.get_or_insert(now);
            }
        }
    }

    pub fn has_greeted(&self) -> bool {
        self.processes.iter().any(|process| process.start_stamp.is_some())
    }

    /// Number and pid.
    pub fn living(&self) -> impl Iterator<Item = (u32, u32)> {
        self.processes.iter().filter(|process| process.died_at.is_none()).map(|process| (process.key, process.number()))
    }

    /// Number, pid and time of death of those that the next [`Self::journal`] lets go of.
    pub fn gone(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        self.processes
            .iter()
            .filter(|process| process.is_gone)
            .filter_map(|process| Some((process.key, process.number(), process.died_at?)))
    }

    pub fn is_pressing(&self) -> bool {
        let mut images = self.processes.iter().flat_map(|process| &process.images);
        images.any(|image| image.drain.is_filling()) || self.gone().count() > DEAD_LIMIT
    }

    /// Finds what is new, and says whether there are records.
    pub fn survey(&mut self) -> bool {
        let mut any = false;
        for image in self.processes.iter_mut().flat_map(|process| &mut process.images) {
            image.pieces = image.drain.survey();
            any |= !image.pieces.is_empty();
        }
        any
    }

    pub fn look_at_placements(&mut self, now: u64) {
        for process in self.processes.iter_mut().filter(|process| process.died_at.is_none()) {
            process.pid.inspect(|pid| process.placement.look_if_due(*pid, process.born_at, now, self.rank.as_ref()));
        }
    }

    pub fn journal_births(&mut self, journal: &mut Writer) {
        for process in &mut self.processes {
            if let Some((parent_pid, command)) = &process.birth.take() {
                let (pid, parent_pid, at) = (process.number(), *parent_pid, process.born_at);
                journal.push(&Frame::Process { process: process.key, pid, parent_pid, at, command });
            }
            process.placement.news(process.key).inspect(|frame| journal.push(frame));
        }
    }

    /// Journals what the survey found, and lets go of the buffers that can get no more.
    pub fn journal(&mut self, journal: &mut Writer) {
        for process in &mut self.processes {
            for image in &mut process.images {
                image.hello.take().inspect(|hello| {
                    journal.push(&Frame::Exec { process: process.key, at: hello.at, command: &hello.command })
                });
                for piece in image.pieces.drain(..) {
                    image.drain.take(&piece, &mut self.bytes);
                    let (tid, starts_chunk) = (piece.tid, piece.starts_chunk());
                    journal.push(&Frame::Records { process: process.key, tid, starts_chunk, bytes: &self.bytes });
                }
            }
            process.images.drain(..process.images.len().saturating_sub(1));
        }
        self.gone().for_each(|(process, _, at)| journal.push(&Frame::ProcessEnd { process, at }));
        self.processes.retain(|process| !process.is_gone);
    }
}
