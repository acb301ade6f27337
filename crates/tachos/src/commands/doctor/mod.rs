mod runtimes;

use std::io::Write;

use anyhow::Result;
use tachos_counters::{Component, Error, find, pfm};
use tachos_trace::Cell;

use crate::arguments::{Doctor, Format};
use crate::show::catalog::{self, Finding};
use crate::show::{self, units};

/// A name, an event that stands for it, and what it gives.
const PERF_FEATURES: [(&str, &str, &str); 5] = [
    ("software events", "task-clock:u", "Stacks are sampled by the kernel, and faults and CPU time are counted"),
    ("hardware counters", "instructions:u", "Cycles, instructions, cache and branch events"),
    ("the kernel's part", "page-faults:k", "Counts include the kernel's work for the program"),
    ("whole CPUs", "cpu-clock:cpu=0", "stat -a and -C, and events outside the cores"),
    ("tracepoints", "sched:sched_switch", "Events such as syscalls:sys_enter_read"),
];

pub fn doctor(arguments: &Doctor) -> Result<()> {
    if let Some(index) = arguments.start {
        return runtimes::start(index);
    }
    let feature = |(name, event, offer): (&str, &str, &str)| Finding {
        area: "Perf events",
        name: name.into(),
        state: find(event).and_then(|event| event.check()).map(|()| offer.into()),
    };
    let source = |source: &'static Component| Finding {
        area: "Counter sources",
        name: source.name.into(),
        state: state(source),
    };
    let findings: Vec<_> = show::while_waiting("trying each source", || {
        let (features, sources) = (PERF_FEATURES.map(feature).into_iter(), tachos_counters::components().map(source));
        let energy = Finding {
            area: "Counter sources",
            ..feature(("host energy", "cpu_energy", "The CPUs' joules, in `record` and @energy"))
        };
        features.chain(names()).chain(sources).chain([energy]).chain(runtimes::findings()).collect()
    });
    let mut stdout = show::buffered(std::io::stdout());
    let row = |finding: &Finding| {
        let (detail, fix) = finding.text_and_fix();
        let [area, name, detail, fix] = [finding.area.into(), finding.name.clone(), detail, fix].map(Cell::Text);
        Ok(vec![area, name, Cell::Integer(finding.state.is_ok().into()), detail, fix])
    };
    match arguments.format {
        Format::Text => catalog::findings(&mut stdout, &findings, show::width(std::io::stdout()))?,
        format => {
            let columns = ["area", "name", "available", "detail", "fix"].map(String::from);
            show::grid::write(&mut stdout, format, &columns, findings.iter().map(row))?;
        }
    }
    Ok(stdout.flush()?)
}

fn names() -> [Finding; 3] {
    let off = |cause: &str, fix: &str| Error::Unavailable { cause: cause.into(), fix: fix.into() };
    let presets = tachos_counters::model().map(|model| format!("Formulas for {}", model.name)).ok_or_else(|| {
        off(
            "this CPU has no table, so it has only those that are generic events",
            "define more in $PAPI_USER_EVENTS_FILE",
        )
    });
    let vendors = pfm::pmus().and_then(|pmus| match pmus.iter().find(|pmu| pmu.kind == pfm::PmuKind::Core) {
        Some(pmu) => Ok(format!("libpfm knows the events of {}", pmu.description)),
        None => Err(off("libpfm does not know this CPU", "set PAPI_LIBPFM_ROOT to the prefix of a newer libpfm4")),
    });
    let own = tachos_counters::user_events().and_then(|events| {
        let defined =
            events.iter().map(|event| find(&event.name).err()).find(|it| matches!(it, Some(Error::Definitions { .. })));
        defined.flatten().map_or(
            Ok(format!("{} in $PAPI_USER_EVENTS_FILE", units::counted(events.len() as u64, "event", "events"))),
            Err,
        )
    });
    [("PAPI's presets", presets), ("vendors' names", vendors), ("your own", own)].map(|(name, state)| Finding {
        area: "Event names",
        name: name.into(),
        state,
    })
}

/// A source is on if any of its events can be counted.
fn state(source: &'static Component) -> Result<String, Error> {
    let events = source.events()?;
    let mut checks = events.iter().map(tachos_counters::Event::check);
    match checks.next() {
        None => Err(Error::Unavailable { cause: "it has no events here".into(), fix: String::new() }),
        Some(Err(first)) if !checks.any(|check| check.is_ok()) => Err(first),
        Some(_) => Ok(format!("{}: {}", source.description, units::counted(events.len() as u64, "event", "events"))),
    }
}
