//! Findings as sentences, and the tables of the devices' time.

use serde::Serialize;
use tachos_analysis::idle::{Cause, CauseKind, DeviceTime, Loss, TINY_KERNEL_NS};
use tachos_analysis::ranks::Part;
use tachos_analysis::{Finding, Problem, Report};

use super::names::shortened;
use super::section::*;
use super::units::{self, count, time};

const NAME_WIDTH: usize = 60;

#[derive(Serialize)]
pub struct Worded {
    pub kind: &'static str,
    pub text: String,
    pub evidence: String,
    pub saving_ns: u64,
    pub saving_share: f64,
    /// What the share is of.
    #[serde(skip)]
    whole: &'static str,
    pub advice: String,
    /// The name to look for.
    pub subject: String,
}

impl Worded {
    /// All but its first sentence.
    pub fn details(&self) -> String {
        format!("{} {} {}", self.evidence, self.saving(), self.advice)
    }

    pub fn saving(&self) -> String {
        format!("It could save up to {}, {} of {}.", time(self.saving_ns), units::share(self.saving_share), self.whole)
    }
}

pub fn short(name: &str) -> String {
    shortened(name, NAME_WIDTH, NAME_WIDTH)
}

fn in_words(cause: &Cause) -> String {
    let name = short(&cause.name);
    match (cause.kind, &cause.function) {
        (CauseKind::Region, Some(function)) if *function != cause.name => {
            format!("the region {name} (mostly in {})", short(function))
        }
        (CauseKind::Region, _) => format!("the region {name}"),
        (CauseKind::Python, _) => format!("Python's {name}"),
        (CauseKind::Native, _) => format!("the function {name}"),
        (CauseKind::Launch, _) => format!("launching by {name}"),
        (CauseKind::Queued, _) => "work that was launched and had not begun".into(),
        (CauseKind::Asleep, _) => "sleeping".into(),
        _ => name.trim_matches(['(', ')']).into(),
    }
}

fn advice_for(cause: CauseKind) -> &'static str {
    match cause {
        CauseKind::BlockingCall | CauseKind::Queued => "Give the device other work while it waits, on another stream.",
        CauseKind::Copy => "Copy asynchronously from pinned memory, and ahead of need.",
        CauseKind::Launch => "Launch fewer, larger kernels, or replay them as a graph.",
        CauseKind::Preempted => "Give the launching thread a CPU of its own.",
        CauseKind::Unknown => "Mark the host's work with regions, or record its stacks, to see what it is.",
        _ => "Do that work while the device runs: launch before it and wait after it, or move it to another thread.",
    }
}

pub fn of(report: &Report) -> Vec<Worded> {
    tachos_analysis::findings(report).iter().map(|finding| worded(report, finding)).collect()
}

