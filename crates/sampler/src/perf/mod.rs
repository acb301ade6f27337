//! Samples by the kernel's perf events.

mod events;
mod on_event;
mod records;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::OwnedFd;

use events::{Content, Stream};
use records::Body;
use tachos_counters::perf::Encoding;
use tachos_journal::cpu::{Lost, ThreadState};

use crate::tracker::Tracker;
use crate::{Registry, Settings};

pub struct Perf {
    streams: Vec<Stream>,
    threads: Vec<i32>,
    own_pid: u32,
    scratch: Vec<u8>,
}

impl Perf {
    pub fn open(settings: &Settings, threads: &[i32], is_sampling: bool) -> io::Result<Self> {
        Ok(Self {
            streams: events::open(settings, threads, is_sampling)?,
            threads: threads.into(),
            own_pid: std::process::id(),
            scratch: Vec::new(),
        })
    }

    pub fn add_event(
        &mut self,
        settings: &Settings,
        encoding: &Encoding,
        every: Option<u64>,
        is_on: bool,
    ) -> tachos_counters::Result<()> {
        self.streams.extend(on_event::open(settings, encoding, every, &self.threads, is_on)?);
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = &OwnedFd> {
        self.streams.iter().map(|stream| &stream.events[0])
    }

    pub fn set_sampling(&self, is_on: bool) {
        self.streams
            .iter()
            .filter(|stream| stream.content != Content::News)
            .for_each(|stream| stream.set_enabled(is_on));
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
            let Stream { ring, content, reported_lost, .. } = &mut self.streams[index];
            ring.take(len, &mut self.scratch, |bytes| {
                let has_periods = *content == Content::Event(None);
                let Some(records::Record { pid, tid, body }) = records::parse(bytes, has_periods) else { return };
                match body {
                    Body::Lost(count) => {
                        *reported_lost += count;
                        tracker.lose(kind_of_loss(*content), count);
                    }
                    // A task that has been reaped has no number any more.
                    _ if pid == self.own_pid || pid == 0 || tid == u32::MAX => {}
                    Body::Sample { registers, stack, events } => {
                        let mut task = tracker.task(registry, pid, tid, at);
                        match *content {
                            Content::Event(every) => task.sample_event(registers, stack, every.unwrap_or(events)),
                            _ => task.sample(registers, stack, period),
                        }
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
        self.streams.iter().for_each(|stream| tracker.lose(kind_of_loss(stream.content), stream.unreported_lost()));
    }
}

fn kind_of_loss(content: Content) -> Lost {
    if content == Content::News { Lost::SchedulerRecords } else { Lost::Samples }
}
