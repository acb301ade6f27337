//! What a journal holds. Stored journals must stay readable: enums only gain variants at their end, and no struct changes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tachos_wire::clock::{ClockKind, Reading};
use tachos_wire::control::Loss;

use crate::cpu::{CpuEvent, Sampling};
use crate::{Choice, Rank, heap};

/// `at` is trace time. `process` numbers the job's processes, since pids are used again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame<'a> {
    /// Always the first.
    Start(Box<Session>),
    /// Taken after the records that follow it were written, so that readings enclose their ticks.
    Clock(Reading),
    /// `command` is the arguments, each ending in a NUL.
    Process {
        process: u32,
        pid: u32,
        parent_pid: u32,
        at: u64,
        command: &'a [u8],
    },
    /// The process runs another program. Its threads so far are gone.
    Exec {
        process: u32,
        at: u64,
        command: &'a [u8],
    },
    ProcessEnd {
        process: u32,
        at: u64,
    },
    /// Whole records of one thread. They start a chunk, or else carry on from that thread's last frame.
    Records {
        process: u32,
        tid: u32,
        starts_chunk: bool,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// Recording is held back from now on, or with `None` no longer.
    Hold {
        at: u64,
        hold: Option<Hold>,
    },
    /// The whole job's counters so far.
    Totals {
        losses: Vec<(Loss, u64)>,
        probe_ticks: u64,
    },
    Note(Note),
    End {
        at: u64,
        outcome: Outcome,
    },
    /// How stacks are sampled, if they are.
    Sampling(Sampling),
    /// It comes before the records of the same flush, and has all that is earlier than they are.
    Cpu(Vec<CpuEvent>),
    /// It comes before any records.
    Choice(Choice),
    Readings(Readings),
    /// What is counted in regions. It comes before any records.
    Counters(Vec<Counter>),
    /// The event of the samples on an event.
    SampledEvent(Counter),
    /// What has changed in a process's own accounts.
    Usage {
        process: u32,
        at: u64,
        values: Vec<Sensed>,
    },
    /// How the heap is profiled, if it is.
    HeapMethod(heap::Method),
    /// It comes after the events that number its stacks.
    Heap(heap::Update),
    /// Where a process runs now. `cpus` are those that any of its threads may use.
    Placement {
        process: u32,
        cpus: Vec<u32>,
        rank: Option<Rank>,
    },
    /// The last. The others go straight to a builder, whose latest trace is at [`crate::checkpoint_beside`].
    Diverted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub source: String,
    pub unit: String,
    pub description: String,
    pub kind: CounterKind,
    /// It is counted only for a ratio's sake.
    pub is_operand: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CounterKind {
    Count,
    Level,
    /// In postfix order, over the names of counters before it, each word ending in a bar.
    Ratio(String),
}

/// One look at a device's sensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub at: u64,
    /// The device's, as in the probe's records.
    pub key: u64,
    pub name: String,
    pub vendor: String,
    pub values: Vec<Sensed>,
}

impl Readings {
    /// The key of the CPUs and their memory.
    pub const HOST: u64 = u64::MAX;
}

/// A name, a unit and a value.
pub type Sensed = (String, String, f64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub tachos_version: String,
    pub host: Host,
    /// The arguments, each ending in a NUL.
    pub command: Vec<u8>,
    pub clock: ClockKind,
    pub started: Reading,
    pub max_size: Option<u64>,
    pub capture_region: Option<Vec<u8>>,
    /// What one region or call costs the program, in picoseconds.
    pub event_cost_ps: u64,
    /// The folder with the recorder's socket.
    pub folder: Vec<u8>,
}

impl Session {
    pub fn folder(&self) -> &Path {
        OsStr::from_bytes(&self.folder).as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub machine_id: String,
    pub system_name: String,
    pub hostname: String,
    pub release: String,
    pub version: String,
    pub hardware_name: String,
    pub domain_name: String,
    pub boot_id: String,
    pub mount_namespace: u64,
}

impl Host {
    pub fn this() -> Self {
        let uname = rustix::system::uname();
        let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
        let line = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        Self {
            machine_id: line("/etc/machine-id"),
            system_name: text(uname.sysname()),
            hostname: text(uname.nodename()),
            release: text(uname.release()),
            version: text(uname.version()),
            hardware_name: text(uname.machine()),
            domain_name: text(uname.domainname()),
            boot_id: line("/proc/sys/kernel/random/boot_id"),
            mount_namespace: std::fs::metadata("/proc/self/ns/mnt").map_or(0, |namespace| namespace.ino()),
        }
    }

    /// Whether a socket's path means the same here as it does there.
    pub fn shares_files_with(&self, other: &Self) -> bool {
        (&self.boot_id, self.mount_namespace) == (&other.boot_id, other.mount_namespace)
    }
}

/// Why the recorder holds recording back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    StartPaused,
    Control,
    Schedule,
}

/// A source that was off, wholly or in part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Note {
    pub source: String,
    pub cause: String,
    pub fix: String,
}

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    /// tachos did not start it, and has stopped watching it.
    Detached,
}
