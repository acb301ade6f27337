//! What a device's idle time is blamed on.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::OTHER_NAMES;

const NAME_LIMIT: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CauseKind {
    Region,
    Python,
    Native,
    BlockingCall,
    Copy,
    Allocation,
    OtherCall,
    /// A call that launches, and the time from its start to its work's.
    Launch,
    /// The work had been launched before the gap began.
    Queued,
    Asleep,
    Preempted,
    Unknown,
}

impl CauseKind {
    pub fn word(self) -> &'static str {
        [
            "region",
            "python",
            "native",
            "blocking call",
            "copy",
            "allocation",
            "call",
            "launch",
            "queued",
            "asleep",
            "preempted",
            "unknown",
        ][self as usize]
    }

    pub fn of_call(name: &str) -> Self {
        let name = name.split(" @ ").next().unwrap_or_default().to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        match () {
            () if has(&[
                "synchronize",
                "finish",
                "waitforevents",
                "signal_wait",
                "omp barrier",
                "mpi_wait",
                "mpi_barrier",
            ]) =>
            {
                Self::BlockingCall
            }
            () if has(&["launch", "ndrange", "enqueuetask", "target submit"]) => Self::Launch,
            () if has(&[
                "memcpy",
                "memset",
                "copy",
                "enqueueread",
                "enqueuewrite",
                "enqueuemap",
                "enqueueunmap",
                "enqueuefill",
            ]) =>
            {
                Self::Copy
            }
            () if has(&["alloc", "free", "clcreatebuffer", "clreleasememobject"]) => Self::Allocation,
            () => Self::OtherCall,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub name: String,
    pub time: u64,
    /// The part of it after the device's first kernel.
    pub steady_time: u64,
    /// Of a region: the function that has most of its samples.
    pub function: Option<String>,
}

pub type CauseId = usize;

/// The causes of all devices, by number.
#[derive(Default)]
pub struct Names {
    ids: HashMap<CauseKind, HashMap<Box<str>, CauseId>>,
    /// Their kinds take a while to work out.
    calls: HashMap<Box<str>, CauseId>,
    pub all: Vec<(CauseKind, String)>,
}

impl Names {
    pub fn id(&mut self, kind: CauseKind, name: &str) -> CauseId {
        // PyTorch numbers each operator that it marks.
        let is_numbers = |at: &usize| [", seq = ", ", op_id = "].iter().any(|mark| name[*at..].starts_with(mark));
        let name = name.match_indices(',').map(|(at, _)| at).find(is_numbers).map_or(name, |at| &name[..at]);
        let ids = self.ids.entry(kind).or_default();
        let name = if ids.len() < NAME_LIMIT || ids.contains_key(name) { name } else { OTHER_NAMES };
        ids.get(name).copied().unwrap_or_else(|| {
            self.all.push((kind, name.into()));
            *ids.entry(name.into()).or_insert(self.all.len() - 1)
        })
    }

    pub fn of_call(&mut self, name: &str) -> CauseId {
        self.calls.get(name).copied().unwrap_or_else(|| {
            let id = self.id(CauseKind::of_call(name), name);
            self.calls.extend((self.calls.len() < NAME_LIMIT).then(|| (name.into(), id)));
            id
        })
    }

    pub fn unmarked(&mut self, kind: CauseKind) -> CauseId {
        let name = match kind {
            CauseKind::Asleep => "(asleep, in no region)",
            CauseKind::Preempted => "(waiting for a CPU)",
            _ => "(host code in no region)",
        };
        self.id(kind, name)
    }
}
