use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// Whose events a set counts. Events of the whole machine, such as energy, are the same for every target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// The thread that adds the events. In a forked child, the set counts the child, from zero.
    #[default]
    ThisThread,
    /// The thread with this id.
    Thread(i32),
    /// Each thread that this process has when the first event is added.
    Process(i32),
    /// Whatever runs on this CPU.
    Cpu(i32),
    /// Whatever runs on any CPU.
    Machine,
    /// A child that has not called `exec` yet. Perf events count from that call on.
    Command(i32),
}

/// The privilege levels at which perf events count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Domain {
    pub user: bool,
    pub kernel: bool,
    pub hypervisor: bool,
}

impl Domain {
    /// The program's own code.
    pub const USER: Self = Self { user: true, kernel: false, hypervisor: false };
    /// Every level.
    pub const ALL: Self = Self { user: true, kernel: true, hypervisor: true };
}

/// How a set counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Whose events.
    pub target: Target,
    /// For events that name none. `None` is every level where that is allowed, and else the user's.
    pub domain: Option<Domain>,
    /// Perf events also count the threads and processes that the target starts.
    pub inherit: bool,
    /// Events take turns on the CPU's counters. Without this, one that does not fit is refused.
    pub multiplex: bool,
    /// Keeps each thread's counts for [`EventSet::threads`](crate::EventSet::threads).
    pub per_thread: bool,
    /// Descriptors are moved up to this number, out of the way of a program that expects the low ones.
    pub lowest_descriptor: i32,
    /// A perf event is refused if there is no room from there on, and so leaves the low ones to the program.
    pub spares_low_descriptors: bool,
}

impl Options {
    /// A [`lowest_descriptor`](Self::lowest_descriptor) for counting inside another's program. It is above what one that
    /// closes all its descriptors will soon open again, and cheap for the kernel's table.
    pub fn descriptor_floor() -> i32 {
        (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2).min(4096) as i32
    }
}
