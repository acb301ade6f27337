//! Takes the signal of overflows, and calls the program's handlers, but never in the middle of a call into the library.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::Result;
use crate::constants::*;
use crate::sets::{self, Cause};

/// The most sets that one thread may have overflowing at once, and the most overflows that wait for a call to end.
const LIMIT: usize = 16;

/// It has no destructor and allocates nothing, since a signal handler uses it.
struct Local {
    depth: Cell<u32>,
    watched: [Cell<i32>; LIMIT],
    waiting: [Cell<(Cause, usize)>; LIMIT],
    /// How many have ever been put there, and taken. Only the signal handler changes the first.
    put: Cell<usize>,
    taken: Cell<usize>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            depth: Cell::new(0),
            watched: [const { Cell::new(NULL) }; LIMIT],
            waiting: [const { Cell::new((Cause::Tick, 0)) }; LIMIT],
            put: Cell::new(0),
            taken: Cell::new(0),
        }
    };
}

impl Local {
    #[inline(always)]
    fn add_depth(&self, change: i32) {
        compiler_fence(Ordering::SeqCst);
        self.depth.set(self.depth.get().wrapping_add_signed(change));
        compiler_fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn leave(&self) {
        self.add_depth(-1);
        if self.put.get() != self.taken.get() && self.depth.get() == 0 {
            self.deliver_waiting();
        }
    }

    /// The signal is blocked meanwhile, as it is in its own handler.
    #[cold]
    fn deliver_waiting(&self) {
        // SAFETY: the structures are this function's own, and the mask is put back.
        unsafe {
            let (mut ours, mut before, mut context): (_, _, libc::ucontext_t) = std::mem::zeroed();
            libc::sigaddset(&mut ours, signal());
            libc::pthread_sigmask(libc::SIG_BLOCK, &ours, &mut before);
            libc::getcontext(&mut context);
            while self.put.get() != self.taken.get() {
                let (cause, address) = self.waiting[self.taken.replace(self.taken.get() + 1) % LIMIT].get();
                self.deliver(
                    cause,
                    if address == 0 { address_in(&context) } else { address },
                    (&raw mut context).cast(),
                );
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        }
    }

    /// The set stands still during the handler, which else could overflow faster than it returns.
    fn deliver(&self, cause: Cause, address: usize, context: *mut c_void) {
        for handle in self.watched.iter().map(Cell::get).filter(|handle| *handle != NULL) {
            self.add_depth(1);
            let due = sets::with(handle, |set| Ok(set.fire(cause, address).inspect(|_| _ = set.set_paused(true))));
            self.add_depth(-1);
            if let Ok(Some((handler, vector))) = due {
                handler(handle, address, vector, context);
                self.add_depth(1);
                let _ = sets::with(handle, |set| set.set_paused(false));
                self.add_depth(-1);
            }
        }
    }

    fn take(&self, cause: Cause, address: usize, context: *mut c_void) {
        match self.put.get() {
            _ if self.depth.get() == 0 => self.deliver(cause, address, context),
            put if put - self.taken.get() < LIMIT => {
                self.waiting[put % LIMIT].set((cause, address));
                self.put.set(put + 1);
            }
            _ => {}
        }
    }
}

/// Overflows that come meanwhile are delivered after it.
#[inline(always)]
pub fn held_back<T>(work: impl FnOnce() -> T) -> T {
    LOCAL.with(|local| {
        local.add_depth(1);
        let outcome = work();
        local.leave();
        outcome
    })
}

pub fn enter() {
    LOCAL.with(|local| local.add_depth(1));
}

pub fn leave() {
    LOCAL.with(Local::leave);
}

/// In a forked child.
pub fn forget_parents() {
    LOCAL.with(|local| local.taken.set(local.put.get()));
}

pub fn watch(handle: i32) -> Result {
    unwatch(handle);
    LOCAL.with(|local| local.watched.iter().find(|slot| slot.get() == NULL).map(|slot| slot.set(handle)).ok_or(ECOUNT))
}

pub fn unwatch(handle: i32) {
    LOCAL.with(|local| local.watched.iter().filter(|slot| slot.get() == handle).for_each(|slot| slot.set(NULL)));
}

/// PAPI's, so a program that keeps clear of that one keeps clear of ours.
pub fn signal() -> i32 {
    libc::SIGRTMIN() + 2
}

/// It stays, since a signal may still be on its way when a set stops.
pub fn install_handler() -> Result {
    static INSTALLED: OnceLock<Result> = OnceLock::new();
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` asks for.
    *INSTALLED.get_or_init(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        if libc::sigaction(signal(), &action, std::ptr::null_mut()) == 0 { Ok(()) } else { Err(ESYS) }
    })
}

fn address_in(context: &libc::ucontext_t) -> usize {
    #[cfg(target_arch = "x86_64")]
    return context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    return context.uc_mcontext.pc as usize;
}

/// The third word of a `siginfo_t` is its code, and the seventh its descriptor.
extern "C-unwind" fn on_signal(_: i32, info: &[i32; 7], context: *mut libc::ucontext_t) {
    let cause = if info[2] == libc::SI_TIMER { Cause::Tick } else { Cause::Descriptor(info[6]) };
    // SAFETY: the kernel passes the interrupted context, and `errno` is this thread's own.
    unsafe {
        let saved = *libc::__errno_location();
        LOCAL.with(|local| local.take(cause, address_in(&*context), context.cast()));
        *libc::__errno_location() = saved;
    }
}

/// libsde calls it for each increment of a counter that is to overflow. One within a call waits for the next.
#[unsafe(no_mangle)]
extern "C-unwind" fn papi_sde_check_overflow_status(id: u32, value: i64) {
    LOCAL.with(|local| {
        if local.depth.get() == 0 {
            // SAFETY: zeros are a valid context. Making a real one would take a system call for each increment.
            let mut context: libc::ucontext_t = unsafe { std::mem::zeroed() };
            local.deliver(Cause::Growth(id, value), 0, (&raw mut context).cast());
        }
    });
}

/// libsde calls it when a counter that is to overflow is defined at last.
#[unsafe(no_mangle)]
extern "C" fn papi_sde_set_timer_for_overflow() -> i32 {
    let handles = LOCAL.with(|local| local.watched.each_ref().map(Cell::get));
    let mut watched = handles.into_iter().filter(|handle| *handle != NULL);
    crate::library::call(|| {
        watched.try_for_each(|handle| sets::with(handle, sets::Set::start_timer_if_needed)).map(|()| OK)
    })
}
