//! What is worth mending, each with the most that it could save.

use crate::idle::{Cause, DeviceTime, Loss, Shift};
use crate::ranks::{Part, Straggler};
use crate::{Report, openmp};

/// A smaller part of the time is not worth a sentence.
const NOTABLE: f64 = 0.1;
/// The same for a device's loss, of the whole run.
const NOTABLE_OF_RUN: f64 = 0.01;
const FEWEST_REPEATS: u64 = 20;
const FEWEST_SAMPLES: u64 = 20;

#[derive(Debug, PartialEq)]
pub struct Finding<'a> {
    pub saving: u64,
    /// The time that it is a part of: the run's, or the device's after its start-up.
    pub whole: u64,
    pub problem: Problem<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Problem<'a> {
    /// With the causes after its start-up, the longest first.
    IdleDevice(&'a DeviceTime, Vec<&'a Cause>),
    TinyKernels(&'a DeviceTime),
    Synchronising(&'a DeviceTime),
    ExposedCopies(&'a DeviceTime),
    ExposedCommunication(&'a DeviceTime),
    DeviceAllocation(&'a DeviceTime),
    Shift(&'a DeviceTime, &'a Shift),
    Imbalance(openmp::ParallelRegion<'a>),
    Oversubscribed {
        threads: u64,
        cpus: u64,
    },
    /// With the function that called the allocator most.
    HostAllocation {
        share: f64,
        caller: &'a str,
    },
    Straggler(&'a Straggler),
}

impl Problem<'_> {
    pub fn is_of_device(&self) -> bool {
        !matches!(
            self,
            Self::Imbalance(_) | Self::Oversubscribed { .. } | Self::HostAllocation { .. } | Self::Straggler(_)
        )
    }

    /// For scripts.
    pub fn key(&self) -> &'static str {
        match self {
            Self::IdleDevice(..) => "idle_device",
            Self::TinyKernels(_) => "tiny_kernels",
            Self::Synchronising(_) => "needless_synchronisation",
            Self::ExposedCopies(_) => "exposed_copies",
            Self::ExposedCommunication(_) => "exposed_communication",
            Self::DeviceAllocation(_) | Self::HostAllocation { .. } => "allocation_churn",
            Self::Shift(..) => "kernel_shift",
            Self::Imbalance(_) => "thread_imbalance",
            Self::Oversubscribed { .. } => "oversubscription",
            Self::Straggler(_) => "straggler",
        }
    }
}

/// The largest first. Of several devices or regions with one problem, it is the worst.
pub fn findings(report: &Report) -> Vec<Finding<'_>> {
    let run = report.window.duration();
    let least = NOTABLE_OF_RUN * kept_time(report).unwrap_or(run) as f64;
    let mut all: Vec<_> = report.idle.iter().flat_map(of_device).filter(|it| it.saving as f64 >= least).collect();
    all.extend(of_threads(report).into_iter().map(|(saving, problem)| Finding { saving, whole: run, problem }));
    // Starting up is no part of what a slow rank holds up.
    let whole = report
        .job
        .spreads
        .of(Part::Call)
        .filter(|(name, _)| name.starts_with("MPI_Init"))
        .fold(run, |run, (_, init)| run.saturating_sub(init.least));
    all.extend(report.job.straggler.iter().map(|slow| Finding {
        saving: slow.waited,
        whole,
        problem: Problem::Straggler(slow),
    }));
    all.retain(|finding| finding.saving > 0 && finding.saving as f64 >= NOTABLE * finding.whole as f64);
    all.sort_by_key(|finding| std::cmp::Reverse(finding.saving));
    let mut seen = foldhash::HashSet::default();
    all.retain(|finding| seen.insert(finding.problem.key()));
    all
}

/// The time that devices' findings are of, if the timeline is not the whole run's.
pub fn kept_time(report: &Report) -> Option<u64> {
    report.provenance.kept().map(|kept| kept.as_nanos().min(report.window.duration().into()) as u64)
}

fn of_device(device: &DeviceTime) -> impl Iterator<Item = Finding<'_>> {
    let mut causes: Vec<_> = device.causes.iter().filter(|cause| cause.steady_time > 0).collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.steady_time));
    let repeated =
        |loss| Some(device.lost(loss)).filter(|[gaps, _]| *gaps >= FEWEST_REPEATS).map_or(0, |[_, time]| time);
    let rare = |loss| device.lost(loss)[1] - repeated(loss);
    let unexplained = device.lost(Loss::Host)[1]
        + [Loss::TinyKernels, Loss::Synchronising, Loss::Allocating].map(rare).iter().sum::<u64>();
    let problems = [
        (unexplained, Problem::IdleDevice(device, causes)),
        (repeated(Loss::TinyKernels), Problem::TinyKernels(device)),
        (repeated(Loss::Synchronising), Problem::Synchronising(device)),
        (repeated(Loss::Allocating), Problem::DeviceAllocation(device)),
        (device.copies_between_kernels, Problem::ExposedCopies(device)),
        (device.exposed_communication, Problem::ExposedCommunication(device)),
    ];
    let shift = device.shift.as_ref().map(|shift| Finding {
        saving: shift.excess(),
        whole: device.compute,
        problem: Problem::Shift(device, shift),
    });
    let whole = device.active - device.lost(Loss::StartUp)[1];
    problems.into_iter().map(move |(saving, problem)| Finding { saving, whole, problem }).chain(shift)
}

fn of_threads(report: &Report) -> Vec<(u64, Problem<'_>)> {
    let cpu = &report.cpu;
    let demands = cpu.threads.iter().map(|(_, times)| times.running + times.preempted);
    let busiest = demands.clone().max().unwrap_or(0);
    let busy: Vec<_> = cpu
        .threads
        .iter()
        .zip(demands)
        .filter(|(_, demand)| *demand > busiest / 4)
        .map(|((_, times), _)| times)
        .collect();
    let (threads, cpus) = (busy.len() as u64, report.cpus);
    let [running, preempted] =
        [busy.iter().map(|times| times.running).sum::<u64>(), busy.iter().map(|times| times.preempted).sum()];
    let mut problems = Vec::new();
    // With other work on the machine, threads that take turns wait for a CPU too. So they must have wanted them at once.
    let in_turns = report.window.duration().max(busiest + busiest / 4);
    if (1..threads).contains(&cpus) && (running + preempted) / cpus > in_turns && preempted > running / 3 {
        problems.push((preempted / threads, Problem::Oversubscribed { threads, cpus }));
    } else {
        // Threads that wait for a CPU would look imbalanced.
        let regions = openmp::parallel_regions(&report.summary.calls).into_iter();
        problems.extend(regions.map(|mut region| {
            // Ranks run it side by side.
            let calls = report.job.spreads.parts.get(&Part::Call);
            let spread = calls.and_then(|calls| calls.get(&openmp::name("omp parallel", region.site)));
            region.total /= spread.map_or(report.job.ranks.len() as u64, |spread| spread.ranks).max(1);
            (region.of_total(region.barrier_time).min(report.window.duration()), Problem::Imbalance(region))
        }));
    }
    if let Some((caller, time)) = cpu.allocating.as_ref().filter(|_| cpu.native.samples >= FEWEST_SAMPLES) {
        let share = *time as f64 / cpu.native.time.max(1) as f64;
        let longest = cpu.threads.first().map_or(0, |(_, times)| times.running).min(report.window.duration());
        problems.push(((share * longest as f64) as u64, Problem::HostAllocation { share, caller }));
    }
    problems
}
