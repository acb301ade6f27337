//! What counting itself has read in this process, which `io` leaves out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

/// Threads that only read perf events would fight over the sums for nothing.
static IS_KEPT: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicI64 = AtomicI64::new(0);
static CALLS: AtomicI64 = AtomicI64::new(0);

pub fn keep() {
    IS_KEPT.store(true, Relaxed);
}

#[inline]
pub fn add(bytes: usize) {
    if IS_KEPT.load(Relaxed) {
        BYTES.fetch_add(bytes as i64, Relaxed);
        CALLS.fetch_add(1, Relaxed);
    }
}

/// Bytes and calls.
#[inline]
pub fn so_far() -> [i64; 2] {
    [BYTES.load(Relaxed), CALLS.load(Relaxed)]
}
