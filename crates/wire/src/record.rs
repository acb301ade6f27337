//! The events that one thread writes, one after another, into a chunk.
//!
//! They are stored in [postcard](https://postcard.jamesmunns.com/wire-format)'s format and copied into journals as they
//! are. Stored journals must stay readable, so every enum here only ever gains variants at its end, and no struct changes.

use serde::{Deserialize, Serialize};

/// The longest name that is kept whole, in bytes.
pub const NAME_LIMIT: usize = 16_000;
/// The same for the names of domains, devices and threads.
pub const SHORT_NAME_LIMIT: usize = 256;
/// How many recorded regions and calls one thread can have open.
pub const NESTING_LIMIT: usize = 1024;

/// The position of a [`Record::Name`] among those of its chunk. Each chunk spells out the names that it uses, so the
/// probe keeps no table that could grow, and a forked child owes nothing to its parent.
pub type NameIndex = u16;

/// The interface that an event came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    Api,
    Roctx,
    Nvtx,
    OpenCl,
}

/// What a region, range or mark is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub source: Source,
    pub domain: Option<NameIndex>,
    pub name: NameIndex,
}

/// `at` is in ticks. `after` is the ticks since the chunk's previous `Begin` or `End`, or since 0, wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// Opens a nested region or an API call.
    Begin {
        label: Label,
        after: u64,
    },
    /// Closes one. `inner` counts those opened later and still open, which belong to other domains.
    End {
        inner: u16,
        after: u64,
    },
    Name(&'a [u8]),
    Mark {
        label: Label,
        at: u64,
    },
    /// Opens a range that any thread of the process may close.
    Start {
        label: Label,
        range: u64,
        at: u64,
    },
    Stop {
        range: u64,
        at: u64,
    },
    /// A thread's name: one `chosen` through a marker API, or else the kernel's.
    ThreadName {
        tid: u32,
        name: NameIndex,
        chosen: bool,
    },
    ThreadEnd {
        at: u64,
    },
    /// The program paused or resumed its own recording: of one thread, or with a `tid` of 0 of the process.
    SetPaused {
        tid: u32,
        paused: bool,
        at: u64,
    },
    /// The innermost open call gave work to a device.
    Launch(Launch),
    /// That work is over. It may be written by any thread.
    Finish(Finish),
    /// The innermost open call allocated or freed device memory.
    Allocation(Allocation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Tells apart devices of one name. The same in every process of a node.
    pub key: u64,
    pub name: NameIndex,
    pub vendor: NameIndex,
    pub is_cpu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Pairs the launch with its [`Finish`] within a process.
    pub link: u64,
    pub device: Device,
    /// Numbers the process's queues.
    pub queue: u32,
    pub work: Work<NameIndex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work<Name> {
    /// Sizes are in work-items. A workgroup of zeros was left to the runtime.
    Kernel {
        name: Name,
        grid: [u64; 3],
        workgroup: [u64; 3],
    },
    Transfer {
        kind: TransferKind,
        bytes: u64,
        from: u64,
        to: u64,
    },
}

impl<Name> Work<Name> {
    pub fn with_name<Other>(&self, convert: impl FnOnce(&Name) -> Other) -> Work<Other> {
        match *self {
            Self::Kernel { ref name, grid, workgroup } => Work::Kernel { name: convert(name), grid, workgroup },
            Self::Transfer { kind, bytes, from, to } => Work::Transfer { kind, bytes, from, to },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransferKind {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Fill,
    Map,
    Unmap,
    Migrate,
}

/// `queued`, `start` and `end` are nanoseconds on the device's own clock, or 0 where the runtime gave none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finish {
    pub link: u64,
    pub queued: u64,
    pub start: u64,
    pub end: u64,
    /// The ticks at which the probe knew that the work was over.
    pub seen: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub device: Device,
    pub address: u64,
    pub bytes: u64,
    pub freed: bool,
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`, and moves past it. `None` if there is no valid one.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
        *bytes = rest;
        Some(record)
    }
}
