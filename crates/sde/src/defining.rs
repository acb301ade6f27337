//! `papi_sde_*`. As in PAPI, a null handle stands for a library that is switched off, and its calls do nothing.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use crate::counter::{self, Aggregate, Callback, Counter, Kind, Number};
use crate::stores::Comparison;
use crate::{INVALID, NO_MEMORY, OK, Text, lock, reading, status};

const DELTA: c_int = 0;
const INSTANT: c_int = 0x10;
const QUANTILES: [(&str, usize); 5] = [(":MIN", 0), (":Q1", 25), (":MED", 50), (":Q3", 75), (":MAX", 100)];

/// The header's inline functions read these.
#[unsafe(export_name = "_sde_be_verbose")]
static IS_VERBOSE: AtomicI32 = AtomicI32::new(0);
#[unsafe(export_name = "_sde_debug")]
static IS_DEBUGGING: AtomicI32 = AtomicI32::new(0);

/// The beginning of its events' names.
pub struct Library(Vec<u8>);

type Handle = Option<&'static Library>;
type CounterHandle = Option<&'static Counter>;

impl Library {
    fn name(&self, event: Text, suffix: &str) -> Option<CString> {
        CString::new([&self.0, event.get()?.to_bytes(), suffix.as_bytes()].concat()).ok()
    }

    fn find(&self, event: Text) -> CounterHandle {
        counter::find(&self.name(event, "")?)
    }

    fn define(&self, event: Text, suffix: &str, kind: Kind, mode: c_int) -> CounterHandle {
        let counter = counter::find_or_await(self.name(event, suffix)?);
        counter.define(kind, mode);
        reading::announce(counter);
        Some(counter)
    }
}

fn within(library: Handle, work: impl FnOnce(&Library) -> Option<()>) -> c_int {
    library.map_or(OK, |library| status(work(library)))
}

fn create(library: Handle, name: Text, kind: Kind, mode: c_int, out: Option<&mut CounterHandle>) -> c_int {
    let counter = library.and_then(|library| library.define(name, "", kind, mode));
    out.into_iter().for_each(|out| *out = counter);
    within(library, |_| counter.map(drop))
}

