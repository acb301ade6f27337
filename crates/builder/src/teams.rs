//! Ends each OpenMP worker's last wait where its team ended. Threads are journalled in turn, so either may come first.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_analysis::Place;
use tachos_trace::{Result, Span, ThreadId, Traits};

use crate::losses::PENDING_LIMIT;
use crate::output::Output;
use crate::thread::Named;

/// A call that ends with its team.
#[derive(Clone)]
pub struct Leftover {
    pub thread: ThreadId,
    pub named: Named,
    pub place: Place,
    /// Up to when the worker heard of the end, or was last heard of.
    pub span: Span,
    /// How many others are around it, each of which ends a nanosecond later.
    pub depth: i64,
    pub never_ended: bool,
}

#[derive(Clone)]
struct Ended {
    at: i64,
    needed_until: i64,
}

#[derive(Clone, Default)]
pub struct Teams {
    ended: HashMap<u64, Ended>,
    waiting: BTreeMap<u64, Vec<Leftover>>,
}

impl Teams {
    pub fn depart(&mut self, output: &mut Output, team: u64, leftover: Leftover) -> Result<()> {
        match self.ended.get(&team) {
            None if self.waiting.len() < PENDING_LIMIT => {
                self.waiting.entry(team).or_default().push(leftover);
                Ok(())
            }
            ended => leftover.write(output, ended.map(|ended| ended.at)),
        }
    }

    pub fn disband(&mut self, output: &mut Output, team: u64, at: i64) -> Result<()> {
        self.ended.insert(team, Ended { at, needed_until: at });
        self.waiting.remove(&team).into_iter().flatten().try_for_each(|leftover| leftover.write(output, Some(at)))
    }

    /// A worker has yet to depart from it.
    pub fn keep(&mut self, team: u64, until: i64) {
        if let Some(ended) = self.ended.get_mut(&team) {
            ended.needed_until = ended.needed_until.max(until);
        }
    }

    /// Every worker of a team that ended before `horizon` is known to have arrived.
    pub fn forget_before(&mut self, horizon: i64) {
        self.ended.retain(|_, ended| ended.needed_until >= horizon);
    }

    pub fn close(self, output: &mut Output) -> Result<()> {
        self.waiting.into_values().flatten().try_for_each(|leftover| leftover.write(output, None))
    }
}

impl Leftover {
    fn write(self, output: &mut Output, team_end: Option<i64>) -> Result<()> {
        let Self { thread, named, place, span: Span { start, end }, depth, never_ended } = self;
        let end = team_end.map_or(end, |team_end| team_end.saturating_sub(depth).min(end).max(start));
        let (span, open) = (Span { start, end }, never_ended && team_end.is_none());
        output.summarizer.call(place, named.summary, span.duration(), open);
        let event = output.writer.shared_event(named.category, named.string, Traits { open, ..Traits::default() })?;
        output.settle();
        output.writer.region(thread, span, named.string, event)
    }
}