fn worded(report: &Report, Finding { saving, whole, problem }: &Finding<'_>) -> Worded {
    let share = |part: u64| units::share(part as f64 / (*whole).max(1) as f64);
    let called = |device: &DeviceTime| match device.rank {
        Some(rank) => format!("Rank {rank}'s device {}", device.index),
        None if report.idle.len() > 1 => format!("Device {}", device.index),
        None => "The device".into(),
    };
    let top = |device: &DeviceTime, kind| {
        device.causes.iter().find(|cause| cause.kind == kind).map(|cause| cause.name.clone()).unwrap_or_default()
    };
    let (text, evidence, advice, subject) = match problem {
        Problem::IdleDevice(device, causes) => {
            let is_queued = causes.first().is_some_and(|cause| cause.kind == CauseKind::Queued);
            let state = if is_queued { "is idle" } else { "waits for the host" };
            let notable = causes.iter().take(3).filter(|cause| cause.steady_time * 10 >= causes[0].steady_time);
            let parts: Vec<_> =
                notable.map(|cause| format!("{} to {}", time(cause.steady_time), in_words(cause))).collect();
            (
                format!("{} {state} for {} of its time.", called(device), share(*saving)),
                format!("Of all its idle time, it lost {}.", parts.join(", ")),
                advice_for(causes.first().map_or(CauseKind::Unknown, |cause| cause.kind)),
                causes.first().map(|cause| cause.name.clone()).unwrap_or_default(),
            )
        }
        Problem::TinyKernels(device) => (
            format!(
                "{} runs many tiny kernels, and is idle between them for {} of its time.",
                called(device),
                share(*saving)
            ),
            format!(
                "{} of its {} kernels take under {}, and {} on average.",
                count(device.tiny_kernels),
                count(device.kernels),
                time(TINY_KERNEL_NS),
                time(device.tiny_time / device.tiny_kernels.max(1))
            ),
            "Fuse them, give each more work, or replay them as a graph.",
            top(device, CauseKind::Launch),
        ),
        Problem::Synchronising(device) => {
            let waits =
                device.causes.iter().filter(|cause| matches!(cause.kind, CauseKind::BlockingCall | CauseKind::Copy));
            let call = waits.max_by_key(|cause| cause.steady_time).map(|cause| cause.name.clone()).unwrap_or_default();
            (
                format!(
                    "The host synchronises needlessly, which leaves {} idle for {} of its time.",
                    called(device).to_lowercase(),
                    share(*saving)
                ),
                format!(
                    "{} times it waited, as in {call}, and then launched at once, having read no more than a value.",
                    count(device.lost(Loss::Synchronising)[0])
                ),
                "Queue the work without waiting, and read values back seldom.",
                call,
            )
        }
        Problem::ExposedCopies(device) => (
            format!(
                "Copies do not overlap compute: they hold {} up for {} of its time.",
                called(device).to_lowercase(),
                share(*saving)
            ),
            format!(
                "Between its first kernel and its last, copies to and from the host ran alone for {}, beside {} of compute.",
                time(*saving),
                time(device.compute)
            ),
            "Keep data on the device, or copy from pinned memory on a second stream while kernels run.",
            "MEMORY_COPY".into(),
        ),
        Problem::ExposedCommunication(device) => (
            format!(
                "Communication is exposed: {} computes nothing during it for {} of its time.",
                called(device).to_lowercase(),
                share(*saving)
            ),
            format!("Of {} of communication, {} had no compute beside it.", time(device.communication), time(*saving)),
            "Start collectives earlier on their own stream, in smaller buckets, and look for a rank that arrives late.",
            "ccl".into(),
        ),
        Problem::DeviceAllocation(device) => (
            format!(
                "Allocation churn leaves {} idle for {} of its time.",
                called(device).to_lowercase(),
                share(*saving)
            ),
            format!(
                "In {} gaps the host allocated or freed its memory, most of all by {}.",
                count(device.lost(Loss::Allocating)[0]),
                top(device, CauseKind::Allocation)
            ),
            "Allocate once and use the buffers again, or take them from a pool.",
            top(device, CauseKind::Allocation),
        ),
        Problem::Shift(_, shift) => {
            let ([before, after], has_dropped) = (shift.means.map(time), shift.means[1] < shift.means[0]);
            (
                format!(
                    "The time of the kernel {} {} from {before} to {after} during the run.",
                    short(&shift.kernel),
                    if has_dropped { "drops" } else { "rises" }
                ),
                format!(
                    "It {}, with {} launches at the one time and {} at the other.",
                    match (shift.times, time(shift.at.abs_diff(report.extent.start))) {
                        (1, at) => format!("shifts at {at} and stays so"),
                        (times, at) => format!("goes back and forth {times} times from {at} on"),
                    },
                    count(shift.launches[0]),
                    count(shift.launches[1])
                ),
                if has_dropped {
                    "If that is warm-up, of clocks or caches, warm up before you measure. Else see what its input changes."
                } else {
                    "Look for throttling in the device's clock and temperature, for other work on it, or for input that grows."
                },
                shift.kernel.clone(),
            )
        }
        Problem::Imbalance(region) => (
            format!("The threads of the parallel region {} are out of balance.", short(region.site)),
            format!(
                "Its {} threads wait for each other for {} of its {}.",
                region.threads,
                units::share(region.barrier_time as f64 / region.thread_time.max(1) as f64),
                time(region.total)
            ),
            "Spread the work evenly, as with schedule(dynamic) or schedule(guided).",
            region.site.into(),
        ),
        Problem::Oversubscribed { threads, cpus } => (
            format!("There are more threads than CPUs: {threads} busy ones on {cpus}."),
            format!("Each waited {} for a CPU, on average.", time(*saving)),
            "Ask for more CPUs, widen the binding, or lower the number of threads, as with OMP_NUM_THREADS.",
            String::new(),
        ),
        Problem::HostAllocation { share, caller } => (
            format!("Allocation churn takes {} of the CPU time.", units::share(*share)),
            format!("That much was sampled in malloc, free and their like, most of all under {}.", short(caller)),
            "Use buffers again, or reserve their room. `record --heap` shows the short-lived ones.",
            (*caller).into(),
        ),
        Problem::Straggler(straggler) => {
            let doing = |(part, name, excess): &(Part, String, u64)| {
                let kind = match part {
                    Part::Region | Part::OwnRegion => "the region",
                    Part::Kernel => "the kernel",
                    Part::Call => "the call",
                    Part::Python => "Python's",
                    Part::Function => "the function",
                };
                format!("{} more in {kind} {}", time(*excess), short(name))
            };
            let doings = Vec::from_iter(straggler.doings.iter().take(2).map(doing)).join(", and ");
            (
                format!("The straggler is rank {}: the others wait {} for it.", straggler.rank, time(*saving)),
                if doings.is_empty() {
                    "It was in no region or function for much longer than they, and so may have slept or waited for a CPU.".into()
                } else {
                    format!("It spent {doings} than they did.")
                },
                "Spread the work evenly, or look at that rank's node and binding.",
                straggler.doings.first().map(|doing| doing.1.clone()).unwrap_or_default(),
            )
        }
    };
    let kept = tachos_analysis::kept_time(report).filter(|_| problem.is_of_device());
    let (run, whole) = kept.map_or((report.window.duration(), "the run"), |kept| (kept, "the timeline that was kept"));
    let saving_share = (*saving as f64 / run.max(1) as f64).min(1.0);
    Worded {
        kind: problem.key(),
        text,
        evidence,
        saving_ns: *saving,
        saving_share,
        whole,
        advice: advice.into(),
        subject,
    }
}

