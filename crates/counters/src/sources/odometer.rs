//! Turns a counter that may wrap or be reset into one that only grows.

use std::time::{Duration, Instant};

/// More than any package, or any platform that has a counter, draws.
const MOST_WATTS: f64 = 1000.0;
const LONGEST_REST: Duration = Duration::from_secs(10);
/// No real counter comes round sooner.
const SHORTEST_LAP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) struct Wrap {
    /// How many values the counter has.
    range: u64,
    /// The least time in which it can pass through them all.
    lap: Duration,
}

impl Wrap {
    pub fn of_energy(range: u64, joules_a_count: f64) -> Self {
        Self { range, lap: Duration::from_secs_f64(range as f64 * joules_a_count / MOST_WATTS) }
    }
}

/// Once some of the count may be lost it gives no values until a restart, since no later one would be right either.
#[derive(Clone, Copy, Default)]
pub(super) struct Odometer {
    /// Without it, a fall is a reset.
    wrap: Option<Wrap>,
    last: Option<(u64, Instant)>,
    total: u64,
    loss: Option<&'static str>,
}

impl Odometer {
    pub fn wrapping(wrap: Wrap) -> Self {
        Self { wrap: Some(wrap), ..Self::default() }
    }

    pub fn restart(&mut self) {
        (self.last, self.loss) = (None, None);
    }

    /// The growth since the first call.
    pub fn advance(&mut self, raw: u64) -> Result<u64, &'static str> {
        self.advance_at(raw, Instant::now())
    }

    fn advance_at(&mut self, raw: u64, now: Instant) -> Result<u64, &'static str> {
        let (last, then) = self.last.replace((raw, now)).unwrap_or((raw, now));
        match self.wrap {
            Some(wrap) if now - then > wrap.lap.max(SHORTEST_LAP) => {
                self.loss = Some("it went unread for so long that it may have wrapped unseen");
            }
            _ if raw >= last => self.total = self.total.wrapping_add(raw - last),
            Some(wrap) if last < wrap.range => self.total = self.total.wrapping_add(wrap.range - (last - raw)),
            _ => self.loss = Some("the counter was reset while it was counted"),
        }
        self.loss.map_or(Ok(self.total), Err)
    }

    pub fn longest_rest(&self) -> Option<Duration> {
        self.wrap.map(|wrap| (wrap.lap / 4).clamp(Duration::from_millis(1), LONGEST_REST))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn sums_steps_over_any_number_of_wraps(range in 2..1_u64 << 40, start: u64, steps: Vec<u64>) {
            let mut odometer = Odometer::wrapping(Wrap::of_energy(range, 1e-6));
            let (start, mut sum) = (start % range, 0);
            prop_assert_eq!(odometer.advance(start), Ok(0));
            for step in steps {
                sum += step % range;
                prop_assert_eq!(odometer.advance((start + sum) % range), Ok(sum));
            }
        }
    }

    #[test]
    fn gives_nothing_after_a_reset_or_a_long_silence() {
        let mut plain = Odometer::default();
        assert_eq!([7, 9, 3, 20].map(|raw| plain.advance(raw).ok()), [Some(0), Some(2), None, None]);
        // 262 kJ, as on most of Intel's packages.
        let (mut energy, start) = (Odometer::wrapping(Wrap::of_energy(1 << 32, 1.0 / 16384.0)), Instant::now());
        let at = |second| energy.advance_at(second, start + Duration::from_secs(second)).ok();
        assert_eq!([0, 260, 530, 531].map(at), [Some(0), Some(260), None, None]);
    }
}
