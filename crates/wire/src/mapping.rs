//! A shared mapping of a file.

use rustix::fd::AsFd;
use rustix::io;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

pub(crate) struct Mapping {
    base: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and its users synchronise through atomics inside it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: impl AsFd, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let base = unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { base: base.cast(), len })
    }

    /// Keeps the mapping out of forked children and core dumps, where the kernel can.
    pub(crate) fn keep_to_this_process(&self) {
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is this mapping, and neither advice changes its contents.
            let _ = unsafe { mm::madvise(self.base.cast(), self.len, advice) };
        }
    }

    /// Page-aligned, and valid for the mapped length while `self` lives.
    pub(crate) fn base(&self) -> *mut u8 {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every reference into the mapping borrows from `self`.
        let _ = unsafe { mm::munmap(self.base.cast(), self.len) };
    }
}
