use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use tachos_counters::{Domain, EventSet, Options, find};

/// Of the user's code alone, which anyone may count.
pub fn set_of(names: &[&str], options: Options) -> EventSet {
    let mut set = EventSet::new(Options { domain: Some(Domain::USER), ..options });
    for name in names {
        set.add(&find(name).unwrap()).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    set
}

pub fn integers(set: &EventSet) -> Vec<i64> {
    set.readings().map(|reading| reading.unwrap().value.integer()).collect()
}

pub fn count(set: &mut EventSet, work: impl FnOnce()) -> Vec<i64> {
    set.start().unwrap();
    work();
    set.stop().unwrap();
    integers(set)
}

/// Gives the child's exit status.
pub fn in_child(work: impl FnOnce() -> i32) -> i32 {
    let mut status = 0;
    // SAFETY: glibc's allocator works in the child, which takes no other lock and never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(101)),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert!(libc::WIFEXITED(status), "the child ended with {status:#x}");
    libc::WEXITSTATUS(status)
}

/// How many signals came while `work` was counted, with the first event's descriptor. One test a program may call it.
pub fn signals_during(set: &mut EventSet, period: u64, work: impl FnOnce()) -> u64 {
    static SIGNALS: AtomicU64 = AtomicU64::new(0);
    static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn take(_: i32, info: *const [i32; 7], _: *mut ()) {
        // SAFETY: the kernel passes a `siginfo_t`, whose seventh word is `si_fd`.
        SIGNALS.fetch_add((unsafe { (*info)[6] } == DESCRIPTOR.load(Relaxed)).into(), Relaxed);
    }
    // SAFETY: zeros are a valid `sigaction`, and the handler touches only atomics.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (take as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigaction(libc::SIGRTMIN(), &action, std::ptr::null_mut());
    }
    set.signal_every(0, period, libc::SIGRTMIN()).unwrap();
    DESCRIPTOR.store(set.descriptors(0)[0], Relaxed);
    count(set, work);
    SIGNALS.swap(0, Relaxed)
}
