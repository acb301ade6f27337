//! OpenMP: through OMPT where the runtime has it, and through the preloaded library's wrappers for GCC's libgomp.
//!
//! Both keep a stack of constructs on each thread. Runtimes leave out some ends, so an end also closes whatever is still
//! open within its construct.

mod gomp;
mod ompt;
mod sites;
mod target;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tachos_wire::encoder::Fixed;
use tachos_wire::record::{Record, Source, TeamEvent};

use self::sites::Site;
use crate::thread::{Scope, Thread};

const SCOPE: Scope = Scope::of(Source::OpenMp);
const BARRIER: &str = "omp barrier";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Parallel,
    /// A thread's part in a parallel region.
    Member,
    Task,
    Work,
    Wait,
    Lock,
    Target,
    Operation,
}

#[derive(Clone, Copy)]
pub struct Frame {
    kind: Kind,
    name: &'static str,
    site: Option<&'static [u8]>,
    /// The innermost parallel region's site, which names the waits in it.
    region: Option<&'static [u8]>,
    /// Of a parallel region, its team's number. Of a worker, the same. Of a task, the runtime's name for it.
    identity: u64,
    /// It has a place on the thread's stack of regions.
    is_pushed: bool,
    is_recorded: bool,
    /// A worker at its team's last barrier.
    has_arrived: bool,
}

/// What a parallel region tells its threads, in the one word that OMPT has for that.
#[derive(Clone, Copy)]
struct Team(u64);

impl Team {
    fn new(site: Site, number: u64) -> Self {
        Self(number << u16::BITS | u64::from(site.0))
    }

    fn site(self) -> Site {
        Site(self.0 as u16)
    }

    /// 0 if the region is not recorded.
    fn number(self) -> u64 {
        self.0 >> u16::BITS
    }
}

impl Frame {
    #[inline(always)]
    fn push(&mut self, thread: &mut Thread) {
        let (scope, name) = (Scope { domain: self.site, ..SCOPE }, self.name.as_bytes());
        self.is_recorded = thread.push_quickly(scope, Fixed(name)).is_some() || thread.push(scope, name).1;
        self.is_pushed = true;
    }
}

/// Says so if it is. ThreadSanitizer needs OMPT's one place for a tool, and takes what a team's threads share here for
/// races of the program's.
fn is_sanitized() -> bool {
    // SAFETY: it only looks. `dlerror` clears a failure, which the program would otherwise find.
    let (sanitizer, _) = unsafe { (libc::dlsym(libc::RTLD_DEFAULT, c"__tsan_init".as_ptr()), libc::dlerror()) };
    if !sanitizer.is_null() {
        let cause = "not recorded, since that would upset ThreadSanitizer";
        crate::recording::get().note("OpenMP", cause, "build without -fsanitize=thread");
    }
    !sanitizer.is_null()
}

#[inline(always)]
fn pop(thread: &mut Thread) {
    thread.pop(SCOPE, thread.ticks());
}

#[inline(always)]
fn top(thread: &Thread, kind: Kind) -> Option<Frame> {
    thread.openmp.last().filter(|frame| frame.kind == kind).copied()
}

#[inline(always)]
fn region(thread: &Thread) -> Option<&'static [u8]> {
    thread.openmp.last()?.region
}

/// A frame that is not on the stack yet.
#[inline(always)]
fn frame(thread: &mut Thread, kind: Kind, name: &'static str, site: Option<&'static [u8]>) -> Frame {
    // Older runtimes tell of a failed `omp_test_lock` as of a wait that never ends.
    if top(thread, Kind::Lock).is_some() {
        close(thread, Kind::Lock);
    }
    let region = region(thread);
    Frame { kind, name, site, region, identity: 0, is_pushed: false, is_recorded: false, has_arrived: false }
}

#[inline(always)]
fn open(thread: &mut Thread, kind: Kind, name: &'static str, site: Option<&'static [u8]>) {
    let mut frame = frame(thread, kind, name, site);
    frame.push(thread);
    thread.openmp.push(frame);
}

