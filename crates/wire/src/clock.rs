//! Ticks: the cheapest clock that all of a job's processes agree on.

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Where ticks come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClockKind {
    /// The host's `CLOCK_MONOTONIC`, in nanoseconds.
    Monotonic,
    /// The CPU's own counter: `rdtsc` or `cntvct_el0`.
    Counter,
}

impl ClockKind {
    /// The CPU's counter if the kernel keeps its own time with it, which shows that it is steady across CPUs.
    pub fn best() -> Self {
        let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        match source.as_deref().map(str::trim) {
            Ok("tsc" | "arch_sys_counter") => Self::Counter,
            _ => Self::Monotonic,
        }
    }
}

/// Reads ticks and the host's clocks, undoing this process's time namespace.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    kind: ClockKind,
    monotonic_offset: i64,
    boottime_offset: i64,
}

/// All clocks at one moment, in nanoseconds but for the ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub ticks: u64,
    pub monotonic: u64,
    pub monotonic_raw: u64,
    pub boottime: u64,
    pub realtime: u64,
}

impl Clock {
    pub fn new(kind: ClockKind) -> Self {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        Self {
            kind,
            monotonic_offset: namespace_offset(&offsets, "monotonic").unwrap_or(0),
            boottime_offset: namespace_offset(&offsets, "boottime").unwrap_or(0),
        }
    }

    pub fn kind(&self) -> ClockKind {
        self.kind
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        match self.kind {
            ClockKind::Counter => counter(),
            ClockKind::Monotonic => self.monotonic(),
        }
    }

    /// The host's `CLOCK_MONOTONIC`, which is trace time.
    pub fn monotonic(&self) -> u64 {
        nanoseconds(ClockId::Monotonic, self.monotonic_offset)
    }

    /// How far the wall clock is ahead of trace time. It changes only when the wall clock is set.
    pub fn wall_clock_lead(&self) -> u64 {
        let (wall_clock, monotonic) = self.beside_monotonic(|| nanoseconds(ClockId::Realtime, 0));
        wall_clock.wrapping_sub(monotonic)
    }

    pub fn reading(&self) -> Reading {
        let (ticks, monotonic) = match self.kind {
            ClockKind::Counter => self.beside_monotonic(counter),
            ClockKind::Monotonic => {
                let now = self.monotonic();
                (now, now)
            }
        };
        Reading {
            ticks,
            monotonic,
            monotonic_raw: nanoseconds(ClockId::MonotonicRaw, self.monotonic_offset),
            boottime: nanoseconds(ClockId::Boottime, self.boottime_offset),
            realtime: nanoseconds(ClockId::Realtime, 0),
        }
    }

    /// The tightest of several tries, since an interrupt between the two reads would bend the time axis.
    fn beside_monotonic(&self, other: impl Fn() -> u64) -> (u64, u64) {
        let tries = (0..8).map(|_| {
            let (before, monotonic, after) = (other(), self.monotonic(), other());
            let width = after.wrapping_sub(before);
            (width, before.wrapping_add(width / 2), monotonic)
        });
        let (_, ticks, monotonic) = tries.min().unwrap_or_default();
        (ticks, monotonic)
    }
}

fn nanoseconds(clock: ClockId, offset: i64) -> u64 {
    let now = clock_gettime(clock);
    (now.tv_sec * 1_000_000_000 + now.tv_nsec - offset) as u64
}

fn namespace_offset(offsets: &str, clock: &str) -> Option<i64> {
    let mut fields = offsets.lines().find_map(|line| line.strip_prefix(clock))?.split_whitespace();
    let mut next = || fields.next()?.parse::<i64>().ok();
    Some(next()? * 1_000_000_000 + next()?)
}

/// The ticks of [`ClockKind::Counter`].
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: `rdtsc` exists on every x86-64 CPU and touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets user space read the virtual counter, and the read touches no memory.
    unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack)) };
    ticks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_offset_table() {
        let table = "monotonic        -12 500000000\nboottime      604800         0\n";
        assert_eq!(namespace_offset(table, "monotonic"), Some(-11_500_000_000));
        assert_eq!(namespace_offset(table, "boottime"), Some(604_800_000_000_000));
        assert_eq!(namespace_offset("", "monotonic"), None);
    }
}
