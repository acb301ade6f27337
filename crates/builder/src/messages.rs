//! Where a process ran, and what passed between it and other ranks.

use std::collections::{BTreeMap, VecDeque};

use tachos_trace::ranks::{Meeting, Numbers, Rank};
use tachos_trace::{EventId, Result, Span, StringId};
use tachos_wire::record::{Message, MessageKind};

use crate::output::Output;
use crate::process::Identity;
use crate::thread::Named;

/// Of collectives, and again of messages.
const MEETING_LIMIT: usize = 400;
/// Threads are journalled in turn, so a call may overlap this many that were seen before it.
const RECENT_CALLS: usize = 4096;

#[derive(Clone, Default)]
pub struct Messages {
    pub cpus: Numbers,
    pub rank: Option<Rank>,
    /// By call and receiver: how many, and their bytes.
    traffic: BTreeMap<(StringId, Option<u32>), [u64; 2]>,
    counts: BTreeMap<Meeting, u64>,
    /// Of collectives, and of messages.
    kept: [Thinned; 2],
    /// In order, and apart from each other.
    recent: VecDeque<Span>,
    earlier: u64,
    /// A persistent request may have sent messages that were not counted.
    pub has_started_requests: bool,
}

/// It keeps numbers that are multiples of a power of two, so that any two ranks keep some of the same.
#[derive(Clone, Default)]
struct Thinned {
    meetings: Vec<(Meeting, u64, Span)>,
    halvings: u32,
}

impl Thinned {
    fn push(&mut self, meeting: Meeting, number: u64, span: Span) {
        if number.trailing_zeros() >= self.halvings {
            self.meetings.push((meeting, number, span));
        }
        if self.meetings.len() > MEETING_LIMIT {
            self.halvings += 1;
            self.meetings.retain(|(_, number, _)| number.trailing_zeros() >= self.halvings);
        }
    }
}

impl Messages {
    /// Counts a call's time, but for what other threads' calls cover.
    pub fn wait(&mut self, mut span: Span) {
        let first = if self.recent.back().is_none_or(|last| last.end < span.start) {
            self.recent.len()
        } else {
            self.recent.partition_point(|other| other.end < span.start)
        };
        while let Some(other) = self.recent.get(first).filter(|other| other.start <= span.end) {
            span = Span { start: span.start.min(other.start), end: span.end.max(other.end) };
            self.recent.remove(first);
        }
        self.recent.insert(first, span);
        if self.recent.len() > RECENT_CALLS {
            self.earlier += self.recent.pop_front().map_or(0, Span::duration);
        }
    }

    /// Gives the call's event.
    pub fn take(&mut self, output: &mut Output, named: Named, span: Span, messages: &[Message]) -> Result<EventId> {
        let mut arguments = Vec::new();
        for (index, &Message { kind, bytes, peer, tag }) in messages.iter().enumerate() {
            let (peer, tag) = (u32::try_from(peer).ok(), u32::try_from(tag).ok());
            let names = match kind {
                _ if index > 0 => ["received_bytes", "received_peer", "received_tag"],
                MessageKind::Other | MessageKind::Meeting => ["bytes", "root", ""],
                _ => ["bytes", "peer", "tag"],
            };
            let values = [
                Some(bytes.cast_signed()),
                peer.map(i64::from),
                tag.filter(|_| kind != MessageKind::Meeting).map(i64::from),
            ];
            arguments.extend(names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))));
            if index == 0 {
                let [calls, sum] =
                    self.traffic.entry((named.string, peer.filter(|_| kind == MessageKind::Sent))).or_default();
                (*calls, *sum) = (*calls + 1, sum.saturating_add(bytes));
            }
            let meeting = match (kind, peer, tag) {
                (MessageKind::Meeting, _, Some(number)) => {
                    self.kept[0].push(Meeting::All, u64::from(number) + 1, span);
                    continue;
                }
                (MessageKind::Sent, Some(peer), _) => Meeting::Send(peer),
                (MessageKind::Received, Some(peer), _) => Meeting::Receive(peer),
                _ => continue,
            };
            let count = self.counts.entry(meeting).or_default();
            *count += 1;
            self.kept[1].push(meeting, *count, span);
        }
        output.spend(0);
        output.writer.argued_event(named.category, arguments)
    }

    /// Messages are numbered by counting, so they say nothing of order unless all `are_recorded`.
    pub fn write(self, output: &mut Output, process: &Identity, are_recorded: bool) -> Result<()> {
        let Some(row) = process.row.filter(|_| self.rank.is_some() || !self.cpus.0.is_empty()) else { return Ok(()) };
        output.spend(0);
        let communication = self.earlier + self.recent.iter().map(|span| span.duration()).sum::<u64>();
        output.writer.placement(row, &self.cpus, communication, self.rank.as_ref())?;
        for ((call, peer), sums) in self.traffic {
            output.spend(0);
            output.writer.traffic(row, call, peer, sums)?;
        }
        let kept = self.kept.iter().take(1 + usize::from(are_recorded)).flat_map(|kept| &kept.meetings);
        let kept = kept.filter(|(meeting, ..)| !(self.has_started_requests && matches!(meeting, Meeting::Send(_))));
        kept.into_iter().try_for_each(|(meeting, number, span)| output.writer.meeting(row, *meeting, *number, *span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_that_threads_wait_together_counts_once() {
        let mut messages = Messages::default();
        [(10, 20), (40, 50), (70, 80), (15, 45), (0, 5), (72, 74)]
            .into_iter()
            .for_each(|(start, end)| messages.wait(Span { start, end }));
        assert_eq!(
            Vec::from_iter(messages.recent.iter().map(|span| (span.start, span.end))),
            [(0, 5), (10, 50), (70, 80)]
        );
    }
}
