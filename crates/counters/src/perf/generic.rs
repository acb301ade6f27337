//! The events that the kernel defines for every CPU, under perf's names and libpfm's.

use perf_event_open_sys::bindings as sys;

use super::{CORE, Encoding};
use crate::{Definition, Event, Info, Kind};

/// perf's name, other names, and a description. The position is the kernel's number.
type Row = (&'static str, &'static [&'static str], &'static str);

const HARDWARE: [Row; 10] = [
    ("cycles", &["cpu-cycles"], "Cycles in which the core was not halted"),
    ("instructions", &[], "Instructions retired"),
    ("cache-references", &[], "Accesses to a cache, usually the last level"),
    ("cache-misses", &[], "Misses of that cache"),
    ("branches", &["branch-instructions"], "Branches retired"),
    ("branch-misses", &[], "Branches mispredicted"),
    ("bus-cycles", &[], "Cycles of the bus clock"),
    ("stalled-cycles-frontend", &["idle-cycles-frontend"], "Cycles in which no instruction was delivered"),
    ("stalled-cycles-backend", &["idle-cycles-backend"], "Cycles in which instructions waited to be executed"),
    ("ref-cycles", &["ref-cpu-cycles"], "Cycles at the fixed reference frequency"),
];

const SOFTWARE: [(u32, Row); 10] = [
    (0, ("cpu-clock", &[], "Time on a CPU, by that CPU's timer")),
    (1, ("task-clock", &[], "Time on a CPU")),
    (2, ("page-faults", &["faults"], "Page faults")),
    (3, ("context-switches", &["cs"], "Times that a thread left its CPU")),
    (4, ("cpu-migrations", &["migrations"], "Times that a thread moved to another CPU")),
    (5, ("minor-faults", &["page-faults-min"], "Page faults that needed no I/O")),
    (6, ("major-faults", &["page-faults-maj"], "Page faults that needed I/O")),
    (7, ("alignment-faults", &[], "Unaligned accesses that the kernel mended")),
    (8, ("emulation-faults", &[], "Instructions that the kernel emulated")),
    (11, ("cgroup-switches", &[], "Context switches to a task of another cgroup")),
];

const CACHES: [Row; 7] = [
    ("L1-dcache", &["l1d", "l1-d", "l1-data"], "the first-level data cache"),
    ("L1-icache", &["l1i", "l1-i", "l1-instruction"], "the first-level instruction cache"),
    ("LLC", &["ll"], "the last-level cache"),
    ("dTLB", &["d-tlb", "data-tlb"], "the data TLB"),
    ("iTLB", &["i-tlb", "instruction-tlb"], "the instruction TLB"),
    ("branch", &["bpu", "btb"], "the branch predictor"),
    ("node", &[], "the local NUMA node's memory"),
];

/// Singular, plural and libpfm's.
const OPERATIONS: [[&str; 3]; 3] =
    [["load", "loads", "read"], ["store", "stores", "write"], ["prefetch", "prefetches", "prefetch"]];

fn event(name: &str, description: &str, encoding: Encoding) -> Event {
    let unit = if matches!(encoding.software_number(), Some(0 | 1)) { "ns" } else { "" };
    let info = Info::new(CORE.name, name, Kind::Count, description).in_unit(unit);
    Event { info, definition: Definition::Perf(encoding) }
}

fn hardware((number, row): (u64, Row)) -> Event {
    event(row.0, row.2, Encoding::core(sys::PERF_TYPE_HARDWARE, [number, 0, 0, 0]))
}

fn software((number, row): (u32, Row)) -> Event {
    event(row.0, row.2, Encoding::software(sys::PERF_TYPE_SOFTWARE, number.into()))
}

fn cache(cache: usize, operation: usize, is_miss: bool) -> Event {
    let ((name, _, what), [one, many, _]) = (CACHES[cache], OPERATIONS[operation]);
    let (name, description) = match is_miss {
        true => (format!("{name}-{one}-misses"), format!("Of its {many}, those that missed {what}")),
        false => (format!("{name}-{many}"), format!("The {many} that reached {what}")),
    };
    let config = cache as u64 | (operation as u64) << 8 | u64::from(is_miss) << 16;
    event(&name, &description, Encoding::core(sys::PERF_TYPE_HW_CACHE, [config, 0, 0, 0]))
}

pub fn events() -> impl Iterator<Item = Event> {
    // Nothing stores to what holds instructions, and nothing prefetches into the last two of those.
    let makes_sense = |cache: &usize, operation: &usize| !matches!((cache, operation), (1, 1) | (4 | 5, 1 | 2));
    let pairs = (0..CACHES.len()).flat_map(|cache| (0..OPERATIONS.len()).map(move |operation| (cache, operation)));
    let caches = pairs
        .filter(move |(cache, operation)| makes_sense(cache, operation))
        .flat_map(|(index, operation)| [false, true].map(|is_miss| cache(index, operation, is_miss)));
    SOFTWARE.into_iter().map(software).chain((0..).zip(HARDWARE).map(hardware)).chain(caches)
}

/// The spellings that [`events`] leaves out.
pub fn other_names() -> impl Iterator<Item = String> {
    let rows = SOFTWARE.into_iter().map(|(_, row)| ("SW", row)).chain(HARDWARE.map(|row| ("HW", row)));
    rows.flat_map(|(kind, (name, others, _))| {
        // The kernel's header has the longest.
        let kernels = others.iter().fold(name, |best, other| if other.len() > best.len() { other } else { best });
        let kernels = format!("PERF_COUNT_{kind}_{}", kernels.to_uppercase().replace('-', "_"));
        others.iter().map(|&other| other.into()).chain([kernels])
    })
}

/// `name` may be perf's, or libpfm's, such as `perf::PERF_COUNT_HW_CACHE_L1D:READ:MISS`.
pub fn find(name: &str) -> Option<Event> {
    let name = name.to_ascii_lowercase();
    let name = name.strip_prefix("perf::").unwrap_or(&name);
    let kernels = name.strip_prefix("perf_count_hw_").or(name.strip_prefix("perf_count_sw_"));
    let name = kernels.map_or(name.into(), |name| name.replace('_', "-"));
    let is_named = |row: &Row| row.0 == name || row.1.contains(&&*name);
    (SOFTWARE.into_iter().find(|(_, row)| is_named(row)).map(software))
        .or_else(|| (0..).zip(HARDWARE).find(|(_, row)| is_named(row)).map(hardware))
        .or_else(|| find_cache(&name.strip_prefix("cache-").unwrap_or(&name).replace(':', "-")))
}

fn find_cache(name: &str) -> Option<Event> {
    let (index, rest) = CACHES.iter().enumerate().find_map(|(index, row)| {
        let mut spellings = [row.0].into_iter().chain(row.1.iter().copied());
        Some((index, spellings.find_map(|own| name.strip_prefix(&own.to_ascii_lowercase())?.strip_prefix('-'))?))
    })?;
    let (mut operation, mut is_miss) = (None, None);
    for word in rest.split('-') {
        let repeats = match word {
            "miss" | "misses" => is_miss.replace(true).is_some(),
            "access" | "refs" => is_miss.replace(false).is_some(),
            _ => operation.replace(OPERATIONS.iter().position(|words| words.contains(&word))?).is_some(),
        };
        if repeats {
            return None;
        }
    }
    Some(cache(index, operation.unwrap_or(0), is_miss.unwrap_or(false)))
}
