//! Real and virtual time.

use rustix::time::ClockId;

use crate::machine;

/// libc's, which a program that fakes time can interpose, and which finds the vDSO without a first slow call.
#[inline]
pub(crate) fn nanoseconds(clock: ClockId) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills the structure.
    unsafe { libc::clock_gettime(clock as _, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[inline]
pub fn real_ns() -> i64 {
    nanoseconds(ClockId::Realtime)
}

/// The calling thread's CPU time.
pub fn virtual_ns() -> i64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

fn at_top_speed(nanoseconds: i64) -> i64 {
    (i128::from(nanoseconds) * i128::from(machine::hardware().most_mhz) / 1000) as i64
}

#[inline]
pub fn real_cycles() -> i64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() }.cast_signed();
    #[cfg(not(target_arch = "x86_64"))]
    return at_top_speed(nanoseconds(ClockId::Monotonic));
}

pub fn virtual_cycles() -> i64 {
    at_top_speed(virtual_ns())
}
