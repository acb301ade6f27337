//! Event sets, and the small numbers that stand for them.

mod set;
mod triggers;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, TryLockError};

pub use set::{MISSING, Set, Settings};
pub(crate) use triggers::{Action, Cause, Handler};

use crate::constants::*;
use crate::library::{self, shared};
use crate::{Result, lock, threads};

/// The most events in one set.
pub const EVENT_LIMIT: usize = 384;

/// By handle. Finding one takes no lock but its own, so threads never wait for each other.
static SLOTS: boxcar::Vec<Mutex<Option<Box<Set>>>> = boxcar::Vec::new();

/// Those that are free again.
pub(crate) struct Handles(BTreeSet<usize>);

impl Handles {
    pub const fn new() -> Self {
        Self(BTreeSet::new())
    }
}

pub fn create() -> Result<i32> {
    library::require()?;
    threads::register();
    let free = shared().handles.0.pop_first();
    let handle = free.unwrap_or_else(|| SLOTS.push(Mutex::new(None)));
    *lock(&SLOTS[handle]) = Some(Box::new(Set::new(handle as i32)));
    Ok(handle as i32)
}

#[inline(always)]
pub fn with<T>(handle: i32, work: impl FnOnce(&mut Set) -> Result<T>) -> Result<T> {
    work(lock(SLOTS.get(handle as usize).ok_or(ENOEVST)?).as_mut().ok_or(ENOEVST)?)
}

pub(crate) fn destroy(handle: i32) -> Result {
    let mut slot = lock(SLOTS.get(handle as usize).ok_or(ENOEVST)?);
    let set = slot.as_ref().ok_or(ENOEVST)?;
    set.require_stopped()?;
    if !set.is_empty() {
        return Err(EINVAL);
    }
    *slot = None;
    shared().handles.0.insert(handle as usize);
    Ok(())
}

/// One that is in use is left out. In a forked child its user is gone, and will never let go.
fn idle_slots() -> impl Iterator<Item = (usize, MutexGuard<'static, Option<Box<Set>>>)> {
    SLOTS.iter().filter_map(|(handle, slot)| match slot.try_lock() {
        Ok(slot) => Some((handle, slot)),
        Err(TryLockError::Poisoned(poisoned)) => Some((handle, poisoned.into_inner())),
        Err(TryLockError::WouldBlock) => None,
    })
}

pub(crate) fn follow_fork() {
    for (_, mut slot) in idle_slots() {
        slot.iter_mut().filter(|set| set.owner == threads::this()).for_each(|set| set.follow_fork());
    }
}

pub(crate) fn destroy_all(is_doomed: impl Fn(&Set) -> bool) {
    for (handle, mut slot) in idle_slots() {
        if slot.take_if(|set| is_doomed(set)).is_some() {
            shared().handles.0.insert(handle);
        }
    }
}
