//! Puts a job's ranks on one clock, that of the first.
//!
//! No collective ends before all ranks have started it, and no message arrives before it is sent. Each such pair of
//! events bounds the offset between two clocks. The drift is the one that leaves the offset most room, and within that
//! room the offset is the one at which collectives end together.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tachos_trace::Span;
use tachos_trace::ranks::{Clock, Meeting};

/// A crystal is off by a tenth of this at worst.
const STEEPEST_DRIFT: f64 = 2e-3;
/// Two readings of one node's clocks differ by less in how far the wall clock is ahead.
const SAME_LEAD_NS: u64 = 20_000_000;
/// Times are interpolated from each recorder's own readings.
const READING_ERROR_NS: f64 = 1_000.0;
/// How far the offset stays from its bounds, where there is room, since only some messages are known.
const MARGIN_NS: f64 = 20_000.0;

/// What one rank's trace tells of its clock.
pub struct Witness<'a> {
    pub rank: u32,
    pub hostname: &'a str,
    /// The start of its recording, on its own clock and on the wall clock.
    pub start: i64,
    pub unix_start: i64,
    pub meetings: &'a [(Meeting, u64, Span)],
}

/// It takes the ranks in rising order.
#[derive(Default)]
pub struct Aligner {
    /// Rings of messages count for more than wall clocks.
    closes_rings: bool,
    /// Some rank was left no room.
    has_failed: bool,
    /// How far the wall clock is ahead of the job's.
    lead: Option<i64>,
    /// The first rank's of each node, with how far the wall clock is ahead of its own.
    nodes: HashMap<String, (Clock, i64)>,
    /// By number, the latest start and the earliest end so far.
    collectives: HashMap<u64, Span>,
    /// By the rank that is still to come, its side of the message and the number: this side's call.
    messages: BTreeMap<u32, HashMap<(Meeting, u64), Span>>,
}

/// Each is a time from the rank's start, and an offset beyond `base`.
#[derive(Default)]
struct Bounds {
    base: Option<i64>,
    lower: Vec<(f64, f64)>,
    upper: Vec<(f64, f64)>,
    ends: Vec<(f64, f64)>,
}

impl Bounds {
    fn room(&self, drift: f64) -> (f64, f64) {
        let level = |(time, offset): &(f64, f64)| offset - drift * time;
        (
            self.lower.iter().map(level).fold(f64::NEG_INFINITY, f64::max),
            self.upper.iter().map(level).fold(f64::INFINITY, f64::min),
        )
    }

    fn allow(&self, clock: &Clock, origin: i64) -> bool {
        let ((low, high), offset) =
            (self.room(clock.drift), (clock.time(origin) - origin - self.base.unwrap_or(0)) as f64);
        low - READING_ERROR_NS <= offset && offset <= high + READING_ERROR_NS
    }

    /// No clock fits, so messages have been paired wrongly.
    fn contradict(&self) -> bool {
        let (low, high) = self.room(self.drift());
        low > high + MARGIN_NS
    }

    /// The room is concave in the drift. One that the bounds do not call for is not made up.
    fn drift(&self) -> f64 {
        let width = |drift| Some(self.room(drift)).map_or(0.0, |(low, high)| high - low);
        let (mut least, mut most) = (-STEEPEST_DRIFT, STEEPEST_DRIFT);
        if width(0.0) >= 0.0 {
            return 0.0;
        }
        for _ in 0..60 {
            let third = (most - least) / 3.0;
            if width(least + third) < width(most - third) { least += third } else { most -= third }
        }
        least
    }
}

impl Aligner {
    /// One for a second try, if this one has let messages arrive early.
    pub fn retry(&self) -> Option<Self> {
        self.has_failed.then(|| Self { closes_rings: true, ..Self::default() })
    }

