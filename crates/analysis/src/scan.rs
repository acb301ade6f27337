//! Feeds the summarizer from a trace's rows.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_trace::{Activity, AgentId, Span, SpanSorter, ThreadKey, Trace, What};

use crate::filter::Selection;
use crate::ranks::Spreads;
use crate::{Entry, Error, Family, Filter, Place, Stack, Summarizer, Summary, qualified};

/// Deeper regions count as ranges. Slices that overlap without nesting can go as deep as they are many.
const DEPTH_LIMIT: u32 = 1024;

pub(crate) fn summarize(trace: &Trace, selection: &Selection, filter: &Filter) -> Result<Summary, Error> {
    let threads = selection.narrowed(filter);
    let (mut replay, mut device_spans) = (Replay::new(selection, filter), SpanSorter::new()?);
    trace.activities(threads.as_deref(), |activity| {
        replay.take(&activity).into_iter().for_each(|(agent, span)| device_spans.push(agent, span))
    })?;
    replay.leave_until(i64::MAX);
    device_spans.by_start(|agent, span| replay.summarizer.busy(agent, span))?;
    Ok(replay.summarizer.finish(&trace.agents()?))
}

pub(crate) fn by_rank(
    trace: &Trace,
    selection: &Selection,
    filter: &Filter,
    rank_of: &HashMap<ThreadKey, u32>,
) -> Result<Spreads, Error> {
    let (mut replays, mut spreads) = (BTreeMap::new(), Spreads::default());
    trace.activities(selection.narrowed(filter).as_deref(), |activity| {
        if let Some(rank) = rank_of.get(&activity.thread) {
            replays.entry(*rank).or_insert_with(|| Replay::new(selection, filter)).take(&activity);
        }
    })?;
    for (rank, mut replay) in replays {
        replay.leave_until(i64::MAX);
        spreads.add(rank, &replay.summarizer.finish(&[]));
    }
    Ok(spreads)
}

struct Open {
    entry: Entry,
    end: i64,
    never_ended: bool,
}

/// Turns each thread's sorted intervals back into entering and leaving.
struct Replay {
    summarizer: Summarizer,
    window: Span,
    thread: Option<ThreadKey>,
    stack: Stack,
    /// The one that ends first is last.
    open: Vec<Open>,
    /// Open regions that end before the window, with their ends. They only name the place of a late kernel.
    before_window: Vec<(String, i64)>,
}

impl Replay {
    fn new(selection: &Selection, filter: &Filter) -> Self {
        let (stack, open, before_window) = Default::default();
        Self {
            summarizer: Summarizer::new(&filter.names),
            window: selection.window,
            thread: None,
            stack,
            open,
            before_window,
        }
    }

    /// Gives the time for which it kept a device busy.
    fn take(&mut self, activity: &Activity<'_>) -> Option<(AgentId, Span)> {
        if self.thread.replace(activity.thread) != Some(activity.thread) {
            self.leave_until(i64::MAX);
        }
        activity.issued.inspect(|now| self.leave_until(*now));
        let text = qualified(activity.domain, activity.name);
        let Span { start, end } = activity.span;
        let span = Span { start: start.max(self.window.start), end: end.max(start).min(self.window.end) };
        if span.duration() == 0 && !(self.window.start..self.window.end).contains(&start) {
            if matches!(activity.what, What::Region { .. })
                && start < self.window.start
                && self.before_window.len() < DEPTH_LIMIT as usize
            {
                self.before_window.push((text.into(), end));
            }
            return None;
        }
        let family = match activity.what {
            What::Region { .. } | What::Range { .. } => Family::Region,
            What::Mark => Family::Mark,
            _ => Family::Runtime,
        };
        let (name, duration) = (self.summarizer.name(&text, family), span.duration());
        if let What::Region { open: never_ended } = activity.what
            && self.summarizer.depth(self.stack.place()) < DEPTH_LIMIT
        {
            let entry = self.summarizer.enter(&mut self.stack, name, span.start);
            let position = self.open.partition_point(|other| other.end >= end);
            self.open.insert(position, Open { entry, end: end.max(start), never_ended });
            return None;
        }
        let place = self.place();
        let mut device = None::<AgentId>;
        match activity.what {
            What::Region { open } | What::Range { open } => self.summarizer.range(place, name, duration, open),
            What::Call { open } => self.summarizer.call(place, name, duration, open),
            What::Mark => self.summarizer.mark(place, name),
            What::Allocation { bytes } => self.summarizer.allocation(place, name, duration, bytes),
            What::DeviceSpan { busy } => {
                self.summarizer.device_span(place, name, duration);
                device = busy;
            }
            What::Kernel { agent } => {
                self.summarizer.kernel(place, name, duration);
                device = Some(agent);
            }
            What::Transfer { agent, bytes } => {
                self.summarizer.copy(place, name, duration, bytes);
                device = Some(agent);
            }
        }
        device.filter(|_| self.summarizer.selects(place, name)).map(|agent| (agent, span))
    }

    fn place(&mut self) -> Place {
        self.before_window.iter().fold(self.stack.place(), |place, (text, _)| {
            let name = self.summarizer.name(text, Family::Region);
            self.summarizer.inside(place, name)
        })
    }

    fn leave_until(&mut self, now: i64) {
        self.before_window.retain(|(_, end)| *end > now);
        while let Some(Open { entry, end, never_ended }) = self.open.pop_if(|open| open.end <= now) {
            self.summarizer.leave(&mut self.stack, entry, end.min(self.window.end), never_ended);
        }
    }
}
