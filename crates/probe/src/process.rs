//! State that belongs to one process. The kernel zeroes it in a forked child, which then attaches by itself.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use tachos_wire::buffer::Buffer;
use tachos_wire::handshake::{self, Hello, Request};

use crate::keeping_errno;
use crate::pause::ThreadPauses;
use crate::recording::{self, Recording};

/// How long a process that could not attach drops events before it tries again.
const RETRY_NS: u64 = 100_000_000;

/// All zeros is its initial state.
#[repr(C)]
pub struct Process {
    epoch: AtomicU64,
    identity: AtomicU64,
    buffer: AtomicPtr<Buffer>,
    attaching: AtomicBool,
    retry_at: AtomicU64,
    /// How many regions named by `--capture-region` are open.
    captures: AtomicU32,
    /// Ranges with lower ids were started before a fork.
    pub first_range: AtomicU64,
    pub thread_pauses: ThreadPauses,
    /// The buffer for stack samples, if the probe takes them.
    pub snapshots: AtomicPtr<Buffer>,
}

/// Never 0, and never one that a parent handed out before the fork.
fn fresh_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, AcqRel)
}

impl Process {
    pub fn allocate() -> &'static Self {
        let (len, access) = (size_of::<Self>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the pages are new, zeroed and never unmapped, and zeros are a valid `Process`.
        let wiped_by_kernel = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE)
                .and_then(|pages| mm::madvise(pages, len, Advice::LinuxWipeOnFork).map(|()| &*pages.cast()))
        };
        wiped_by_kernel.unwrap_or_else(|_| {
            // Before Linux 4.14 a fork handler has to do, though a raw `clone` bypasses it.
            extern "C" fn wipe() {
                // SAFETY: the child has one thread, and the state is all atomics.
                unsafe { ptr::from_ref(recording::get().process).cast_mut().write_bytes(0, 1) };
            }
            // SAFETY: the library is never unloaded, and zeros are a valid `Process`.
            unsafe {
                libc::pthread_atfork(None, None, Some(wipe));
                Box::leak(Box::new(std::mem::zeroed()))
            }
        })
    }

    /// Differs from any earlier value after a fork, and after anything that could start or stop a thread's recording.
    /// One comparison with it is all that an event pays for those.
    #[inline(always)]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Acquire)
    }

    pub fn advance_epoch(&self) {
        self.epoch.store(fresh_number(), Release);
    }

    /// Tells this process from its parent, even in another pid namespace.
    pub fn identity(&self) -> u64 {
        if self.identity.load(Acquire) == 0 {
            self.advance_epoch();
            let _ = self.identity.compare_exchange(0, fresh_number(), AcqRel, Acquire);
        }
        self.identity.load(Acquire)
    }

    pub fn is_capturing(&self) -> bool {
        self.captures.load(Relaxed) > 0
    }

    pub fn enter_capture(&self) {
        self.captures.fetch_add(1, Relaxed);
        self.advance_epoch();
    }

    pub fn leave_capture(&self) {
        let _ = self.captures.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
        self.advance_epoch();
    }

    /// The process's buffer, handed to the recorder on first use.
    pub fn buffer(&self, recording: &Recording) -> Option<&'static Buffer> {
        loop {
            // SAFETY: a buffer is leaked before it is stored, and a fork resets the pointer.
            if let Some(buffer) = unsafe { self.buffer.load(Acquire).as_ref() } {
                return Some(buffer);
            }
            let now = recording.clock.monotonic();
            if now < self.retry_at.load(Relaxed) {
                return None;
            }
            if self.attaching.swap(true, Acquire) {
                // Another thread is making a few system calls, none of which waits.
                rustix::thread::sched_yield();
                continue;
            }
            if self.buffer.load(Acquire).is_null() {
                match keeping_errno(|| attach(recording, now, Request::Attach)) {
                    Ok(buffer) => self.buffer.store(Box::into_raw(Box::new(buffer)), Release),
                    Err(_) => self.retry_at.store(now + RETRY_NS, Relaxed),
                }
            }
            self.attaching.store(false, Release);
        }
    }
}

/// Makes a buffer and hands it to the recorder.
pub fn attach(recording: &Recording, now: u64, request: fn(Hello) -> Request) -> std::io::Result<Buffer> {
    let started = recording.clock.ticks();
    let hello = Hello::of_this_process(now);
    let (buffer, file) = Buffer::create()?;
    handshake::send(&handshake::connect(&recording.folder)?, &request(hello), Some(&file))?;
    recording.control.add_probe_ticks(recording.clock.ticks().saturating_sub(started));
    Ok(buffer)
}
