//! Turns ticks into trace time, along straight lines between the recorder's clock readings.

use std::collections::VecDeque;

use tachos_wire::clock::Reading;

/// A record is rarely older than the last reading but one. The first is kept for any that is older than all these.
const RECENT_READINGS: usize = 64;

#[derive(Clone)]
pub struct Timeline {
    /// In rising order, and never empty.
    readings: VecDeque<Reading>,
    latest: Line,
}

#[derive(Clone, Copy)]
struct Line {
    from: Reading,
    to: Reading,
    slope: f64,
}

impl Line {
    fn between(from: Reading, to: Reading) -> Self {
        let slope =
            to.monotonic.saturating_sub(from.monotonic) as f64 / to.ticks.saturating_sub(from.ticks).max(1) as f64;
        Self { from, to, slope }
    }

    #[inline]
    fn time(&self, ticks: u64) -> i64 {
        let passed = (ticks.saturating_sub(self.from.ticks) as f64 * self.slope) as u64;
        self.from.monotonic.saturating_add(passed).min(self.to.monotonic) as i64
    }
}

impl Timeline {
    pub fn new(first: Reading) -> Self {
        Self { readings: [first].into(), latest: Line::between(first, first) }
    }

    pub fn push(&mut self, reading: Reading) {
        // The CPU's counter can start again when the machine wakes from sleep.
        self.readings.retain(|earlier| earlier.ticks < reading.ticks);
        if self.readings.len() > RECENT_READINGS {
            self.readings.remove(1);
        }
        self.latest = Line::between(self.readings.back().copied().unwrap_or(reading), reading);
        self.readings.push_back(reading);
    }

    /// The time of the latest reading. No record so far is later.
    pub fn now(&self) -> i64 {
        self.latest.to.monotonic as i64
    }

    #[inline]
    pub fn time(&self, ticks: u64) -> i64 {
        if ticks >= self.latest.from.ticks {
            return self.latest.time(ticks);
        }
        self.line_around(|reading| reading.ticks <= ticks).time(ticks)
    }

    fn line_around(&self, is_before: impl FnMut(&Reading) -> bool) -> Line {
        let last = self.readings.len() - 1;
        let next = self.readings.partition_point(is_before).max(1).min(last);
        Line::between(self.readings[next.saturating_sub(1)], self.readings[next])
    }

    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        (ticks as f64 * Line::between(self.readings[0], self.latest.to).slope) as u64
    }

    /// How far trace time, which NTP steers, is ahead of `CLOCK_MONOTONIC_RAW` at `time`.
    pub fn lead_over_raw(&self, time: i64) -> i64 {
        let Line { from, to, .. } = self.line_around(|reading| reading.monotonic as i64 <= time);
        let lead = |reading: Reading| reading.monotonic.wrapping_sub(reading.monotonic_raw) as i64;
        let part = (time - from.monotonic as i64) as f64 / to.monotonic.saturating_sub(from.monotonic).max(1) as f64;
        lead(from) + ((lead(to) - lead(from)) as f64 * part.clamp(0.0, 1.0)) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(ticks: u64, monotonic: u64) -> Reading {
        Reading { ticks, monotonic, monotonic_raw: ticks / 2, ..Reading::default() }
    }

    #[test]
    fn follows_a_clock_whose_rate_changes() {
        let mut timeline = Timeline::new(reading(1000, 500));
        timeline.push(reading(3000, 1500));
        timeline.push(reading(5000, 3500));
        assert_eq!([2000, 3000, 4000].map(|ticks| timeline.time(ticks)), [1000, 1500, 2500]);
        assert_eq!(
            [0, u64::MAX].map(|ticks| timeline.time(ticks)),
            [500, 3500],
            "wild ticks stay within the recording"
        );
        assert_eq!([1500, 2500, 3500].map(|time| timeline.lead_over_raw(time)), [0, 500, 1000]);
    }

    #[test]
    fn places_a_record_older_than_the_readings_kept() {
        let mut timeline = Timeline::new(reading(0, 0));
        (1..1000).for_each(|step| timeline.push(reading(step * 2000, step * 1000)));
        assert_eq!(timeline.time(5000), 2500);
        assert!(timeline.readings.len() <= RECENT_READINGS + 1);
    }
}
