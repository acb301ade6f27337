//! Reads a counter without a system call, as `perf_event_open(2)` describes under `perf_event_mmap_page`.

#![allow(unsafe_code, reason = "memory shared with the kernel, and the CPU's registers")]

use std::arch::asm;
use std::os::fd::OwnedFd;
use std::sync::atomic::{Ordering, compiler_fence};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use crate::fork::Birthplace;

const CAP_USER_RDPMC: u64 = 1 << 2;

pub struct Page(*const perf_event_mmap_page, Birthplace);

// SAFETY: any thread may unmap it, and `read` states its own condition.
unsafe impl Send for Page {}

/// The calling thread, cheaply.
pub fn this_thread() -> usize {
    // SAFETY: it has no condition.
    unsafe { libc::pthread_self() as usize }
}

/// What `config1` needs, for the kernel to let the program read the counter.
pub fn request() -> u64 {
    let is_allowed = || std::fs::read("/proc/sys/kernel/perf_user_access").is_ok_and(|text| text.starts_with(b"1"));
    if cfg!(target_arch = "aarch64") && is_allowed() { 2 } else { 0 }
}

impl Page {
    pub fn map(event: &OwnedFd) -> Option<Self> {
        // SAFETY: a new mapping.
        let page = unsafe { mmap(std::ptr::null_mut(), page_size(), ProtFlags::READ, MapFlags::SHARED, event, 0) };
        Some(Self(page.ok()?.cast(), Birthplace::here()))
    }

    /// The count, and its time enabled as of the last context switch. `None` if the kernel must be asked: it does not
    /// allow this, or the event has had to wait for a counter. Only the counted thread gets a right answer.
    #[inline]
    pub fn read(&self) -> Option<(u64, u64)> {
        macro_rules! field {
            ($($path:tt)+) => {
                // SAFETY: the page is mapped, and only the kernel writes it.
                unsafe { (&raw const (*self.0).$($path)+).read_volatile() }
            };
        }
        loop {
            let sequence = field!(lock);
            compiler_fence(Ordering::SeqCst);
            let (index, enabled, spare_bits) = (field!(index), field!(time_enabled), 64 - u32::from(field!(pmc_width)));
            if field!(__bindgen_anon_1.capabilities) & CAP_USER_RDPMC == 0 || enabled != field!(time_running) {
                return None;
            }
            let counted =
                register(index.checked_sub(1)?)?.cast_signed().wrapping_shl(spare_bits).wrapping_shr(spare_bits);
            let count = field!(offset).wrapping_add(counted);
            compiler_fence(Ordering::SeqCst);
            if field!(lock) == sequence {
                return Some((count.cast_unsigned(), enabled));
            }
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // A forked child does not get the mapping, and may have put another there.
        if self.1.is_here() {
            // SAFETY: this is the mapping.
            let _ = unsafe { munmap(self.0.cast_mut().cast(), page_size()) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn register(number: u32) -> Option<u64> {
    let (low, high): (u32, u32);
    // SAFETY: the kernel has allowed the instruction, and named this counter.
    unsafe { asm!("rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
    Some(u64::from(high) << 32 | u64::from(low))
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn register(number: u32) -> Option<u64> {
    let value: u64;
    macro_rules! read {
        ($($counter:literal)+) => {
            // SAFETY: the kernel has allowed the instruction, and named this counter.
            unsafe {
                match number {
                    $($counter => asm!(concat!("mrs {}, pmevcntr", $counter, "_el0"), out(reg) value, options(nostack)),)+
                    31 => asm!("mrs {}, pmccntr_el0", out(reg) value, options(nostack)),
                    _ => return None,
                }
            }
        };
    }
    read!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
    Some(value)
}
