//! Enumerates events. Only those that this machine can count are listed as native.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tachos_counters::{Event, pfm};

use super::{Named, SDE_PREFIX, is_available, presets, register, user_events};
use crate::components::{self, CPU};
use crate::constants::*;
use crate::library::{self, V7_2};
use crate::{Result, sde};

pub struct Listed {
    pub code: i32,
    pub name: String,
    pub description: String,
    /// The same event with each of its unit masks.
    pub masks: Vec<Listed>,
}

#[derive(Default)]
pub struct Listing {
    pub events: Vec<Listed>,
    /// By code: the event's index, and the index of the unit mask that comes next.
    places: HashMap<i32, (usize, usize)>,
}

fn listed(component: usize, name: String, description: &str) -> Listed {
    Listed { code: register(&name, component), name, description: description.into(), masks: vec![] }
}

fn of_vendor(component: usize, kind: pfm::PmuKind) -> impl Iterator<Item = Listed> {
    let pmus = pfm::pmus().into_iter().flatten().filter(move |pmu| pmu.kind == kind);
    pmus.flat_map(move |pmu| {
        pmu.events().into_iter().map(move |event| {
            let name =
                if kind == pfm::PmuKind::Core { event.name.clone() } else { format!("{}::{}", pmu.name, event.name) };
            let masks =
                event.unit_masks().map(|mask| listed(component, format!("{name}:{}", mask.name), &mask.description));
            Listed { masks: masks.collect(), ..listed(component, name.clone(), &event.description) }
        })
    })
}

fn make(component: usize) -> Listing {
    let mut events: Vec<_> = match (components::source(component), sde::get()) {
        (Some(source), _) => {
            let is_listed = |event: &Event| component != CPU || event.check().is_ok();
            let own = |Event { info, .. }: Event| {
                let is_generic = component == CPU && !info.name.contains('/');
                listed(
                    component,
                    if is_generic { format!("perf::{}", info.name.to_uppercase()) } else { info.name },
                    &info.description,
                )
            };
            source.events().unwrap_or_default().into_iter().filter(is_listed).map(own).collect()
        }
        (None, Ok(sde)) if components::name(component) == "sde" => {
            sde.names().iter().map(|name| listed(component, format!("{SDE_PREFIX}{name}"), "")).collect()
        }
        _ => vec![],
    };
    match components::name(component) {
        "perf_event" if components::has_pmu() => events.extend(of_vendor(component, pfm::PmuKind::Core)),
        "perf_event_uncore" if !events.is_empty() => events.extend(of_vendor(component, pfm::PmuKind::Uncore)),
        _ => {}
    }
    Listing::of(events)
}

impl Listing {
    pub fn of(events: Vec<Listed>) -> Self {
        // Two names for one PMU give the same events twice.
        let (mut listing, mut seen) = (Self::default(), std::collections::HashSet::new());
        for (index, event) in
            events.into_iter().filter(|event| event.code == NULL || seen.insert(event.code)).enumerate()
        {
            let codes = [event.code].into_iter().chain(event.masks.iter().map(|mask| mask.code));
            listing.places.extend(codes.enumerate().map(|(next_mask, code)| (code, (index, next_mask))));
            listing.events.push(event);
        }
        listing
    }
}

/// Software-defined events come and go, so they are listed afresh.
pub fn natives(component: usize) -> Arc<Listing> {
    static ALL: [OnceLock<Arc<Listing>>; components::LIMIT] = [const { OnceLock::new() }; _];
    match components::source(component) {
        Some(_) => ALL[component].get_or_init(|| make(component).into()).clone(),
        None => make(component).into(),
    }
}

pub(crate) fn count(component: usize) -> usize {
    natives(component).events.len()
}

/// Of an event that cannot be counted without a unit mask.
pub(super) fn description(code: i32) -> Option<String> {
    let Ok(Named::Native(native)) = Named::of(code) else { return None };
    let listing = natives(native.component);
    listing.places.get(&code).map(|(index, _)| listing.events[*index].description.clone())
}

/// The code that comes after `code`. With no component, it is the event's own.
pub(crate) fn next(code: i32, modifier: i32, component: Option<i32>) -> Result<i32> {
    library::require()?;
    let component = component.map(components::checked).transpose()?;
    let modifier = match modifier {
        2..=14 if library::version() < V7_2 => modifier + 1,
        15.. if library::version() < V7_2 => modifier.saturating_add(3),
        _ => modifier,
    };
    let start = if modifier == ENUM_FIRST { 0 } else { (code & UE_AND_MASK) as usize + 1 };
    let next = match code & UE_MASK {
        NATIVE_MASK => return next_native(code, modifier, component),
        0 => return Err(EINVAL),
        _ if component.is_some_and(|component| component != CPU) => None,
        UE_MASK => (start < user_events().len()).then_some(UE_MASK | start as i32),
        _ => {
            let is_wanted = |preset: &tachos_counters::Preset| match modifier {
                ENUM_EVENTS | ENUM_FIRST | PRESET_ENUM_CPU => true,
                PRESET_ENUM_AVAIL | PRESET_ENUM_CPU_AVAIL => is_available(preset.code.cast_signed()),
                _ => preset.topics.iter().any(|topic| PRESET_ENUM_MSC + *topic as i32 == modifier),
            };
            presets().skip(start).find(is_wanted).map(|preset| preset.code.cast_signed())
        }
    };
    next.ok_or(ENOEVNT)
}

fn next_native(code: i32, modifier: i32, component: Option<usize>) -> Result<i32> {
    let component = match component {
        Some(component) => component,
        None if code == NATIVE_MASK && modifier == ENUM_FIRST => CPU,
        None => super::component(code)?,
    };
    if components::obstacle(component).is_some() {
        return Err(ENOCMP);
    }
    let listing = natives(component);
    let next = match (modifier, listing.places.get(&code)) {
        (ENUM_FIRST, _) => listing.events.first(),
        (ENUM_EVENTS, Some((index, _))) => listing.events.get(index + 1),
        (NTV_ENUM_UMASKS, Some((index, mask))) => listing.events[*index].masks.get(*mask),
        (ENUM_EVENTS | NTV_ENUM_UMASKS..=NTV_ENUM_GROUPS, _) => None,
        _ => return Err(EINVAL),
    };
    next.map(|event| event.code).ok_or(ENOEVNT)
}
