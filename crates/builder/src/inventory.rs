//! The rows that one process's device work refers to, each written on first use.

use std::rc::Rc;

use foldhash::HashMap;
use tachos_analysis::{Family, NameId, Place};
use tachos_trace::{
    Agent, AgentId, Allocation, CounterId, EventId, Kernel, LinkId, Operation, ProcessId, QueueId, Result, Span,
    StringId, SymbolId, ThreadId, Transfer,
};
use tachos_wire::record::{Shape, Source, TransferKind};

use crate::output::{Category, Output};

#[derive(Clone)]
pub struct Device {
    pub key: u64,
    pub is_cpu: bool,
    pub name: Rc<str>,
    pub vendor: Rc<str>,
}

/// The call that gave the work.
#[derive(Clone, Copy)]
pub struct Call {
    pub source: Source,
    pub process: ProcessId,
    pub thread: ThreadId,
    pub span: Span,
    /// `None` where it only stands in for a call that is not known.
    pub link: Option<LinkId>,
    pub place: Place,
}

/// A kernel or copy, but for its times.
#[derive(Clone)]
pub struct Described {
    name: NameId,
    row: Row,
}

#[derive(Clone)]
enum Row {
    Kernel(Kernel),
    Transfer(Transfer),
}

#[derive(Clone, Default)]
pub struct Inventory {
    queues: HashMap<(Source, u32), QueueId>,
    symbols: HashMap<(AgentId, Rc<str>), (SymbolId, StringId, NameId)>,
    counters: HashMap<(AgentId, Rc<str>), CounterId>,
}

impl Inventory {
    pub fn queue(&mut self, output: &mut Output, call: &Call, number: u32) -> Result<QueueId> {
        let key = (call.source, number);
        match self.queues.get(&key) {
            Some(known) => Ok(*known),
            None => Ok(*self.queues.entry(key).or_insert(output.writer.queue(call.process, number)?)),
        }
    }

    pub fn write_counts(
        &mut self,
        output: &mut Output,
        (process, agent): (ProcessId, AgentId),
        event: EventId,
        counts: &[(Rc<str>, f64)],
    ) -> Result<()> {
        for (name, value) in counts {
            let key = (agent, name.clone());
            let counter = match (self.counters.get(&key), output.counters.info(name)) {
                (Some(known), _) => *known,
                (None, Some(info)) => {
                    *self.counters.entry(key).or_insert(output.writer.kernel_counter(process, agent, info)?)
                }
                (None, None) => continue,
            };
            output.writer.reading(event, counter, *value)?;
        }
        Ok(())
    }

    /// `usage` is left out where the runtime does not tell it.
    pub fn kernel(
        &mut self,
        output: &mut Output,
        (process, agent): (ProcessId, AgentId),
        name: Rc<str>,
        [grid, workgroup]: [[u64; 3]; 2],
        usage: Option<Shape>,
    ) -> Result<Described> {
        let key = (agent, name);
        let (symbol, string, name) = match self.symbols.get(&key) {
            Some(known) => *known,
            None => {
                let display_name = tachos_symbols::kernel_name(&key.1);
                output.spend(key.1.len() + 3 * display_name.len());
                let symbol = output.writer.symbol(process, agent, &key.1, &display_name)?;
                usage.map(|usage| output.writer.registers(symbol, [usage.registers.into(), 0, 0])).transpose()?;
                let name = output.summarizer.name(&display_name, Family::Runtime);
                *self.symbols.entry(key).or_insert((symbol, output.writer.string(&display_name)?, name))
            }
        };
        let (shared_bytes, scratch_bytes) = usage.map(|usage| (usage.shared_bytes, usage.scratch_bytes)).unzip();
        let kernel = Kernel { agent, symbol, name: string, grid, workgroup, shared_bytes, scratch_bytes };
        Ok(Described { name, row: Row::Kernel(kernel) })
    }
}

