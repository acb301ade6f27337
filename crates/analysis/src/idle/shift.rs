//! Finds a kernel whose time has two levels, and stays at each for long.

use serde::{Deserialize, Serialize};

const BUCKETS: usize = 128;
const FEWEST_LAUNCHES: f64 = 5.0;
const SMALLEST_RATIO: f64 = 1.25;
/// A time that changes more often follows the program's own pattern.
const MOST_STAYS: usize = 8;
/// How much of the spread of its times the two levels must account for.
const EXPLAINED: f64 = 0.6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shift {
    pub kernel: String,
    /// The start of the first launch after it.
    pub at: i64,
    /// How often it shifts in all.
    pub times: u64,
    /// At the first level, and at the other.
    pub launches: [u64; 2],
    pub means: [u64; 2],
}

impl Shift {
    /// What the slower launches took beyond the faster ones' time.
    pub fn excess(&self) -> u64 {
        self.means[0].abs_diff(self.means[1]).saturating_mul(self.launches[usize::from(self.means[1] > self.means[0])])
    }
}

/// The sums of some launches in a row. Logarithms keep one slow launch from looking like a step.
#[derive(Clone, Copy, Default)]
struct Bucket {
    start: i64,
    count: f64,
    time: f64,
    logs: f64,
    squares: f64,
}

impl Bucket {
    fn and(self, later: &Self) -> Self {
        Self {
            start: if self.count == 0.0 { later.start } else { self.start },
            count: self.count + later.count,
            time: self.time + later.time,
            logs: self.logs + later.logs,
            squares: self.squares + later.squares,
        }
    }

    fn of(buckets: &[Self]) -> Self {
        buckets.iter().fold(Self::default(), Self::and)
    }

    fn spread(self) -> f64 {
        self.squares - self.logs * self.logs / self.count
    }
}

/// One kernel's launches of one size.
#[derive(Default)]
pub struct History {
    buckets: Vec<Bucket>,
    /// How often they have been merged in pairs.
    merges: i32,
}

impl History {
    pub fn push(&mut self, start: i64, duration: u64) {
        let log = (duration.max(1) as f64).ln();
        let launch = Bucket { start, count: 1.0, time: duration as f64, logs: log, squares: log * log };
        match self.buckets.last_mut() {
            Some(last) if last.count < 2_f64.powi(self.merges) => *last = last.and(&launch),
            _ => self.buckets.push(launch),
        }
        if self.buckets.len() > BUCKETS {
            (self.buckets, self.merges) = (self.buckets.chunks(2).map(Bucket::of).collect(), self.merges + 1);
        }
    }

    pub fn shift(&self, kernel: &str) -> Option<Shift> {
        let (level, mut sorted) = (|bucket: &Bucket| bucket.logs / bucket.count, self.buckets.clone());
        sorted.sort_by(|one, other| level(one).total_cmp(&level(other)));
        let splits = (1..sorted.len()).map(|split| [&sorted[..split], &sorted[split..]].map(Bucket::of));
        let left_over = |[low, high]: &[Bucket; 2]| low.spread() + high.spread();
        let splits = splits.filter(|[low, high]| low.count.min(high.count) >= FEWEST_LAUNCHES);
        let mut levels @ [low, high] = splits.min_by(|one, other| left_over(one).total_cmp(&left_over(other)))?;
        let is_high = |bucket: &Bucket| level(bucket) > level(&low).midpoint(level(&high));
        let stays = self.buckets.chunk_by(|one, next| is_high(one) == is_high(next)).map(Bucket::of);
        let (mut stays, all): (Vec<_>, _) =
            (stays.filter(|stay| stay.count >= FEWEST_LAUNCHES).collect(), low.and(&high));
        let is_steady = Bucket::of(&stays).count >= 0.8 * all.count;
        stays.dedup_by(|next, stay| is_high(next) == is_high(stay));
        let is_shift = is_steady
            && (2..=MOST_STAYS).contains(&stays.len())
            && level(&high) - level(&low) >= SMALLEST_RATIO.ln()
            && left_over(&levels) <= (1.0 - EXPLAINED) * all.spread();
        levels.rotate_left(usize::from(is_high(stays.first()?)));
        is_shift.then(|| Shift {
            kernel: kernel.into(),
            at: stays[1].start,
            times: stays.len() as u64 - 1,
            launches: levels.map(|side| side.count as u64),
            means: levels.map(|side| (side.time / side.count) as u64),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shift(duration: impl Fn(u64) -> u64) -> Option<Shift> {
        let mut history = History::default();
        (0..10_000).for_each(|launch| history.push(launch as i64, duration(launch) * (95 + launch * 7 % 11) / 100));
        history.shift("k")
    }

    #[test]
    fn a_step_is_found_and_other_changes_are_not() {
        let step = shift(|launch| if launch < 6400 { 1000 } else { 3000 }).unwrap();
        assert_eq!((step.at, step.launches), (6400, [6400, 3600]));
        assert!(step.excess().abs_diff(3600 * 2000) < 20_000);
        assert_eq!(
            shift(|launch| if launch % 5120 < 2560 { 3000 } else { 1000 }).map(|it| (it.at, it.times)),
            Some((2560, 3))
        );
        assert_eq!(shift(|launch| if launch % 100 < 50 { 1000 } else { 3000 }), None);
        assert_eq!(shift(|launch| if launch == 0 { 1_000_000_000 } else { 1000 }), None);
    }
}
