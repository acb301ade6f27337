//! The events that one thread writes, one after another, into a chunk.
//!
//! They are stored in [postcard](https://postcard.jamesmunns.com/wire-format)'s format and copied into journals as they
//! are. Stored journals must stay readable, so every enum here only ever gains variants at its end, and no struct changes.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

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
    Cuda,
    Hip,
    Hsa,
    Rccl,
    RocDecode,
    RocJpeg,
    /// A label's name is the construct, and its domain a [`Site`](crate::site::Site).
    OpenMp,
    Papi,
    Mpi,
    /// PyTorch's collectives on CPUs.
    Gloo,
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
    /// The next argument of the innermost open call.
    Argument {
        name: NameIndex,
        value: Value,
    },
    /// The runtime will report any number of [`Operation`]s of the innermost open call under this number, which rises
    /// from call to call. If it `is_awaited` and there is none, one is missing.
    Issue {
        correlation: u64,
        is_awaited: bool,
    },
    /// It may be written by any thread, before or after its [`Record::Issue`].
    Operation(Operation),
    /// What the innermost open call copies, as far as its arguments tell, and else `None` or 0. It outranks the
    /// runtime's report, which for pinned memory may have the wrong direction or size.
    Copying {
        direction: Option<TransferKind>,
        bytes: u64,
    },
    Team {
        team: u64,
        event: TeamEvent,
    },
    /// The innermost open call was itself this work, from its start to its end.
    Perform {
        device: Device,
        work: Work<NameIndex>,
    },
    /// What was counted in the open region that has `inner` others open in it. `value` is an `f64`, in little-endian
    /// bytes and NaN for none. `missed` is the millionths of the region's time in which it was not counted.
    Count {
        inner: u16,
        name: NameIndex,
        value: [u8; 8],
        missed: u32,
    },
    /// The same for a level, such as a temperature, that the recorder has not been told of.
    Level {
        inner: u16,
        name: NameIndex,
        value: [u8; 8],
    },
    /// Says what a GPU's counter is, before this thread's first count of it. One with neither a `formula` nor `is_mean`
    /// is added up.
    Counter {
        name: NameIndex,
        description: NameIndex,
        unit: Option<NameIndex>,
        formula: Option<NameIndex>,
        is_mean: bool,
        is_operand: bool,
    },
    /// What was counted in the kernel of this thread's next [`Record::Issue`] of CUDA, or [`Record::Operation`] of HIP.
    KernelCount {
        name: NameIndex,
        value: [u8; 8],
    },
    /// What the innermost open call of MPI moved. A call that sends and receives has two.
    Message(Message),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub kind: MessageKind,
    pub bytes: u64,
    /// A rank of the whole job, which for a collective is its root. It is negative for none.
    pub peer: i32,
    /// Negative for none.
    pub tag: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MessageKind {
    Sent,
    Received,
    /// A receive that ends later. Its bytes are the room for them.
    Posted,
    /// This rank's part of a collective, or what it read from a file or wrote.
    Other,
    /// A collective of all ranks, from which none returns before all have called it. Its tag counts those.
    Meeting,
}

/// A worker hears that an OpenMP team is over only when it is given its next one, or never. So its last wait is ended by
/// the thread that made the team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TeamEvent {
    /// The innermost open OpenMP call, and those to come in it, end no later than the team.
    Arrive,
    /// The worker has heard. The `End`s of those calls follow.
    Depart { at: u64 },
    /// The team ended with this thread's last call.
    Disband,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Integer(i64),
    Size(u64),
    /// An address or a handle.
    Pointer(u64),
    /// The address that a copy reads, which a runtime's own report of it may lack.
    From(u64),
    /// The address that a copy or fill writes.
    To(u64),
    /// A launch's grid in workgroups, which a runtime's own report of the kernel may lack.
    Workgroups([u32; 3]),
    /// Its grid in work-items.
    Grid([u32; 3]),
    Workgroup([u32; 3]),
}

/// Work as a runtime reports it, once it is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub source: Source,
    pub correlation: u64,
    pub device: Device,
    /// The runtime's own number for it.
    pub stream: u32,
    /// In nanoseconds of trace time. It is 0 for work that had not finished when the runtime was last asked.
    pub start: u64,
    pub duration: u64,
    pub deed: Deed<NameIndex, Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed<Name, Peer> {
    Kernel { name: Name, shape: Shape },
    Transfer { kind: TransferKind, bytes: u64 },
    PeerCopy { to: Peer, bytes: u64 },
    Memory { address: u64, bytes: u64, freed: bool, on_host: bool },
}

/// Sizes are in work-items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u64; 3],
    pub workgroup: [u32; 3],
    /// For each workgroup.
    pub shared_bytes: u32,
    /// For each work-item, as are the registers.
    pub scratch_bytes: u32,
    pub registers: u16,
}

impl<Name, Peer> Deed<Name, Peer> {
    pub fn resolve<OtherName, OtherPeer, Error>(
        self,
        name_of: impl FnOnce(Name) -> Result<OtherName, Error>,
        peer_of: impl FnOnce(Peer) -> Result<OtherPeer, Error>,
    ) -> Result<Deed<OtherName, OtherPeer>, Error> {
        Ok(match self {
            Self::Kernel { name, shape } => Deed::Kernel { name: name_of(name)?, shape },
            Self::Transfer { kind, bytes } => Deed::Transfer { kind, bytes },
            Self::PeerCopy { to, bytes } => Deed::PeerCopy { to: peer_of(to)?, bytes },
            Self::Memory { address, bytes, freed, on_host } => Deed::Memory { address, bytes, freed, on_host },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Tells apart devices of one name. The same in every process of a node.
    pub key: u64,
    pub name: NameIndex,
    pub vendor: NameIndex,
    pub is_cpu: bool,
}

impl Device {
    /// For one that has a UUID, or else only a number.
    pub fn key_of(identity: Result<[u8; 16], u32>) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
    }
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
