//! Tells a forked child from its parent with one load, however it was forked.

#![allow(unsafe_code, reason = "a page that the kernel clears")]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};

/// The process in which it was made.
#[derive(Clone, Copy)]
pub struct Birthplace {
    cell: &'static AtomicU64,
    generation: u64,
}

impl Birthplace {
    pub fn here() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let cell = cell();
        let _ = cell.compare_exchange(0, NEXT.fetch_add(1, Relaxed), Relaxed, Relaxed);
        Self { cell, generation: cell.load(Relaxed) }
    }

    #[inline(always)]
    pub fn is_here(self) -> bool {
        self.cell.load(Relaxed) == self.generation
    }
}

/// It reads 0 after a fork. Racing threads may each make a page, which only wastes one.
fn cell() -> &'static AtomicU64 {
    static PAGE: AtomicPtr<AtomicU64> = AtomicPtr::new(std::ptr::null_mut());
    static SPARE: AtomicU64 = AtomicU64::new(0);
    extern "C" fn clear_spare() {
        SPARE.store(0, Relaxed);
    }
    // SAFETY: the page is new, zeroed and never unmapped, and the handler only stores.
    unsafe {
        if PAGE.load(Relaxed).is_null() {
            let page = mmap_anonymous(std::ptr::null_mut(), 8, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
            match page.and_then(|page| madvise(page, 8, Advice::LinuxWipeOnFork).map(|()| page)) {
                Ok(page) => PAGE.store(page.cast(), Relaxed),
                // Linux before 4.14.
                Err(_) => {
                    libc::pthread_atfork(None, None, Some(clear_spare));
                    PAGE.store((&raw const SPARE).cast_mut(), Relaxed);
                }
            }
        }
        &*PAGE.load(Relaxed)
    }
}
