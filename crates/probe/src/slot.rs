//! Where each thread keeps its state.
//!
//! A library loaded by `dlopen` reaches its own thread-locals through a call. The preloaded library's are at a fixed
//! distance from the thread pointer, so the probe borrows one of those where it can.

use std::arch::asm;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, compiler_fence};

use crate::ask_preload;
use crate::thread::Thread;

/// From the thread pointer to the preloaded library's slot, or 0.
static DISTANCE: AtomicUsize = AtomicUsize::new(0);
const BUSY: *mut Thread = ptr::without_provenance_mut(1);

/// Call it once, before any slot is filled.
pub fn settle() {
    // SAFETY: this is its signature in `preload.h`.
    let slot = unsafe { ask_preload::<*mut *mut Thread>(c"tachos_thread_slot") };
    DISTANCE.store(slot.map_or(0, |slot| slot.addr().wrapping_sub(thread_pointer().addr())), Relaxed);
}

/// False in a static program that has loaded the probe, which then has no thread-local storage.
pub fn is_usable() -> bool {
    // SAFETY: it only reads. A static program has no dynamic loader, and so no address for one.
    DISTANCE.load(Relaxed) != 0 || unsafe { libc::getauxval(libc::AT_BASE) } != 0
}

#[inline(always)]
fn thread_pointer() -> *const Words {
    let pointer;
    // SAFETY: the ELF ABI for thread-local storage keeps it there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
    }
    pointer
}

/// The first holds null, `BUSY` or the state.
#[repr(C)]
struct Words(Cell<*mut Thread>, Cell<u64>);

/// It is usable to the thread's very end, and cannot leave the thread.
#[derive(Clone, Copy)]
pub struct Slot(&'static Words);

impl Slot {
    #[inline(always)]
    pub fn get_quickly() -> Option<Self> {
        let distance = DISTANCE.load(Relaxed);
        // SAFETY: every thread has the slot at this distance.
        (distance != 0).then(|| Self(unsafe { &*thread_pointer().wrapping_byte_add(distance) }))
    }

    #[inline(always)]
    pub fn get() -> Self {
        Self::get_quickly().unwrap_or_else(Self::without_preload)
    }

    #[cold]
    #[inline(never)]
    fn without_preload() -> Self {
        thread_local!(static OWN: Words = const { Words(Cell::new(ptr::null_mut()), Cell::new(0)) });
        // SAFETY: it has no destructor, so it lasts as long as the thread.
        Self(unsafe { &*OWN.with(ptr::from_ref) })
    }

    /// HIP's, which it needs while the state is borrowed too.
    #[inline(always)]
    pub fn word(self) -> &'static Cell<u64> {
        &self.0.1
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.0.0.get().addr() > BUSY.addr()
    }

    /// `None` if there is no state yet, or a signal handler has interrupted a borrower.
    #[inline(always)]
    pub fn borrow<T>(self, work: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
        let state = self.0.0.get();
        if !self.is_idle() {
            return None;
        }
        self.mark(BUSY);
        // SAFETY: it is this thread's own, and `BUSY` keeps out a second borrower.
        let result = work(unsafe { &mut *state });
        self.mark(state);
        result
    }

    pub fn fill(self, make: impl FnOnce() -> *mut Thread) {
        if self.0.0.get().is_null() {
            self.mark(BUSY);
            self.mark(make());
        }
    }

    pub fn empty(self, dispose: impl FnOnce(*mut Thread)) {
        let state = self.0.0.get();
        if self.is_idle() {
            self.mark(BUSY);
            dispose(state);
            self.mark(ptr::null_mut());
        }
    }

    /// In program order, as a signal handler will see it.
    #[inline(always)]
    fn mark(self, value: *mut Thread) {
        compiler_fence(SeqCst);
        self.0.0.set(value);
        compiler_fence(SeqCst);
    }
}
