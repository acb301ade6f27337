//! Codes and names of events. A native event gets its code when it is first named, and keeps it.

mod info;
pub mod listing;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

pub use info::info;
use tachos_counters::{Error, Event, Preset, UserEvent, try_find};

use crate::constants::*;
use crate::library::{self, VERBOSITY, code_of, shared};
use crate::{Result, components, sde};

/// Those of PAPI 7.2.
const PRESETS: usize = 108;
const SDE_PREFIX: &str = "sde:::";

pub(crate) struct Registry {
    natives: Vec<Native>,
    /// By the name in lower case, but for software-defined events.
    codes: BTreeMap<String, i32>,
    available: BTreeMap<i32, bool>,
}

#[derive(Clone)]
struct Native {
    name: Arc<str>,
    component: usize,
}

/// What a code stands for.
#[derive(Clone)]
pub(crate) enum Countable {
    Counted(Event),
    Defined(u32),
}

impl Registry {
    pub const fn new() -> Self {
        Self { natives: Vec::new(), codes: BTreeMap::new(), available: BTreeMap::new() }
    }
}

fn key(name: &str) -> String {
    if name.starts_with(SDE_PREFIX) { name.into() } else { name.to_ascii_lowercase() }
}

fn register(name: &str, component: usize) -> i32 {
    let Registry { natives, codes, .. } = &mut shared().events;
    *codes.entry(key(name)).or_insert_with(|| {
        natives.push(Native { name: name.into(), component });
        NATIVE_MASK | (natives.len() - 1) as i32
    })
}

pub fn presets() -> impl Iterator<Item = Preset> {
    tachos_counters::presets().take(PRESETS)
}

pub fn user_events() -> &'static [UserEvent] {
    static ALL: LazyLock<Vec<UserEvent>> = LazyLock::new(|| tachos_counters::user_events().unwrap_or_default());
    &ALL
}

enum Named {
    Preset(Preset),
    User(&'static UserEvent),
    Native(Native),
}

impl Named {
    fn of(code: i32) -> Result<Self> {
        let index = (code & UE_AND_MASK) as usize;
        match code & UE_MASK {
            PRESET_MASK => presets().nth(index).map(Self::Preset).ok_or(ENOTPRESET),
            UE_MASK => user_events().get(index).map(Self::User).ok_or(ENOEVNT),
            NATIVE_MASK => shared().events.natives.get(index).cloned().map(Self::Native).ok_or(ENOEVNT),
            _ => Err(ENOEVNT),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Preset(preset) => preset.name,
            Self::User(event) => &event.name,
            Self::Native(native) => &native.name,
        }
    }
}

/// It allocates nothing, so an overflow handler may ask.
pub fn with_name<T>(code: i32, take: impl FnOnce(&str) -> T) -> Result<T> {
    Named::of(code).map(|named| take(named.name()))
}

fn look_up(name: &str) -> Result<Countable> {
    if let Some(own) = name.strip_prefix(SDE_PREFIX) {
        return sde::get()?.find(own).map(Countable::Defined);
    }
    match try_find(name) {
        Ok(Some(event)) => Ok(Countable::Counted(event)),
        // Finding the nearest names loads every source.
        Ok(None) if VERBOSITY.load(std::sync::atomic::Ordering::Relaxed) == QUIET => Err(ENOEVNT),
        Ok(None) => Err(tachos_counters::find(name).map_or_else(code_of, |_| ENOEVNT)),
        Err(error @ Error::Unavailable { .. }) if name.contains(":::") => Err((code_of(error), ECMP_DISABLED).1),
        Err(error) => Err(code_of(error)),
    }
}

impl Countable {
    pub fn component(&self) -> usize {
        components::index_of(if let Self::Counted(event) = self { event.component() } else { "sde" })
            .unwrap_or_default()
    }
}

pub fn code(name: &str) -> Result<i32> {
    library::require()?;
    if let Some(preset) = presets().find(|preset| preset.name.eq_ignore_ascii_case(name)) {
        return Ok(preset.code.cast_signed());
    }
    if let Some(index) = user_events().iter().position(|event| event.name.eq_ignore_ascii_case(name)) {
        return Ok(UE_MASK | index as i32);
    }
    let known = shared().events.codes.get(&key(name)).copied();
    known.map_or_else(|| Ok(register(name, look_up(name)?.component())), Ok)
}

pub(crate) fn resolve(code: i32) -> Result<Countable> {
    let countable = look_up(Named::of(code)?.name())?;
    if components::is_disabled(countable.component()) { Err(ECMP_DISABLED) } else { Ok(countable) }
}

pub fn component(code: i32) -> Result<usize> {
    match Named::of(code).map_err(|_| ENOCMP)? {
        Named::Native(native) => Ok(native.component),
        Named::Preset(_) => Ok(components::CPU),
        Named::User(event) => Ok(look_up(&event.name).map_or(components::CPU, |countable| countable.component())),
    }
}

/// Whether it can really be added to a set here.
pub fn is_available(code: i32) -> bool {
    let known = shared().events.available.get(&code).copied();
    known.unwrap_or_else(|| {
        let is_available = match resolve(code) {
            Ok(Countable::Counted(event)) => event.check().is_ok(),
            Ok(Countable::Defined(_)) => true,
            Err(_) => return false,
        };
        shared().events.available.insert(code, is_available);
        is_available
    })
}

pub(crate) fn query(code: i32) -> Result {
    library::require()?;
    Named::of(code)?;
    if is_available(code) { Ok(()) } else { Err(ENOEVNT) }
}
