use std::io::Write;

use anyhow::Result;
use tachos_counters::{Component, Error, find};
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
        PERF_FEATURES.map(feature).into_iter().chain(tachos_counters::components().map(source)).collect()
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
