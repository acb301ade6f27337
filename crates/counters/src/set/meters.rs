//! A set's events that are read from a source.

#![allow(unsafe_code, reason = "a thread's signal mask")]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use crate::fork::Birthplace;
use crate::sources::Meter;
use crate::{Component, Error, Result, Target, Value};

/// A source's index, and an event's within it.
pub type Slot = (usize, usize);

#[derive(Default)]
pub struct Meters(Vec<Open>);

struct Open {
    component: &'static Component,
    names: Vec<String>,
    shared: Arc<Mutex<Shared>>,
    poller: Option<thread::Thread>,
    birthplace: Birthplace,
}

struct Shared {
    meter: Box<dyn Meter>,
    /// For the poller. `None` tells it to end.
    scratch: Option<Vec<Result<Value>>>,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Meters {
    pub fn len(&self) -> usize {
        self.0.iter().map(|open| open.names.len()).sum()
    }

    pub fn position(&self, (source, index): Slot) -> usize {
        self.0[..source].iter().map(|open| open.names.len()).sum::<usize>() + index
    }

    pub fn add(&mut self, source: &str, name: &str, target: Target) -> Result<Slot> {
        let unknown = || Error::Unknown { name: format!("{source}:::{name}"), nearest: vec![] };
        let component = Component::named(source).ok_or_else(unknown)?;
        if !self.0.iter().any(|open| open.component.name == component.name) {
            let shared = Arc::new(Mutex::new(Shared { meter: component.source()?.meter(target)?, scratch: None }));
            self.0.push(Open { component, names: vec![], shared, poller: None, birthplace: Birthplace::here() });
        }
        let source = self.0.iter().position(|open| open.component.name == component.name).ok_or_else(unknown)?;
        let open = &mut self.0[source];
        if let Some(index) = open.names.iter().position(|own| own == name) {
            return Ok((source, index));
        }
        let mut shared = lock(&open.shared);
        shared.meter.add(name)?;
        open.names.push(name.into());
        shared.scratch = Some(vec![Ok(Value::Integer(0)); open.names.len()]);
        if open.poller.is_none() && shared.meter.longest_rest().is_some() {
            open.poller = Some(start_poller(Arc::downgrade(&open.shared))?);
        }
        open.poller.iter().for_each(thread::Thread::unpark);
        Ok((source, open.names.len() - 1))
    }

    #[inline]
    pub fn read(&self, mut values: &mut [Result<Value>]) {
        for open in self.0.iter().filter(|open| !open.names.is_empty()) {
            let (own, rest) = values.split_at_mut(open.names.len());
            lock(&open.shared).meter.read(own);
            values = rest;
        }
    }

    pub fn restart(&self) {
        self.0.iter().for_each(|open| lock(&open.shared).meter.restart());
    }

    pub fn stop(&self) {
        self.0.iter().for_each(|open| lock(&open.shared).meter.stop());
    }

    pub fn write(&self, (source, index): Slot, value: Value) -> Result<()> {
        lock(&self.0[source].shared).meter.write(index, value)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        match &self.poller {
            Some(poller) if self.birthplace.is_here() => {
                lock(&self.shared).scratch = None;
                poller.unpark();
            }
            // A forked child has no poller, and the lock may be held for ever.
            Some(_) => std::mem::forget(Arc::clone(&self.shared)),
            None => {}
        }
    }
}

/// It takes no signals, which are the program's.
fn start_poller(shared: Weak<Mutex<Shared>>) -> Result<thread::Thread> {
    let read = move || {
        let shared = shared.upgrade()?;
        let Shared { meter, scratch } = &mut *lock(&shared);
        meter.read(scratch.as_mut()?);
        meter.longest_rest()
    };
    let poll = move || std::iter::from_fn(read).for_each(thread::park_timeout);
    // SAFETY: the sets are this function's own, and the mask is put back.
    let started = unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = thread::Builder::new().name("tachos-counters".into()).spawn(poll);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    };
    Ok(started
        .map_err(|error| Error::failed("starting a thread to follow a counter that wraps", error))?
        .thread()
        .clone())
}
