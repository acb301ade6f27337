//! Stack samples by a timer in each thread, for where `perf_event_open` is forbidden.
//!
//! A timer counts its thread's CPU time, so a thread that is blocked gets no signal. The signal is SIGURG: it leaves
//! SIGPROF to the program, and is ignored, not fatal, if the program resets its handlers.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::time::{ClockId, clock_gettime};
use tachos_wire::control::{Gate, Loss};
use tachos_wire::handshake::Request;
use tachos_wire::snapshot::{PC, SP, Snapshot};

use crate::{keeping_errno, process, recording};

/// The program's own handler, from before ours.
static mut EARLIER: Option<libc::sigaction> = None;
static mut KEY: libc::pthread_key_t = 0;

/// Each thread's is behind `KEY`.
struct Timer {
    id: Cell<Option<libc::timer_t>>,
    stack: Range<usize>,
    cpu_time: Cell<u64>,
    _signal_stack: Option<SignalStack>,
}

/// A fibre's own stack may have no room for a signal's frame.
struct SignalStack(libc::stack_t);

impl SignalStack {
    /// The program's own handlers may come to use it too. Only the pages that are touched take memory.
    const BYTES: usize = 256 << 10;

    fn current() -> libc::stack_t {
        // SAFETY: zeros are a valid `stack_t`, and with no new stack the call only reads.
        unsafe {
            let mut current = std::mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut current);
            current
        }
    }

    /// `None` if the thread has one.
    fn install() -> Option<Self> {
        (Self::current().ss_flags & libc::SS_DISABLE != 0).then_some(())?;
        // SAFETY: the pages are new, and stay mapped for as long as they are the signal stack.
        unsafe {
            let pages =
                mmap_anonymous(ptr::null_mut(), Self::BYTES, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
                    .ok()?;
            let stack = Self(libc::stack_t { ss_sp: pages, ss_flags: 0, ss_size: Self::BYTES });
            (libc::sigaltstack(&stack.0, ptr::null_mut()) == 0).then_some(stack)
        }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..self.0 };
        // SAFETY: the pages are freed only if the kernel has let go of them.
        unsafe {
            if Self::current().ss_sp != self.0.ss_sp || libc::sigaltstack(&none, ptr::null_mut()) == 0 {
                let _ = munmap(self.0.ss_sp, Self::BYTES);
            }
        }
    }
}

fn cpu_time() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn current() -> Option<&'static Timer> {
    // SAFETY: the key is set before any timer is, and holds null or a live timer.
    unsafe { libc::pthread_getspecific(KEY).cast::<Timer>().as_ref() }
}

/// The preloaded library calls it once, before `main`.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_sample_process() {
    extern "C" fn in_child() {
        keeping_errno(|| {
            attach();
            // Timers are not inherited, and the child's CPU time starts from nothing.
            current().inspect(|timer| timer.cpu_time.set(0)).inspect(|timer| timer.arm());
        });
    }
    extern "C" fn at_exit() {
        current().inspect(|timer| timer.stop());
    }
    unsafe extern "C" fn at_thread_exit(timer: *mut c_void) {
        // SAFETY: it was leaked from a box, and the key is null by now.
        unsafe { Box::from_raw(timer.cast::<Timer>()) }.stop();
    }
    attach();
    // SAFETY: no thread reads the statics yet, and the library is never unloaded.
    unsafe {
        if libc::pthread_key_create(&raw mut KEY, Some(at_thread_exit)) != 0 {
            return;
        }
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGURG, &action, &mut earlier);
        EARLIER = Some(earlier).filter(|earlier| earlier.sa_sigaction > libc::SIG_IGN);
        libc::pthread_atfork(None, None, Some(in_child));
        libc::atexit(at_exit);
        tachos_sample_thread();
    }
}

fn attach() {
    let recording = recording::get();
    match process::attach(recording, recording.clock.monotonic(), Request::Sample) {
        Ok(buffer) => recording.process.snapshots.store(Box::into_raw(Box::new(buffer)), Release),
        Err(error) => recording.note("CPU stacks", &format!("a process could not hand over a buffer: {error}"), ""),
    }
}

