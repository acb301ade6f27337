//! Names to events.

use crate::derived::{self, Scope};
use crate::{Component, Error, Event, Info, Result, components, gpu, perf, pfm};

/// The longest name of one event.
const NAME_LIMIT: usize = 1024;

/// The event with this name: perf's, a vendor's, PAPI's `component:::EVENT:qualifier`, a preset, a metric, or one from
/// the user's files. Letter case does not matter.
///
/// [`Error::Unavailable`] means that the name's source is off here, or that this CPU has no formula for it. Whether an
/// event that is found can be counted shows when it is added to a set.
pub fn find(name: &str) -> Result<Event> {
    recipe(name).map(Event::simplified)
}

/// As [`find`], but an unknown name is `None`. That is far quicker than searching every source for the nearest names.
pub fn try_find(name: &str) -> Result<Option<Event>> {
    Ok(look_up(name, &Scope::whole())?.map(Event::simplified))
}

/// As [`find`], but for showing: what is only another name for a perf event keeps it as its one [term](Event::terms).
pub fn recipe(name: &str) -> Result<Event> {
    look_up(name, &Scope::whole())?.ok_or_else(|| unknown(name))
}

pub(crate) fn look_up(name: &str, scope: &Scope<'_>) -> Result<Option<Event>> {
    if name.len() > NAME_LIMIT {
        let start = &name[..name.floor_char_boundary(40)];
        return Err(Error::malformed(&format!("{start}…"), format!("it is longer than {NAME_LIMIT} bytes")));
    }
    let within = |component: &str, name| match Component::named(component) {
        Some(component) => component.source()?.find(name),
        None => Ok(None),
    };
    let event = match name.split_once(":::") {
        Some((component, name)) => within(component, name)?,
        None => match derived::find(name, scope)?.map_or_else(|| within("process", name), |event| Ok(Some(event)))? {
            None => perf::find(name)?,
            event => event,
        },
    };
    match event {
        Some(event) => Ok(Some(Event { info: Info { name: name.into(), ..event.info }, ..event })),
        None if name.starts_with("sde:::") => Err(Error::unavailable(
            "a software-defined event is counted only inside its program",
            "name it in PAPI_EVENTS or give it to PAPI_add_named_event",
        )),
        None if name.contains(":::") => Ok(None),
        None if gpu::is_named(name) => {
            let fix = format!(
                "give it to -e of `tachos record` or `tachos stat`, or in a program use cuda:::{name} or rocm:::{name}"
            );
            Err(Error::unavailable(format!("{name} is a GPU's event"), fix))
        }
        None => derived::explain_absence(name).map_or(Ok(None), Err),
    }
}

pub(crate) fn unknown(name: &str) -> Error {
    let names_of = |events: Vec<Event>| events.into_iter().map(|event| event.info.name);
    let names: Vec<_> = match name.split_once(":::").and_then(|(component, _)| Component::named(component)) {
        Some(own) if !own.name.starts_with(perf::CORE.name) => names_of(own.events().unwrap_or_default()).collect(),
        _ if name.starts_with('@') => derived::groups().iter().map(|group| group.name.into()).collect(),
        _ => names_of(natives()).chain(perf::other_names()).chain(derived::names()).chain(gpu::names()).collect(),
    };
    let typed = perf::Modifiers::split(name).map_or(name.into(), |(bare, _)| bare).to_lowercase().replace('.', ":");
    let short = |name: &str| name.rsplit("::").next().unwrap_or_default().to_owned();
    let edits = |known: &str, typed: &str| match known.len().abs_diff(typed.len()) > known.len().min(typed.len()) {
        true => 0.0,
        false => strsim::normalized_damerau_levenshtein(known, typed),
    };
    let likeness = |known: &str| {
        let known = known.to_lowercase();
        let contained = if known.contains(&short(&typed)) { 0.6 } else { 0.0 };
        edits(&short(&known), &short(&typed)).max(edits(&known, &typed) - 0.1).max(contained)
    };
    let mut near: Vec<_> = names.into_iter().map(|known| (likeness(&known), known)).collect();
    near.sort_by(|one, other| other.0.total_cmp(&one.0));
    near.dedup();
    let least = near.first().map_or(0.0, |best| best.0 - 0.15).max(0.45);
    let nearest = near.into_iter().filter(|(likeness, _)| *likeness >= least).take(3).map(|(_, name)| name).collect();
    Error::Unknown { name: name.into(), nearest }
}

