//! Work that a runtime reports by itself, joined to its call by the runtime's correlation number.
//!
//! A call may give any number of operations, as a graph's launch does, so nothing says when it has had its last. Threads
//! are journalled in turn, so an operation may also come first.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tachos_analysis::Place;
use tachos_trace::{Allocation, ProcessId, Result, Span, ThreadId};
use tachos_wire::control::Loss;
use tachos_wire::record::{Deed, Source, TransferKind};

use crate::counts::KernelCounts;
use crate::inventory::{Call, Described, Device, Inventory};
use crate::losses::{Gap, PENDING_LIMIT};
use crate::output::Output;

/// A call that has had an operation is forgotten after this many later ones.
const RECENT_CALLS: usize = 25_000;
/// What CUPTI typically adds to a launch or copy, for the estimate of overhead. The GPU bundle measures it.
const ISSUE_COST_NS: u64 = 1_400;

#[derive(Clone)]
pub struct Issued {
    pub call: Call,
    /// A copy's source and destination, where the arguments tell.
    pub addresses: [u64; 2],
    pub launch: Launch,
    /// Its direction and size, likewise.
    pub copying: (Option<TransferKind>, u64),
    pub is_awaited: bool,
    /// If its kernel was counted. They are empty once that is written.
    pub counts: Option<Box<RefCell<KernelCounts>>>,
}

/// A kernel's sizes, where the arguments tell, and else zeros.
#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub grid: [u32; 3],
    pub workgroup: [u32; 3],
    pub is_in_workgroups: bool,
}

impl Launch {
    /// The grid and the workgroup, in work-items.
    fn sizes(self) -> [[u64; 3]; 2] {
        let [grid, workgroup] = [self.grid, self.workgroup].map(|sizes| sizes.map(u64::from));
        let scale = if self.is_in_workgroups { workgroup } else { [1; 3] };
        [std::array::from_fn(|axis| grid[axis] * scale[axis]), workgroup]
    }
}

#[derive(Clone)]
pub struct Reported {
    pub source: Source,
    /// The thread that heard of it.
    pub reporter: (ProcessId, ThreadId),
    pub device: Device,
    pub stream: u32,
    /// `None` if it had not finished.
    pub span: Option<Span>,
    pub deed: Deed<Rc<str>, Device>,
    pub counts: KernelCounts,
}

type Key = (Source, u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// Still waiting, and no longer among the recent.
    Overdue,
    Answered,
}

#[derive(Clone, Default)]
pub struct Correlations {
    inventory: Inventory,
    calls: HashMap<Key, (Issued, State)>,
    /// Oldest first.
    recent: VecDeque<Key>,
    early: HashMap<Key, Vec<Reported>>,
    early_count: usize,
}

impl Correlations {
    pub fn issue(&mut self, output: &mut Output, correlation: u64, issued: Issued) -> Result<()> {
        let key = (issued.call.source, correlation);
        let early = self.early.remove(&key).unwrap_or_default();
        self.early_count -= early.len();
        let state = if early.is_empty() { State::Waiting } else { State::Answered };
        early.into_iter().try_for_each(|reported| write(&mut self.inventory, output, Some(&issued), reported))?;
        for oldest in self.recent.drain(..self.recent.len().saturating_sub(RECENT_CALLS)) {
            match self.calls.get_mut(&oldest) {
                Some((_, state @ State::Waiting)) => *state = State::Overdue,
                _ => _ = self.calls.remove(&oldest),
            }
        }
        if self.calls.len() == PENDING_LIMIT {
            self.calls.retain(|_, (issued, _)| issued.is_awaited);
            if self.calls.len() > PENDING_LIMIT / 2 {
                self.forget_calls(output, Gap::TooManyPending);
            }
        }
        self.recent.push_back(key);
        self.calls.insert(key, (issued, state));
        if key.0 == Source::Cuda {
            output.runtime_cost_ns += ISSUE_COST_NS;
        }
        Ok(())
    }