/// The preloaded library calls it as each thread starts.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_sample_thread() {
    // SAFETY: the structures are this function's own, and the key takes a leaked timer.
    keeping_errno(|| unsafe {
        let (mut attributes, mut only) = std::mem::zeroed();
        let (mut bottom, mut size) = (ptr::null_mut(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut bottom, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
        let stack = bottom.addr()..bottom.addr() + size;
        let timer = Box::leak(Box::new(Timer {
            id: None.into(),
            stack,
            cpu_time: cpu_time().into(),
            _signal_stack: SignalStack::install(),
        }));
        libc::pthread_setspecific(KEY, ptr::from_ref(timer).cast());
        // Worker threads are often started with every signal blocked.
        libc::sigaddset(&mut only, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
        timer.arm();
    });
}

impl Timer {
    fn arm(&self) {
        let period = recording::get().control.sample_period();
        let period = libc::timespec { tv_sec: period.as_secs() as _, tv_nsec: period.subsec_nanos().into() };
        // SAFETY: the structures are this function's own.
        unsafe {
            let (mut event, mut id): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGURG);
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
            self.id.set((libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut id) == 0).then_some(id));
            if self.id.get().is_some() {
                libc::timer_settime(
                    id,
                    0,
                    &libc::itimerspec { it_interval: period, it_value: period },
                    ptr::null_mut(),
                );
            }
        }
    }

    /// Hands over the CPU time since the last sample, which for a short thread is all of it.
    fn stop(&self) {
        // SAFETY: the id is this thread's live timer.
        self.id.take().inspect(|id| _ = keeping_errno(|| unsafe { libc::timer_delete(*id) }));
        self.send(None);
    }

    fn send(&self, registers: Option<(u64, [u64; PC])>) {
        let (recording, now) = (recording::get(), cpu_time());
        let cpu_time = now.saturating_sub(self.cpu_time.replace(now));
        let gate = Gate::from_word(recording.control.gate_word());
        // SAFETY: a buffer is leaked before it is stored, and a fork resets the pointer.
        let buffer = unsafe { recording.process.snapshots.load(Acquire).as_ref() };
        let (Some(buffer), false) = (buffer, gate.closed) else { return };
        let mut snapshot = Snapshot { at: recording.clock.monotonic(), cpu_time, thread_name: [0; 16], registers };
        // A fibre's stack has no known end, so none of it is copied.
        let top = registers.and_then(|(_, others)| others.get(SP).map(|top| *top as usize));
        let top = top.filter(|top| self.stack.contains(top)).unwrap_or(self.stack.end);
        let stack = ptr::slice_from_raw_parts(ptr::with_exposed_provenance(top), self.stack.end - top);
        // SAFETY: a thread's name has 16 bytes, and its stack is mapped from the stack pointer up.
        let sent = unsafe {
            libc::prctl(libc::PR_GET_NAME, snapshot.thread_name.as_mut_ptr());
            snapshot.send(buffer, rustix::thread::gettid().as_raw_pid() as u32, stack)
        };
        if !sent {
            recording.control.count(Loss::Sample);
        }
    }
}

unsafe extern "C" fn on_signal(signal: c_int, info: &mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    if info.si_code == libc::SI_TIMER {
        let began = recording::get().clock.ticks();
        keeping_errno(|| current().inspect(|timer| timer.send(Some(registers(&context.uc_mcontext)))));
        return recording::get().control.add_probe_ticks(recording::get().clock.ticks().saturating_sub(began));
    }
    type Handler = unsafe extern "C" fn(c_int, &mut libc::siginfo_t, &mut libc::ucontext_t);
    // SAFETY: it is set before this handler can run. A handler of one argument ignores the others.
    unsafe {
        if let Some(earlier) = EARLIER {
            std::mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn registers(context: &libc::mcontext_t) -> (u64, [u64; PC]) {
    let [r8, r9, r10, r11, r12, r13, r14, r15, di, si, bp, bx, dx, ax, cx, sp, ip, ..] =
        context.gregs.map(|value| value as u64);
    (ip, [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15])
}

#[cfg(target_arch = "aarch64")]
fn registers(context: &libc::mcontext_t) -> (u64, [u64; PC]) {
    (context.pc, std::array::from_fn(|number| context.regs.get(number).copied().unwrap_or(context.sp)))
}
