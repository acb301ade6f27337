//! Watches how often some blocks are used, through the accessed bits of their pages.
//!
//! A watched block has whole pages of its own, which a harmless advice makes a mapping of. A thread clears their bits with
//! `MADV_COLD`, which also flushes the TLBs, and a window later reads from `smaps` how many are set again. Whatever goes
//! wrong leaves a block used or unmeasured, and never cold.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;

use rustix::mm::{Advice, madvise};
use rustix::process::{Pid, getpid};
use rustix::thread::{CpuSet, Timespec, futex, nanosleep, sched_getaffinity, sched_setaffinity};

use crate::lane::Lane;
use crate::ledger::{Sums, Tally};
use crate::process::Process;
use crate::sampling::Weight;
use crate::system::{self, nanoseconds};
use crate::table::Table;

/// Each takes up to two of the 65,530 mappings that a process may have. Small blocks may take half of them.
const WATCHES: usize = 8192;
/// So many of a stack's first blocks are watched, and later ones ever more rarely.
const FIRST_BLOCKS: u64 = 4;
const SHORTEST_WINDOW_NS: u64 = 100_000_000;
/// A window is this many times as long as the work for it.
const REST: u64 = 50;
/// The fewest windows that count as a measurement.
const ENOUGH: u64 = 3;

#[derive(Clone, Copy)]
struct Watch {
    /// 0 for a free one, whose `end` is the next free one.
    start: u64,
    end: u64,
    tally: u32,
    cpu: u32,
    /// How many rounds it has seen. It is left alone in its first, in which the program fills it.
    age: u32,
    is_cleared: bool,
    windows: u64,
    /// Pages, since the tally was last told.
    touched: u64,
}

/// Zeros are none. They are numbered from 1.
pub struct Watches {
    all: [Watch; WATCHES],
    by_start: Table<u16>,
    made: u16,
    used: usize,
    free: u16,
    sums: Option<&'static Sums>,
    has_thread: bool,
    thread: Watcher,
}

/// Zeros are none.
#[derive(Clone, Copy, Default)]
struct Watcher {
    handle: usize,
    /// A child of `vfork` sees its parent's.
    pid: Option<Pid>,
}

fn page_size() -> u64 {
    // SAFETY: it only answers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn advise(watch: &Watch, advice: Advice) -> bool {
    // SAFETY: none of the advice given here changes the memory's contents.
    unsafe { madvise(watch.start as *mut c_void, (watch.end - watch.start) as usize, advice) }.is_ok()
}

/// The size in whole pages, if the block is to be watched.
#[inline(never)]
pub fn choose(lane: &mut Lane, tally: &Tally, size: u64, weight: Weight) -> Option<u64> {
    // A large block after many small ones has most of its stack's bytes.
    let before = (tally.count.get() / u64::from(weight.count.max(1))).min(tally.bytes.get() / weight.bytes.max(1));
    let is_due = lane.random.below(before + 1) < FIRST_BLOCKS;
    let limit = if size < page_size() { WATCHES / 2 } else { WATCHES };
    (is_due && lane.process.watches.with(|watches| watches.used < limit)).then_some(())?;
    size.max(1).checked_next_multiple_of(page_size())
}

/// `extent` bytes are the block's own. Gives the watch, unless too little of them is whole pages.
#[cold]
pub fn watch(lane: &Lane, tally: u32, address: u64, extent: u64) -> Option<u16> {
    let (start, end) = (address.next_multiple_of(page_size()), (address + extent) / page_size() * page_size());
    (end.checked_sub(start)? * 10 >= extent * 9).then_some(())?;
    let cpu = rustix::thread::sched_getcpu() as u32;
    let watch = Watch { start, end, tally, cpu, age: 0, is_cleared: false, windows: 0, touched: 0 };
    let (number, needs_thread) = lane.process.watches.with(|watches| {
        let number = if watches.free == 0 { watches.made + 1 } else { watches.free };
        let slot = watches.all.get_mut(usize::from(number) - 1).filter(|_| advise(&watch, Advice::Random))?;
        (watches.free, watches.made) = (core::mem::replace(slot, watch).end as u16, watches.made.max(number));
        (watches.used, watches.sums) = (watches.used + 1, Some(lane.sums));
        watches.by_start.insert(start, number);
        Some((number, !core::mem::replace(&mut watches.has_thread, true)))
    })?;
    lane.sums.tallies.get(tally as usize)?.watched.fetch_add(1, Relaxed);
    if needs_thread {
        start_thread(lane.process);
    }
    Some(number)
}

/// Before the block goes back to the allocator.
#[cold]
pub fn unwatch(process: &Process, number: u16) -> Option<()> {
    process.watches.with(|watches| {
        let watch = watches.all.get_mut(usize::from(number).checked_sub(1)?)?;
        advise(watch, Advice::Normal);
        watches.by_start.remove(watch.start);
        (watch.start, watch.end) = (0, core::mem::replace(&mut watches.free, number).into());
        watches.used -= 1;
        Some(())
    })
}

pub fn start_thread(process: &'static Process) {
    // SAFETY: the structures are this function's own. The thread inherits the mask, and so takes no signals.
    unsafe {
        let (mut all, mut before, mut thread) = core::mem::zeroed();
        let errno = *libc::__errno_location();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        if libc::pthread_create(&mut thread, core::ptr::null(), run, core::ptr::from_ref(process).cast_mut().cast())
            == 0
        {
            process.watches.with(|watches| watches.thread = Watcher { handle: thread as usize, pid: Some(getpid()) });
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, core::ptr::null_mut());
        *libc::__errno_location() = errno;
    }
}

