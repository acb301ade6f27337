//! The program's own pause and resume calls, weighed against the recorder's. The latest word wins.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tachos_wire::control::Gate;

use crate::recording::Recording;

/// A wish to be paused or not. It lapses with the recorder's next order.
#[derive(Clone, Copy)]
struct Wish(u64);

impl Wish {
    const MADE: u64 = 1 << 63;
    const PAUSED: u64 = 1 << 62;
    const ORDERS: u32 = (1 << 30) - 1;

    fn new(tid: u32, paused: bool, gate: Gate) -> Self {
        let paused = if paused { Self::PAUSED } else { 0 };
        Self(Self::MADE | paused | u64::from(gate.orders & Self::ORDERS) << 32 | u64::from(tid))
    }

    fn tid(self) -> u32 {
        self.0 as u32
    }

    fn paused(self, gate: Gate) -> Option<bool> {
        let current = self.0 & Self::MADE != 0 && (self.0 >> 32) as u32 & Self::ORDERS == gate.orders & Self::ORDERS;
        current.then_some(self.0 & Self::PAUSED != 0)
    }
}

/// Not wiped by a fork: the child of a paused process is paused.
static PROCESS_WISH: AtomicU64 = AtomicU64::new(0);

/// Wishes for single threads. All zeros is none.
#[repr(C)]
pub struct ThreadPauses {
    used: AtomicUsize,
    wishes: [AtomicU64; tachos_wire::buffer::CHUNKS],
}

impl ThreadPauses {
    fn in_use(&self) -> impl Iterator<Item = &AtomicU64> {
        self.wishes.iter().take(self.used.load(Relaxed))
    }

    fn slot_of(&self, tid: u32) -> Option<&AtomicU64> {
        self.in_use().find(|slot| Wish(slot.load(Relaxed)).tid() == tid)
    }

    fn set(&self, wish: Wish) -> bool {
        if let Some(slot) = self.slot_of(wish.tid()) {
            slot.store(wish.0, Relaxed);
            return true;
        }
        let free = self.wishes.iter().position(|slot| slot.compare_exchange(0, wish.0, Relaxed, Relaxed).is_ok());
        free.inspect(|index| _ = self.used.fetch_max(index + 1, Relaxed)).is_some()
    }

    pub fn forget(&self, tid: u32) {
        self.slot_of(tid).inspect(|slot| slot.store(0, Relaxed));
    }
}

/// Pauses or resumes one thread, or with a `tid` of 0 the whole process. False if too many threads have wishes.
pub fn set(recording: &Recording, tid: u32, paused: bool) -> bool {
    let threads = &recording.process.thread_pauses;
    let wish = Wish::new(tid, paused, Gate::from_word(recording.control.gate_word()));
    let granted = if tid == 0 {
        PROCESS_WISH.store(wish.0, Relaxed);
        threads.in_use().for_each(|slot| slot.store(0, Relaxed));
        true
    } else {
        threads.set(wish)
    };
    recording.process.advance_epoch();
    granted
}

pub fn is_paused(recording: &Recording, tid: u32, gate: Gate) -> bool {
    let wish_in = |slot: &AtomicU64| Wish(slot.load(Relaxed)).paused(gate);
    let of_thread = recording.process.thread_pauses.slot_of(tid).and_then(wish_in);
    of_thread.or_else(|| wish_in(&PROCESS_WISH)).unwrap_or(gate.paused)
}
