//! Hardware counting. `cargo xtask test` runs this on the machine, where it skips without a PMU, and on QEMU's ARMv8
//! PMU, where counts are exact.

mod common;

use std::arch::asm;
use std::sync::{Mutex, MutexGuard};

use common::{count, in_child, integers, set_of, signals_during};
use tachos_counters::{Domain, Error, EventSet, Options, Target, find};

const TURNS: u64 = 10_000_000;

fn is_emulated() -> bool {
    std::env::var_os("TACHOS_EMULATED_PMU").is_some()
}

/// The tests take turns, so that they do not compete for counters.
fn pmu() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    if let Err(error) = find("instructions:u").and_then(|event| event.check()) {
        assert!(!is_emulated(), "{error}");
        // Past the test harness, which hides what `eprintln!` prints.
        let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {error}\n").as_bytes());
        return None;
    }
    Some(TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
}

/// Two instructions a turn.
#[inline(never)]
fn spin(turns: u64) {
    // SAFETY: it only counts a register down.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, #1", "b.ne 2b", inout(reg) turns => _);
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _);
    }
}

/// What `TURNS` more turns add, which leaves out the cost of counting.
fn added(mut measure: impl FnMut(u64) -> Vec<i64>) -> Vec<i64> {
    let [_, short, long] = [1, TURNS, 2 * TURNS].map(|turns| measure(std::hint::black_box(turns)));
    long.iter().zip(short).map(|(long, short)| long - short).collect()
}

#[track_caller]
fn assert_near(counted: i64, expected: u64, part: f64) {
    assert!(counted.abs_diff(expected as i64) as f64 <= expected as f64 * part, "{counted} is not {expected}");
}

/// A real CPU counts an instruction more for each interrupt.
#[track_caller]
fn assert_exact(counted: i64, expected: u64) {
    assert_near(counted, expected, if is_emulated() { 0.0 } else { 1e-4 });
}

#[test]
fn counts_instructions_exactly_under_each_name() {
    let Some(_turn) = pmu() else { return };
    let raw = if cfg!(target_arch = "x86_64") { "rc0" } else { "r8" };
    let mut names = vec!["instructions", "perf::PERF_COUNT_HW_INSTRUCTIONS:u=1", raw];
    names.extend(is_emulated().then_some("cpu/inst_retired/"));
    for name in names {
        let mut set = set_of(&[name], Options::default());
        assert_exact(added(|turns| count(&mut set, || spin(turns)))[0], 2 * TURNS);
    }
}

/// Events that differ only in a domain in which nothing runs, and so each take a counter.
fn rivals() -> impl Iterator<Item = String> {
    let raw = if cfg!(target_arch = "x86_64") { "rc0" } else { "r8" };
    ["instructions", raw].into_iter().flat_map(|name| ["", ":u", ":uh"].map(|domain| format!("{name}{domain}")))
}

#[test]
fn a_group_takes_what_fits_and_its_members_agree() {
    let Some(_turn) = pmu() else { return };
    let mut set = set_of(&["page-faults", "cycles"], Options::default());
    let fitting = if is_emulated() { 6 } else { 2 };
    rivals().take(fitting).for_each(|name| _ = set.add(&find(&name).unwrap()).unwrap());
    if is_emulated() {
        assert_eq!(set.add(&find("instructions:k").unwrap()), Err(Error::Conflict));
    }
    let counts = added(|turns| count(&mut set, || spin(turns)));
    assert_eq!(counts.len(), 2 + fitting);
    counts[2..].iter().for_each(|counted| assert_exact(*counted, 2 * TURNS));
    assert!(set.readings().all(|reading| reading.unwrap().share == 1.0));
}

#[test]
fn multiplexed_counts_are_scaled_and_say_so() {
    let Some(_turn) = pmu() else { return };
    let events = if is_emulated() { 12 } else { 24 };
    let names = [vec!["instructions"; events], vec!["task-clock"]].concat();
    let mut set = set_of(&names, Options { multiplex: true, ..Options::default() });
    count(&mut set, || spin(40 * TURNS));
    let readings: Vec<_> = set.readings().map(Result::unwrap).collect();
    for reading in &readings[..events] {
        assert!(if is_emulated() { 0.4..0.6 } else { 0.01..0.9 }.contains(&reading.share), "{reading:?}");
        assert_near(reading.value.integer(), 80 * TURNS, if is_emulated() { 0.005 } else { 0.25 });
    }
    assert_eq!(readings[events].share, 1.0);
    // Too short for all to have a turn.
    set.start().and_then(|()| set.stop()).unwrap();
    assert!(set.readings().any(|reading| reading == Err(Error::NeverScheduled)));
}