/// The user's events, the presets and metrics that have a formula here, and every event of every source that is on.
pub fn list() -> Vec<Event> {
    derived::names().filter_map(|name| try_find(&name).ok()?).chain(natives()).collect()
}

fn natives() -> Vec<Event> {
    let vendors = pfm::events();
    let is_known = |model: &derived::Model| pfm::pmus().into_iter().flatten().any(|pmu| model.is_called(&pmu.name));
    let built_in = if derived::model().is_some_and(is_known) { vec![] } else { derived::natives() };
    let sources = components().filter(|component| !component.is_of_gpu_counters());
    sources.flat_map(|component| component.events().unwrap_or_default()).chain(built_in).chain(vendors).collect()
}

/// The names in a list such as `{cycles,instructions}:u,cpu/event=0x3c,umask=0/,@cache`, each with the events that are
/// to be counted at the same times as it.
pub fn expand(list: &str) -> Result<Vec<Vec<String>>> {
    let batches = |item: &str| {
        let Some(inner) = item.strip_prefix('{') else { return ready_made(item) };
        let (members, modifiers) = inner.rsplit_once('}').ok_or_else(|| Error::malformed(item, "a } is missing"))?;
        if members.contains('{') {
            return Err(Error::malformed(item, "groups do not nest"));
        }
        let modified = |member: &str| match member.ends_with('/') {
            true => ready_made(&format!("{member}{}", modifiers.trim_start_matches(':'))),
            false => ready_made(&format!("{member}{modifiers}")),
        };
        Ok(vec![split(members).map(modified).collect::<Result<Vec<_>>>()?.concat().concat()])
    };
    Ok(split(list).map(batches).collect::<Result<Vec<_>>>()?.concat())
}

/// What `@NAME:MODIFIERS` stands for. Any other name stands for itself.
fn ready_made(item: &str) -> Result<Vec<Vec<String>>> {
    if !item.starts_with('@') {
        return Ok(vec![vec![item.into()]]);
    }
    let (name, modifiers) = item.split_at(item.find(':').unwrap_or(item.len()));
    let group = derived::groups().iter().find(|group| group.name.eq_ignore_ascii_case(name));
    let mut batches = group.ok_or_else(|| unknown(name))?.members();
    batches.iter_mut().flatten().for_each(|member| member.push_str(modifiers));
    Ok(batches)
}

/// At the commas outside braces and outside `pmu/…/`.
fn split(list: &str) -> impl Iterator<Item = &str> {
    // A slash after a colon opens no terms: it is in `mem:ADDRESS/LENGTH`, or in a sensor's name.
    let (mut in_braces, mut in_terms, mut after_colon) = (false, false, false);
    let is_separator = move |c| {
        match c {
            '{' | '}' => in_braces = c == '{',
            ':' => after_colon |= !in_terms,
            '/' if !after_colon => in_terms = !in_terms,
            ',' if !in_terms => after_colon = false,
            _ => {}
        }
        c == ',' && !in_braces && !in_terms
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_lists_as_perf_does() {
        let groups = expand(" cs,cpu/event=1,umask=2/u,{cycles,cpu/a=1,b/}:k,mem:0x10/4:w,,io:::rchar").unwrap();
        let expected: [&[&str]; 5] =
            [&["cs"], &["cpu/event=1,umask=2/u"], &["cycles:k", "cpu/a=1,b/k"], &["mem:0x10/4:w"], &["io:::rchar"]];
        assert_eq!(groups, expected);
        assert!(expand("{cs,faults").is_err() && expand("{cs,{faults}}").is_err());
    }

    #[test]
    fn suggests_the_nearest_names() {
        for (typed, meant) in [
            ("instrutcions", "instructions"),
            ("process:::usertime", "process:::user_time"),
            ("fualts", "faults"),
            ("fualts:u=1:k=0", "faults"),
            ("perf::TASK-CLOK", "task-clock"),
            ("perf_event:::PERF_COUNT_SW_PAGE_FAULT", "PERF_COUNT_SW_PAGE_FAULTS"),
            ("PAPI_TOT_CYCLES", "PAPI_TOT_CYC"),
            ("flop-rate", "flop_rate"),
            ("@flop", "@flops"),
            ("achieved_ocupancy", "achieved_occupancy"),
        ] {
            let Err(Error::Unknown { nearest, .. }) = find(typed) else { panic!("{typed} was found") };
            assert_eq!(nearest[0], meant);
        }
    }
}
