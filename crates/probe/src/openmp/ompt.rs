//! The tool that an OpenMP runtime finds through `OMP_TOOL_LIBRARIES`. Numbers are those of OpenMP 5.2's `omp-tools.h`.

use std::ffi::{c_char, c_int, c_void};

use super::{Kind, Site, Team, target};
use crate::{recording, thread};

/// The runtime's room for a word of the tool's, in each region and task.
pub type Data<'a> = Option<&'a mut u64>;
pub type Code = *const c_void;
type Unused = *const c_void;
type SetCallback = extern "C" fn(event: u32, callback: *const ()) -> u32;
type Lookup = extern "C" fn(name: *const c_char) -> Option<SetCallback>;

const PROBE: &str = "libtachos_probe";
pub const BEGIN: u32 = 1;
/// Answers of `ompt_set_callback` up to this one mean that there will be no calls.
const SET_IMPOSSIBLE: u32 = 2;
const PARALLEL_LEAGUE: u32 = 0x4000_0000;
const TASK_INITIAL: u32 = 1;

#[repr(C)]
struct Tool {
    initialize: extern "C" fn(Lookup, c_int, Unused) -> c_int,
    finalize: extern "C" fn(Unused),
    data: u64,
}

#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(_version: u32, _runtime: *const c_char) -> Option<Box<Tool>> {
    extern "C" fn finalize(_: Unused) {}
    // A script has added a tool of its own after ours. The runtime goes on to that one.
    let tools = std::env::var("OMP_TOOL_LIBRARIES").unwrap_or_default();
    if tools.split(':').skip_while(|tool| !tool.contains(PROBE)).any(|tool| !tool.is_empty() && !tool.contains(PROBE)) {
        return None;
    }
    if super::is_sanitized() {
        return None;
    }
    (!recording::get().control.is_absent()).then(|| Box::new(Tool { initialize, finalize, data: 0 }))
}

extern "C" fn initialize(lookup: Lookup, _host: c_int, _: Unused) -> c_int {
    let set = lookup(c"ompt_set_callback".as_ptr()).unwrap_or({
        extern "C" fn refuse(_: u32, _: *const ()) -> u32 {
            SET_IMPOSSIBLE
        }
        refuse
    });
    let are_set = |callbacks: &[(u32, *const ())]| {
        callbacks.iter().filter(|(event, callback)| set(*event, *callback) <= SET_IMPOSSIBLE).count() == 0
    };
    let needed: [(_, *const ()); _] = [(3, parallel_begin as _), (4, parallel_end as _), (7, implicit_task as _)];
    if !are_set(&needed) {
        let cause = "not recorded, since the runtime's tool interface refused to tell of parallel regions";
        recording::get().note("OpenMP", cause, "use LLVM's or Intel's runtime, built with OMPT");
        return 0;
    }
    if !are_set(&[(16, wait as _), (20, work as _), (26, acquire as _), (27, acquired as _), (28, nest_lock as _)]) {
        let cause = "the runtime does not tell of all barriers, loops and locks, so imbalance may be too low";
        recording::get().note("OpenMP", cause, "use a runtime built with OMPT's optional events");
    }
    are_set(&[(5, task_create as _), (6, task_schedule as _)]);
    are_set(&target::callbacks());
    super::sites::tachos_watch_closings();
    1
}

extern "C" fn parallel_begin(_: Unused, _: Unused, parallel: Data<'_>, _requested: u32, flags: u32, code: Code) {
    let (name, site) = (if flags & PARALLEL_LEAGUE == 0 { "omp parallel" } else { "omp teams" }, Site::before(code));
    let team = thread::with(|thread| {
        // The helper threads of `target nowait` are a team that waits until the program ends.
        let is_runtimes_own = thread.openmp.is_empty() && site.is_in_runtime();
        super::begin_parallel(thread, name, if is_runtimes_own { Site::NONE } else { site })
    });
    if let (Some(parallel), Some(team)) = (parallel, team) {
        *parallel = if flags & PARALLEL_LEAGUE == 0 { team.0 } else { 0 };
    }
}

extern "C" fn parallel_end(_: Unused, _: Unused, _flags: u32, _: Code) {
    thread::with(super::end_parallel);
}

extern "C" fn implicit_task(endpoint: u32, parallel: Option<&u64>, _: Unused, _threads: u32, index: u32, flags: u32) {
    if flags & TASK_INITIAL == 0 {
        thread::with(|thread| match endpoint {
            BEGIN => super::begin_member(thread, Team(parallel.copied().unwrap_or(0)), index != 0),
            _ => super::end_member(thread),
        });
    }
}

