//! What is compared of one run.

use std::collections::BTreeMap;

use super::names::stable;
use crate::ranks::{Job, Part};
use crate::{Profile, RegionCount, Report, Row};

/// The more specific first, after the run itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Run,
    Kernel,
    Copy,
    Region,
    PythonFunction,
    Function,
    Call,
    Idle,
    Rank,
    Counter,
    Heap,
    Energy,
}

impl Kind {
    pub fn word(self) -> &'static str {
        ["run", "kernel", "copy", "region", "python", "function", "call", "idle", "rank", "counter", "heap", "energy"]
            [self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
    /// `ns`, `B`, `J`, or a counter's.
    pub unit: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measure {
    pub value: f64,
    /// 0 where there is no such thing.
    pub calls: f64,
    /// What it is a part of, to tell whether it matters. It is 0 for a ratio, which is neither better nor worse if higher.
    pub whole: f64,
    /// What one sample stands for, if it is an estimate from samples.
    pub grain: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Run(pub BTreeMap<Key, Measure>);

pub const WALL_TIME: &str = "wall time";

impl Run {
    pub fn of(report: &Report) -> Self {
        let (mut run, wall, summary) = (Self::default(), report.window.duration() as f64, &report.summary);
        run.add_total(Kind::Run, WALL_TIME, "ns", wall);
        run.add_total(Kind::Run, "kernel time", "ns", summary.kernels.iter().map(|row| row.total as f64).sum());
        run.add_total(
            Kind::Run,
            "CPU time",
            "ns",
            report.cpu.threads.iter().map(|(_, times)| times.running as f64).sum(),
        );
        run.add_rows(Kind::Kernel, summary.kernels.iter(), summary.kernels.iter().map(|row| row.total as f64).sum());
        run.add_rows(Kind::Copy, summary.copies.iter(), wall);
        run.add_rows(Kind::Call, summary.calls.iter(), wall);
        let regions = summary.regions.iter().filter(|region| region.shown);
        let roots = regions.filter(|region| region.parent.is_none()).map(|region| &region.row).chain(&summary.ranges);
        // A filter by name may leave no root.
        let whole =
            summary.outermost().map(|row| row.total as f64).fold(roots.map(|row| row.total as f64).sum(), f64::max);
        run.add_rows(Kind::Region, summary.outermost(), whole);
        run.add_functions(Kind::Function, &report.cpu.native, wall);
        run.add_functions(Kind::PythonFunction, &report.cpu.python, wall);
        let idle = report.idle.iter().filter(|_| report.provenance.kept().is_none());
        for cause in idle.flat_map(|device| &device.causes) {
            run.add(
                Kind::Idle,
                &cause.name,
                "ns",
                Measure { value: cause.time as f64, whole: wall, ..Measure::default() },
            );
        }
        run.add_ranks(&report.job, wall);
        run.add_counts(&report.counts);
        run.add_counts(&report.kernel_counts);
        if let Some(heap) = &report.heap {
            let (total, grain) = (&heap.total, heap.method.interval as f64);
            let bytes =
                |value: u64, whole: u64| Measure { value: value as f64, whole: whole as f64, grain, calls: 0.0 };
            run.add(
                Kind::Heap,
                "allocated",
                "B",
                Measure { calls: total.count as f64, ..bytes(total.bytes, total.bytes) },
            );
            run.add(Kind::Heap, "peak", "B", bytes(total.peak_bytes, total.peak_bytes));
            run.add(Kind::Heap, "never freed", "B", bytes(total.leaked_bytes, total.peak_bytes));
            for site in &heap.sites {
                let measure = Measure { calls: site.sums.count as f64, ..bytes(site.sums.bytes, total.bytes) };
                run.add(Kind::Heap, &format!("allocated in {}", site.location.function), "B", measure);
            }
        }
        for energy in &report.energy {
            let of_run = report.energy.iter().find(|other| other.region.is_none() && other.user == energy.user);
            let name =
                energy.region.as_ref().map_or(energy.user.clone(), |region| format!("{} in {region}", energy.user));
            let whole = of_run.and_then(|energy| energy.joules).unwrap_or(0.0);
            energy.joules.inspect(|value| {
                run.add(Kind::Energy, &name, "J", Measure { value: *value, whole, ..Measure::default() })
            });
        }
        run
    }

    pub fn add(&mut self, kind: Kind, name: &str, unit: &str, more: Measure) {
        let sum = self.0.entry(Key { kind, name: stable(name), unit: unit.into() }).or_default();
        *sum = Measure { value: sum.value + more.value, calls: sum.calls + more.calls, ..more };
    }

    fn add_total(&mut self, kind: Kind, name: &str, unit: &str, value: f64) {
        if value > 0.0 {
            self.add(kind, name, unit, Measure { value, whole: value, ..Measure::default() });
        }
    }

    fn add_rows<'a>(&mut self, kind: Kind, rows: impl Iterator<Item = &'a Row>, whole: f64) {
        rows.for_each(|row| {
            self.add(
                kind,
                &row.name,
                "ns",
                Measure { value: row.total as f64, calls: row.calls as f64, whole, grain: 0.0 },
            )
        });
    }

    fn add_functions(&mut self, kind: Kind, profile: &Profile, wall: f64) {
        let (whole, grain) = (wall.max(profile.time as f64), profile.time as f64 / profile.samples.max(1) as f64);
        // A bare address is another in the next build.
        for function in profile.functions.iter().filter(|function| function.self_time > 0) {
            let name = if function.name.starts_with("0x") { &function.module } else { &function.name };
            self.add(kind, name, "ns", Measure { value: function.self_time as f64, calls: 0.0, whole, grain });
        }
    }

    fn add_ranks(&mut self, job: &Job, wall: f64) {
        let mut add = |name: &str, time: u64| {
            self.add(Kind::Rank, name, "ns", Measure { value: time as f64, whole: wall, ..Measure::default() })
        };
        if let Some(straggler) = &job.straggler {
            add(&format!("waiting for rank {}", straggler.rank), straggler.waited);
        }
        for (name, spread) in
            job.spreads.of(Part::Region).chain(job.spreads.of(Part::Kernel)).filter(|_| job.ranks.len() > 1)
        {
            add(&format!("{name}, the slowest rank's lead"), spread.excess(job.ranks.len() as u64));
        }
    }

    fn add_counts(&mut self, counts: &[RegionCount]) {
        let mut largest = BTreeMap::<&str, f64>::new();
        for count in counts.iter().filter(|count| count.is_total) {
            let most = largest.entry(&count.counter).or_default();
            *most = most.max(count.value.unwrap_or(0.0));
        }
        for count in counts {
            let (name, whole) = (
                format!("{} in {}", count.counter, count.region),
                largest.get(&*count.counter).copied().unwrap_or(0.0),
            );
            let measure = |value| Measure { value, calls: count.calls as f64, whole, grain: 0.0 };
            count.value.inspect(|value| self.add(Kind::Counter, &name, &count.unit, measure(*value)));
        }
    }
}
