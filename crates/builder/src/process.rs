//! One process: its threads, and the ranges that may pass between them.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tachos_analysis::Place;
use tachos_journal::cpu::ThreadEvent;
use tachos_trace::{ProcessId, Result, Span, ThreadId, Traits};
use tachos_wire::control::Loss;

use crate::correlation::Correlations;
use crate::counts::Rows;
use crate::devices::Devices;
use crate::heap::Heap;
use crate::listening::{Change, Listening};
use crate::losses::{Gap, PENDING_LIMIT};
use crate::messages::Messages;
use crate::output::Output;
use crate::sensors::Sensors;
use crate::teams::Teams;
use crate::thread::{Named, Thread};

#[derive(Clone)]
pub struct Process {
    threads: HashMap<u32, Thread>,
    pub shared: Shared,
    pub sensors: Sensors,
    pub heap: Heap,
}

#[derive(Clone)]
pub struct Identity {
    pub pid: u32,
    pub parent_pid: u32,
    pub start: i64,
    /// And since when.
    pub command: (String, i64),
    pub row: Option<ProcessId>,
}

/// What any of a process's threads may touch.
#[derive(Clone)]
pub struct Shared {
    pub identity: Identity,
    pub listening: Listening,
    ranges: HashMap<u64, Half>,
    /// Names that the program chose for its threads. They outrank the kernel's.
    pub thread_names: HashMap<u32, String>,
    pub devices: Devices,
    pub correlations: Correlations,
    pub teams: Teams,
    pub counters: Rows,
    pub messages: Messages,
}

#[derive(Clone, Copy)]
pub struct Started {
    pub thread: ThreadId,
    pub named: Named,
    pub place: Place,
    pub at: i64,
}

/// Threads are journalled in turn, so a range's stop may come before its start.
#[derive(Clone)]
pub enum Half {
    /// `None` if there was no room for it.
    Start(Option<Started>),
    Stop(i64),
}

impl Process {
    pub fn new(identity: Identity, listening: Listening) -> Self {
        let (ranges, thread_names, devices, correlations, teams, counters, messages) = Default::default();
        Self {
            threads: HashMap::default(),
            sensors: Sensors::default(),
            heap: Heap::default(),
            shared: Shared {
                identity,
                listening,
                ranges,
                thread_names,
                devices,
                correlations,
                teams,
                counters,
                messages,
            },
        }
    }

    pub fn queue(&mut self, tid: u32, at: i64, event: ThreadEvent) {
        self.threads.entry(tid).or_insert_with(|| Thread::new(tid)).queue(at, event);
    }

    pub fn main_thread(&mut self, output: &mut Output, at: i64) -> Result<(ProcessId, ThreadId)> {
        let identity = &mut self.shared.identity;
        let thread = self.threads.entry(identity.pid).or_insert_with(|| Thread::new(identity.pid));
        Ok((identity.row(output)?, thread.row(output, identity, at)?))
    }

    /// No record from before `horizon` is still to come.
    pub fn settle(&mut self, output: &mut Output, horizon: i64) -> Result<()> {
        self.shared.listening.advance(horizon);
        let mut threads: Vec<_> = self.threads.iter_mut().collect();
        threads.sort_unstable_by_key(|(tid, _)| **tid);
        threads.into_iter().try_for_each(|(_, thread)| thread.settle(output, &mut self.shared, horizon))?;
        self.threads.retain(|_, thread| !thread.has_ended());
        self.shared.listening.forget_before(horizon);
        self.shared.teams.forget_before(horizon);
        Ok(())
    }

    /// The probe and the sampler both tell of it, in either order.
    pub fn set_command(&mut self, command: String, at: i64) {
        if at >= self.shared.identity.command.1 {
            self.shared.identity.command = (command, at);
        }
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
        self.set_command(command, at);
        self.close_records(output, at)
    }

    pub fn end(mut self, output: &mut Output, at: i64) -> Result<()> {
        self.close_records(output, at)?;
        self.settle(output, i64::MAX)?;
        for (_, mut thread) in sorted(&mut self.threads) {
            thread.end(output, &mut self.shared, at)?;
        }
        self.heap.write(output, &mut self.shared.identity, at)?;
        self.shared.messages.write(output, &self.shared.identity, output.has_all_events())?;
        let Identity { row, command, start, .. } = self.shared.identity;
        row.map_or(Ok(()), |row| output.writer.end_process(row, &command.0, at.max(start)))
    }

    fn close_records(&mut self, output: &mut Output, at: i64) -> Result<()> {
        for (tid, mut thread) in sorted(&mut self.threads) {
            thread.fall_silent(output, &mut self.shared, at)?;
            self.threads.extend((!thread.has_ended()).then_some((tid, thread)));
        }
        for (_, half) in sorted(&mut self.shared.ranges) {
            match half {
                Half::Start(started) => self.shared.write_range(output, started, at, true)?,
                Half::Stop(_) => output.losses.add(Gap::Probe(Loss::Unbalanced), 1),
            }
        }
        std::mem::take(&mut self.shared.teams).close(output)?;
        std::mem::take(&mut self.shared.devices).abandon(output);
        std::mem::take(&mut self.shared.correlations).close(output)
    }
}

/// So that one journal always gives the same rows.
fn sorted<Key: Ord + Copy, Value>(map: &mut HashMap<Key, Value>) -> Vec<(Key, Value)> {
    let mut entries: Vec<_> = std::mem::take(map).into_iter().collect();
    entries.sort_unstable_by_key(|(key, _)| *key);
    entries
}

impl Identity {
    /// Made on first use, so that processes add nothing to a trace at its size limit.
    pub fn row(&mut self, output: &mut Output) -> Result<ProcessId> {
        if let Some(row) = self.row {
            return Ok(row);
        }
        output.spend(self.command.0.len());
        let row = output.writer.process(output.node, self.pid, self.parent_pid, self.start, &self.command.0)?;
        Ok(*self.row.insert(row))
    }
}

impl Shared {
    #[inline]
    pub fn note_capture(&mut self, named: Named, at: i64, opens: bool) {
        if named.captures {
            self.listening.change(at, Change::Capture(opens));
        }
    }

    pub fn pair_range(&mut self, output: &mut Output, range: u64, half: Half) -> Result<()> {
        let has_room = self.ranges.len() < PENDING_LIMIT;
        match (self.ranges.entry(range), half) {
            (Entry::Vacant(slot), half) if has_room => _ = slot.insert(half),
            (Entry::Vacant(_), Half::Start(_)) => output.losses.add(Gap::TooManyPending, 1),
            (Entry::Vacant(_), Half::Stop(_)) => {}
            (Entry::Occupied(slot), half) => match (slot.remove(), half) {
                (Half::Start(started), Half::Stop(at)) | (Half::Stop(at), Half::Start(started)) => {
                    self.write_range(output, started, at, false)?;
                }
                (first, _) => {
                    self.ranges.insert(range, first);
                    output.losses.add(Gap::Probe(Loss::Unbalanced), 1);
                }
            },
        }
        Ok(())
    }

    fn write_range(&mut self, output: &mut Output, started: Option<Started>, end: i64, open: bool) -> Result<()> {
        let Some(Started { thread, named, place, at }) = started else { return Ok(()) };
        let span = Span { start: at, end: end.max(at) };
        self.note_capture(named, span.end, false);
        output.summarizer.range(place, named.summary, span.duration(), open);
        let event = output.writer.shared_event(
            named.category,
            named.string,
            Traits { domain: named.domain, range: true, open },
        )?;
        output.settle();
        output.writer.region(thread, span, named.string, event)
    }
}
