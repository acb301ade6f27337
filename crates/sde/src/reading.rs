//! `sde_ti_*`, which libpapi calls, and the two hooks that it offers in return.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::counter::{self, Counter, Kind, by_id};
use crate::{INVALID, NO_EVENT, OK, Text, lock, status};

/// The counter cannot tell of its own growth.
const NEEDS_TIMER: c_int = 0xff;

static GROWTH_HOOK: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

fn hook(name: &CStr) -> *mut c_void {
    // SAFETY: it is a C string. `dlerror` clears a failure, which the program would otherwise find.
    unsafe { (libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()), libc::dlerror()) }.0
}

pub fn tell_of_growth(counter: &Counter, count: i64) {
    // SAFETY: this is the hook's signature.
    let hook = unsafe { transmute::<*mut c_void, Option<extern "C" fn(u32, i64)>>(GROWTH_HOOK.load(Relaxed)) };
    hook.inspect(|hook| hook(counter.id, count));
}

/// An overflow may have been asked for before the counter was defined.
pub fn announce(counter: &Counter) {
    if counter.overflows.load(Relaxed) && !counter.is_created.load(Relaxed) {
        // SAFETY: this is the hook's signature.
        let hook = unsafe {
            transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(hook(c"papi_sde_set_timer_for_overflow"))
        };
        hook.map(|hook| hook());
    }
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_name_to_code(name: Text, id: Option<&mut u32>) -> c_int {
    let (Some(name), Some(id)) = (name.get(), id) else { return INVALID };
    if !name.to_bytes().windows(2).any(|pair| pair == b"::") {
        return NO_EVENT;
    }
    *id = counter::find_or_await(name.into()).id;
    OK
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_read_counter(id: u32, value: Option<&mut i64>) -> c_int {
    status(by_id(id).zip(value).and_then(|(counter, value)| counter.read().map(|word| *value = word)))
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_write_counter(id: u32, value: i64) -> c_int {
    status(by_id(id).and_then(|counter| counter.write(value)))
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_reset_counter(id: u32) -> c_int {
    status(by_id(id).map(|counter| counter.reset(0)))
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_is_simple_counter(id: u32) -> c_int {
    matches!(by_id(id).map(Counter::kind), Some(Kind::Variable(..) | Kind::Length(_))).into()
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_is_counter_set_to_overflow(id: u32) -> c_int {
    by_id(id).is_some_and(|counter| counter.overflows.load(Relaxed) && !counter.is_created.load(Relaxed)).into()
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_set_counter_overflow(id: u32, threshold: c_int) -> c_int {
    let Some(counter) = by_id(id) else { return INVALID };
    let answer = match counter.kind() {
        Kind::Recorder | Kind::Quantile(..) | Kind::Set | Kind::Removed if threshold > 0 => return INVALID,
        Kind::Created | Kind::Awaited => OK,
        _ => NEEDS_TIMER,
    };
    GROWTH_HOOK.store(hook(c"papi_sde_check_overflow_status"), Relaxed);
    counter.overflows.store(threshold > 0, Relaxed);
    answer
}

fn listed(id: c_int) -> Option<&'static Counter> {
    by_id(id.cast_unsigned()).filter(|counter| !matches!(counter.kind(), Kind::Removed))
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_get_event_name(id: c_int) -> *const c_char {
    listed(id).map_or(std::ptr::null(), |counter| counter.name.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_get_event_description(id: c_int) -> *const c_char {
    listed(id).map_or(std::ptr::null(), |counter| lock(&counter.description).unwrap_or(counter.name).as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn sde_ti_get_num_reg_events() -> c_int {
    counter::how_many() as c_int
}

/// The counters stay, since the libraries that keep them run on.
#[unsafe(no_mangle)]
extern "C" fn sde_ti_shutdown() -> c_int {
    counter::all().for_each(|counter| counter.overflows.store(false, Relaxed));
    OK
}
