//! The kernel's ring of records, read in place.

#![allow(unsafe_code, reason = "memory shared with the kernel")]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use crate::fork::Birthplace;

/// The records of a perf event.
pub struct Ring {
    page: *mut perf_event_mmap_page,
    bytes: usize,
    head: u64,
    tail: u64,
    birthplace: Birthplace,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// `bytes` is a power of two, and at least a page.
    pub fn map(event: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, of the length that the kernel asks for.
        let page = unsafe { mmap(std::ptr::null_mut(), page_size() + bytes, access, MapFlags::SHARED, event, 0)? };
        Ok(Self { page: page.cast(), bytes, head: 0, tail: 0, birthplace: Birthplace::here() })
    }

    /// Takes in what has been written since the last look.
    pub fn refresh(&mut self) {
        // SAFETY: the field is aligned, and the kernel writes it atomically.
        self.head = unsafe { AtomicU64::from_ptr(&raw mut (*self.page).data_head) }.load(Acquire);
    }

    fn data(&self, position: u64, len: usize) -> &[u8] {
        let offset = position as usize & (self.bytes - 1);
        // SAFETY: it is within the ring, and the kernel leaves alone what is between tail and head.
        unsafe {
            std::slice::from_raw_parts(self.page.cast::<u8>().add(page_size() + offset), len.min(self.bytes - offset))
        }
    }

    /// Word `index` of the oldest record. Records are whole words, so none wraps.
    pub fn word(&self, index: usize) -> Option<u64> {
        let position = self.tail + 8 * index as u64;
        (position < self.head).then(|| self.data(position, 8).try_into().map_or(0, u64::from_ne_bytes))
    }

    /// Lends out the oldest record, which has `len` bytes, and then frees its room.
    pub fn take(&mut self, len: usize, scratch: &mut Vec<u8>, read: impl FnOnce(&[u8])) {
        let first = self.data(self.tail, len);
        if first.len() == len {
            read(first);
        } else {
            scratch.clear();
            scratch.extend_from_slice(first);
            scratch.extend_from_slice(self.data(0, len - first.len()));
            read(scratch);
        }
        self.tail += len as u64;
        // SAFETY: the field is aligned, and the kernel reads it atomically.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.page).data_tail) }.store(self.tail, Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // A forked child does not get the mapping.
        if self.birthplace.is_here() {
            // SAFETY: this is the mapping, and nothing borrows from it now.
            let _ = unsafe { munmap(self.page.cast(), page_size() + self.bytes) };
        }
    }
}
