//! When a process was being recorded. The probe knows as it goes; for samples it is worked out here, afterwards.

use foldhash::HashMap;
use tachos_journal::Hold;
use tachos_trace::Span;

/// Longer than any state of a thread that is journalled in one piece.
const MEMORY_NS: i64 = 10_000_000_000;
const WHOLE_PROCESS: u32 = 0;

#[derive(Clone, Copy)]
pub enum Change {
    Hold(Option<Hold>),
    Wish {
        tid: u32,
        paused: bool,
    },
    /// A region named by `--capture-region` opens, or closes.
    Capture(bool),
}

#[derive(Clone)]
pub struct Listening {
    /// Threads are journalled in turn, so these are out of order.
    pending: Vec<(i64, Change)>,
    hold: Option<Hold>,
    wishes: HashMap<u32, bool>,
    /// How many are open, if `--capture-region` is given.
    captures: Option<u32>,
    /// When recording went on or off, for the process and for each thread that has had a wish.
    edges: HashMap<u32, Vec<(i64, bool)>>,
}

impl Listening {
    pub fn new(has_capture: bool) -> Self {
        let mut listening = Self {
            pending: Vec::new(),
            hold: None,
            wishes: HashMap::default(),
            captures: has_capture.then_some(0),
            edges: HashMap::default(),
        };
        listening.edges.insert(WHOLE_PROCESS, vec![(i64::MIN, listening.is_on_now(WHOLE_PROCESS))]);
        listening
    }

    pub fn change(&mut self, at: i64, change: Change) {
        self.pending.push((at, change));
    }

    /// What a child that is forked at this time inherits.
    pub fn wish_at(&self, time: i64) -> Option<bool> {
        let wishes = self.pending.iter().filter(|(at, _)| *at <= time).filter_map(|(at, change)| match change {
            Change::Wish { tid: WHOLE_PROCESS, paused } => Some((*at, *paused)),
            _ => None,
        });
        wishes.max().map(|(_, paused)| paused).or(self.wishes.get(&WHOLE_PROCESS).copied())
    }

    /// No change before `horizon` is still to come.
    pub fn advance(&mut self, horizon: i64) {
        self.pending.sort_by_key(|(at, _)| *at);
        let due: Vec<_> = self.pending.drain(..self.pending.partition_point(|(at, _)| *at <= horizon)).collect();
        for (at, change) in due {
            match change {
                Change::Hold(hold) => {
                    // An order overrules the program's wishes, and the schedule does not.
                    if ![self.hold, hold].contains(&Some(Hold::Schedule)) {
                        self.wishes.clear();
                    }
                    self.hold = hold;
                }
                Change::Wish { tid, paused } => {
                    self.wishes.retain(|_, _| tid != WHOLE_PROCESS);
                    self.wishes.insert(tid, paused);
                    if !self.edges.contains_key(&tid) {
                        self.edges.insert(tid, self.edges[&WHOLE_PROCESS].clone());
                    }
                }
                Change::Capture(opens) => {
                    self.captures = self.captures.map(|open| if opens { open + 1 } else { open.saturating_sub(1) })
                }
            }
            let mut all = std::mem::take(&mut self.edges);
            for (tid, edges) in &mut all {
                let is_on = self.is_on_now(*tid);
                edges.extend(edges.last().is_some_and(|(_, was_on)| *was_on != is_on).then_some((at, is_on)));
            }
            self.edges = all;
        }
    }

    pub fn forget_before(&mut self, horizon: i64) {
        for edges in self.edges.values_mut() {
            edges.drain(..edges.partition_point(|(at, _)| *at < horizon.saturating_sub(MEMORY_NS)).saturating_sub(1));
        }
    }

    fn is_on_now(&self, tid: u32) -> bool {
        let wish = self.wishes.get(&tid).or(self.wishes.get(&WHOLE_PROCESS));
        self.hold != Some(Hold::Schedule) && self.captures != Some(0) && !wish.copied().unwrap_or(self.hold.is_some())
    }

    /// The parts of a span in which a thread was being recorded.
    pub fn parts(&self, tid: u32, span: Span) -> impl Iterator<Item = Span> {
        let edges = self.edges.get(&tid).unwrap_or(&self.edges[&WHOLE_PROCESS]);
        let edges = &edges[edges.partition_point(|(at, _)| *at <= span.start).saturating_sub(1)..];
        let ends = edges.iter().skip(1).map(|(at, _)| *at).chain([i64::MAX]);
        let windows = edges
            .iter()
            .zip(ends)
            .take_while(move |((start, _), _)| *start < span.end)
            .filter(|((_, is_on), _)| *is_on);
        windows.map(move |((start, _), end)| Span { start: span.start.max(*start), end: span.end.min(end) })
    }
}
