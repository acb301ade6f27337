//! The memory that a process shares with the recorder, which so has the sums even when the process is killed.
//!
//! Its arrays only grow. An entry is written before the count that covers it.

use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use rustix::fd::OwnedFd;
use rustix::fs::{self, SealFlags};
use rustix::io::{self, Errno};
use rustix::mm::{self, MapFlags, ProtFlags};

/// In the recording's folder: the words of [`Settings`].
pub const SETTINGS_FILE: &str = "heap";
/// The whole message that comes with a ledger's descriptor.
pub const REQUEST: [u8; 1] = [4];
/// Times are ticks without this many low bits, so that their sums fit.
pub const TIME_SHIFT: u32 = 6;
/// In a tally's place, for a stack that lacks its outer frames.
pub const CUT: u32 = 1 << 31;
pub const NODES: usize = 4 << 20;
pub const TALLIES: usize = 1 << 20;
pub const TEXT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The mean bytes from one sample to the next. An allocation of this size is always recorded, so 0 is exact.
    pub interval: u64,
    /// The lifetime below which a block is short-lived.
    pub short_life: u64,
    pub has_counter_clock: bool,
    pub watches_access: bool,
}

impl Settings {
    pub fn to_bytes(self) -> [[u8; 8]; 4] {
        [self.interval, self.short_life, self.has_counter_clock.into(), self.watches_access.into()]
            .map(u64::to_ne_bytes)
    }

    pub(crate) fn from_bytes(bytes: [[u8; 8]; 4]) -> Self {
        let [interval, short_life, counter, access] = bytes.map(u64::from_ne_bytes);
        Self { interval, short_life, has_counter_clock: counter != 0, watches_access: access != 0 }
    }
}

/// A number with one writer at a time. It wraps, and so may stand for a negative one.
#[derive(Default)]
#[repr(transparent)]
pub struct Sum(pub(crate) AtomicU64);

impl Sum {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn add(&self, value: u64) {
        self.set(self.get().wrapping_add(value));
    }

    #[inline(always)]
    pub(crate) fn raise(&self, value: u64) {
        self.set(self.get().max(value));
    }
}

/// A frame under the node of its callers. Node 0 is none.
#[repr(C)]
pub struct Node {
    pub parent: AtomicU32,
    /// The text of its line in `/proc/self/maps`, or 0.
    pub mapping: AtomicU32,
    pub address: Sum,
}

/// What one thread has done with the blocks of one stack and region. It may free more than it allocates.
#[repr(C, align(128))]
pub struct Tally {
    pub node: AtomicU32,
    /// The text of the innermost region, or 0.
    pub place: AtomicU32,
    pub(crate) owner: AtomicU32,
    /// How many blocks were chosen to have their accesses watched, and how many of those lived long enough.
    pub watched: AtomicU32,
    pub measured: Sum,
    /// Of those: their pages times the windows in which they were watched, and in how many of these they were used.
    pub page_windows: Sum,
    pub touched: Sum,
    pub count: Sum,
    pub bytes: Sum,
    pub live_count: Sum,
    pub live_bytes: Sum,
    /// The times of all frees less those of all allocations.
    pub moments: Sum,
    pub short_lived: Sum,
    pub longest_life: Sum,
    /// The complement, so that 0 is none.
    pub not_least_size: Sum,
    pub most_size: Sum,
    /// The peak when `live_bytes` last changed, and what that was before its first change since.
    pub(crate) peak_seen: Sum,
    pub(crate) at_peak: Sum,
}

const _: () = assert!(size_of::<Tally>() == 128 && size_of::<Node>() == 16);

impl Tally {
    pub fn live_at(&self, peak: u64) -> u64 {
        if self.peak_seen.get() == peak { self.at_peak.get() } else { self.live_bytes.get() }
    }
}

#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C)]
pub struct Sums {
    /// The heap's bytes, but for the few that each thread has not told of.
    pub size: Apart<Sum>,
    pub peak: Apart<Sum>,
    pub node_count: AtomicU32,
    pub tally_count: AtomicU32,
    pub text_count: AtomicU32,
    pub parent_pid: AtomicU32,
    /// The texts of `/proc/self/stat` and `cmdline`.
    pub stat: AtomicU32,
    pub command: AtomicU32,
    /// Allocations whose stacks there was no room for, and those that are in no sum.
    pub stackless: AtomicU64,
    pub missed: AtomicU64,
    /// A text is named by its offset. It is its parent in four bytes, its length in two, and its bytes.
    pub(crate) texts: [AtomicU8; TEXT_BYTES],
    pub nodes: [Node; NODES],
    pub tallies: [Tally; TALLIES],
}

impl Sums {
    /// Its parent, which comes before it, and its bytes.
    pub fn text(&self, at: u32) -> Option<(u32, impl Iterator<Item = u8>)> {
        let all = self.texts.get(at as usize..self.text_count.load(Acquire) as usize).filter(|_| at != 0)?;
        let (head, rest) = all.split_first_chunk::<6>()?;
        let [parent @ .., low, high] = head.each_ref().map(|byte| byte.load(Relaxed));
        let bytes = rest.get(..u16::from_le_bytes([low, high]).into())?.iter().map(|byte| byte.load(Relaxed));
        Some((u32::from_le_bytes(parent), bytes)).filter(|(parent, _)| *parent < at)
    }
}

/// A mapping of them.
pub struct Ledger(*const Sums);

impl Ledger {
    /// The file must be sealed against shrinking, or its owner could crash the reader with SIGBUS.
    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fs::fstat(file)?.st_size != size_of::<Sums>() as i64
        {
            return Err(Errno::INVAL);
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        Ok(Self(
            unsafe { mm::mmap(core::ptr::null_mut(), size_of::<Sums>(), access, MapFlags::SHARED, file, 0) }?.cast(),
        ))
    }

    /// For good, and out of forked children and core dumps.
    pub(crate) fn keep(self) -> &'static Sums {
        let sums = core::mem::ManuallyDrop::new(self).0;
        // SAFETY: it is never unmapped, and neither advice changes its contents.
        unsafe {
            for advice in [mm::Advice::LinuxDontFork, mm::Advice::LinuxDontDump] {
                let _ = mm::madvise(sums.cast_mut().cast(), size_of::<Sums>(), advice);
            }
            &*sums
        }
    }
}

impl Deref for Ledger {
    type Target = Sums;

    fn deref(&self) -> &Sums {
        // SAFETY: the mapping is aligned and whole, and `Sums` is all atomics, valid with any bits.
        unsafe { &*self.0 }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // SAFETY: every reference into it borrows from `self`.
        let _ = unsafe { mm::munmap(self.0.cast_mut().cast(), size_of::<Sums>()) };
    }
}
