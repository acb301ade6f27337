//! What the preloaded library's wrappers of libgomp tell. `preload/gomp.c` declares these.

use super::{Kind, Site, Team};
use crate::thread::{self, Thread};

/// A worker's last wait is still open, since libgomp tells it of no end.
#[inline(always)]
fn leave_old_team(thread: &mut Thread) {
    if matches!(&thread.openmp[..], [.., member, wait] if member.kind == Kind::Member && wait.kind == Kind::Wait) {
        super::end_member(thread);
    }
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_is_wanted() -> bool {
    !super::is_sanitized()
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_fork(body: usize) -> u64 {
    let site = Site::at(body);
    thread::with(|thread| super::begin_parallel(thread, "omp parallel", site).0).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_join() {
    thread::with(|thread| {
        super::end_member(thread);
        super::end_parallel(thread);
    });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_begin_member(team: u64, is_worker: bool) {
    thread::with(|thread| {
        leave_old_team(thread);
        super::begin_member(thread, Team(team), is_worker);
    });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_arrive() {
    thread::with(|thread| super::begin_barrier(thread, true));
}

/// In the order of `enum wait`.
fn wait_of(number: u32) -> (Kind, &'static str) {
    match number {
        0 => (Kind::Wait, super::BARRIER),
        1 => (Kind::Wait, "omp taskwait"),
        2 => (Kind::Wait, "omp taskgroup"),
        3 => (Kind::Lock, "omp critical"),
        4 => (Kind::Lock, "omp atomic"),
        _ => (Kind::Lock, "omp ordered"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_begin_wait(wait: u32) {
    let (kind, name) = wait_of(wait);
    thread::with(|thread| {
        // It may be in a team of `GOMP_parallel_start`, which is not wrapped.
        if thread.openmp.iter().rev().nth(1).is_some_and(|member| member.has_arrived) {
            leave_old_team(thread);
        }
        if name == super::BARRIER { super::begin_barrier(thread, false) } else { super::begin_wait(thread, kind, name) }
    });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_end_wait(wait: u32) {
    thread::with(|thread| super::close(thread, wait_of(wait).0).is_some());
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_begin_task(body: usize) {
    let site = Site::at(body);
    thread::with(|thread| super::begin_task(thread, site, 0));
}

#[unsafe(no_mangle)]
extern "C" fn tachos_gomp_end_task() {
    thread::with(super::end_task);
}
