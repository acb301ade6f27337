//! What the whole library shares: whether it is set up, for which version, and how calls end.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU32};
use std::sync::{Mutex, MutexGuard, Once};

use tachos_counters::Error;

use crate::constants::*;
use crate::{Result, components, events, lock, machine, overflow, sets, threads, variable, warn};

pub const V6_0: i32 = 0x0600_0000;
pub const V7_0: i32 = 0x0700_0000;
pub const V7_2: i32 = 0x0702_0000;

static LEVEL: AtomicI32 = AtomicI32::new(NOT_INITED);
/// The version that was given last, and the oldest that ever was.
static VERSION_GIVEN: AtomicI32 = AtomicI32::new(0);
static OLDEST_GIVEN: AtomicI32 = AtomicI32::new(i32::MAX);
static LAST_ERROR: AtomicI32 = AtomicI32::new(OK);
static FORKS: AtomicU32 = AtomicU32::new(0);
pub(crate) static VERBOSITY: AtomicI32 = AtomicI32::new(QUIET);

/// Behind one lock, which a fork takes. It is held briefly, and no other is taken under it.
pub(crate) struct Shared {
    pub events: events::Registry,
    pub handles: sets::Handles,
    pub threads: threads::Threads,
    pub defaults: Defaults,
}

#[derive(Clone)]
pub(crate) struct Defaults {
    /// By component.
    pub domains: [i32; components::LIMIT],
    pub granularities: [i32; components::LIMIT],
    /// `PAPI_itimer_option_t`: the timer, its signal, nanoseconds and flags.
    pub timer: [i32; 4],
    pub debug_handler: usize,
    pub inherit: i32,
}

const DEFAULTS: Defaults = Defaults {
    domains: [DOM_USER; _],
    granularities: [GRN_THR; _],
    timer: [libc::ITIMER_PROF, libc::SIGPROF, 1_000_000, 0],
    debug_handler: 0,
    inherit: INHERIT_NONE,
};

static SHARED: Mutex<Shared> = Mutex::new(Shared {
    events: events::Registry::new(),
    handles: sets::Handles::new(),
    threads: threads::Threads::new(),
    defaults: DEFAULTS,
});

pub(crate) fn shared() -> MutexGuard<'static, Shared> {
    lock(&SHARED)
}

/// Runs one call of the API.
#[inline(always)]
pub fn call(work: impl FnOnce() -> Result<i32>) -> i32 {
    let outcome = overflow::held_back(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(EBUG)));
    outcome.unwrap_or_else(|code| {
        LAST_ERROR.store(code, Relaxed);
        code
    })
}

pub(crate) fn last_error() -> i32 {
    LAST_ERROR.load(Relaxed)
}

pub fn message(code: i32) -> Option<&'static std::ffi::CStr> {
    MESSAGES.get(usize::try_from(code.checked_neg()?).ok()?).copied()
}

/// A code cannot carry the cause, so that is printed for those who ask.
#[cold]
pub(crate) fn code_of(error: Error) -> i32 {
    if VERBOSITY.load(Relaxed) != QUIET {
        warn(format_args!("PAPI: {error}"));
    }
    match error {
        Error::Unavailable { fix, .. }
            if ["paranoid", "seccomp", "that user"].iter().any(|word| fix.contains(word)) =>
        {
            EPERM
        }
        Error::Unavailable { fix, .. } if fix.contains("ulimit") => ECOUNT,
        Error::Conflict => ECNFLCT,
        Error::Failed { .. } => ESYS,
        Error::NeverScheduled => ECLOST,
        Error::ReadOnly => ENOSUPP,
        Error::Running => EISRUN,
        _ => ENOEVNT,
    }
}

pub fn init(version: i32) -> Result<i32> {
    if !matches!((version >> 24, (version >> 16) & 0xff), (6, 0) | (7, 0..=3)) {
        return Err(EINVAL);
    }
    VERSION_GIVEN.store(version, Relaxed);
    OLDEST_GIVEN.fetch_min(version, Relaxed);
    start();
    Ok(version)
}

/// For the calls that need no `PAPI_library_init`.
pub(crate) fn start() {
    static WATCH_FORKS: Once = Once::new();
    // SAFETY: the handlers only take and release a lock, and the library is never unloaded.
    WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) });
    if LEVEL.fetch_or(LOW_LEVEL_INITED, Relaxed) == NOT_INITED {
        if ["PAPI_VERBOSE", "PAPI_DEBUG"].iter().any(|name| variable(name).is_some()) {
            VERBOSITY.store(VERB_ECONT, Relaxed);
        }
        let disabled = variable("PAPI_DISABLE_COMPONENTS").unwrap_or_default();
        disabled
            .split([',', ':'])
            .filter_map(|name| components::index_of(name.trim()).ok())
            .for_each(components::disable);
        threads::register();
    }
}

pub(crate) fn shut_down() {
    sets::destroy_all(|_| true);
    LEVEL.store(NOT_INITED, Relaxed);
    let mut shared = shared();
    (shared.threads, shared.defaults) = (threads::Threads::new(), DEFAULTS);
}

pub(crate) fn level() -> i32 {
    LEVEL.load(Relaxed)
}

pub(crate) fn note_threads() {
    LEVEL.fetch_or(THREAD_LEVEL_INITED, Relaxed);
}

pub(crate) fn require() -> Result {
    if level() == NOT_INITED { Err(ENOINIT) } else { Ok(()) }
}

/// The caller's. One that never gave it is taken to be of the version that the program was linked to.
pub(crate) fn version() -> i32 {
    if VERSION_GIVEN.load(Relaxed) == 0 {
        let linked = machine::objects::linked_version().unwrap_or(V7_0);
        let _ = VERSION_GIVEN.compare_exchange(0, linked, Relaxed, Relaxed);
    }
    VERSION_GIVEN.load(Relaxed)
}

/// Whether every caller has room for PAPI 7.2's event information.
pub(crate) fn has_long_event_info() -> bool {
    (V7_2..i32::MAX).contains(&OLDEST_GIVEN.load(Relaxed))
}

/// It changes in a forked child.
#[inline]
pub(crate) fn generation() -> u32 {
    FORKS.load(Relaxed)
}

thread_local! {
    static HELD_FOR_FORK: Cell<*mut MutexGuard<'static, Shared>> = const { Cell::new(std::ptr::null_mut()) };
}

extern "C" fn before_fork() {
    overflow::enter();
    HELD_FOR_FORK.set(Box::into_raw(Box::new(shared())));
}

extern "C" fn after_fork() {
    // SAFETY: `before_fork` has just made it, on this thread.
    drop(unsafe { Box::from_raw(HELD_FOR_FORK.get()) });
    overflow::leave();
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    overflow::forget_parents();
    after_fork();
    shared().threads.keep_only_this();
    sets::follow_fork();
}
