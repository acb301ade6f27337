//! Vendors' names for events, from libpfm4. It is loaded when something here is first called.

mod library;

use std::collections::HashSet;
use std::sync::OnceLock;

use library::Libpfm;
use perf_event_open_sys::bindings as sys;

use crate::perf::{Encoding, open, pmu};
use crate::{Definition, Domain, Error, Event, Info, Kind, Result};

/// The [`Info::source`] of its events.
pub const SOURCE: &str = "libpfm";

/// A PMU that libpfm knows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pmu {
    /// What stands before `::` in its events' names.
    pub name: String,
    /// Such as `AMD64 Fam19h Zen4`.
    pub description: String,
    /// Where it is.
    pub kind: PmuKind,
    /// How many counters it has that take any event.
    pub counters: u32,
    /// How many it has that count one event each.
    pub fixed_counters: u32,
    id: i32,
    first_event: i32,
}

/// Where a PMU is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmuKind {
    /// In each core.
    Core,
    /// Outside the cores.
    Uncore,
    /// Nowhere: its events are the kernel's generic ones.
    Kernel,
}

/// One of a PMU's events. [`find`](crate::find) takes it as `PMU::NAME:ATTRIBUTE:…`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NativeEvent {
    /// Without its PMU's.
    pub name: String,
    /// The vendor's.
    pub description: String,
    /// Its unit masks, and then its modifiers.
    pub attributes: Vec<Attribute>,
}

/// What may follow an event's name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attribute {
    /// Without its colon.
    pub name: String,
    /// The vendor's.
    pub description: String,
    /// Whether it takes a value.
    pub kind: AttributeKind,
    /// Whether it is a unit mask that holds when none is named.
    pub is_default: bool,
}

/// What an [`Attribute`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeKind {
    /// It chooses a part of the event, and takes no value.
    UnitMask,
    /// A modifier that is 0 or 1.
    Flag,
    /// A modifier that is any number.
    Number,
}

struct Pmus {
    present: Vec<Pmu>,
    absent: Vec<Pmu>,
}

fn all() -> Result<&'static Pmus> {
    static ALL: OnceLock<Result<Pmus>> = OnceLock::new();
    let ask = || {
        let mut all = Pmus { present: vec![], absent: vec![] };
        for (pmu, is_present) in library::lock()?.pmus() {
            if is_present { &mut all.present } else { &mut all.absent }.push(pmu);
        }
        Ok(all)
    };
    ALL.get_or_init(ask).as_ref().map_err(Error::clone)
}

/// Those that libpfm finds on this machine, or why it cannot be loaded.
pub fn pmus() -> Result<&'static [Pmu]> {
    Ok(&all()?.present)
}

impl Pmu {
    /// In libpfm's order.
    pub fn events(&self) -> Vec<NativeEvent> {
        library::lock().map(|pfm| pfm.events(self.first_event)).unwrap_or_default()
    }

    /// The name that stands for it together with its like, as `skx_unc_imc` does for each memory controller.
    fn family(&self) -> &str {
        let has_like =
            || pmus().into_iter().flatten().any(|other| other.name != self.name && other.stem() == self.stem());
        if self.kind == PmuKind::Uncore && has_like() { self.stem() } else { &self.name }
    }

    fn stem(&self) -> &str {
        self.name.trim_end_matches(|c: char| c.is_ascii_digit())
    }
}

impl NativeEvent {
    /// The attributes that choose a part of it.
    pub fn unit_masks(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| attribute.kind == AttributeKind::UnitMask)
    }

    fn counted_as(&self, name: String, masks: &[&Attribute], encoding: Encoding) -> Event {
        let texts = [&self.description].into_iter().chain(masks.iter().map(|mask| &mask.description));
        let description = Vec::from_iter(texts.map(|text| text.trim_end_matches('.'))).join(": ");
        Event { info: Info::new(SOURCE, name, Kind::Count, description), definition: Definition::Perf(encoding) }
    }
}