#[test]
fn children_are_inherited_and_can_be_told_apart() {
    let Some(_turn) = pmu() else { return };
    let in_a_child = |turns| {
        in_child(|| {
            spin(turns);
            0
        });
    };
    for per_thread in [false, true] {
        let mut set = set_of(&["instructions"], Options { inherit: true, per_thread, ..Options::default() });
        assert_near(added(|turns| count(&mut set, || in_a_child(turns)))[0], 2 * TURNS, 1e-4);
    }
    let mut set = set_of(&["instructions"], Options { inherit: true, per_thread: true, ..Options::default() });
    let noticed = std::sync::Barrier::new(2);
    set.start().unwrap();
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| (noticed.wait(), spin(3 * TURNS)));
        set.follow_threads();
        noticed.wait();
        spin(TURNS);
        worker.join().unwrap();
    });
    std::thread::sleep(std::time::Duration::from_millis(50));
    set.stop().unwrap();
    let threads = set.threads();
    assert_eq!(threads.len(), 2);
    for ((_, readings), turns) in threads.into_iter().zip([TURNS, 3 * TURNS]) {
        assert_near(readings[0].clone().unwrap().value.integer(), 2 * turns, 0.01);
    }
    assert!(count(&mut set_of(&["instructions"], Options::default()), || in_a_child(TURNS))[0] < 100_000);
}

#[test]
fn overflows_come_once_a_period() {
    let Some(_turn) = pmu() else { return };
    // QEMU's overflows of other events come late.
    let mut set = set_of(&["cycles"], Options::default());
    let signals = signals_during(&mut set, 1_000_000, || spin(5 * TURNS));
    assert_near(signals as i64, integers(&set)[0] as u64 / 1_000_000, 0.03);
    assert!(signals >= 20);
}

#[test]
fn a_thread_reads_its_own_counters_without_the_kernel() {
    let Some(_turn) = pmu() else { return };
    let (mut set, mut values) = (set_of(&["instructions", "cycles"], Options::default()), [0; 2]);
    set.start().unwrap();
    let counts = added(|turns| {
        set.read().unwrap();
        set.lap();
        spin(turns);
        set.read_integers(&mut values).unwrap();
        values.into()
    });
    assert_exact(counts[0], 2 * TURNS);
    // Past 2³², where an Arm counter wraps, and checked against the kernel's own sum.
    spin(if is_emulated() { 220 * TURNS } else { TURNS });
    set.read_integers(&mut values).unwrap();
    let is_allowed = is_emulated() || std::fs::read("/sys/devices/cpu/rdpmc").is_ok_and(|text| text[0] != b'0');
    if is_allowed {
        let reads = || {
            std::fs::read_to_string("/proc/thread-self/io").unwrap().lines().nth(2).unwrap()[7..]
                .parse::<u64>()
                .unwrap()
        };
        let before = reads();
        (0..1000).for_each(|_| set.read().unwrap());
        assert!(reads() - before < 100, "it made system calls");
    }
    set.read_integers(&mut values).unwrap();
    set.stop().unwrap();
    assert!((0..10_000).contains(&(integers(&set)[0] - values[0])), "{values:?} {:?}", integers(&set));
}

#[test]
fn a_cpu_counts_whatever_runs_on_it() {
    let Some(_turn) = pmu().filter(|_| is_emulated()) else { return };
    let mut set = set_of(&["instructions"], Options { target: Target::Cpu(0), ..Options::default() });
    assert_near(count(&mut set, || std::thread::spawn(|| spin(TURNS)).join().unwrap())[0], 2 * TURNS, 0.01);
}

#[test]
fn what_the_cpu_lacks_is_refused_and_the_kernel_counts_only_if_asked() {
    let Some(_turn) = pmu().filter(|_| is_emulated()) else { return };
    let mut set = EventSet::new(Options { domain: Some(Domain::ALL), ..Options::default() });
    assert_eq!(set.add(&find("cache-misses").unwrap()).unwrap_err().to_string(), "this CPU does not count it");
    ["instructions", "instructions:u", "instructions:k"]
        .iter()
        .for_each(|name| _ = set.add(&find(name).unwrap()).unwrap());
    let [all, user, kernel] = count(&mut set, || (0..10_000).for_each(|_| std::thread::yield_now()))[..] else {
        panic!()
    };
    assert!(kernel > 5 * user && user > 10_000);
    assert_near(user + kernel, all as u64, 1e-3);
}
