//! Slices, laid out in rows in which none overlap. Past a limit, short ones that are close together become one.

use tachos_trace::Span;

use crate::Numbers;

/// A million records fit with all their detail.
const SLICE_LIMIT: usize = 1_150_000;
/// One that stands for several takes more room, so fewer are kept.
const SUMMARISED_LIMIT: usize = 600_000;
const DEEPEST: usize = 64;

#[derive(Clone, Copy)]
pub struct Slice {
    pub span: Span,
    pub name: u32,
    pub detail: u32,
    pub link: i64,
    /// How many it stands for, and their time.
    count: u64,
    time: u64,
}

impl Slice {
    pub fn new(span: Span, name: u32, detail: u32, link: i64) -> Self {
        Self { span, name, detail, link, count: 1, time: span.duration() }
    }

    /// Says whether it has taken `next` in. It keeps the name that has the most time, as far as it can tell.
    fn absorb(&mut self, next: &Self, resolution: u64) -> bool {
        let fits = Span { start: self.span.start, end: next.span.end }.duration() < resolution;
        if fits {
            let name = if next.time.saturating_mul(self.count) > self.time.saturating_mul(next.count) {
                next.name
            } else {
                self.name
            };
            let span = Span { start: self.span.start, end: next.span.end };
            *self =
                Self { span, name, detail: 0, link: 0, count: self.count + next.count, time: self.time + next.time };
        }
        fits
    }
}

#[derive(Default)]
pub struct Rows {
    /// By track, and then from the top.
    pub tracks: Vec<Vec<Vec<Slice>>>,
    count: usize,
    /// No slice that stands for several is as long as this. It is 0 while all are whole.
    pub resolution: u64,
    /// Those that were too deep.
    pub hidden: u64,
}

impl Rows {
    pub fn new_track(&mut self) -> usize {
        self.tracks.push(Vec::new());
        self.tracks.len() - 1
    }

    /// A track's slices come by their starts, outer before inner. One that `nests` goes below all that are open.
    pub fn push(&mut self, track: usize, slice: Slice, nests: bool) {
        let rows = &mut self.tracks[track];
        let is_open = |row: &Vec<Slice>| row.last().is_some_and(|last| last.span.end > slice.span.start);
        let depth = match nests {
            true => rows.iter().rposition(is_open).map_or(0, |above| above + 1),
            false => rows.iter().position(|row| !is_open(row)).unwrap_or(rows.len()),
        };
        if depth == DEEPEST {
            return self.hidden += 1;
        }
        rows.resize_with(rows.len().max(depth + 1), Vec::new);
        if !rows[depth].last_mut().is_some_and(|last| last.absorb(&slice, self.resolution)) {
            rows[depth].push(slice);
            self.count += 1;
        }
        if self.count > if self.resolution == 0 { SLICE_LIMIT } else { SUMMARISED_LIMIT } {
            self.summarise();
        }
    }

    fn summarise(&mut self) {
        while self.count > SUMMARISED_LIMIT * 3 / 4 && self.resolution < u64::MAX {
            self.resolution = self.resolution.saturating_mul(2).max(1000);
            self.count = 0;
            for row in self.tracks.iter_mut().flatten() {
                row.dedup_by(|next, last| last.absorb(next, self.resolution));
                row.shrink_to_fit();
                self.count += row.len();
            }
        }
    }

    /// Column by column, which packs better.
    pub fn encode(&self, row: &[Slice], origin: i64, numbers: &mut Numbers) {
        let ends = [origin].into_iter().chain(row.iter().map(|slice| slice.span.end));
        numbers.extend(row.iter().zip(ends).map(|(slice, start)| Span { start, end: slice.span.start }.duration()));
        numbers.extend(row.iter().map(|slice| slice.span.duration()));
        numbers.extend(row.iter().map(|slice| slice.name.into()));
        numbers.extend(row.iter().map(|slice| slice.detail.into()));
        numbers.extend(row.iter().map(|slice| (slice.link != 0).into()));
        numbers.extend_by_steps(row.iter().map(|slice| slice.link).filter(|link| *link != 0));
        if self.resolution > 0 {
            numbers.extend(row.iter().map(|slice| slice.count));
            numbers.extend(row.iter().map(|slice| slice.span.duration().saturating_sub(slice.time)));
        }
    }
}
