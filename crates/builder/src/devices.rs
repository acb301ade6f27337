//! One process's work on devices: joins each launch to its finish, and puts it on the host's clock.

use std::rc::Rc;

use foldhash::HashMap;
use tachos_analysis::{Family, NameId, Place};
use tachos_trace::{
    Agent, AgentId, Allocation, Kernel, LinkId, Operation, ProcessId, QueueId, Result, Span, StringId, SymbolId,
    ThreadId, Transfer,
};
use tachos_wire::record::{Finish, TransferKind, Work};

use crate::losses::{Gap, PENDING_LIMIT};
use crate::output::Output;

pub struct Device {
    pub key: u64,
    pub is_cpu: bool,
    pub name: Rc<str>,
    pub vendor: Rc<str>,
}

/// What a call did.
pub enum Effect {
    Launch { link: u64, device: Device, queue: u32, work: Work<Rc<str>> },
    Allocation { device: Device, address: u64, bytes: u64, freed: bool },
}

#[derive(Clone, Copy)]
pub struct Call {
    pub process: ProcessId,
    pub thread: ThreadId,
    pub span: Span,
    pub link: LinkId,
    pub place: Place,
}

struct Launched {
    call: Call,
    agent: AgentId,
    queue: QueueId,
    name: NameId,
    row: Row,
}

enum Row {
    Kernel(Kernel),
    Transfer(Transfer),
}

/// Threads are journalled in turn, so a finish may come before its launch.
enum Half {
    /// `None` if there was no room for it.
    Launch(Option<Box<Launched>>),
    /// With the time at which it was seen.
    Finish(Finish, i64),
}

#[derive(Default)]
pub struct Devices {
    queues: HashMap<u32, QueueId>,
    symbols: HashMap<(AgentId, Rc<str>), (SymbolId, StringId, NameId)>,
    pending: HashMap<u64, Half>,
    /// How far each device's clock is behind `CLOCK_MONOTONIC_RAW`.
    lags: HashMap<AgentId, i64>,
}

impl Devices {
    pub fn apply(&mut self, output: &mut Output, call: Call, effect: Effect) -> Result<()> {
        match effect {
            Effect::Launch { link, device, queue, work } => {
                let launched = self.describe(output, call, &device, queue, work)?;
                output.owe();
                self.pair(output, link, Half::Launch(Some(launched.into())))
            }
            Effect::Allocation { device, address, bytes, freed } => {
                let (_, agent) = agents(output, call.process, &device)?;
                let name = output.summarizer.name(if freed { "FREE" } else { "ALLOC" }, Family::Runtime);
                output.summarizer.allocation(call.place, name, call.span.duration(), bytes);
                let category = output.writer.string("opencl_memory_allocate")?;
                let event = output.writer.operation_event(category, call.link)?;
                output.spend(0);
                output.writer.allocation(call.thread, call.span, event, &Allocation { agent, address, bytes, freed })
            }
        }
    }

    /// A launch whose call there was no room for.
    pub fn skip(&mut self, output: &mut Output, link: u64) -> Result<()> {
        self.pair(output, link, Half::Launch(None))
    }

    pub fn finish(&mut self, output: &mut Output, finish: Finish) -> Result<()> {
        self.pair(output, finish.link, Half::Finish(finish, output.timeline.time(finish.seen)))
    }

    pub fn abandon(self, output: &mut Output) {
        let launches = self.pending.values().filter(|half| matches!(half, Half::Launch(Some(_))));
        output.losses.add(Gap::Unfinished, launches.count() as u64);
    }

    fn describe(
        &mut self,
        output: &mut Output,
        call: Call,
        device: &Device,
        queue: u32,
        work: Work<Rc<str>>,
    ) -> Result<Launched> {
        let (host, agent) = agents(output, call.process, device)?;
        let queue = match self.queues.get(&queue) {
            Some(known) => *known,
            None => *self.queues.entry(queue).or_insert(output.writer.queue(call.process, queue)?),
        };
        let (name, row) = match work {
            Work::Kernel { name, grid, workgroup } => {
                let (symbol, string, name) = self.symbol(output, call.process, agent, name)?;
                (
                    name,
                    Row::Kernel(Kernel {
                        agent,
                        symbol,
                        name: string,
                        grid,
                        workgroup,
                        shared_bytes: None,
                        scratch_bytes: None,
                    }),
                )
            }
            Work::Transfer { kind, bytes, from, to } => {
                // OpenCL does not say whether or which way the last four move data.
                let (text, source, target) = match kind {
                    TransferKind::HostToDevice => ("MEMORY_COPY_HOST_TO_DEVICE", host, agent),
                    TransferKind::DeviceToHost => ("MEMORY_COPY_DEVICE_TO_HOST", agent, host),
                    TransferKind::DeviceToDevice => ("MEMORY_COPY_DEVICE_TO_DEVICE", agent, agent),
                    TransferKind::HostToHost => ("MEMORY_COPY_HOST_TO_HOST", host, host),
                    TransferKind::Fill => ("MEMORY_FILL", agent, agent),
                    TransferKind::Map => ("MEMORY_MAP", agent, agent),
                    TransferKind::Unmap => ("MEMORY_UNMAP", agent, agent),
                    TransferKind::Migrate => ("MEMORY_MIGRATE", agent, agent),
                };
                let transfer =
                    Transfer { name: output.writer.string(text)?, from: (source, from), to: (target, to), bytes };
                (output.summarizer.name(text, Family::Runtime), Row::Transfer(transfer))
            }
        };
        Ok(Launched { call, agent, queue, name, row })
    }

