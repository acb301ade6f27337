//! One thread's samples and states, on their way to the trace.
//!
//! Each waits twice: for the thread's own records to say which region it was in, and then for all the process's to say
//! whether it was being recorded.

use std::collections::VecDeque;

use foldhash::HashMap;
use tachos_analysis::Place;
use tachos_journal::cpu::{self, ThreadEvent};
use tachos_trace::cpu::{Context, SampleKind, ThreadState};
use tachos_trace::{Result, Span, StringId, ThreadId};

use crate::listening::Listening;
use crate::losses::Gap;
use crate::output::Output;

const TOTALS_LIMIT: usize = 1000;

/// The innermost region and call.
pub type Whereabouts = (Place, Option<StringId>);

#[derive(Clone, Default)]
pub struct Activity {
    /// In the order of time.
    unplaced: VecDeque<(i64, ThreadEvent)>,
    placed: VecDeque<(i64, ThreadEvent, Whereabouts)>,
    totals: HashMap<(ThreadState, Context), u64>,
}

impl Activity {
    pub fn push(&mut self, at: i64, event: ThreadEvent) {
        let later = self.unplaced.iter().rev().take_while(|(other, _)| *other > at).count();
        self.unplaced.insert(self.unplaced.len() - later, (at, event));
    }

    pub fn is_empty(&self) -> bool {
        self.unplaced.is_empty() && self.placed.is_empty()
    }

    #[inline]
    pub fn is_behind(&self, time: i64) -> bool {
        self.unplaced.front().is_some_and(|(at, _)| *at <= time)
    }

    /// A wait counts from where it ends: a thread cannot leave a region while it is off the CPU.
    pub fn place_until(&mut self, time: i64, whereabouts: Whereabouts) {
        while let Some((at, event)) = self.unplaced.pop_front_if(|(at, _)| *at <= time) {
            self.placed.push_back((at, event, whereabouts));
        }
    }

    pub fn next_until(&mut self, horizon: i64) -> Option<(i64, ThreadEvent, Whereabouts)> {
        self.placed.pop_front_if(|(at, ..)| *at <= horizon)
    }

    /// `row` makes the thread's row, given its earliest time.
    pub fn write(
        &mut self,
        output: &mut Output,
        (listening, tid): (&Listening, u32),
        (at, event, whereabouts): (i64, ThreadEvent, Whereabouts),
        mut row: impl FnMut(&mut Output, i64) -> Result<ThreadId>,
    ) -> Result<()> {
        let (stack, weight, kind) = match event {
            ThreadEvent::Sample { stack, weight, is_cut } => {
                (stack, weight, if is_cut { SampleKind::Cut } else { SampleKind::Native })
            }
            ThreadEvent::EventSample { stack, weight, is_cut } => {
                (stack, weight, if is_cut { SampleKind::CutEvent } else { SampleKind::Event })
            }
            ThreadEvent::PythonSample { stack, weight } => (stack, weight, SampleKind::Python),
            ThreadEvent::Was { state, duration } => {
                let (state, whereabouts) = match state {
                    cpu::ThreadState::Running => (ThreadState::Running, Whereabouts::default()),
                    cpu::ThreadState::Preempted => (ThreadState::Preempted, whereabouts),
                    cpu::ThreadState::Asleep => (ThreadState::Asleep, whereabouts),
                };
                for span in listening.parts(tid, Span { start: at.saturating_sub_unsigned(duration), end: at }) {
                    if !output.has_room(0)? {
                        output.losses.add(Gap::CpuOverSize, 1);
                        continue;
                    }
                    let (thread, context) = (row(output, span.start)?, output.context(whereabouts)?);
                    output.writer.state(thread, span, state, context)?;
                    if self.totals.len() == TOTALS_LIMIT {
                        self.write_totals(output, thread)?;
                    }
                    *self.totals.entry((state, context)).or_insert_with(|| {
                        output.owe();
                        0
                    }) += span.duration();
                }
                return Ok(());
            }
            ThreadEvent::Name(_) | ThreadEvent::End => return Ok(()),
        };
        if listening.parts(tid, Span { start: at, end: at.saturating_add(1) }).next().is_none() {
            return Ok(());
        }
        if !output.has_room(0)? {
            output.losses.add(Gap::CpuOverSize, 1);
            return Ok(());
        }
        let (thread, context) = (row(output, at)?, output.context(whereabouts)?);
        output.writer.sample(thread, at, weight, kind, stack, context)
    }

    pub fn write_totals(&mut self, output: &mut Output, thread: ThreadId) -> Result<()> {
        self.totals.drain().try_for_each(|((state, context), duration)| {
            output.settle();
            output.writer.state_total(thread, duration, state, context)
        })
    }
}