    pub fn report(&mut self, output: &mut Output, correlation: u64, reported: Reported) -> Result<()> {
        let key = (reported.source, correlation);
        if let Some((issued, state)) = self.calls.get_mut(&key) {
            if std::mem::replace(state, State::Answered) == State::Overdue {
                self.recent.push_back(key);
            }
            return write(&mut self.inventory, output, Some(issued), reported);
        }
        // No call has that number.
        if correlation == 0 {
            return write(&mut self.inventory, output, None, reported);
        }
        self.early.entry(key).or_default().push(reported);
        self.early_count += 1;
        if self.early_count == PENDING_LIMIT { self.write_unlinked(output) } else { Ok(()) }
    }

    pub fn close(mut self, output: &mut Output) -> Result<()> {
        self.forget_calls(output, Gap::Unfinished);
        self.write_unlinked(output)
    }

    fn forget_calls(&mut self, output: &mut Output, gap: Gap) {
        let missed = self.calls.drain().filter(|(_, (issued, state))| issued.is_awaited && *state != State::Answered);
        output.losses.add(gap, missed.count() as u64);
        self.recent.clear();
    }

    fn write_unlinked(&mut self, output: &mut Output) -> Result<()> {
        let mut early: Vec<_> = self.early.drain().collect();
        early.sort_unstable_by_key(|((source, correlation), _)| (*source as u8, *correlation));
        self.early_count = 0;
        let mut operations = early.into_iter().flat_map(|(_, operations)| operations);
        operations.try_for_each(|reported| write(&mut self.inventory, output, None, reported))
    }
}

fn write(inventory: &mut Inventory, output: &mut Output, issued: Option<&Issued>, reported: Reported) -> Result<()> {
    let Reported { source, reporter: (process, thread), device, stream, span, deed, mut counts } = reported;
    if let Some(counted) = issued.and_then(|issued| issued.counts.as_ref()) {
        counts = if let Deed::Kernel { .. } = deed { counted.take() } else { Vec::new() };
        // It is of a replay for another pass, which is not the program's work.
        if counts.is_empty() {
            return Ok(());
        }
    }
    if issued.is_none() && !output.keeps_unlinked(source, matches!(deed, Deed::Transfer { .. } | Deed::PeerCopy { .. }))
    {
        return Ok(());
    }
    let Some(span) = span else {
        output.losses.add(Gap::Unfinished, 1);
        return Ok(());
    };
    if !output.has_room(16 * counts.len())? {
        output.losses.add(Gap::Probe(Loss::SizeLimit), 1);
        return Ok(());
    }
    let unknown = Call { source, process, thread, span, link: None, place: Place::default() };
    let (call, addresses) = issued.map_or((unknown, [0; 2]), |issued| (issued.call, issued.addresses));
    let (host, agent) = device.agents(output, process)?;
    let described = match deed {
        // HIP's tracer hook tells no shape.
        Deed::Kernel { name, shape } if source == Source::Hip && shape.grid == [0; 3] => {
            let launch = issued.map(|issued| issued.launch).unwrap_or_default();
            inventory.kernel(output, (process, agent), name, launch.sizes(), None)?
        }
        Deed::Kernel { name, shape } => {
            let sizes = [shape.grid, shape.workgroup.map(u64::from)];
            inventory.kernel(output, (process, agent), name, sizes, Some(shape))?
        }
        Deed::Transfer { kind, bytes } => {
            let (direction, told_bytes) = issued.map(|issued| issued.copying).unwrap_or_default();
            let kind = direction.filter(|_| kind == TransferKind::DeviceToDevice).unwrap_or(kind);
            let bytes = if told_bytes == 0 { bytes } else { told_bytes };
            Described::transfer(output, kind, [host, agent, agent], bytes, addresses)?
        }
        Deed::PeerCopy { to, bytes } => {
            let agents = [host, agent, to.agents(output, process)?.1];
            Described::transfer(output, TransferKind::DeviceToDevice, agents, bytes, addresses)?
        }
        Deed::Memory { address, bytes, freed, on_host } => {
            let agent = if on_host { host } else { agent };
            return call.write_allocation(output, &Allocation { agent, address, bytes, freed });
        }
    };
    let queue = inventory.queue(output, &call, stream)?;
    if counts.is_empty() {
        return described.write(output, &call, queue, span);
    }
    let event = call.own_event(output)?;
    inventory.write_counts(output, (process, agent), event, &counts)?;
    described.write_as(output, &call, queue, span, event)
}
