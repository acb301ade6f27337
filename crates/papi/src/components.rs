//! PAPI's components: each source of counters, then `sde` and `sysdetect`. None is loaded before it is asked about.

use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{LazyLock, OnceLock};

use bytemuck::Zeroable;
use tachos_counters::{Component, Error, EventSet, Options, find, pfm};

use crate::abi::{ComponentInfo, ComponentInfo60, ComponentInfo70, ComponentInfo72};
use crate::constants::*;
use crate::library::{self, V7_0, V7_2, shared};
use crate::{Result, events, overflow, sde, sets};

pub(crate) const LIMIT: usize = 32;
pub const CPU: usize = 0;
const OWN: [(&str, &str); 2] =
    [("sde", "Events that the program and its libraries define"), ("sysdetect", "The machine's CPUs and GPUs")];

/// Bits of `PAPI_component_info_t`. `attach_must_ptrace` is not needed, but programs wait for their children by it.
const CPU_ABILITIES: u32 = 1 | 1 << 2 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 11 | 1 << 12;
pub const FAST_READ: u32 = 1 << 5;

static DISABLED: AtomicU32 = AtomicU32::new(0);

fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    tachos_counters::components().map(|source| (source.name, source.description)).chain(OWN)
}

pub fn count() -> usize {
    names().count()
}

pub(crate) fn checked(index: i32) -> Result<usize> {
    usize::try_from(index).ok().filter(|index| *index < count()).ok_or(ENOCMP)
}

pub fn name(index: usize) -> &'static str {
    names().nth(index).unwrap_or_default().0
}

pub fn index_of(name: &str) -> Result<usize> {
    names().position(|own| own.0.eq_ignore_ascii_case(name)).ok_or(ENOCMP)
}

pub(crate) fn source(index: usize) -> Option<&'static Component> {
    tachos_counters::components().nth(index)
}

pub(crate) fn disable(index: usize) {
    DISABLED.fetch_or(1 << index, Relaxed);
}

pub(crate) fn is_disabled(index: usize) -> bool {
    DISABLED.load(Relaxed) & 1 << index != 0
}

/// Why it is off, if it is.
pub fn obstacle(index: usize) -> Option<String> {
    static FOUND: [OnceLock<Option<String>>; LIMIT] = [const { OnceLock::new() }; _];
    let find_out = |source: &'static Component| match index {
        CPU => find("task-clock:u").and_then(|event| event.check()).err(),
        _ => source.events().err(),
    };
    match source(index) {
        _ if is_disabled(index) => Some("Disabled by PAPI_disable_component()".into()),
        Some(source) => FOUND[index].get_or_init(|| find_out(source).map(|error| error.to_string())).clone(),
        None => (name(index) == "sde" && sde::get().is_err()).then(|| "the program has not loaded libsde".into()),
    }
}

fn works(event: &str) -> bool {
    find(event).and_then(|event| event.check()).is_ok()
}

pub(crate) fn has_pmu() -> bool {
    static HAS_PMU: LazyLock<bool> = LazyLock::new(|| works("cycles:u"));
    *HAS_PMU
}

pub(crate) fn available_domains(index: usize) -> i32 {
    static MAY_COUNT_KERNEL: LazyLock<bool> = LazyLock::new(|| works("page-faults:k"));
    DOM_USER | DOM_SUPERVISOR | if index != CPU || *MAY_COUNT_KERNEL { DOM_KERNEL } else { 0 }
}

pub(crate) const GRANULARITIES: i32 = GRN_THR | GRN_SYS;

/// How many events can be counted at once. Programs size their arrays by it, so it is never 0.
pub(crate) fn counters(index: usize) -> i32 {
    static FITTING: LazyLock<i32> = LazyLock::new(|| {
        let mut set = EventSet::new(Options::default());
        // The same event with different periods takes a counter each time.
        let mut fits = |at: &usize| {
            let added = find("branches:u").and_then(|event| set.add(&event));
            !matches!(
                added.and_then(|index| set.signal_every(index, 1 << 40 | *at as u64, 0)),
                Err(Error::Conflict | Error::Unavailable { .. })
            )
        };
        (0..32).take_while(&mut fits).count() as i32
    });
    match index {
        CPU if has_pmu() => (*FITTING).max(2),
        CPU => 8,
        _ if source(index).is_none() && name(index) != "sde" => 0,
        _ => sets::EVENT_LIMIT as i32,
    }
}