    fn symbol(
        &mut self,
        output: &mut Output,
        process: ProcessId,
        agent: AgentId,
        name: Rc<str>,
    ) -> Result<(SymbolId, StringId, NameId)> {
        let key = (agent, name);
        if let Some(known) = self.symbols.get(&key) {
            return Ok(*known);
        }
        let display_name = tachos_symbols::kernel_name(&key.1);
        output.spend(key.1.len() + 3 * display_name.len());
        let symbol = output.writer.symbol(process, agent, &key.1, &display_name)?;
        let ids =
            (symbol, output.writer.string(&display_name)?, output.summarizer.name(&display_name, Family::Runtime));
        Ok(*self.symbols.entry(key).or_insert(ids))
    }

    fn pair(&mut self, output: &mut Output, link: u64, half: Half) -> Result<()> {
        match (self.pending.remove(&link), half) {
            (Some(Half::Launch(launched)), Half::Finish(finish, seen))
            | (Some(Half::Finish(finish, seen)), Half::Launch(launched)) => {
                return launched.map_or(Ok(()), |launched| self.write(output, &launched, &finish, seen));
            }
            (_, half) if self.pending.len() < PENDING_LIMIT => _ = self.pending.insert(link, half),
            (_, Half::Launch(_)) => output.losses.add(Gap::TooManyPending, 1),
            (_, Half::Finish(..)) => {}
        }
        Ok(())
    }

    fn write(&mut self, output: &mut Output, launched: &Launched, finish: &Finish, seen: i64) -> Result<()> {
        let Launched { call, agent, queue, name, row } = launched;
        output.settle();
        // The probe has counted it.
        if finish.start == 0 {
            return Ok(());
        }
        let lead = output.timeline.lead_over_raw(call.span.start);
        let span = on_host_clock(finish, call.span, seen, lead, self.lags.entry(*agent).or_default());
        let category = if let Row::Kernel(_) = row { "opencl_kernel_dispatch" } else { "opencl_memory_copy" };
        let category = output.writer.string(category)?;
        let event = output.writer.operation_event(category, call.link)?;
        let operation = Operation { thread: call.thread, queue: *queue, span, event };
        match row {
            Row::Kernel(kernel) => {
                output.summarizer.kernel(call.place, *name, span.duration());
                output.writer.kernel(&operation, kernel)
            }
            Row::Transfer(transfer) => {
                output.summarizer.copy(call.place, *name, span.duration(), transfer.bytes);
                output.writer.transfer(&operation, transfer)
            }
        }
    }
}

/// The host's agent and the device's.
fn agents(output: &mut Output, process: ProcessId, device: &Device) -> Result<(AgentId, AgentId)> {
    let mut agent = |key, agent: Agent<'_>| match output.agents.get(&key) {
        Some(known) => Ok(*known),
        None => output.writer.agent(process, &agent).inspect(|id| _ = output.agents.insert(key, *id)),
    };
    let host = agent(None, Agent { is_cpu: true, name: "Host", vendor: "" })?;
    Ok((host, agent(Some(device.key), Agent { is_cpu: device.is_cpu, name: &device.name, vendor: &device.vendor })?))
}

/// A command was queued during its call, and ended before it was seen to. That bounds the offset between the clocks.
/// `lag` moves only as far as it must, so it is exact for a device on the host's raw clock, and follows any other's drift.
fn on_host_clock(finish: &Finish, call: Span, seen: i64, lead_over_raw: i64, lag: &mut i64) -> Span {
    let offset = |host: i64, device: u64| host.wrapping_sub(device.cast_signed()).wrapping_sub(lead_over_raw);
    let (earliest, latest) = match finish.queued {
        queued @ 1.. if queued <= finish.start => {
            (offset(call.start, queued), offset(call.end, queued).min(offset(seen, finish.end)))
        }
        _ => (offset(call.start, finish.start), offset(seen, finish.end)),
    };
    *lag = (*lag).min(latest).max(earliest);
    let time = |device: u64| device.cast_signed().wrapping_add(lead_over_raw).wrapping_add(*lag);
    Span { start: time(finish.start), end: time(finish.end) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A command queued 2 µs into a call of 5 µs, that runs from 10 to 30 µs and is seen at 40.
    fn place(call_start: i64, device_clock: impl Fn(i64) -> i64, lag: &mut i64) -> i64 {
        let [queued, start, end] = [2_000, 10_000, 30_000].map(|after| device_clock(call_start + after) as u64);
        let call = Span { start: call_start, end: call_start + 5_000 };
        let span = on_host_clock(&Finish { link: 1, queued, start, end, seen: 0 }, call, call_start + 40_000, 700, lag);
        assert_eq!(span.duration(), end - start);
        span.start - (call_start + 10_000)
    }

    #[test]
    fn a_device_on_the_raw_clock_is_placed_exactly() {
        assert_eq!(place(1_000_000, |host| host - 700, &mut 0), 0);
    }

    #[test]
    fn a_drifting_clock_with_another_epoch_stays_within_the_call() {
        let mut lag = 0;
        for second in 1..100 {
            let error =
                place(second * 1_000_000_000, |host| 1_700_000_000_000_000_000 + host + host / 10_000, &mut lag);
            assert!((-2_010..=3_010).contains(&error), "{error} ns off after {second} s");
        }
    }
}
