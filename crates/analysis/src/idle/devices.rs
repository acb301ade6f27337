//! The first pass: each device's time by what ran, and its gaps.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use tachos_trace::{AgentId, Span, ThreadKey, Work, WorkKind};

use super::causes::{CauseId, CauseKind, Names};
use super::shift::History;
use super::spool::{Fetch, Gap, List, Spool};
use super::{DeviceTime, Loss};

/// A kernel that is no longer than a launch or two.
pub const TINY_KERNEL_NS: u64 = 50_000;
/// A first launch that takes longer compiles or loads its kernel.
const SLOW_LAUNCH_NS: u64 = 1_000_000;
const VALUE_BYTES: u64 = 64;
const HISTORY_LIMIT: usize = 5_000;

/// The time that some spans cover, when they come by their starts.
#[derive(Clone, Copy)]
struct Cover {
    time: u64,
    until: i64,
}

impl Cover {
    fn add(&mut self, span: Span) {
        self.time += Span { start: span.start.max(self.until), end: span.end }.duration();
        self.until = self.until.max(span.end);
    }
}

pub struct Device {
    pub agent: AgentId,
    pub times: DeviceTime,
    /// By cause: all the time, and that after the start-up.
    pub blamed: HashMap<CauseId, [u64; 2]>,
    first: i64,
    /// Of compute; that and communication; those and copies to or from the host; all; and communication alone.
    covers: [Cover; 5],
    fetched: Fetch,
    histories: HashMap<Box<str>, HashMap<u64, History>>,
    history_count: usize,
}

impl Device {
    pub fn blame(&mut self, cause: CauseId, time: u64, is_start_up: bool) {
        let [all, steady] = self.blamed.entry(cause).or_default();
        (*all, *steady) = (*all + time, *steady + if is_start_up { 0 } else { time });
    }

    /// Says whether it is the kernel's first launch.
    fn remember(&mut self, name: &str, items: u64, span: Span) -> bool {
        let has_room = self.history_count < HISTORY_LIMIT;
        let is_first = has_room && !self.histories.contains_key(name);
        if is_first {
            self.histories.insert(name.into(), HashMap::default());
        }
        if let Some(sizes) = self.histories.get_mut(name).filter(|sizes| has_room || sizes.contains_key(&items)) {
            self.history_count += usize::from(!sizes.contains_key(&items));
            sizes.entry(items).or_default().push(span.start, span.duration());
        }
        is_first
    }

    pub fn finish(&mut self) {
        let [compute, communicating, _, busy, communication] = self.covers;
        let times = &mut self.times;
        times.active = Span { start: self.first, end: busy.until }.duration();
        (times.compute, times.communication) = (compute.time, communication.time);
        (times.exposed_communication, times.exposed_memory) =
            (communicating.time - compute.time, busy.time - communicating.time);
        times.idle = times.active - busy.time;
        let shifts = self
            .histories
            .iter()
            .flat_map(|(name, sizes)| sizes.values().filter_map(move |history| history.shift(name)));
        times.shift = shifts.max_by(|one, other| one.excess().cmp(&other.excess()).then(one.kernel.cmp(&other.kernel)));
    }
}

#[derive(Default)]
pub struct Devices {
    pub all: Vec<Device>,
    pub names: Names,
    pub spool: Spool,
    /// By thread, and then by the device's index in `all`.
    pub gaps: BTreeMap<ThreadKey, BTreeMap<usize, List>>,
}

pub fn is_communication_kernel(kernel: &str) -> bool {
    let name = kernel.strip_prefix("void ").unwrap_or(kernel);
    ["nccl", "rccl", "msccl", "nvshmem"].iter().any(|library| name.starts_with(library))
}

impl Devices {
    pub fn take(&mut self, work: &Work<'_>, span: Span) -> io::Result<()> {
        if self.all.last().is_none_or(|device| device.agent != work.agent) {
            let (times, blamed, fetched, histories) = Default::default();
            let covers = [Cover { time: 0, until: span.start }; 5];
            self.all.push(Device {
                agent: work.agent,
                times,
                blamed,
                first: span.start,
                covers,
                fetched,
                histories,
                history_count: 0,
            });
        }
        let index = self.all.len() - 1;
        let device = &mut self.all[index];
        let (gap, is_start_up) = (Span { start: device.covers[3].until, end: span.start }, device.times.kernels == 0);
        let is_first = matches!(work.kind, WorkKind::Kernel(items) if device.remember(work.name, items, span));
        let is_kernel = matches!(work.kind, WorkKind::Kernel(_));
        let is_before_tiny_kernel = is_kernel && work.span.duration() <= TINY_KERNEL_NS;
        if gap.duration() > 0 {
            // A device's clock may put its work a little before the call.
            let called = work.call.map_or(gap.start, |(_, call, _)| call.start.clamp(gap.start, gap.end));
            let cause = match (work.call, work.kind) {
                (None, _) => self.names.id(CauseKind::Unknown, "(work whose call is not in the trace)"),
                (Some((_, call, _)), _) if call.end <= gap.start => {
                    self.names.id(CauseKind::Queued, "(launched already)")
                }
                (Some((.., name)), WorkKind::Kernel(_)) => self.names.id(CauseKind::Launch, name),
                (Some((.., name)), _) => self.names.id(CauseKind::Copy, name),
            };
            let mut launch = Span { start: called, end: gap.end }.duration();
            let is_warming_up = is_start_up || is_first && launch > SLOW_LAUNCH_NS;
            device.blame(cause, launch, is_warming_up);
            if is_warming_up {
                device.times.lose(Loss::StartUp, std::mem::take(&mut launch));
            }
            match work.call.filter(|_| called > gap.start) {
                Some((thread, ..)) => {
                    let gap = Gap {
                        span: Span { end: called, ..gap },
                        launch,
                        is_start_up,
                        is_before_tiny_kernel,
                        after: device.fetched,
                    };
                    self.spool.push(self.gaps.entry(thread).or_default().entry(index).or_default(), gap)?;
                }
                None if is_before_tiny_kernel && (work.call.is_some() || launch < SLOW_LAUNCH_NS) => {
                    device.times.lose(Loss::TinyKernels, launch)
                }
                None => device.times.lose(Loss::Host, launch),
            }
        }
        let is_hosts = matches!(work.kind, WorkKind::Copy(_)) && work.name.contains("HOST");
        let covers: &[usize] = match is_kernel {
            true if is_communication_kernel(work.name) => &[1, 2, 3, 4],
            true => &[0, 1, 2, 3],
            false if is_hosts && !is_start_up => &[2, 3],
            false => &[3],
        };
        covers.iter().for_each(|cover| device.covers[*cover].add(span));
        device.fetched = match work.kind {
            WorkKind::Copy(bytes) if work.name.ends_with("TO_HOST") && (1..=VALUE_BYTES).contains(&bytes) => {
                Fetch::Value
            }
            WorkKind::Copy(_) if work.name.ends_with("TO_HOST") || work.name == "MEMORY_MAP" => Fetch::Data,
            _ => Fetch::Nothing,
        };
        let times = &mut device.times;
        if is_kernel {
            // Nothing could hide the copies before the first kernel or after the last.
            (times.kernels, times.copies_between_kernels) =
                (times.kernels + 1, device.covers[2].time - device.covers[1].time);
        }
        if is_before_tiny_kernel {
            (times.tiny_kernels, times.tiny_time) = (times.tiny_kernels + 1, times.tiny_time + span.duration());
        }
        Ok(())
    }
}
