//! Where each device's time went, and why it was idle.
//!
//! A gap lies between two operations of a device. From the start of the call that launched the later one, it is launch
//! overhead. Before that it is blamed on whatever the launching thread had innermost: a call, a region, or its stack.

mod causes;
mod devices;
mod shift;
mod spool;
mod threads;

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tachos_trace::cpu::Symbols;
use tachos_trace::{Result, Span, ThreadKey, Trace};

pub use self::causes::{Cause, CauseKind};
use self::causes::{CauseId, Names};
use self::devices::{Device, Devices};
pub use self::devices::{TINY_KERNEL_NS, is_communication_kernel};
pub use self::shift::Shift;
use self::threads::Threads;

/// What it is stored under. Change it with the structure or the arithmetic: older traces are then scanned.
pub const KIND: &str = "idle.1";

/// What would mend a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It came before the first kernel, or while a kernel was compiled.
    StartUp,
    TinyKernels,
    Synchronising,
    Allocating,
    Host,
}

/// `active` is `compute`, `exposed_communication`, `exposed_memory` and `idle`, and `idle` is its causes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceTime {
    pub index: i64,
    pub name: String,
    /// The rank whose work it is of, in a job that has a trace for each.
    pub rank: Option<u32>,
    /// From the start of its first operation to the end of its last.
    pub active: u64,
    pub compute: u64,
    pub communication: u64,
    /// With no compute beside it.
    pub exposed_communication: u64,
    /// Copies and fills, with no kernel beside them.
    pub exposed_memory: u64,
    /// The part of that which is to or from the host, and between the first kernel and the last.
    pub copies_between_kernels: u64,
    pub idle: u64,
    /// The longest first.
    pub causes: Vec<Cause>,
    /// By [`Loss`]: how many gaps, and their time.
    losses: [[u64; 2]; 5],
    pub kernels: u64,
    pub tiny_kernels: u64,
    pub tiny_time: u64,
    /// The one that cost most.
    pub shift: Option<Shift>,
}

impl DeviceTime {
    fn lose(&mut self, loss: Loss, time: u64) {
        let [gaps, total] = &mut self.losses[loss as usize];
        (*gaps, *total) = (*gaps + u64::from(time > 0), *total + time);
    }

    /// How many gaps, and their time.
    pub fn lost(&self, loss: Loss) -> [u64; 2] {
        self.losses[loss as usize]
    }
}

pub fn to_json(devices: &[DeviceTime]) -> String {
    serde_json::json!(devices).to_string()
}

/// Of the devices that ran a kernel, for the work of some threads or of all.
pub fn scan(trace: &Trace, threads: Option<&[ThreadKey]>, window: Span) -> Result<Vec<DeviceTime>> {
    if !trace.has_kernels()? {
        return Ok(Vec::new());
    }
    let (mut devices, mut spooled) = (Devices::default(), Ok(()));
    trace.work(threads, |work| {
        if spooled.is_ok() && work.span.end >= window.start && work.span.start < window.end {
            spooled = devices
                .take(work, Span { start: work.span.start.max(window.start), end: work.span.end.min(window.end) });
        }
    })?;
    let launching: Vec<_> = devices.gaps.keys().copied().collect();
    let mut threads = Threads::new(&mut devices);
    trace.doings(Some(&launching), true, |thread, span, doing| {
        if spooled.is_ok() {
            spooled = threads.take(thread, span, doing);
        }
    })?;
    spooled.and_then(|()| threads.finish()).map_err(tachos_trace::Error::Temporary)?;
    let samples = threads.samples;
    let symbols = if samples.is_empty() { Symbols::default() } else { trace.symbols()? };
    let mut functions = HashMap::<usize, Functions<'_>>::default();
    for ((device, cause, is_python, stack), weight) in samples {
        if let Some(location) = symbols.frames_of(stack).next().and_then(|(_, frame)| frame.locations.first()) {
            *functions
                .entry(device)
                .or_default()
                .entry((cause, is_python))
                .or_default()
                .entry(&location.function)
                .or_default() += weight;
        }
    }
    let (agents, Devices { all, mut names, .. }) = (trace.agents()?, devices);
    let finished =
        all.into_iter().enumerate().filter(|(_, device)| device.times.kernels > 0).map(|(index, mut device)| {
            device.finish();
            let causes = name_causes(&mut device, &mut names, &functions.remove(&index).unwrap_or_default());
            let (index, name) = agents
                .iter()
                .find(|agent| agent.id == device.agent)
                .map(|agent| (agent.index, agent.name.clone()))
                .unwrap_or_default();
            DeviceTime { index, name, causes, ..device.times }
        });
    Ok(finished.collect())
}

/// By cause, and by whether they are Python's: the weight of each function's samples.
type Functions<'a> = HashMap<(CauseId, bool), HashMap<&'a str, u64>>;

/// Time in no call or region goes to the functions that were sampled in it, as far as their samples reach.
fn name_causes(device: &mut Device, names: &mut Names, functions: &Functions<'_>) -> Vec<Cause> {
    let [unmarked, asleep] = [CauseKind::Unknown, CauseKind::Asleep].map(|kind| names.unmarked(kind));
    // Python's samples are of sleeping threads too.
    for (kind, is_python, causes) in
        [(CauseKind::Python, true, &[unmarked, asleep][..]), (CauseKind::Native, false, &[unmarked])]
    {
        let Some(weights) = functions.get(&(unmarked, is_python)) else { continue };
        let time: u64 = causes.iter().filter_map(|cause| Some(device.blamed.get(cause)?[0])).sum();
        let whole = u128::from(weights.values().sum::<u64>().max(time).max(1));
        for cause in causes {
            let Some(before) = device.blamed.get(cause).copied() else { continue };
            for (function, weight) in weights {
                let part = before.map(|time| (u128::from(time) * u128::from(*weight) / whole) as u64);
                for (id, is_gain) in [(*cause, false), (names.id(kind, function), true)] {
                    let times = device.blamed.entry(id).or_default().iter_mut().zip(part);
                    times.for_each(|(time, part)| *time = if is_gain { *time + part } else { *time - part });
                }
            }
        }
    }
    let cause = |(id, [time, steady_time]): (&CauseId, &[u64; 2])| {
        let (kind, name) = names.all[*id].clone();
        let weights = [true, false]
            .iter()
            .find_map(|is_python| functions.get(&(*id, *is_python)))
            .filter(|_| kind == CauseKind::Region);
        let heaviest =
            weights.and_then(|weights| weights.iter().max_by_key(|(function, weight)| (**weight, **function)));
        let function = heaviest.filter(|(_, weight)| **weight >= time / 4).map(|(function, _)| (*function).into());
        Cause { kind, name, time: *time, steady_time: *steady_time, function }
    };
    let mut causes: Vec<_> = device.blamed.iter().filter(|(_, times)| times[0] > 0).map(cause).collect();
    causes.sort_by(|one, other| {
        (Reverse(one.time), one.kind, &one.name).cmp(&(Reverse(other.time), other.kind, &other.name))
    });
    causes
}
