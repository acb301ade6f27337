//! Energy and mean power under one name, whichever source measures them: `cpu_energy`, `gpu0_power`.

use super::compose::{chain, compose};
use crate::{Component, Error, Event, Result, Step, catalog};

/// A name, what uses the energy, and how rapl's events and the descriptions of powercap's tell it.
const DOMAINS: [(&str, &str, &str, &str); 3] = [
    ("cpu", "the CPUs' packages", "PACKAGE_ENERGY:", "in package-"),
    ("memory", "main memory", "DRAM_ENERGY:", "in dram"),
    ("platform", "the whole platform", "PSYS_ENERGY:", "in psys"),
];

fn events_of(source: &str, is_wanted: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
    let events = Component::named(source).map_or(Ok(vec![]), Component::events)?;
    Ok(events.into_iter().filter(is_wanted).collect())
}

/// One for each package. Both sources read the same counters, but either may be forbidden.
fn meters(rapl: &str, powercap: &str) -> Result<Vec<Event>> {
    let by_rapl = events_of("rapl", |event| event.info.name.contains(rapl));
    let readable = |events: &&Vec<Event>| events.first().is_some_and(|event| event.check().is_ok());
    if by_rapl.iter().any(|events| readable(&events)) {
        return by_rapl;
    }
    let is_meter = |event: &Event| event.info.name.contains("ENERGY_UJ:") && event.info.description.contains(powercap);
    events_of("powercap", is_meter).ok().filter(|events| !events.is_empty()).map_or(by_rapl, Ok)
}

/// NVIDIA's first.
fn gpus() -> Vec<Event> {
    let sources = [("nvml", ":total_energy_consumption"), ("rocm_smi", ":energy_count:")];
    let of = |(source, name)| events_of(source, |event| event.info.name.contains::<&str>(name)).unwrap_or_default();
    sources.into_iter().flat_map(of).collect()
}

/// Those of the CPUs, and of whatever else has a meter here.
pub fn names() -> impl Iterator<Item = String> {
    let has_meter = |rapl, powercap| meters(rapl, powercap).is_ok_and(|meters| !meters.is_empty());
    let domains = DOMAINS.into_iter().filter(move |domain| domain.0 == "cpu" || has_meter(domain.2, domain.3));
    let users = domains.map(|domain| domain.0.to_owned()).chain((0..gpus().len()).map(|gpu| format!("gpu{gpu}")));
    users.flat_map(|user| ["energy", "power"].map(|quantity| format!("{user}_{quantity}")))
}

pub fn find(name: &str) -> Result<Option<Event>> {
    let name = name.to_ascii_lowercase();
    let Some((user, quantity @ ("energy" | "power"))) = name.rsplit_once('_') else { return Ok(None) };
    let gpu = user.strip_prefix("gpu").and_then(|number| number.parse::<usize>().ok());
    let (user, mut operands) = match (DOMAINS.iter().find(|domain| domain.0 == user), gpu) {
        (Some(&(_, user, rapl, powercap)), _) => (user.into(), meters(rapl, powercap)?),
        (_, Some(gpu)) => (format!("GPU {gpu}"), gpus().into_iter().skip(gpu).take(1).collect()),
        _ => return Ok(None),
    };
    let Some(first) = operands.first() else {
        return Err(Error::unavailable(format!("nothing here measures the energy of {user}"), ""));
    };
    let to_microjoules: &[_] = match &*first.info.unit {
        "nJ" => &[Step::Number(1000.0), Step::Divide],
        "mJ" => &[Step::Number(1000.0), Step::Multiply],
        _ => &[],
    };
    let mut steps = [&chain(0, operands.len(), Step::Add), to_microjoules].concat();
    let (unit, description) = if quantity == "power" {
        steps.extend([Step::Number(1000.0), Step::Multiply, Step::Operand(operands.len()), Step::Divide]);
        operands.push(catalog::find("duration_time")?);
        ("W", format!("Mean power of {user}"))
    } else {
        ("uJ", format!("Energy used by {user}, whatever ran there"))
    };
    let mut event = compose("metric", steps, &operands).map_err(|cause| Error::malformed(&name, cause))?;
    event.info.unit = unit.into();
    Ok(Some(event.called("metric", &description)))
}