/// # Safety
/// `start` is null, or has `length` bytes for the length of the call.
unsafe fn bytes<'a>(start: *const u8, length: usize) -> Option<&'a [u8]> {
    // SAFETY: by the contract.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_init(name: Text) -> Handle {
    static LIBRARIES: Mutex<Vec<&Library>> = Mutex::new(Vec::new());
    IS_VERBOSE.store(std::env::var_os("PAPI_VERBOSE").is_some().into(), Relaxed);
    let (prefix, mut libraries) = ([name.get()?.to_bytes(), b"::"].concat(), lock(&LIBRARIES));
    libraries.iter().find(|library| library.0 == prefix).copied().or_else(|| {
        libraries.push(Box::leak(Box::new(Library(prefix))));
        libraries.last().copied()
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_shutdown(library: Handle) -> c_int {
    let is_own = |counter: &&Counter| library.is_some_and(|library| counter.name.to_bytes().starts_with(&library.0));
    counter::all().filter(is_own).for_each(|counter| counter.define(Kind::Removed, DELTA));
    OK
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_register_counter(
    library: Handle,
    name: Text,
    mode: c_int,
    number: c_int,
    address: usize,
) -> c_int {
    within(library, |library| {
        library.define(name, "", Kind::Variable(address, Number::of(number).filter(|_| address != 0)?), mode).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_register_counter_cb(
    library: Handle,
    name: Text,
    mode: c_int,
    number: c_int,
    callback: Option<Callback>,
    argument: usize,
) -> c_int {
    within(library, |library| {
        library.define(name, "", Kind::Callback(callback?, argument, Number::of(number)?), mode).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_unregister_counter(library: Handle, name: Text) -> c_int {
    within(library, |library| {
        let counter = library.find(name)?;
        let is_part =
            |other: &&Counter| matches!(other.kind(), Kind::Length(of) | Kind::Quantile(of, ..) if of.id == counter.id);
        let parts = matches!(counter.kind(), Kind::Recorder).then(|| counter::all().filter(is_part));
        parts.into_iter().flatten().chain([counter]).for_each(|counter| counter.define(Kind::Removed, DELTA));
        Some(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_describe_counter(library: Handle, name: Text, description: Text) -> c_int {
    within(library, |library| {
        *lock(&library.find(name)?.description) = Some(Box::leak(Box::<CStr>::from(description.get()?)));
        Some(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_add_counter_to_group(library: Handle, name: Text, group: Text, aggregate: u32) -> c_int {
    within(library, |library| {
        let member = library.find(name)?;
        let aggregate = *[Aggregate::Sum, Aggregate::Most, Aggregate::Least].get(aggregate as usize)?;
        let group = library.find(group).or_else(|| library.define(group, "", Kind::Group(aggregate), DELTA))?;
        let fits = matches!(group.kind(), Kind::Group(own) if own == aggregate) && !member.has(group);
        fits.then(|| lock(&group.members).push(member))
    })
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_create_counter(
    library: Handle,
    name: Text,
    mode: c_int,
    out: Option<&mut CounterHandle>,
) -> c_int {
    create(library, name, Kind::Created, mode, out)
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_inc_counter(counter: CounterHandle, increment: i64) -> c_int {
    let Some(counter) = counter else { return OK };
    if !counter.is_created.load(Relaxed) {
        return INVALID;
    }
    let count = counter.count.fetch_add(increment, Relaxed).wrapping_add(increment);
    if counter.overflows.load(Relaxed) {
        reading::tell_of_growth(counter, count);
    }
    OK
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_reset_counter(counter: CounterHandle) -> c_int {
    counter.map_or(OK, |counter| status(counter.is_created.load(Relaxed).then(|| counter.clear())))
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_get_counter_handle(library: Handle, name: Text) -> CounterHandle {
    library?.find(name)
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_create_recorder(
    library: Handle,
    name: Text,
    size: usize,
    comparison: Option<Comparison>,
    out: Option<&mut CounterHandle>,
) -> c_int {
    if size == 0 || create(library, name, Kind::Recorder, DELTA, out) != OK {
        return INVALID;
    }
    within(library, |library| {
        let recorder = library.find(name)?;
        lock(&recorder.records).size = size;
        library.define(name, ":CNT", Kind::Length(recorder), INSTANT)?;
        let quantiles = comparison
            .into_iter()
            .flat_map(|by| QUANTILES.map(|(suffix, at)| (suffix, Kind::Quantile(recorder, by, at))));
        quantiles.into_iter().try_for_each(|(suffix, kind)| library.define(name, suffix, kind, INSTANT).map(drop))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn papi_sde_record(recorder: CounterHandle, size: usize, value: *const u8) -> c_int {
    let Some(recorder) = recorder else { return OK };
    let mut records = lock(&recorder.records);
    // SAFETY: the caller passes a value and its size.
    let Some(value) = unsafe { bytes(value, size) }.filter(|_| size == records.size && size > 0) else {
        return INVALID;
    };
    if records.bytes.try_reserve(size).is_err() {
        return NO_MEMORY;
    }
    records.bytes.extend_from_slice(value);
    recorder.recorded.store(recorder.recorded.load(Relaxed) + 1, Relaxed);
    OK
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_reset_recorder(recorder: CounterHandle) -> c_int {
    let Some(recorder) = recorder else { return OK };
    let mut records = lock(&recorder.records);
    records.bytes.clear();
    recorder.recorded.store(0, Relaxed);
    status((records.size > 0).then_some(()))
}

#[unsafe(no_mangle)]
extern "C" fn papi_sde_create_counting_set(library: Handle, name: Text, out: Option<&mut CounterHandle>) -> c_int {
    create(library, name, Kind::Set, DELTA, out)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn papi_sde_counting_set_insert(
    set: CounterHandle,
    size: usize,
    key_size: usize,
    element: *const u8,
    type_id: u32,
) -> c_int {
    let Some(set) = set else { return OK };
    // SAFETY: the caller passes an element and its size.
    let element = unsafe { bytes(element, size) }.filter(|_| matches!(set.kind(), Kind::Set) && key_size <= size);
    status(element.map(|element| lock(&set.set).insert(type_id, &element[..key_size], element)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn papi_sde_counting_set_remove(
    set: CounterHandle,
    key_size: usize,
    element: *const u8,
    type_id: u32,
) -> c_int {
    let Some(set) = set else { return OK };
    // SAFETY: the caller passes an element and the size of its key.
    let key = unsafe { bytes(element, key_size) }.filter(|_| matches!(set.kind(), Kind::Set));
    status(key.map(|key| lock(&set.set).remove(type_id, key)))
}

macro_rules! comparisons {
    ($($name:ident $number:ty,)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(one: Option<&$number>, other: Option<&$number>) -> c_int {
            one.partial_cmp(&other).map_or(0, |order| order as c_int)
        }
    )*};
}

comparisons! {
    papi_sde_compare_long_long i64,
    papi_sde_compare_int i32,
    papi_sde_compare_double f64,
    papi_sde_compare_float f32,
}

/// `papi_sde_fptr_struct_t`.
pub fn table() -> [*const c_void; 17] {
    [
        papi_sde_init as _,
        papi_sde_shutdown as _,
        papi_sde_register_counter as _,
        papi_sde_register_counter_cb as _,
        papi_sde_unregister_counter as _,
        papi_sde_describe_counter as _,
        papi_sde_add_counter_to_group as _,
        papi_sde_create_counter as _,
        papi_sde_inc_counter as _,
        papi_sde_create_recorder as _,
        papi_sde_create_counting_set as _,
        papi_sde_counting_set_insert as _,
        papi_sde_counting_set_remove as _,
        papi_sde_record as _,
        papi_sde_reset_recorder as _,
        papi_sde_reset_counter as _,
        papi_sde_get_counter_handle as _,
    ]
}
