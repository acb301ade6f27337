use std::io::Write;

use anyhow::{Result, anyhow, bail};
use tachos_counters::{Component, Error, Event, Group, Kind};
use tachos_trace::Cell;
use wildmatch::WildMatch;

use crate::arguments::{Format, List};
use crate::show::{self, catalog};

const COLUMNS: [&str; 8] = ["name", "source", "kind", "unit", "writable", "available", "cause", "description"];

pub fn list(arguments: &List) -> Result<()> {
    if let Some(name) = &arguments.gpu {
        return super::list_gpu::list(name, arguments);
    }
    let pattern = arguments.pattern.as_deref().unwrap_or_default();
    let gpu = Component::named(pattern.split(":::").next().unwrap_or_default()).filter(|it| it.is_of_gpu_counters());
    let mut events = match gpu {
        Some(source) => source.events().map_err(|error| anyhow!("{} is off: {error}", source.name))?,
        None => tachos_counters::list(),
    };
    events.retain(|event| matches(event, pattern));
    let is_wanted = |group: &&Group| !pattern.contains(['*', '?']) && group.name.contains(&pattern.to_lowercase());
    let groups: Vec<_> = tachos_counters::groups().iter().filter(is_wanted).collect();
    if pattern.starts_with('@') {
        let members = tachos_counters::expand(pattern).unwrap_or_default().concat();
        events.extend(members.iter().filter_map(|name| tachos_counters::find(name).ok()));
    }
    if events.is_empty() && groups.is_empty() {
        // A raw event, a breakpoint or an alias is a name that no list has.
        let off = tachos_counters::components().find(|source| source.name.eq_ignore_ascii_case(pattern));
        match (off.and_then(|source| source.events().err()), tachos_counters::find(pattern)) {
            (None, Ok(event)) => events.push(event),
            (Some(error), _) | (None, Err(error @ Error::Unavailable { .. })) => bail!("{pattern} is off: {error}"),
            (None, Err(error)) => bail!(error),
        }
    }
    // Trying each of a GPU's thousands would take many minutes.
    let shared = gpu.and(events.first()).map(|first| first.check().err());
    let tried = events.into_iter().map(|event| (shared.clone().unwrap_or_else(|| event.check().err()), event));
    let tried = tried.filter(|(obstacle, _)| obstacle.is_none() || !arguments.available);
    let mut stdout = show::buffered(std::io::stdout());
    match arguments.format {
        Format::Text => {
            catalog::groups(&mut stdout, &groups)?;
            catalog::events(&mut stdout, tried, show::width(std::io::stdout()))?
        }
        format => show::grid::write(&mut stdout, format, &COLUMNS.map(String::from), tried.map(row).map(Ok))?,
    }
    Ok(stdout.flush()?)
}

fn matches(event: &Event, pattern: &str) -> bool {
    has_text(pattern, &event.info.name, &[event.info.source, &event.info.description])
}

pub(super) fn has_text(pattern: &str, name: &str, others: &[&str]) -> bool {
    if pattern.contains(['*', '?']) {
        return WildMatch::new_case_insensitive(pattern).matches(name);
    }
    let pattern = pattern.to_lowercase();
    [name].iter().chain(others).any(|text| text.to_lowercase().contains(&pattern))
}

fn row((obstacle, Event { info, .. }): (Option<Error>, Event)) -> Vec<Cell> {
    let kind = match info.kind {
        Kind::Count => "count",
        Kind::Level => "level",
        Kind::Ratio => "ratio",
    };
    vec![
        Cell::Text(info.name),
        Cell::Text(info.source.into()),
        Cell::Text(kind.into()),
        Cell::Text(info.unit),
        Cell::Integer(info.is_writable.into()),
        Cell::Integer(obstacle.is_none().into()),
        obstacle.map_or(Cell::Null, |error| Cell::Text(error.to_string())),
        Cell::Text(info.description),
    ]
}
