//! The runtime has room for one hook, and a program that traces itself with ROCTracer comes first.
//!
//! There is no function that tells whose hook it is, and ROCTracer's own call cannot be interposed. So the runtime's
//! variable is found by seeing which word changes when ours is registered, and is then watched.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use super::Hook;
use crate::hip::{note, note_off};
use crate::recording;

struct Seat {
    word: &'static AtomicUsize,
    ours: usize,
}

static SEAT: OnceLock<Seat> = OnceLock::new();
static HAS_LEFT: AtomicBool = AtomicBool::new(false);

pub fn take(register: unsafe extern "C" fn(Option<Hook>) -> u32, hook: Hook) {
    let (words, ours) = (variables_beside(register as usize), hook as usize);
    let held: Vec<_> = words.iter().map(|word| (word, word.load(SeqCst))).filter(|(_, value)| *value != 0).collect();
    // SAFETY: the hook has this signature in every version that has one, and the probe is never unloaded.
    unsafe { register(Some(hook)) };
    let Some(word) = words.iter().find(|word| word.load(SeqCst) == ours) else {
        // SAFETY: as above.
        unsafe { register(None) };
        return note_off("the runtime does not keep its tracer hook where it could be watched", super::USE_SDK);
    };
    let _ = SEAT.set(Seat { word, ours });
    if let Some((_, theirs)) = held.into_iter().find(|(held, _)| std::ptr::eq(*held, word)) {
        word.store(theirs, SeqCst);
        watch();
        look();
    }
}

pub fn leave() {
    HAS_LEFT.store(true, SeqCst);
    SEAT.get().inspect(|seat| _ = seat.word.compare_exchange(seat.ours, 0, SeqCst, SeqCst));
}

/// Looks twice a flush interval, and as the process ends.
pub fn watch() {
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    if IS_WATCHED.swap(true, SeqCst) {
        return;
    }
    // SAFETY: the probe is never unloaded.
    unsafe { libc::atexit(look) };
    // Without the thread, a displacement is still told at the end.
    let _ = crate::spawn(|| {
        while !HAS_LEFT.load(SeqCst) {
            std::thread::sleep((recording::get().control.flush_interval() / 2).min(Duration::from_millis(500)));
            look();
        }
    });
}

/// Says so if another tracer has come, and takes the seat again once that has gone.
extern "C" fn look() {
    static WAS_TOLD: AtomicBool = AtomicBool::new(false);
    let Some(Seat { word, ours }) = SEAT.get().filter(|_| !HAS_LEFT.load(SeqCst)) else { return };
    if word.compare_exchange(0, *ours, SeqCst, SeqCst) != Err(*ours) && !WAS_TOLD.swap(true, SeqCst) {
        let cause = "a process traced HIP itself, as torch.profiler does, so tachos stepped aside; \
                     its calls and kernels in that time are not recorded";
        note(cause, "switch the program's own profiler off");
    }
}

/// Those that start as zeros, in the library that has this address.
fn variables_beside(address: usize) -> &'static [AtomicUsize] {
    type Search = (usize, &'static [AtomicUsize]);
    unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library and its segments, and passes on the search below.
        let (base, segments, (address, found)) = unsafe {
            let library = &*library;
            let segments = std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into());
            (library.dlpi_addr, segments, &mut *search.cast::<Search>())
        };
        let loaded = || segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        let range = |segment: &libc::Elf64_Phdr| {
            (base + segment.p_vaddr) as usize..(base + segment.p_vaddr + segment.p_memsz) as usize
        };
        let is_it = loaded().any(|segment| range(segment).contains(address));
        if let Some(segment) = loaded().rfind(|segment| is_it && segment.p_memsz > segment.p_filesz) {
            let start = (range(segment).start + segment.p_filesz as usize).next_multiple_of(size_of::<usize>());
            let words = range(segment).end.saturating_sub(start) / size_of::<usize>();
            // SAFETY: the segment is mapped, and the library is kept loaded.
            *found = unsafe { std::slice::from_raw_parts(start as *const AtomicUsize, words) };
        }
        is_it.into()
    }
    let mut search: Search = (address, &[]);
    // SAFETY: `visit` takes that.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
