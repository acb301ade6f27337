//! The second pass: what each launching thread did during its devices' gaps.

use std::io;

use foldhash::HashMap;
use tachos_trace::cpu::ThreadState;
use tachos_trace::{Doing, Span, ThreadKey};

use super::Loss;
use super::causes::{CauseId, CauseKind};
use super::devices::Devices;
use super::spool::{Fetch, Gap, List};
use crate::qualified;

/// Host work that is no longer than this belongs to launching.
const SHORT_NS: u64 = 100_000;
/// A blocking call that goes on longer after the device has finished waits for something else.
const WAKING_NS: u64 = 1_000_000;
const DEPTH_LIMIT: usize = 1024;

/// One device's gaps that this thread ended.
struct Cursor {
    device: usize,
    list: List,
    gap: Option<Gap>,
    /// Of that gap so far.
    blocked: u64,
    allocating: u64,
}

/// A device's index, the cause, whether the stack is Python's, and the stack.
pub type Sampled = (usize, CauseId, bool, u64);

pub struct Threads<'a> {
    devices: &'a mut Devices,
    pub samples: HashMap<Sampled, u64>,
    thread: Option<ThreadKey>,
    cursors: Vec<Cursor>,
    now: i64,
    /// With their ends, innermost last.
    open: Vec<(CauseId, i64)>,
    /// Off the CPU, likewise.
    away: Option<(CauseId, i64)>,
    unmarked: CauseId,
}

impl<'a> Threads<'a> {
    pub fn new(devices: &'a mut Devices) -> Self {
        let (unmarked, (samples, cursors, open)) = (devices.names.unmarked(CauseKind::Unknown), Default::default());
        Self { devices, samples, thread: None, cursors, now: i64::MIN, open, away: None, unmarked }
    }

    pub fn take(&mut self, thread: ThreadKey, span: Span, doing: Doing<'_>) -> io::Result<()> {
        if self.thread != Some(thread) {
            self.turn_to(thread)?;
        }
        self.advance(span.start)?;
        // Most of a busy device's calls are over before its next gap.
        if !self.cursors.iter().any(|cursor| cursor.gap.is_some_and(|gap| gap.span.start <= span.end)) {
            return Ok(());
        }
        let names = &mut self.devices.names;
        let cause = match doing {
            Doing::Call(name) => names.of_call(name),
            Doing::Region { name, is_python: true, .. } => names.id(CauseKind::Python, name),
            Doing::Region { name, domain, .. } => names.id(CauseKind::Region, &qualified(domain, name)),
            Doing::State(ThreadState::Running) => return Ok(()),
            Doing::State(state) => {
                let kind = if state == ThreadState::Asleep { CauseKind::Asleep } else { CauseKind::Preempted };
                self.away = Some((names.unmarked(kind), span.end));
                return Ok(());
            }
            Doing::Sample { stack, weight, is_python } => {
                let cause = self.open.last().map_or(self.unmarked, |open| open.0);
                for cursor in
                    self.cursors.iter().filter(|cursor| cursor.gap.is_some_and(|gap| gap.span.start <= span.start))
                {
                    *self.samples.entry((cursor.device, cause, is_python, stack)).or_default() += weight;
                }
                return Ok(());
            }
        };
        self.open.drain(..self.open.len().saturating_sub(DEPTH_LIMIT));
        self.open.push((cause, span.end));
        Ok(())
    }

    /// Deals with the threads that did nothing that is in the trace, too.
    pub fn finish(&mut self) -> io::Result<()> {
        while let Some(thread) = self.devices.gaps.keys().next().copied() {
            self.turn_to(thread)?;
        }
        self.advance(i64::MAX)
    }

    fn turn_to(&mut self, thread: ThreadKey) -> io::Result<()> {
        self.advance(i64::MAX)?;
        let cursor = |(device, mut list)| {
            Ok(Cursor { device, gap: self.devices.spool.next(&mut list)?, list, blocked: 0, allocating: 0 })
        };
        let lists = self.devices.gaps.remove(&thread).unwrap_or_default();
        self.cursors = lists.into_iter().map(cursor).collect::<io::Result<_>>()?;
        (self.thread, self.now, self.open, self.away) = (Some(thread), i64::MIN, Vec::new(), None);
        Ok(())
    }

    /// Blames the time up to `until` on what was innermost.
    fn advance(&mut self, until: i64) -> io::Result<()> {
        loop {
            while self.open.pop_if(|open| open.1 <= self.now).is_some() {}
            self.away.take_if(|away| away.1 <= self.now);
            if self.now >= until {
                return Ok(());
            }
            let (cause, end) = self.open.last().copied().or(self.away).unwrap_or((self.unmarked, until));
            let span = Span { start: std::mem::replace(&mut self.now, end.min(until)), end: self.now };
            self.cursors.iter_mut().try_for_each(|cursor| cursor.blame(self.devices, cause, span))?;
        }
    }
}

impl Cursor {
    fn blame(&mut self, devices: &mut Devices, cause: CauseId, span: Span) -> io::Result<()> {
        while let Some(gap) = self.gap.filter(|gap| gap.span.start < span.end) {
            let time = Span { start: span.start.max(gap.span.start), end: span.end.min(gap.span.end) }.duration();
            let device = &mut devices.all[self.device];
            device.blame(cause, time, gap.is_start_up);
            match devices.names.all[cause].0 {
                CauseKind::BlockingCall => self.blocked += time,
                CauseKind::Copy if gap.after == Fetch::Value => self.blocked += time,
                CauseKind::Allocation if !gap.is_start_up => self.allocating += time,
                _ => {}
            }
            if gap.span.end > span.end {
                break;
            }
            let (blocked, allocating) = (std::mem::take(&mut self.blocked), std::mem::take(&mut self.allocating));
            let is_short = gap.span.duration() - blocked - allocating <= SHORT_NS && blocked <= WAKING_NS;
            let loss = match gap {
                Gap { is_start_up: true, .. } => Loss::StartUp,
                Gap { after: Fetch::Nothing | Fetch::Value, .. } if is_short && blocked > 0 => Loss::Synchronising,
                Gap { is_before_tiny_kernel: true, .. } if is_short => Loss::TinyKernels,
                _ => Loss::Host,
            };
            device.times.lose(Loss::Allocating, allocating);
            device.times.lose(loss, gap.span.duration() - allocating + gap.launch);
            self.gap = devices.spool.next(&mut self.list)?;
        }
        Ok(())
    }
}
