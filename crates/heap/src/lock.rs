//! A lock for a few instructions. Zeros are an open one.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::thread::{Timespec, nanosleep};

#[repr(align(64))]
pub struct Lock<T> {
    is_taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread in at a time, and what is kept in locks belongs to no thread.
unsafe impl<T> Sync for Lock<T> {}

impl<T> Lock<T> {
    #[inline(always)]
    pub fn with<Outcome>(&self, work: impl FnOnce(&mut T) -> Outcome) -> Outcome {
        while self.is_taken.swap(true, Acquire) {
            wait(&self.is_taken);
        }
        // SAFETY: this thread holds the lock.
        let outcome = work(unsafe { &mut *self.value.get() });
        self.is_taken.store(false, Release);
        outcome
    }
}

/// It sleeps, since yielding would never let a holder of lower priority run.
#[cold]
fn wait(is_taken: &AtomicBool) {
    for _ in 0..500 {
        if !is_taken.load(Relaxed) {
            return;
        }
        core::hint::spin_loop();
    }
    let _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 10_000 });
}
