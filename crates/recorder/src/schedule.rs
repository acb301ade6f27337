//! The windows of time in which to record.

use std::time::Duration;

/// Recording starts after `delay`, lasts for `duration`, and starts again every `period`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub period: Option<Duration>,
}

impl Schedule {
    /// Whether a window is open after `elapsed`, and how long that stays so.
    pub(crate) fn state(&self, elapsed: Duration) -> (bool, Duration) {
        let Some(mut phase) = elapsed.checked_sub(self.delay) else { return (false, self.delay - elapsed) };
        let Some(duration) = self.duration else { return (true, Duration::MAX) };
        if let Some(period) = self.period.filter(|period| !period.is_zero()) {
            phase = Duration::from_nanos((phase.as_nanos() % period.as_nanos()) as u64);
        }
        match self.period {
            _ if phase < duration => (true, duration - phase),
            Some(period) => (false, period.saturating_sub(phase)),
            None => (false, Duration::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_repeat_after_the_delay() {
        let seconds = Duration::from_secs;
        let once = Schedule { delay: seconds(5), duration: Some(seconds(2)), period: None };
        let repeating = Schedule { period: Some(seconds(10)), ..once };
        let states = [0, 5, 6, 7, 14, 15].map(|elapsed| repeating.state(seconds(elapsed)));
        let expected = [(false, 5), (true, 2), (true, 1), (false, 8), (false, 1), (true, 2)];
        assert_eq!(states, expected.map(|(open, left)| (open, seconds(left))));
        assert_eq!(once.state(seconds(15)), (false, Duration::MAX));
        assert_eq!(Schedule::default().state(seconds(0)), (true, Duration::MAX));
    }
}
