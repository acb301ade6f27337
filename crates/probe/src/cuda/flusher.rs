//! The thread that asks CUPTI for finished work: twice a flush interval, and as the process ends.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::{TRACER, Tracer, abi, buffers};
use crate::{ask_preload, keeping_errno, lock, recording};

/// The thread that is ending the process may hold a lock that CUPTI needs, if it is in a signal handler.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static FLUSHER: OnceLock<Thread> = OnceLock::new();
/// Counts of the requests for everything, finished or not.
static ASKED: AtomicU32 = AtomicU32::new(0);
static ANSWERED: AtomicU32 = AtomicU32::new(0);
/// Set once CUPTI may be shutting down, or is no longer ours.
static IS_OVER: AtomicBool = AtomicBool::new(false);

pub fn start(tracer: &'static Tracer) -> std::io::Result<()> {
    let _ = FLUSHER.set(crate::spawn(|| run(tracer))?.thread().clone());
    // SAFETY: the library is never unloaded, and this is the function's signature in `preload.h`.
    unsafe {
        // Registered after CUPTI's own handlers, so it runs before them.
        libc::atexit(at_exit);
        let hook = ask_preload::<&AtomicPtr<()>>(c"tachos_leaving_hook");
        hook.inspect(|hook| hook.store(collect_everything as *mut (), SeqCst));
    }
    Ok(())
}

fn run(tracer: &Tracer) {
    while !IS_OVER.load(SeqCst) {
        std::thread::park_timeout((recording::get().control.flush_interval() / 2).min(Duration::from_millis(500)));
        let (subscriber, asked) = (lock(&tracer.subscriber), ASKED.load(SeqCst));
        if subscriber.is_none() {
            IS_OVER.store(true, SeqCst);
        } else if asked != ANSWERED.load(SeqCst) {
            // SAFETY: CUPTI is ours.
            unsafe { (tracer.cupti.flush)(abi::FORCED_FLUSH) };
            ANSWERED.store(asked, SeqCst);
        } else if !IS_OVER.load(SeqCst) && buffers::any_is_lent() {
            // SAFETY: as above.
            unsafe { (tracer.cupti.flush)(0) };
            buffers::salvage(tracer);
        }
    }
}

/// It takes no lock, since `_exit` and `exec` may be called in a signal handler, or after `vfork`.
extern "C" fn collect_everything() {
    let Some(flusher) = FLUSHER.get().filter(|_| TRACER.get().is_some_and(Tracer::is_of_this_process)) else { return };
    keeping_errno(|| {
        let (began, request) = (Instant::now(), ASKED.fetch_add(1, SeqCst) + 1);
        flusher.unpark();
        while ANSWERED.load(SeqCst) < request && !IS_OVER.load(SeqCst) && began.elapsed() < LONGEST_WAIT {
            let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 100_000 });
        }
    });
}

extern "C" fn at_exit() {
    collect_everything();
    IS_OVER.store(true, SeqCst);
}
