//! Work that the probe follows itself: joins each launch to its finish, and puts it on the host's clock.

use std::rc::Rc;

use foldhash::HashMap;
use tachos_trace::{AgentId, Allocation, QueueId, Result, Span};
use tachos_wire::record::{Finish, Work};

use crate::inventory::{Call, Described, Device, Inventory};
use crate::losses::{Gap, PENDING_LIMIT};
use crate::output::Output;

/// What a call did.
#[derive(Clone)]
pub enum Effect {
    Launch { link: u64, device: Device, queue: u32, work: Work<Rc<str>> },
    Perform { device: Device, work: Work<Rc<str>> },
    Allocation { device: Device, address: u64, bytes: u64, freed: bool },
}

#[derive(Clone)]
struct Launched {
    call: Call,
    agent: AgentId,
    queue: QueueId,
    work: Described,
}

/// Threads are journalled in turn, so a finish may come before its launch.
#[derive(Clone)]
enum Half {
    /// `None` if there was no room for it.
    Launch(Option<Box<Launched>>),
    /// With the time at which it was seen.
    Finish(Finish, i64),
}

#[derive(Clone, Default)]
pub struct Devices {
    inventory: Inventory,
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
            Effect::Perform { device, work } => {
                let Launched { queue, work, .. } = self.describe(output, call, &device, 0, work)?;
                output.spend(0);
                work.write(output, &call, queue, call.span)
            }
            Effect::Allocation { device, address, bytes, freed } => {
                let (_, agent) = device.agents(output, call.process)?;
                output.spend(0);
                call.write_allocation(output, &Allocation { agent, address, bytes, freed })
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
        let (host, agent) = device.agents(output, call.process)?;
        let queue = self.inventory.queue(output, &call, queue)?;
        let work = match work {
            Work::Kernel { name, grid, workgroup } => {
                self.inventory.kernel(output, (call.process, agent), name, [grid, workgroup], None)?
            }
            Work::Transfer { kind, bytes, from, to } => {
                Described::transfer(output, kind, [host, agent, agent], bytes, [from, to])?
            }
        };
        Ok(Launched { call, agent, queue, work })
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
        let Launched { call, agent, queue, work } = launched;
        output.settle();
        // The probe has counted it.
        if finish.start == 0 {
            return Ok(());
        }
        let lead = output.timeline.lead_over_raw(call.span.start);
        let span = on_host_clock(finish, call.span, seen, lead, self.lags.entry(*agent).or_default());
        work.write(output, call, *queue, span)
    }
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
