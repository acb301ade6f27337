//! The engine on events that need no PMU, with work whose right count is known.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use common::{count, in_child, integers, set_of, signals_during};
use tachos_counters::{Definition, Error, Event, EventSet, Formula, Info, Kind, Options, Snapshot, Step, Target, find};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counted;

// SAFETY: it passes everything on.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counted = Counted;

/// Another test's fork makes this thread's pages copy-on-write, which adds a few faults.
const STRAY: i64 = 60;

fn touch(pages: usize) {
    let size = rustix::param::page_size();
    // SAFETY: the mapping is this function's own.
    unsafe {
        let memory = libc::mmap(std::ptr::null_mut(), pages * size, 3, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        libc::madvise(memory, pages * size, libc::MADV_NOHUGEPAGE);
        (0..pages).for_each(|page| memory.cast::<u8>().add(page * size).write_volatile(1));
        libc::munmap(memory, pages * size);
    }
}

#[track_caller]
fn assert_faults(counted: i64, pages: i64) {
    assert!((pages..pages + STRAY).contains(&counted), "{counted} faults for {pages} pages");
}

fn tid() -> i32 {
    rustix::thread::gettid().as_raw_pid()
}

#[test]
fn touching_n_pages_is_n_faults() {
    let status = in_child(|| {
        let mut set = set_of(&["page-faults", "perf::MINOR-FAULTS", "major-faults", "page_faults"], Options::default());
        count(&mut set, || touch(1));
        assert_eq!(count(&mut set, || touch(1234)), [1234, 1234, 0, 1234]);
        0
    });
    assert_eq!(status, 0);
}

#[test]
fn sets_run_side_by_side_and_laps_lose_nothing() {
    let [mut whole, mut lapping] = [(); 2].map(|()| set_of(&["task-clock", "faults"], Options::default()));
    let (mut sum, mut values) = (0, [0; 2]);
    let counted = count(&mut whole, || {
        lapping.start().unwrap();
        for pages in [100, 300, 500] {
            touch(pages);
            lapping.read_integers(&mut values).unwrap();
            assert_faults(values[1], pages as i64);
            sum += values[1];
            lapping.lap();
        }
    });
    assert_faults(sum, 900);
    assert_faults(counted[1], 900);
    assert!(counted[0] > 0);
    touch(500);
    assert_eq!(whole.read().map(|()| integers(&whole)), Ok(counted));
}

#[test]
fn a_set_that_has_run_can_be_changed() {
    let mut set = set_of(&["faults"], Options::default());
    count(&mut set, || touch(700));
    set.add(&find("minor-faults").unwrap()).unwrap();
    count(&mut set, || touch(200)).into_iter().for_each(|counted| assert_faults(counted, 200));
    set.remove(0).unwrap();
    assert_eq!(Vec::from_iter(set.events().map(|event| &*event.info.name)), ["minor-faults"]);
    assert_eq!(set.remove(1), Err(Error::NoSuchIndex(1)));
    set.start().unwrap();
    assert_eq!(set.add(&find("cs").unwrap()), Err(Error::Running));
}

#[test]
fn a_refused_batch_leaves_the_set_as_it_was() {
    let mut set = set_of(&["faults"], Options::default());
    let batch = ["task-clock", "duration_time", "software/config=999/"].map(|name| find(name).unwrap());
    assert!(matches!(set.add_together(&batch), Err(Error::Unavailable { .. })));
    let counted = count(&mut set, || touch(300));
    assert_eq!(counted.len(), 1);
    assert_faults(counted[0], 300);
}

#[test]
fn context_switches_count_in_the_users_domain() {
    let mut set = set_of(&["context-switches"], Options::default());
    let counted = count(&mut set, || (0..50).for_each(|_| thread::sleep(std::time::Duration::from_millis(1))));
    assert!((50..200).contains(&counted[0]), "{counted:?}");
}

#[test]
fn only_an_inheriting_set_counts_children() {
    for inherit in [false, true] {
        let mut set = set_of(&["faults"], Options { inherit, ..Options::default() });
        let counted = count(&mut set, || thread::spawn(|| touch(5000)).join().unwrap());
        assert_faults(counted[0], if inherit { 5000 } else { 0 });
    }
}

#[test]
fn a_forked_child_counts_itself_and_leaves_its_parent_counting() {
    let mut set = set_of(&["faults"], Options::default());
    set.start().unwrap();
    touch(1000);
    let hundreds = in_child(|| {
        set.read().unwrap();
        touch(2000);
        set.stop().unwrap();
        integers(&set)[0] as i32 / 100
    });
    touch(3000);
    set.stop().unwrap();
    assert_eq!(hundreds, 20);
    assert_faults(integers(&set)[0], 4000);
}

#[test]
fn attaches_to_another_thread() {
    let (steps, (sender, receiver)) = (Barrier::new(2), std::sync::mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(|| {
            sender.send(tid()).unwrap();
            steps.wait();
            touch(800);
            steps.wait();
            steps.wait();
        });
        let options = Options { target: Target::Thread(receiver.recv().unwrap()), ..Options::default() };
        let counted = count(&mut set_of(&["faults", "page_faults"], options), || {
            steps.wait();
            touch(3000);
            steps.wait();
        });
        steps.wait();
        counted.into_iter().for_each(|counted| assert_faults(counted, 800));
    });
}

