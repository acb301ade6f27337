//! Names to events.

use crate::{Component, Error, Event, Result, components, perf};

/// The longest name of one event.
const NAME_LIMIT: usize = 1024;

/// The event with this name: perf's, or PAPI's `component:::EVENT:qualifier`. Letter case does not matter.
///
/// [`Error::Unavailable`] means that the name's source is off here. Whether an event that is found can be counted
/// shows when it is added to a set.
pub fn find(name: &str) -> Result<Event> {
    if name.len() > NAME_LIMIT {
        let start = &name[..name.floor_char_boundary(40)];
        return Err(Error::malformed(&format!("{start}…"), format!("it is longer than {NAME_LIMIT} bytes")));
    }
    let mut event = look_up(name)?.ok_or_else(|| unknown(name))?;
    event.info.name = name.into();
    Ok(event)
}

fn look_up(name: &str) -> Result<Option<Event>> {
    let within = |component: &str, name| match Component::named(component) {
        Some(component) => component.source()?.find(name),
        None => Ok(None),
    };
    match name.split_once(":::") {
        Some((component, name)) => within(component, name),
        None => within("process", name)?.map_or_else(|| perf::find(name), |event| Ok(Some(event))),
    }
}

fn unknown(name: &str) -> Error {
    let names: Vec<_> = match name.split_once(":::").and_then(|(component, _)| Component::named(component)) {
        Some(component) => component.events().unwrap_or_default(),
        None => list(),
    }
    .into_iter()
    .map(|event| event.info.name)
    .collect();
    let typed = name.to_lowercase();
    let likeness = |known: &str| {
        let known = known.to_lowercase();
        let short = known.split_once(":::").map_or(&*known, |(_, short)| short);
        let edits = [&known, short].map(|known| strsim::normalized_damerau_levenshtein(known, &typed));
        edits[0].max(edits[1]).max(if known.contains(&typed) { 0.6 } else { 0.0 })
    };
    let mut near: Vec<_> = names.into_iter().map(|known| (likeness(&known), known)).collect();
    near.sort_by(|one, other| other.0.total_cmp(&one.0));
    let least = near.first().map_or(0.0, |best| best.0 - 0.15).max(0.45);
    let nearest = near.into_iter().filter(|(likeness, _)| *likeness >= least).take(3).map(|(_, name)| name).collect();
    Error::Unknown { name: name.into(), nearest }
}

/// Every event of every source that is on.
pub fn list() -> Vec<Event> {
    components().flat_map(|component| component.events().unwrap_or_default()).collect()
}

/// The names in a list such as `{cycles,instructions}:u,cpu/event=0x3c,umask=0/`, each with the events that are to be
/// counted at the same times as it.
pub fn expand(list: &str) -> Result<Vec<Vec<String>>> {
    let group = |item: &str| {
        let Some(inner) = item.strip_prefix('{') else { return Ok(vec![item.to_owned()]) };
        let (members, modifiers) = inner.rsplit_once('}').ok_or_else(|| Error::malformed(item, "a } is missing"))?;
        if members.contains('{') {
            return Err(Error::malformed(item, "groups do not nest"));
        }
        let modified = |member: &str| match member.ends_with('/') {
            true => format!("{member}{}", modifiers.trim_start_matches(':')),
            false => format!("{member}{modifiers}"),
        };
        Ok(split(members).map(modified).collect())
    };
    split(list).map(group).collect()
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
        for (typed, meant) in [("instrutcions", "instructions"), ("process:::usertime", "process:::user_time")] {
            let Err(Error::Unknown { nearest, .. }) = find(typed) else { panic!("{typed} was found") };
            assert_eq!(nearest[0], meant);
        }
    }
}