impl Described {
    /// `agents` are the host's, the device's, and the receiver's in a copy between devices.
    pub fn transfer(
        output: &mut Output,
        kind: TransferKind,
        [host, agent, peer]: [AgentId; 3],
        bytes: u64,
        [from, to]: [u64; 2],
    ) -> Result<Self> {
        // OpenCL does not say whether or which way the last four move data.
        let (text, source, target) = match kind {
            TransferKind::HostToDevice => ("MEMORY_COPY_HOST_TO_DEVICE", host, agent),
            TransferKind::DeviceToHost => ("MEMORY_COPY_DEVICE_TO_HOST", agent, host),
            TransferKind::DeviceToDevice => ("MEMORY_COPY_DEVICE_TO_DEVICE", agent, peer),
            TransferKind::HostToHost => ("MEMORY_COPY_HOST_TO_HOST", host, host),
            TransferKind::Fill => ("MEMORY_FILL", agent, agent),
            TransferKind::Map => ("MEMORY_MAP", agent, agent),
            TransferKind::Unmap => ("MEMORY_UNMAP", agent, agent),
            TransferKind::Migrate => ("MEMORY_MIGRATE", agent, agent),
        };
        let transfer = Transfer { name: output.writer.string(text)?, from: (source, from), to: (target, to), bytes };
        Ok(Self { name: output.summarizer.name(text, Family::Runtime), row: Row::Transfer(transfer) })
    }

    pub fn write(&self, output: &mut Output, call: &Call, queue: QueueId, span: Span) -> Result<()> {
        let category = if let Row::Kernel(_) = self.row { Category::Kernel } else { Category::Copy };
        let event = call.event(output, category)?;
        self.write_as(output, call, queue, span, event)
    }

    pub fn write_as(&self, output: &mut Output, call: &Call, queue: QueueId, span: Span, event: EventId) -> Result<()> {
        let operation = Operation { thread: call.thread, queue, span, event };
        match &self.row {
            Row::Kernel(kernel) => {
                output.summarizer.kernel(call.place, self.name, span.duration());
                output.writer.kernel(&operation, kernel)
            }
            Row::Transfer(transfer) => {
                output.summarizer.copy(call.place, self.name, span.duration(), transfer.bytes);
                output.writer.transfer(&operation, transfer)
            }
        }
    }
}

impl Call {
    /// It takes as long as the call.
    pub fn write_allocation(&self, output: &mut Output, allocation: &Allocation) -> Result<()> {
        let name = output.summarizer.name(if allocation.freed { "FREE" } else { "ALLOC" }, Family::Runtime);
        output.summarizer.allocation(self.place, name, self.span.duration(), allocation.bytes);
        let event = self.event(output, Category::Allocation)?;
        output.writer.allocation(self.thread, self.span, event, allocation)
    }

    /// For a kernel that has counts.
    pub fn own_event(&self, output: &mut Output) -> Result<EventId> {
        let category = output.category(self.source, Category::Kernel)?;
        match self.link {
            Some(link) => output.writer.operation_event(category, link),
            None => output.writer.counted_event([category; 2], Default::default(), &[]),
        }
    }

    fn event(&self, output: &mut Output, category: Category) -> Result<EventId> {
        let category = output.category(self.source, category)?;
        match self.link {
            Some(link) => output.writer.operation_event(category, link),
            None => output.writer.shared_event(category, category, Default::default()),
        }
    }
}

impl Device {
    /// The host's agent and the device's.
    pub fn agents(&self, output: &mut Output, process: ProcessId) -> Result<(AgentId, AgentId)> {
        let own = Agent { is_cpu: self.is_cpu, name: &self.name, vendor: &self.vendor };
        Ok((host_agent(output, process)?, agent(output, process, Some(self.key), &own)?))
    }
}

pub fn host_agent(output: &mut Output, process: ProcessId) -> Result<AgentId> {
    agent(output, process, None, &Agent { is_cpu: true, name: "Host", vendor: "" })
}

fn agent(output: &mut Output, process: ProcessId, key: Option<u64>, agent: &Agent<'_>) -> Result<AgentId> {
    match output.agents.get(&key) {
        Some(known) => Ok(*known),
        None => output.writer.agent(process, agent).inspect(|id| _ = output.agents.insert(key, *id)),
    }
}
