//! Chooses allocations by their bytes.
//!
//! Points are spread over a thread's allocated bytes, with random gaps and a random start, so any stretch is expected to
//! have its length over the mean gap. Each point stands for that gap, which makes every sum an unbiased estimate. The
//! gaps vary less than a Poisson process's, and so do the sums.

use crate::mix;

/// What one recorded allocation stands for.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Weight {
    pub bytes: u64,
    pub count: u32,
}

/// The bytes up to the next point are `left` and `rest`. Zeros are one that has not begun.
#[repr(C)]
pub struct Countdown {
    /// The front lets a smaller allocation pass, and takes it off. It is never over the interval.
    pub left: u64,
    rest: u64,
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        ((u128::from(mix(mix(0, self.0), self.0)) * u128::from(limit)) >> 64) as u64
    }

    fn gap(&mut self, interval: u64) -> u64 {
        interval - interval / 2 + self.below(interval / 2 * 2 + 1)
    }

    /// From a byte picked at random, which is more likely in a long gap.
    fn first_gap(&mut self, interval: u64) -> u64 {
        loop {
            let (gap, position) = (self.gap(interval), self.below(2 * interval));
            if position < gap {
                return position + 1;
            }
        }
    }
}

impl Countdown {
    #[inline(always)]
    pub fn weigh(&mut self, size: u64, interval: u64, random: &mut Random) -> Option<Weight> {
        if size >= interval { Some(Weight { bytes: size, count: 1 }) } else { self.sample(size, interval, random) }
    }

    #[inline(never)]
    fn sample(&mut self, size: u64, interval: u64, random: &mut Random) -> Option<Weight> {
        let (mut due, mut bytes) = (self.left + self.rest, 0);
        if due == 0 {
            due = random.first_gap(interval);
        }
        while due <= size {
            (due, bytes) = (due + random.gap(interval), bytes + interval);
        }
        self.left = (due - size).min(interval);
        self.rest = due - size - self.left;
        (bytes > 0).then(|| Weight { bytes, count: ((bytes + random.below(size)) / size) as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_shorter_than_the_interval_and_periodic_sizes_are_estimated_without_bias() {
        let (mut random, mut sums) = (Random(1), [[0; 2]; 2]);
        for _ in 0..200_000 {
            let mut countdown = Countdown { left: 0, rest: 0 };
            for (size, [bytes, count]) in [24, 700].into_iter().zip(&mut sums) {
                let weight = countdown.weigh(size, 1024, &mut random).unwrap_or(Weight { bytes: 0, count: 0 });
                (*bytes, *count) = (*bytes + weight.bytes, *count + u64::from(weight.count));
            }
        }
        for (estimate, truth) in sums.as_flattened().iter().zip([24, 1, 700, 1]) {
            assert!((*estimate as f64 / f64::from(200_000 * truth) - 1.0).abs() < 0.04, "{sums:?}");
        }
    }
}
