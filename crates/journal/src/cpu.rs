//! What the sampler journals. As with frames, enums only gain variants at their end, and no struct changes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampling {
    pub method: Method,
    pub period_ns: u64,
    pub stack_bytes: u32,
    pub python_period_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    PerfEvents,
    Timer,
}

/// Modules, frames and stacks are numbered from 1, and come before their first use. Times are trace time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuEvent {
    Module {
        id: u32,
        module: Module,
    },
    /// A native frame. Addresses are the module's own, and a caller's is within its call instruction.
    /// `function` is where the unwind table says that its function starts.
    Code {
        id: u32,
        module: u32,
        address: u64,
        function: u64,
    },
    /// A Python frame.
    Line {
        id: u32,
        function: String,
        file: String,
        line: u32,
    },
    /// A frame, under the stack of its callers or with 0 under none.
    Stack {
        id: u64,
        parent: u64,
        frame: u32,
    },
    Thread {
        process: u32,
        tid: u32,
        at: u64,
        what: ThreadEvent,
    },
    /// The arguments after an exec, each ending in a NUL.
    Command {
        process: u32,
        at: u64,
        command: Vec<u8>,
    },
    Lost {
        what: Lost,
        count: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Module {
    /// The size and time of change identify a file that has no build id.
    File {
        path: Vec<u8>,
        build_id: Vec<u8>,
        size: u64,
        modified_ns: i64,
    },
    Vdso {
        build_id: Vec<u8>,
    },
    /// All of a process's code that is in no file.
    Jit {
        pid: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadEvent {
    /// `weight` is CPU time. A cut stack lacks its outer frames.
    Sample {
        stack: u64,
        weight: u64,
        is_cut: bool,
    },
    /// `weight` is wall-clock time.
    PythonSample {
        stack: u64,
        weight: u64,
    },
    /// It was in this state for this long, up to now.
    Was {
        state: ThreadState,
        duration: u64,
    },
    Name(Vec<u8>),
    End,
    /// `weight` is how often the sampled event happened.
    EventSample {
        stack: u64,
        weight: u64,
        is_cut: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadState {
    Running,
    Preempted,
    Asleep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lost {
    Samples,
    /// Records of switches, forks and mappings.
    SchedulerRecords,
    PythonSamples,
}