/// The event as libpfm alone encodes it, or `None` if it has no such name. [`find`](crate::find) asks it last.
pub fn find(name: &str) -> Result<Option<Event>> {
    let Pmus { present, absent } = all()?;
    let pfm = library::lock()?;
    let (prefix, rest) = name.split_once("::").unwrap_or(("", name));
    let is_meant = |pmu: &&Pmu| {
        pmu.name.eq_ignore_ascii_case(prefix)
            || (pmu.kind == PmuKind::Uncore && pmu.stem().eq_ignore_ascii_case(prefix))
    };
    let mut names: Vec<_> = present.iter().filter(is_meant).map(|pmu| format!("{}::{rest}", pmu.name)).collect();
    if names.is_empty() {
        if let Some(pmu) = absent.iter().find(is_meant) {
            return Err(Error::unavailable(format!("it is an event of {}, which is not here", pmu.description), ""));
        }
        names.push(name.into());
    }
    let (mut whole, mut event) = (Encoding::default(), None);
    for one in &names {
        let (attributes, index) = match pfm.encode(one) {
            Ok(encoded) => encoded,
            Err(library::NOT_FOUND | library::UNKNOWN_ATTRIBUTE) => return Ok(None),
            Err(library::WRONG_MASKS) => {
                let event = rest.split([':', '.']).next().unwrap_or_default();
                return Err(Error::malformed(
                    name,
                    format!("a unit mask is missing or wrong; see: tachos list {event}"),
                ));
            }
            Err(status) => return Err(Error::malformed(name, pfm.describe(status))),
        };
        let Some((native, id)) = pfm.event(index) else { return Ok(None) };
        let encoding =
            encoding(&attributes, present.iter().find(|pmu| pmu.id == id).map_or(PmuKind::Core, |pmu| pmu.kind))?;
        whole = Encoding { parts: [whole.parts, encoding.parts].concat(), ..encoding };
        event = Some(native);
    }
    let is_named = |mask: &&Attribute| rest.split([':', '.']).skip(1).any(|word| word.eq_ignore_ascii_case(&mask.name));
    Ok(event.map(|event| event.counted_as(name.into(), &Vec::from_iter(event.unit_masks().filter(is_named)), whole)))
}

/// Without libpfm, only a name with a PMU is known to need it.
pub(crate) fn look_up(name: &str) -> Result<Option<Event>> {
    if all().is_err() && !name.contains("::") { Ok(None) } else { find(name) }
}

fn encoding(attributes: &sys::perf_event_attr, place: PmuKind) -> Result<Encoding> {
    let (kind, config) = (attributes.type_, [attributes.config, attributes.config1, attributes.config2, 0]);
    let mut encoding = match (kind, pmu::all().iter().find(|pmu| pmu.kind == kind)) {
        // For a PMU that the kernel lacks, libpfm may give the cores' type.
        (_, found) if place == PmuKind::Uncore && !found.is_some_and(pmu::Pmu::is_uncore) => {
            return Err(Error::unavailable("the kernel does not show its PMU", open::PMU_FIX));
        }
        (sys::PERF_TYPE_SOFTWARE | sys::PERF_TYPE_TRACEPOINT, _) => Encoding::software(kind, config[0]),
        (_, Some(pmu)) => Encoding::of(vec![pmu.part(config)]),
        _ => Encoding::core(kind, config),
    };
    let [user, kernel, hypervisor] =
        [attributes.exclude_user(), attributes.exclude_kernel(), attributes.exclude_hv()].map(|bit| bit == 0);
    encoding.domain = (!user || !kernel).then_some(Domain { user, kernel, hypervisor });
    Ok(encoding)
}

/// Each event of the hardware with each of its unit masks, once however many units or names its PMU has.
pub(crate) fn events() -> Vec<Event> {
    let (mut events, mut families, mut listed) = (vec![], HashSet::new(), HashSet::new());
    for pmu in pmus().into_iter().flatten().filter(|pmu| pmu.kind != PmuKind::Kernel) {
        let family = pmu.family();
        if !families.insert(family) {
            continue;
        }
        let units = Vec::from_iter(pmus().into_iter().flatten().filter(|other| other.family() == family));
        let (natives, Ok(pfm)) = (pmu.events(), library::lock()) else { continue };
        for native in &natives {
            let needs_no_mask = native.unit_masks().next().is_none();
            for mask in native.unit_masks().map(Some).chain(needs_no_mask.then_some(None)) {
                let short = mask.map_or(native.name.clone(), |mask| format!("{}:{}", native.name, mask.name));
                let Some(encoding) = sum(&pfm, &units, &short) else { continue };
                let is_meant = || pfm.encode(&short).is_ok_and(|(attributes, _)| is_same(&attributes, &encoding));
                let name = if pmu.kind == PmuKind::Core && is_meant() { short } else { format!("{family}::{short}") };
                if listed.insert(name.clone()) {
                    events.push(native.counted_as(name, mask.as_slice(), encoding));
                }
            }
        }
    }
    events
}

fn sum(pfm: &Libpfm, units: &[&Pmu], name: &str) -> Option<Encoding> {
    let parts =
        |unit: &&Pmu| Some(encoding(&pfm.encode(&format!("{}::{name}", unit.name)).ok()?.0, unit.kind).ok()?.parts);
    Some(Encoding::of(units.iter().map(parts).collect::<Option<Vec<_>>>()?.concat()))
}

fn is_same(attributes: &sys::perf_event_attr, other: &Encoding) -> bool {
    encoding(attributes, PmuKind::Core).is_ok_and(|own| own.parts == other.parts)
}