    pub fn align(&mut self, witness: &Witness<'_>) -> Clock {
        let &Witness { rank, hostname, start: origin, unix_start, meetings } = witness;
        let (bounds, lead) = (self.bounds(witness), unix_start.saturating_sub(origin));
        let plain = Clock { rank, origin, method: "same clock".into(), error_ns: Some(0), ..Clock::default() };
        let shared = self.nodes.get(hostname).filter(|(clock, other)| {
            other.abs_diff(lead) < SAME_LEAD_NS && (bounds.allow(clock, origin) || bounds.contradict())
        });
        let clock = match (self.lead, shared) {
            (None, _) => plain,
            (_, Some((clock, _))) => Clock { rank, ..clock.clone() },
            (Some(first), None) => fit(&bounds, lead.saturating_sub(first), self.is_in_ring(witness, &bounds), plain),
        };
        self.has_failed |= !bounds.allow(&Clock { drift: 0.0, ..clock.clone() }, origin);
        self.lead.get_or_insert(lead);
        self.nodes.entry(hostname.into()).or_insert_with(|| (clock.clone(), lead));
        for &(meeting, number, own) in meetings {
            let span = Span { start: clock.time(own.start), end: clock.time(own.end) };
            let (peer, theirs) = match meeting {
                Meeting::All => {
                    let all = self.collectives.entry(number).or_insert(span);
                    *all = Span { start: all.start.max(span.start), end: all.end.min(span.end) };
                    continue;
                }
                Meeting::Send(peer) => (peer, Meeting::Receive(rank)),
                Meeting::Receive(peer) => (peer, Meeting::Send(rank)),
            };
            self.messages.entry(peer).or_default().insert((theirs, number), span);
        }
        self.messages = self.messages.split_off(&rank.saturating_add(1));
        clock
    }

    /// Whether messages bound it from one side only, and go on through later ranks back to those that are aligned.
    fn is_in_ring(&self, witness: &Witness<'_>, bounds: &Bounds) -> bool {
        let onward = |meeting: &Meeting| match (*meeting, bounds.lower.is_empty(), bounds.upper.is_empty()) {
            (Meeting::Send(peer), false, true) | (Meeting::Receive(peer), true, false) => Some(peer),
            _ => None,
        };
        let mut awaited = self.messages.range(witness.rank.saturating_add(1)..).flat_map(|(_, calls)| calls.keys());
        self.closes_rings
            && witness.meetings.iter().any(|(meeting, ..)| onward(meeting) > Some(witness.rank))
            && awaited.any(|(meeting, _)| onward(meeting).is_some())
    }

    fn bounds(&self, witness: &Witness<'_>) -> Bounds {
        let mut bounds = Bounds::default();
        for &(meeting, number, own) in witness.meetings {
            let message = || self.messages.get(&witness.rank)?.get(&(meeting, number));
            let Some(theirs) = (if meeting == Meeting::All { self.collectives.get(&number) } else { message() }) else {
                continue;
            };
            let base = *bounds.base.get_or_insert(theirs.end.saturating_sub(own.end));
            let point = |own: i64, theirs: i64| {
                (own.saturating_sub(witness.start) as f64, theirs.saturating_sub(own).saturating_sub(base) as f64)
            };
            bounds.lower.extend((!matches!(meeting, Meeting::Send(_))).then(|| point(own.end, theirs.start)));
            bounds.upper.extend((!matches!(meeting, Meeting::Receive(_))).then(|| point(own.start, theirs.end)));
            bounds.ends.extend((meeting == Meeting::All).then(|| point(own.end, theirs.end)));
        }
        bounds
    }
}