/// `None` if this process has none running.
pub fn stop_thread(process: &Process) -> Option<()> {
    let is_own = |watches: &Watches| watches.thread.pid == Some(getpid());
    let watcher = process.watches.with(|watches| is_own(watches).then(|| core::mem::take(&mut watches.thread)))?;
    process.stops_watching.store(1, Relaxed);
    let (_, mut tid) = (futex::wake(&process.stops_watching, futex::Flags::PRIVATE, 1), core::ptr::null_mut());
    // SAFETY: the thread is joinable, and only this call has its handle. Signal 0 only looks.
    unsafe {
        libc::pthread_join(watcher.handle as _, &mut tid);
        // The kernel counts it for a moment longer.
        let is_there = |_: &u32| libc::syscall(libc::SYS_tgkill, libc::getpid(), tid.addr(), 0) == 0;
        (0..1000).take_while(is_there).for_each(|_| _ = nanosleep(&Timespec { tv_sec: 0, tv_nsec: 100_000 }));
    }
    process.stops_watching.store(0, Relaxed);
    // A window that was cut short would make blocks look cold.
    process
        .watches
        .with(|watches| watches.all.iter_mut().take(watches.made.into()).for_each(|it| it.is_cleared = false));
    Some(())
}

/// Gives its thread's id.
extern "C" fn run(process: *mut c_void) -> *mut c_void {
    // SAFETY: `start_thread` passes it.
    let (process, mut buffer) = (unsafe { &*process.cast::<Process>() }, [0; 8192]);
    let _ = rustix::thread::set_name(c"tachos-heap");
    while process.stops_watching.load(Relaxed) == 0 && !is_last_thread(&mut buffer) {
        let work = nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID);
        read_bits(process, &mut buffer);
        clear_bits(process);
        let rest = ((nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID) - work) * REST).max(SHORTEST_WINDOW_NS);
        let rest = Timespec { tv_sec: (rest / 1_000_000_000) as _, tv_nsec: (rest % 1_000_000_000) as _ };
        let _ = futex::wait(&process.stops_watching, futex::Flags::PRIVATE, 0, Some(&rest));
    }
    core::ptr::without_provenance_mut(rustix::thread::gettid().as_raw_pid() as usize)
}

/// A process whose main thread has left ends with its last other one. The main thread is counted till then.
fn is_last_thread(buffer: &mut [u8]) -> bool {
    let fields = system::read(c"/proc/self/stat", buffer).rsplit(|byte| *byte == b')').next().unwrap_or_default();
    fields.starts_with(b" Z") && fields.split(|byte| *byte == b' ').nth(18) == Some(b"2")
}

fn read_bits(process: &Process, buffer: &mut [u8]) {
    let (mut range, page) = (0..0, page_size());
    system::find_line(c"/proc/thread-self/smaps", buffer, |line| {
        let Some(rest) = line.strip_prefix(b"Referenced:") else {
            range = system::range_of(line)?;
            return None;
        };
        let kilobytes: u64 = str::from_utf8(rest.strip_suffix(b"kB")?.trim_ascii()).ok()?.parse().ok()?;
        process.watches.with(|watches| {
            let watch = watches.all.get_mut(usize::from(watches.by_start.get(range.start)?) - 1);
            let watch = watch.filter(|watch| watch.is_cleared && watch.end == range.end)?;
            (watch.windows, watch.touched) = (watch.windows + 1, watch.touched + (kilobytes << 10) / page);
            let tally = watches.sums?.tallies.get(watch.tally as usize).filter(|_| watch.windows >= ENOUGH)?;
            let is_first = watch.windows == ENOUGH;
            tally.page_windows.add((watch.end - watch.start) / page * if is_first { ENOUGH } else { 1 });
            tally.touched.add(core::mem::take(&mut watch.touched));
            tally.measured.add(is_first.into());
            None::<()>
        })
    });
}

fn clear_bits(process: &Process) {
    let (allowed, mut visited) = (sched_getaffinity(None), CpuSet::new());
    for index in 0..process.watches.with(|watches| watches.made.into()) {
        let Some(watch) = process.watches.with(|watches| watches.all.get(index).copied()) else { continue };
        // New pages wait in a batch of their CPU's, where the advice passes them by unless it is given on that CPU.
        let cpu = watch.cpu as usize;
        if watch.start != 0 && watch.age == 1 && cpu < CpuSet::MAX_CPU && !visited.is_set(cpu) {
            let mut only = CpuSet::new();
            [&mut only, &mut visited].into_iter().for_each(|set| set.set(cpu));
            let _ = sched_setaffinity(None, &only);
        }
        process.watches.with(|watches| {
            if let Some(watch) = watches.all.get_mut(index).filter(|watch| watch.start != 0) {
                (watch.is_cleared, watch.age) =
                    (watch.age > 0 && advise(watch, Advice::LinuxCold), watch.age.saturating_add(1));
            }
        });
    }
    if let (Ok(allowed), 1..) = (allowed, visited.count()) {
        let _ = sched_setaffinity(None, &allowed);
    }
}
