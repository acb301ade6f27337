//! The threads that have registered, their storage, and the program's two locks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::constants::*;
use crate::library::{self, shared};
use crate::{Result, sets};

pub type IdFunction = extern "C" fn() -> u64;

pub struct Threads {
    id_function: Option<IdFunction>,
    /// By [`this`]: the program's id for it, and its storage.
    known: BTreeMap<u64, (u64, [usize; 4])>,
}

impl Threads {
    pub const fn new() -> Self {
        Self { id_function: None, known: BTreeMap::new() }
    }

    pub fn keep_only_this(&mut self) {
        self.known.retain(|thread, _| *thread == this());
    }
}

/// A number that no other thread ever has.
pub fn this() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static OWN: Cell<u64> = const { Cell::new(0) });
    if OWN.get() == 0 {
        OWN.set(NEXT.fetch_add(1, Relaxed));
    }
    OWN.get()
}

pub fn init(id_function: IdFunction) -> Result {
    library::require()?;
    shared().threads.id_function.get_or_insert(id_function);
    library::note_threads();
    register();
    Ok(())
}

pub fn id() -> Option<u64> {
    let function = shared().threads.id_function;
    function.map(|function| function())
}

pub fn register() {
    let id = id().unwrap_or_else(|| rustix::thread::gettid().as_raw_pid() as u64);
    shared().threads.known.entry(this()).or_default().0 = id;
}

/// Its sets go with it.
pub fn unregister() -> Result {
    shared().threads.known.remove(&this()).ok_or(EMISC)?;
    sets::destroy_all(|set| set.owner == this());
    Ok(())
}

fn slot(tag: i32) -> Result<usize> {
    library::require()?;
    if (0..=NUM_TLS).contains(&tag) { Ok(tag as usize) } else { Err(EINVAL) }
}

/// Gives what was stored under `tag`, and stores `new` if there is one.
pub fn storage(tag: i32, new: Option<usize>) -> Result<usize> {
    let slot = slot(tag)?;
    register();
    let mut shared = shared();
    let stored = &mut shared.threads.known.entry(this()).or_default().1[slot];
    Ok(std::mem::replace(stored, new.unwrap_or(*stored)))
}

/// Each thread's id, and what it has stored under `tag`.
pub fn all(tag: i32) -> Result<Vec<(u64, usize)>> {
    let slot = slot(tag)?;
    Ok(shared().threads.known.values().map(|(id, storage)| (*id, storage[slot])).collect())
}

/// Another thread than the one that took it may release it.
pub fn set_lock(number: i32, is_taken: bool) -> Result {
    static LOCKS: [AtomicBool; NUM_LOCK as usize] = [const { AtomicBool::new(false) }; _];
    let lock = LOCKS.get(number as usize).ok_or(EINVAL)?;
    while is_taken && lock.swap(true, Acquire) {
        std::thread::yield_now();
    }
    if !is_taken {
        lock.store(false, Release);
    }
    Ok(())
}