extern "C" fn wait(kind: u32, endpoint: u32, parallel: Unused, _: Unused, _: Code) {
    const TASKWAIT: u32 = 5;
    const TASKGROUP: u32 = 6;
    const END_OF_PARALLEL: u32 = 9;
    const END_OF_TEAMS: u32 = 10;
    // OpenMP 5.0 has these two for the barriers that end regions and loops alike.
    const ANY_BARRIER: u32 = 1;
    const ANY_IMPLICIT: u32 = 2;
    let may_be_last = matches!(kind, END_OF_PARALLEL | END_OF_TEAMS | ANY_BARRIER | ANY_IMPLICIT);
    thread::with(|thread| match (endpoint, kind) {
        (BEGIN, TASKWAIT) => super::begin_wait(thread, Kind::Wait, "omp taskwait"),
        (BEGIN, TASKGROUP) => super::begin_wait(thread, Kind::Wait, "omp taskgroup"),
        (BEGIN, _) => super::begin_barrier(thread, may_be_last),
        // The region is over. The end of the implicit task follows, and closes both.
        _ if may_be_last && parallel.is_null() && thread.openmp.iter().any(|frame| frame.kind == Kind::Member) => {}
        _ => _ = super::close(thread, Kind::Wait),
    });
}

extern "C" fn work(kind: u32, endpoint: u32, _: Unused, _: Unused, _count: u64, code: Code) {
    let name = match kind {
        1 | 10..=13 => "omp loop",
        2 => "omp sections",
        3 => "omp single",
        5 => "omp workshare",
        6 => "omp distribute",
        7 => "omp taskloop",
        // Such as passing a `single` by.
        _ => return,
    };
    thread::with(|thread| match endpoint {
        BEGIN => super::open(thread, Kind::Work, name, Site::before(code).text()),
        _ => _ = super::close(thread, Kind::Work),
    });
}

extern "C" fn acquire(kind: u32, _hint: u32, _implementation: u32, _lock: u64, _: Code) {
    let name = match kind {
        1 | 3 => "omp lock",
        5 => "omp critical",
        6 => "omp atomic",
        7 => "omp ordered",
        // A test of a lock does not wait.
        _ => return,
    };
    thread::with(|thread| super::begin_wait(thread, Kind::Lock, name));
}

extern "C" fn acquired(_kind: u32, _lock: u64, _: Code) {
    thread::with(|thread| super::close(thread, Kind::Lock).is_some());
}

/// It takes the place of `acquired` for a thread that holds the lock already.
extern "C" fn nest_lock(endpoint: u32, lock: u64, code: Code) {
    if endpoint == BEGIN {
        acquired(0, lock, code);
    }
}

/// Tells a task of the program's from an implicit one.
const EXPLICIT: u64 = 1 << u16::BITS;

extern "C" fn task_create(_: Unused, _: Unused, task: Data<'_>, flags: u32, _has_dependences: c_int, code: Code) {
    // A wait for dependences is told as a task with no body.
    const TASKWAIT: u32 = 0x10;
    if flags & TASKWAIT != 0 {
        thread::with(|thread| super::begin_wait(thread, Kind::Wait, "omp taskwait"));
    } else if let Some(task) = task {
        *task = EXPLICIT | u64::from(Site::before(code).0);
    }
}

extern "C" fn task_schedule(prior: *const u64, status: u32, next: Option<&u64>) {
    const COMPLETE: u32 = 1;
    const YIELD: u32 = 2;
    const CANCEL: u32 = 3;
    const DETACH: u32 = 4;
    const SWITCH: u32 = 7;
    const TASKWAIT_COMPLETE: u32 = 8;
    let (prior, next_identity) = (prior.addr() as u64, next.map_or(0, |next| std::ptr::from_ref(next).addr() as u64));
    thread::with(|thread| {
        let mut tasks = thread.openmp.iter().rev().filter(|frame| matches!(frame.kind, Kind::Task | Kind::Member));
        let mut outwards = || tasks.next().filter(|frame| frame.kind == Kind::Task).map(|task| task.identity);
        let is_current = outwards() == Some(prior);
        match (status, next.filter(|next| **next & EXPLICIT != 0)) {
            (TASKWAIT_COMPLETE, _) => _ = super::close(thread, Kind::Wait),
            (COMPLETE | CANCEL | DETACH, _) | (YIELD | SWITCH, None) if is_current => super::end_task(thread),
            // An untied task makes way for the one that it had interrupted.
            (YIELD | SWITCH, _) if is_current && prior != next_identity && outwards() == Some(next_identity) => {
                super::end_task(thread)
            }
            (YIELD | SWITCH, Some(next)) => super::begin_task(thread, Site(*next as u16), next_identity),
            _ => {}
        }
    });
}