#[test]
fn threads_that_end_at_once_each_keep_their_count() {
    let mut set = set_of(&["faults", "task-clock"], Options { inherit: true, per_thread: true, ..Options::default() });
    let (noticed, end) = (Barrier::new(17), Barrier::new(16));
    set.start().unwrap();
    thread::scope(|scope| {
        let work = |pages: usize| (noticed.wait(), touch(pages), end.wait());
        let start =
            |pages: usize| thread::Builder::new().name(pages.to_string()).spawn_scoped(scope, move || work(pages));
        let started = Vec::from_iter((1..=16).map(|index| start(index * 200).unwrap()));
        set.follow_threads();
        noticed.wait();
        started.into_iter().for_each(|thread| _ = thread.join().unwrap());
    });
    set.stop().unwrap();
    // A thread can be joined a moment before the kernel is done with it.
    while set
        .threads()
        .iter()
        .filter(|(_, readings)| readings.iter().flatten().all(|reading| reading.value.integer() > 0))
        .count()
        < 17
    {
        thread::yield_now();
    }
    for (thread, readings) in set.threads().into_iter().filter(|(thread, _)| thread.tid != tid()) {
        assert_faults(readings[0].clone().unwrap().value.integer(), thread.name.parse().unwrap());
    }
}

#[test]
fn a_breakpoint_counts_each_write() {
    static WATCHED: AtomicU64 = AtomicU64::new(0);
    let mut set = set_of(&[&format!("mem:{:p}/8:w", &WATCHED)], Options::default());
    assert_eq!(count(&mut set, || (0..321).for_each(|_| _ = WATCHED.fetch_add(1, Relaxed))), [321]);
}

#[test]
fn each_period_gives_a_signal() {
    assert_eq!(signals_during(&mut set_of(&["faults"], Options::default()), 100, || touch(5000)), 50);
}

#[test]
fn a_formula_has_no_value_where_it_divides_by_zero() {
    let derived = |kind, operator| Event {
        info: Info::new("perf_event", "derived", kind, ""),
        definition: Definition::Derived(
            Formula::new(vec![Step::Operand(1), Step::Operand(0), operator], 2).unwrap(),
            ["emulation-faults:u", "faults:u"].map(|name| find(name).unwrap()).into_iter().rev().collect(),
        ),
    };
    let mut set = EventSet::new(Options::default());
    set.add_together(&[derived(Kind::Count, Step::Subtract), derived(Kind::Ratio, Step::Divide)]).unwrap();
    assert_eq!(set.readings().nth(1), Some(Err(Error::Undefined)));
    let counted = count(&mut set, || touch(10));
    assert!(counted[0] <= -10 && counted[1] == 0, "{counted:?}");
}

#[test]
fn reading_allocates_nothing() {
    let mut set = set_of(&["faults", "task-clock", "duration_time", "user_time"], Options::default());
    let (mut before, mut after, mut values) = (Snapshot::default(), Snapshot::default(), [0; 4]);
    set.snapshot(&mut before).and(set.snapshot(&mut after)).unwrap();
    let allocations = ALLOCATIONS.get();
    set.start().unwrap();
    set.snapshot(&mut before).unwrap();
    set.read_integers(&mut values).unwrap();
    set.snapshot(&mut after).unwrap();
    set.lap();
    set.stop().unwrap();
    assert_eq!(set.between(&before, &after).flatten().count(), 4);
    assert_eq!(ALLOCATIONS.get(), allocations);
}

#[test]
fn io_leaves_out_the_reading_of_other_sources() {
    let status = in_child(|| {
        let mut set = set_of(&["io:::rchar", "io:::syscr", "faults", "stealtime:::TOTAL"], Options::default());
        set.start().unwrap();
        (0..100).for_each(|_| set.read().unwrap());
        i32::from(integers(&set)[..2] != [0, 0])
    });
    assert_eq!(status, 0);
}

#[test]
fn a_file_under_a_counters_descriptor_is_no_count() {
    let mut set = set_of(&["faults"], Options::default());
    set.start().unwrap();
    let zeros = std::fs::File::open("/dev/zero").unwrap();
    // SAFETY: the set goes on owning the number.
    unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&zeros), set.descriptors(0)[0]) };
    assert!(set.read().unwrap_err().to_string().contains("no longer a counter's"));
}