/// `by_wall` is the offset that wall clocks give.
fn fit(bounds: &Bounds, by_wall: i64, is_in_ring: bool, plain: Clock) -> Clock {
    let (base, drift) = (bounds.base.unwrap_or(by_wall), bounds.drift());
    let (low, high) = bounds.room(drift);
    let mut ends: Vec<_> = bounds.ends.iter().map(|(time, offset)| offset - drift * time).collect();
    ends.sort_by(f64::total_cmp);
    let is_bounded = (high - low).is_finite();
    let guess = ends.get(ends.len() / 2).copied().unwrap_or(if is_bounded {
        low.midpoint(high)
    } else if is_in_ring {
        // Any slack taken here could leave the ring's last rank no room.
        if low.is_finite() { low } else { high }
    } else {
        by_wall.saturating_sub(base) as f64
    });
    let margin = if is_bounded { MARGIN_NS.min((high - low) / 2.0) } else { 0.0 };
    let offset = guess.max(low + margin).min(high - margin);
    Clock {
        method: match (is_bounded, is_in_ring) {
            (true, _) => "collectives",
            (false, true) => "ring",
            (false, false) => "wall clock",
        }
        .into(),
        offset_ns: base.saturating_add(offset as i64),
        drift,
        error_ns: is_bounded.then(|| (offset - low).abs().max((high - offset).abs()).ceil() as i64),
        ..plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000_000_000;

    /// A ring of ranks, each on a node of its own, whose clocks have these offsets and drifts.
    fn aligned(clocks: &[(i64, f64)], has_collectives: bool) -> Vec<Clock> {
        let mut aligner = Aligner::default();
        let first = aligned_by(&mut aligner, clocks, has_collectives);
        aligner.retry().map_or(first, |mut aligner| aligned_by(&mut aligner, clocks, has_collectives))
    }

    fn aligned_by(aligner: &mut Aligner, clocks: &[(i64, f64)], has_collectives: bool) -> Vec<Clock> {
        let size = clocks.len() as u32;
        let align = |(rank, (offset, drift)): (u32, &(i64, f64))| {
            let own = |time: i64| HOUR + time + offset + (time as f64 * drift) as i64;
            let step = |step: u64| {
                let (at, jitter) = (step as i64 * 10_000_000, (step as i64 * 7919 + i64::from(rank) * 104_729) % 3000);
                let span = |start, end| Span { start: own(at + start), end: own(at + end) };
                let ring = [
                    (Meeting::Send((rank + 1) % size), step, span(jitter, 3500)),
                    (Meeting::Receive((rank + size - 1) % size), step, span(3600, 5000 + jitter)),
                ];
                ring.into_iter()
                    .chain(has_collectives.then(|| (Meeting::All, step, span(20_000 + jitter, 30_000 + jitter))))
            };
            let meetings: Vec<_> = (1..100).flat_map(step).collect();
            aligner.align(&Witness {
                rank,
                hostname: &format!("n{rank}"),
                start: own(0),
                unix_start: 5 * HOUR + i64::from(rank) * 1_000_000,
                meetings: &meetings,
            })
        };
        (0..).zip(clocks).map(align).collect()
    }

    #[test]
    fn offsets_and_drifts_are_recovered_within_the_stated_error() {
        let truths = [(0, 0.0), (HOUR, 1e-4), (-77_000, 0.0), (-HOUR / 2, -5e-5)];
        for (clock, (offset, drift)) in aligned(&truths, true).iter().zip(truths).skip(1) {
            let error = clock.error_ns.unwrap();
            assert!(error < 12_000 && (clock.drift + drift).abs() < 2e-6, "{clock:?}");
            for time in [0, 1_000_000_000] {
                let found = clock.time(HOUR + time + offset + (time as f64 * drift) as i64);
                assert!((found - HOUR - time).abs() <= error, "{clock:?}");
            }
        }
    }

    #[test]
    fn a_ring_of_messages_alone_outweighs_the_wall_clocks() {
        let truths = [(0, 0.0), (HOUR, 0.0), (-77_000, 0.0), (0, 0.0)];
        let clocks = aligned(&truths, false);
        assert_eq!(Vec::from_iter(clocks.iter().map(|it| &it.method)), ["same clock", "ring", "ring", "collectives"]);
        assert!(
            clocks.iter().zip(truths).all(|(clock, truth)| (clock.offset_ns + truth.0).abs() < 20_000),
            "{clocks:?}"
        );
    }

    #[test]
    fn messages_one_way_only_correct_the_wall_clock() {
        let span = |start, end| Span { start, end };
        for (lead, expected) in [(500, 500), (-500, -100)] {
            let mut aligner = Aligner::default();
            let meetings = &[(Meeting::Send(1), 1, span(1000, 1010))];
            aligner.align(&Witness { rank: 0, hostname: "a", start: 0, unix_start: HOUR, meetings });
            let meetings = &[(Meeting::Receive(0), 1, span(900, 1100))];
            let clock = aligner.align(&Witness { rank: 1, hostname: "b", start: 0, unix_start: HOUR + lead, meetings });
            assert_eq!((clock.method.as_str(), clock.offset_ns, clock.error_ns), ("wall clock", expected, None));
        }
    }
}
