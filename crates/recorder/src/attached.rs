//! The job's processes that have handed over a buffer.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, getrlimit, pidfd_open, test_kill_process};
use tachos_journal::{Frame, Writer};
use tachos_wire::buffer::{Buffer, Drain, Piece};
use tachos_wire::handshake::Hello;

/// Each dead process keeps its mapping until the next flush.
const DEAD_LIMIT: usize = 256;
const SPARE_DESCRIPTORS: u64 = 64;

struct Process {
    key: u32,
    /// `None` if it is outside the recorder's pid namespace.
    pid: Option<Pid>,
    /// `None` for the command until it attaches.
    start_stamp: Option<u64>,
    /// Readable once the process has died. Old kernels and some sandboxes give none.
    pidfd: Option<OwnedFd>,
    died_at: Option<u64>,
    is_journalled: bool,
    /// One for each program that it has run since the last flush, the current one last.
    images: Vec<Image>,
}

struct Image {
    /// Until it is journalled.
    hello: Option<Hello>,
    drain: Drain,
    pieces: Vec<Piece>,
}

pub struct Attached {
    processes: Vec<Process>,
    next_key: u32,
    bytes: Vec<u8>,
}

impl Attached {
    /// The command is process 0, which the caller journals.
    pub fn new(command: Pid) -> Self {
        let command = Process {
            key: 0,
            pid: Some(command),
            start_stamp: None,
            pidfd: None,
            died_at: None,
            is_journalled: true,
            images: Vec::new(),
        };
        Self { processes: vec![command], next_key: 1, bytes: Vec::new() }
    }

    pub fn attach(&mut self, pid: Option<Pid>, hello: Hello, buffer: Buffer, now: u64) {
        let stamp = hello.start_stamp;
        let image = Image { hello: Some(hello), drain: Drain::new(buffer), pieces: Vec::new() };
        if let Some(known) = self.processes.iter_mut().rev().find(|known| pid.is_some() && known.pid == pid) {
            if *known.start_stamp.get_or_insert(stamp) == stamp {
                return known.images.push(image);
            }
            known.died_at.get_or_insert(now);
        }
        let has_room =
            self.processes.len() as u64 + SPARE_DESCRIPTORS < getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let pidfd = pid.filter(|_| has_room).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let (key, images) = (self.next_key, vec![image]);
        self.next_key += 1;
        self.processes.push(Process {
            key,
            pid,
            start_stamp: Some(stamp),
            pidfd,
            died_at: None,
            is_journalled: false,
            images,
        });
    }

    pub fn pidfds(&self) -> impl Iterator<Item = &OwnedFd> {
        self.processes.iter().filter_map(|process| process.pidfd.as_ref())
    }

    /// `ready` has an entry for each of [`Self::pidfds`].
    pub fn notice_deaths(&mut self, mut ready: impl Iterator<Item = bool>, now: u64) {
        for process in &mut self.processes {
            let is_gone = |pid| test_kill_process(pid) == Err(Errno::SRCH);
            let has_died =
                if process.pidfd.is_some() { ready.next() == Some(true) } else { process.pid.is_some_and(is_gone) };
            if has_died {
                process.pidfd = None;
                process.died_at.get_or_insert(now);
            }
        }
    }

    pub fn has_buffers(&self) -> bool {
        self.processes.iter().any(|process| !process.images.is_empty())
    }

    pub fn living(&self) -> usize {
        self.processes.iter().filter(|process| process.died_at.is_none()).count()
    }

    pub fn is_pressing(&self) -> bool {
        let mut images = self.processes.iter().flat_map(|process| &process.images);
        images.any(|image| image.drain.is_filling()) || self.processes.len() - self.living() > DEAD_LIMIT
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

    /// Journals what the survey found, and lets go of the buffers that can get no more.
    pub fn journal(&mut self, journal: &mut Writer) {
        for process in &mut self.processes {
            let (key, pid) = (process.key, process.pid.map_or(0, |pid| pid.as_raw_pid() as u32));
            for image in &mut process.images {
                if let Some(Hello { parent_pid, at, command, .. }) = &image.hello.take() {
                    let (parent_pid, at) = (*parent_pid, *at);
                    journal.push(&match std::mem::replace(&mut process.is_journalled, true) {
                        true => Frame::Exec { process: key, at, command },
                        false => Frame::Process { process: key, pid, parent_pid, at, command },
                    });
                }
                for piece in image.pieces.drain(..) {
                    image.drain.take(&piece, &mut self.bytes);
                    let (tid, starts_chunk) = (piece.tid, piece.starts_chunk());
                    journal.push(&Frame::Records { process: key, tid, starts_chunk, bytes: &self.bytes });
                }
            }
            process.images.drain(..process.images.len().saturating_sub(1));
            process.died_at.inspect(|at| journal.push(&Frame::ProcessEnd { process: key, at: *at }));
        }
        self.processes.retain(|process| process.died_at.is_none());
    }
}
