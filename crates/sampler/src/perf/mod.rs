//! Samples by the kernel's perf events.

mod events;
mod records;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::OwnedFd;

use events::Stream;
use records::Body;
use tachos_journal::cpu::{Lost, ThreadState};

use crate::tracker::Tracker;
use crate::{Registry, Settings};

pub struct Perf {
    streams: Vec<Stream>,
    own_pid: u32,
    scratch: Vec<u8>,
}

impl Perf {
    pub fn open(settings: &Settings, threads: &[i32], is_sampling: bool) -> io::Result<Self> {
        Ok(Self {
            streams: events::open(settings, threads, is_sampling)?,
            own_pid: std::process::id(),
            scratch: Vec::new(),
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &OwnedFd> {
        self.streams.iter().map(|stream| &stream.events[0])
    }

    pub fn set_sampling(&self, is_on: bool) {
        self.streams.iter().filter(|stream| stream.has_samples).for_each(|stream| stream.set_enabled(is_on));
    }

    /// Takes the records of all CPUs up to `now`, in the order of time.
    pub fn drain(&mut self, tracker: &mut Tracker, registry: &mut dyn Registry, now: u64, period: u64) {
        self.streams.iter_mut().for_each(|stream| stream.ring.refresh());
        let oldest = |index: usize, stream: &Stream| {
            records::peek(&stream.ring).filter(|(at, _)| *at <= now).map(|(at, len)| Reverse((at, index, len)))
        };
        let mut heads: BinaryHeap<_> =
            self.streams.iter().enumerate().filter_map(|(index, stream)| oldest(index, stream)).collect();
        while let Some(Reverse((at, index, len))) = heads.pop() {
            let Stream { ring, has_samples, reported_lost, .. } = &mut self.streams[index];
            ring.take(len, &mut self.scratch, |bytes| {
                let Some(records::Record { pid, tid, body }) = records::parse(bytes) else { return };
                match body {
                    Body::Lost(count) => {
                        *reported_lost += count;
                        tracker.lose(kind_of_loss(*has_samples), count);
                    }
                    // A task that has been reaped has no number any more.
                    _ if pid == self.own_pid || pid == 0 || tid == u32::MAX => {}
                    Body::Sample { registers, stack } => {
                        tracker.task(registry, pid, tid, at).sample(registers, stack, period)
                    }
                    Body::Map { start, len, offset, inode, path } => {
                        tracker.task(registry, pid, tid, at).map(start..start + len, offset, inode, path)
                    }
                    Body::Name { name, is_exec: true } => tracker.task(registry, pid, tid, at).exec(name),
                    Body::Name { name, is_exec: false } => tracker.task(registry, pid, tid, at).rename(name),
                    Body::Fork { parent_pid, parent_tid } => {
                        tracker.fork(registry, (parent_pid, parent_tid), (pid, tid), at)
                    }
                    Body::Exit => tracker.exit(registry, pid, tid, at),
                    Body::SwitchIn => tracker.switch(pid, tid, at, ThreadState::Running),
                    Body::SwitchOut { is_preempted: true } => tracker.switch(pid, tid, at, ThreadState::Preempted),
                    Body::SwitchOut { is_preempted: false } => tracker.switch(pid, tid, at, ThreadState::Asleep),
                }
            });
            heads.extend(oldest(index, &self.streams[index]));
        }
    }

    pub fn count_last_losses(&self, tracker: &mut Tracker) {
        self.streams.iter().for_each(|stream| tracker.lose(kind_of_loss(stream.has_samples), stream.unreported_lost()));
    }
}

fn kind_of_loss(has_samples: bool) -> Lost {
    if has_samples { Lost::Samples } else { Lost::SchedulerRecords }
}