/// Closes the innermost construct of a kind, looking no further out than the current task. Gives its frame.
#[inline(always)]
fn close(thread: &mut Thread, kind: Kind) -> Option<Frame> {
    let is_edge = |frame: &Frame| frame.kind == kind || matches!(frame.kind, Kind::Member | Kind::Task);
    let position = thread.openmp.iter().rposition(is_edge)?;
    let found = thread.openmp.get(position).filter(|frame| frame.kind == kind).copied()?;
    while thread.openmp.len() > position {
        if thread.openmp.pop().is_some_and(|frame| frame.is_pushed) {
            pop(thread);
        }
    }
    Some(found)
}

fn begin_parallel(thread: &mut Thread, name: &'static str, site: Site) -> Team {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let mut frame = frame(thread, Kind::Parallel, name, site.text());
    // Without a site it is the runtime's own.
    if frame.site.is_some() {
        frame.push(thread);
    }
    frame.identity = if frame.is_recorded { NEXT.fetch_add(1, Relaxed) } else { 0 };
    thread.openmp.push(frame);
    Team::new(site, frame.identity)
}

fn end_parallel(thread: &mut Thread) {
    if let Some(Frame { identity: team @ 1.., .. }) = close(thread, Kind::Parallel) {
        thread.write_closing(&Record::Team { team, event: TeamEvent::Disband });
    }
}

fn begin_member(thread: &mut Thread, team: Team, is_worker: bool) {
    let site = team.site().text();
    let mut frame = Frame { region: site, ..frame(thread, Kind::Member, "omp implicit task", site) };
    if team.number() != 0 {
        frame.push(thread);
    }
    frame.identity = if is_worker { team.number() } else { 0 };
    thread.openmp.push(frame);
}

fn end_member(thread: &mut Thread) {
    let member = thread.openmp.iter().rposition(|frame| frame.kind == Kind::Member);
    let Some((position, &frame)) = member.and_then(|position| Some((position, thread.openmp.get(position)?))) else {
        return;
    };
    let at = thread.ticks();
    if frame.has_arrived {
        thread.write_closing(&Record::Team { team: frame.identity, event: TeamEvent::Depart { at } });
    }
    while thread.openmp.len() > position {
        if thread.openmp.pop().is_some_and(|frame| frame.is_pushed) {
            thread.pop(SCOPE, at);
        }
    }
}

/// `may_be_last` is for the barrier that ends a parallel region, whose end a worker hears of late.
fn begin_barrier(thread: &mut Thread, may_be_last: bool) {
    // No barrier is inside a loop or a `single`.
    close(thread, Kind::Work);
    let mut wait = frame(thread, Kind::Wait, BARRIER, region(thread));
    let member = thread.openmp.last_mut().filter(|frame| frame.kind == Kind::Member);
    let is_shown = wait.site.is_some() && (!may_be_last || member.as_ref().is_some_and(|member| member.is_recorded));
    if let Some(member) = member.filter(|member| is_shown && may_be_last && member.identity != 0 && !member.has_arrived)
    {
        member.has_arrived = true;
        let team = member.identity;
        thread.write_closing(&Record::Team { team, event: TeamEvent::Arrive });
    }
    if is_shown {
        wait.push(thread);
    }
    thread.openmp.push(wait);
}

#[inline(always)]
fn begin_wait(thread: &mut Thread, kind: Kind, name: &'static str) {
    open(thread, kind, name, region(thread));
}

/// A wait stops while its thread runs a task.
#[inline(always)]
fn begin_task(thread: &mut Thread, site: Site, identity: u64) {
    if top(thread, Kind::Wait).is_some_and(|wait| wait.is_pushed) {
        pop(thread);
    }
    let mut task = Frame { identity, ..frame(thread, Kind::Task, "omp task", site.text()) };
    task.push(thread);
    thread.openmp.push(task);
}

#[inline(always)]
fn end_task(thread: &mut Thread) {
    if close(thread, Kind::Task).is_some()
        && let Some(mut wait) = top(thread, Kind::Wait).filter(|wait| wait.is_pushed)
    {
        wait.push(thread);
    }
}