pub fn sections(report: &Report, top: usize) -> [Section; 2] {
    let name = |device: &DeviceTime| {
        format!(
            "{}: {}{}",
            device.index,
            device.name,
            device.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default()
        )
    };
    let times = report.idle.iter().map(|device| Line {
        name: name(device),
        values: [
            device.compute,
            device.communication,
            device.exposed_communication,
            device.exposed_memory,
            device.idle,
        ]
        .map(Value::Time)
        .into(),
        ..Line::default()
    });
    let causes = report.idle.iter().flat_map(|device| device.causes.iter().map(move |cause| (device, cause)));
    let chosen = largest(causes.clone().map(|(_, cause)| cause.time), top);
    let line = |((device, cause), _): ((&DeviceTime, &Cause), _)| Line {
        name: cause.name.clone(),
        path: name(device),
        remark: match &cause.function {
            Some(function) => format!("region, in {function}"),
            None if cause.name.starts_with('(') => String::new(),
            None => cause.kind.word().into(),
        },
        values: vec![Value::Time(cause.time), Value::share(cause.time, device.idle)],
        texts: vec![("kind", cause.kind.word().into()), ("function", cause.function.clone().unwrap_or_default())],
        ..Line::default()
    };
    let lines: Vec<_> = causes.zip(&chosen).filter(|(_, is_chosen)| **is_chosen).map(line).collect();
    let (omitted, columns) =
        (chosen.len() - lines.len(), &[COMPUTE, COMMUNICATION, EXPOSED_COMMUNICATION, EXPOSED_MEMORY, IDLE]);
    [
        Section::flat("device_times", "Device time", columns, top, times),
        Section {
            key: "idle_causes",
            title: "Idle because of",
            shape: Shape::Groups,
            columns: &[TOTAL, SHARE],
            omitted,
            lines,
        },
    ]
}