pub fn hardware_counters() -> i32 {
    if has_pmu() { counters(CPU) } else { 0 }
}

fn pmu_names(index: usize) -> &'static [Vec<CString>] {
    static NAMES: LazyLock<[Vec<CString>; 2]> = LazyLock::new(|| {
        [pfm::PmuKind::Core, pfm::PmuKind::Uncore].map(|kind| {
            let own = pfm::pmus().into_iter().flatten().filter(|pmu| pmu.kind == kind).map(|pmu| &*pmu.name);
            (kind == pfm::PmuKind::Core).then_some("perf").into_iter().chain(own).flat_map(CString::new).collect()
        })
    });
    if index < 2 { &NAMES[index..=index] } else { &[] }
}

pub fn pmus(index: usize) -> impl Iterator<Item = &'static CString> {
    pmu_names(index).iter().flatten()
}

pub fn describe<const A: usize, const B: usize, const C: usize, const D: usize>(
    index: usize,
) -> ComponentInfo<A, B, C, D> {
    let (name, description) = names().nth(index).unwrap_or_default();
    // Before the library is set up, a caller wants only names, and may be about to disable the component.
    let is_set_up = library::require().is_ok();
    let obstacle = (is_set_up || is_disabled(index)).then(|| obstacle(index)).flatten();
    let is_on = is_set_up && obstacle.is_none();
    let defaults = shared().defaults.clone();
    let mut info = ComponentInfo {
        name: name.into(),
        short_name: name.replace("perf_event_uncore", "peu").replace("perf_event", "perf").as_str().into(),
        description: description.into(),
        versions: [env!("CARGO_PKG_VERSION"), "", ""].map(Into::into),
        reason: obstacle.as_deref().unwrap_or_default().into(),
        disabled: obstacle.map_or(OK, |_| ECMP_DISABLED),
        initialized: [is_set_up.into(); C],
        index: index as i32,
        overflow_signal: overflow::signal(),
        granularities: [defaults.granularities[index], GRANULARITIES],
        ..Zeroable::zeroed()
    };
    if is_on {
        (info.counters, info.multiplexed_counters) = (counters(index), sets::EVENT_LIMIT as i32);
        info.natives = events::listing::count(index) as i32;
        info.domains = [defaults.domains[index], available_domains(index)];
        info.pmu_names.iter_mut().take(D - 1).zip(pmus(index)).for_each(|(slot, name)| *slot = name.as_ptr() as usize);
    }
    if is_on && index == CPU {
        let may_read = |path| std::fs::read(path).is_ok_and(|text| text.first() != Some(&b'0'));
        let is_fast =
            has_pmu() && ["/sys/devices/cpu/rdpmc", "/proc/sys/kernel/perf_user_access"].into_iter().any(may_read);
        info.presets =
            events::presets().filter(|preset| events::is_available(preset.code.cast_signed())).count() as i32;
        info.abilities = CPU_ABILITIES | if is_fast { FAST_READ } else { 0 };
    }
    info
}

/// The address of its structure in the caller's layout. That stays the same, and each call brings it up to date.
pub(crate) fn address(index: usize) -> usize {
    fn publish<T>(place: &AtomicUsize, info: T) -> usize {
        let _one_at_a_time = shared();
        match place.load(Relaxed) {
            0 => place.store(Box::into_raw(Box::new(info)) as usize, Relaxed),
            // SAFETY: it is the box of an earlier call, for the same layout.
            earlier => unsafe { (earlier as *mut T).write(info) },
        }
        place.load(Relaxed)
    }
    static PLACES: [[AtomicUsize; 3]; LIMIT] = [const { [const { AtomicUsize::new(0) }; 3] }; _];
    match library::version() {
        ..V7_0 => publish::<ComponentInfo60>(&PLACES[index][0], describe(index)),
        V7_0..V7_2 => publish::<ComponentInfo70>(&PLACES[index][1], describe(index)),
        _ => publish::<ComponentInfo72>(&PLACES[index][2], describe(index)),
    }
}
