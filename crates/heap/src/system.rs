//! Memory, files and time, with no libc between.

use core::ffi::CStr;

use rustix::fs::{Mode, OFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Zeroed, and again so in a forked child.
pub fn pages<T>(count: usize) -> Option<*mut T> {
    let (bytes, access) = (count * size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the pages are new.
    unsafe {
        let pages = mm::mmap_anonymous(core::ptr::null_mut(), bytes, access, MapFlags::PRIVATE).ok()?;
        mm::madvise(pages, bytes, Advice::LinuxWipeOnFork).ok().map(|()| pages.cast())
    }
}

/// As much of it as fits.
pub fn read<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut *buffer)).unwrap_or(0);
    buffer.get(..length).unwrap_or_default()
}

/// Gives the first thing that `visit` makes of a line. It stops at a line that is longer than the buffer.
pub fn find_line<T>(path: &CStr, buffer: &mut [u8], mut visit: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let (file, mut kept) = (rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?, 0);
    loop {
        let filled = kept + rustix::io::read(&file, buffer.get_mut(kept..)?).ok().filter(|length| *length > 0)?;
        let mut lines = buffer.get(..filled)?.split_inclusive(|byte| *byte == b'\n');
        if let Some(found) = lines.clone().find_map(|line| visit(line.strip_suffix(b"\n")?)) {
            return Some(found);
        }
        kept = lines.next_back().filter(|last| !last.ends_with(b"\n")).map_or(0, <[u8]>::len);
        buffer.copy_within(filled - kept..filled, 0);
    }
}

/// That of a mapping's first line in `maps` or `smaps`.
pub fn range_of(line: &[u8]) -> Option<core::ops::Range<u64>> {
    // The other lines of `smaps` start with capitals.
    line.first().filter(|first| !first.is_ascii_uppercase())?;
    let (start, end) = str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

pub fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills the structure.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: it only reads a register that every CPU has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        return core::arch::x86_64::_rdtsc();
        #[cfg(target_arch = "aarch64")]
        {
            let ticks;
            core::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, nomem, preserves_flags));
            ticks
        }
    }
}
