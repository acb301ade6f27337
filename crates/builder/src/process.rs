//! One process: its threads, and the ranges that may pass between them.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tachos_analysis::Place;
use tachos_trace::{ProcessId, Result, Span, ThreadId, Traits};
use tachos_wire::control::Loss;

use crate::devices::Devices;
use crate::losses::{Gap, PENDING_LIMIT};
use crate::output::Output;
use crate::thread::{Named, Thread};

pub struct Process {
    threads: HashMap<u32, Thread>,
    shared: Shared,
}

/// What any of a process's threads may touch.
pub struct Shared {
    pid: u32,
    parent_pid: u32,
    start: i64,
    command: String,
    row: Option<ProcessId>,
    ranges: HashMap<u64, Half>,
    /// Names that the program chose for its threads. They outrank the kernel's.
    pub thread_names: HashMap<u32, String>,
    pub devices: Devices,
}

#[derive(Clone, Copy)]
pub struct Started {
    pub thread: ThreadId,
    pub named: Named,
    pub place: Place,
    pub at: i64,
}

/// Threads are journalled in turn, so a range's stop may come before its start.
pub enum Half {
    /// `None` if there was no room for it.
    Start(Option<Started>),
    Stop(i64),
}

impl Process {
    pub fn new(pid: u32, parent_pid: u32, start: i64, command: String) -> Self {
        let (ranges, thread_names, devices) = Default::default();
        let shared = Shared { pid, parent_pid, start, command, row: None, ranges, thread_names, devices };
        Self { threads: HashMap::default(), shared }
    }

    pub fn row(&mut self, output: &mut Output) -> Result<ProcessId> {
        self.shared.row(output)
    }

    pub fn take(&mut self, output: &mut Output, tid: u32, starts_chunk: bool, bytes: &[u8]) -> Result<()> {
        let thread = self.threads.entry(tid).or_insert_with(|| Thread::new(tid));
        thread.take(output, &mut self.shared, starts_chunk, bytes)?;
        if thread.has_ended() {
            self.threads.remove(&tid);
        }
        Ok(())
    }

    pub fn exec(&mut self, output: &mut Output, at: i64, command: String) -> Result<()> {
        self.close_everything(output, at)?;
        self.shared.command = command;
        Ok(())
    }

    pub fn end(mut self, output: &mut Output, at: i64) -> Result<()> {
        self.close_everything(output, at)?;
        let Shared { row, command, start, .. } = self.shared;
        row.map_or(Ok(()), |row| output.writer.end_process(row, &command, at.max(start)))
    }

    fn close_everything(&mut self, output: &mut Output, at: i64) -> Result<()> {
        for (_, mut thread) in sorted(&mut self.threads) {
            thread.end(output, &mut self.shared, at)?;
        }
        for (_, half) in sorted(&mut self.shared.ranges) {
            match half {
                Half::Start(started) => write_range(output, started, at, true)?,
                Half::Stop(_) => output.losses.add(Gap::Probe(Loss::Unbalanced), 1),
            }
        }
        self.shared.thread_names.clear();
        std::mem::take(&mut self.shared.devices).abandon(output);
        Ok(())
    }
}

/// So that one journal always gives the same rows.
fn sorted<Key: Ord + Copy, Value>(map: &mut HashMap<Key, Value>) -> Vec<(Key, Value)> {
    let mut entries: Vec<_> = std::mem::take(map).into_iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    entries
}

impl Shared {
    /// Made on first use, so that processes add nothing to a trace at its size limit.
    pub fn row(&mut self, output: &mut Output) -> Result<ProcessId> {
        if let Some(row) = self.row {
            return Ok(row);
        }
        output.spend(self.command.len());
        let row = output.writer.process(output.node, self.pid, self.parent_pid, self.start, &self.command)?;
        Ok(*self.row.insert(row))
    }

    pub fn pair_range(&mut self, output: &mut Output, range: u64, half: Half) -> Result<()> {
        let has_room = self.ranges.len() < PENDING_LIMIT;
        match (self.ranges.entry(range), half) {
            (Entry::Vacant(slot), half) if has_room => _ = slot.insert(half),
            (Entry::Vacant(_), Half::Start(_)) => output.losses.add(Gap::TooManyPending, 1),
            (Entry::Vacant(_), Half::Stop(_)) => {}
            (Entry::Occupied(slot), half) => match (slot.remove(), half) {
                (Half::Start(started), Half::Stop(at)) | (Half::Stop(at), Half::Start(started)) => {
                    write_range(output, started, at, false)?;
                }
                (first, _) => {
                    self.ranges.insert(range, first);
                    output.losses.add(Gap::Probe(Loss::Unbalanced), 1);
                }
            },
        }
        Ok(())
    }
}

fn write_range(output: &mut Output, started: Option<Started>, end: i64, open: bool) -> Result<()> {
    let Some(Started { thread, named, place, at }) = started else { return Ok(()) };
    let span = Span { start: at, end: end.max(at) };
    output.summarizer.range(place, named.summary, span.duration(), open);
    let event =
        output.writer.shared_event(named.category, named.string, Traits { domain: named.domain, range: true, open })?;
    output.settle();
    output.writer.region(thread, span, named.string, event)
}
