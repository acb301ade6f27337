//! What a [`Writer`](crate::Writer) takes and gives.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($name:ident)*) => {
        $(#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(crate) i64);)*
    };
}

ids!(StringId NodeId AgentId QueueId SymbolId EventId LinkId CounterId ThreadKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub(crate) node: NodeId,
    pub(crate) id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId {
    pub(crate) process: ProcessId,
    pub(crate) id: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    pub const ALL: Self = Self { start: i64::MIN, end: i64::MAX };

    pub fn duration(self) -> u64 {
        self.end.saturating_sub(self.start).max(0) as u64
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Node<'a> {
    pub machine_id: &'a str,
    pub system_name: &'a str,
    pub hostname: &'a str,
    pub release: &'a str,
    pub version: &'a str,
    pub hardware_name: &'a str,
    pub domain_name: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub struct Agent<'a> {
    pub is_cpu: bool,
    pub name: &'a str,
    pub vendor: &'a str,
}

/// What a region's or mark's event row says beyond its category. Most say nothing, and so can share one row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub domain: Option<StringId>,
    /// It was started and stopped by id, and so need not nest.
    pub range: bool,
    /// It never ended, and was closed where its thread or process did.
    pub open: bool,
}

/// What kernels and copies have in common.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub thread: ThreadId,
    pub queue: QueueId,
    pub span: Span,
    pub event: EventId,
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub agent: AgentId,
    pub symbol: SymbolId,
    pub name: StringId,
    /// In work-items.
    pub grid: [u64; 3],
    pub workgroup: [u64; 3],
    /// Of a workgroup.
    pub shared_bytes: Option<u32>,
    /// Of a work-item.
    pub scratch_bytes: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub name: StringId,
    pub from: (AgentId, u64),
    pub to: (AgentId, u64),
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub agent: AgentId,
    pub address: u64,
    pub bytes: u64,
    pub freed: bool,
}
