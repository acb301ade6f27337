//! The library, its options, and threads.

use std::ffi::c_char;

use super::measuring::fill;
use super::{Pointer, Text, api, checked};
use crate::abi::{Choice, Pair};
use crate::constants::*;
use crate::threads::IdFunction;
use crate::{Result, components, library, options, threads, warn};

/// `PAPI_all_thr_spec_t`.
#[repr(C)]
struct AllThreads {
    count: i32,
    ids: Pointer<u64>,
    stored: Pointer<usize>,
}

api! {
    fn PAPI_library_init(version: i32) { library::init(version) }
    fn PAPI_is_initialized() { Ok(library::level()) }
    fn PAPI_disable_component(component: i32) {
        if library::require().is_ok() { Err(ENOINIT) } else { components::checked(component).map(components::disable) }
    }
    fn PAPI_disable_component_by_name(name: Text) {
        checked(PAPI_disable_component(components::index_of(&name.get()?).map_or(NULL, |index| index as i32)))
    }

    fn PAPI_get_opt(option: i32, choice: Pointer<Choice>) { options::get(option, choice.place()) }
    fn PAPI_get_cmp_opt(option: i32, choice: Pointer<Choice>, component: i32) {
        options::of_component(option, choice.place(), component)
    }
    fn PAPI_set_opt(option: i32, choice: Pointer<Choice>) { options::set(option, choice.place()) }
    fn PAPI_num_hwctrs() { options::of_component(MAX_HWCTRS, None, 0) }
    fn PAPI_num_cmp_hwctrs(component: i32) { options::of_component(MAX_HWCTRS, None, component) }
    fn PAPI_set_domain(domain: i32) { set(DEFDOM, [0, 0, domain]) }
    fn PAPI_set_cmp_domain(domain: i32, component: i32) { set(DEFDOM, [component, 0, domain]) }
    fn PAPI_set_granularity(granularity: i32) { set(DEFGRN, [0, 0, granularity]) }
    fn PAPI_set_cmp_granularity(granularity: i32, component: i32) { set(DEFGRN, [component, 0, granularity]) }
    fn PAPI_set_debug(level: i32) {
        let handler = library::shared().defaults.debug_handler;
        set_pair(DEBUG, Pair(level, handler))
    }
    fn PAPI_attach(handle: i32, task: usize) { set_pair(ATTACH, Pair(handle, task)) }
    fn PAPI_detach(handle: i32) { set_pair(DETACH, Pair(handle, 0)) }
    fn PAPI_multiplex_init() { Ok(()) }
    fn PAPI_set_multiplex(handle: i32) {
        let nanoseconds = library::shared().defaults.timer[2];
        set(MULTIPLEX, [handle, nanoseconds, MULTIPLEX_DEFAULT])
    }
    fn PAPI_get_multiplex(handle: i32) { options::get(MULTIPLEX, Some(&mut Choice::of([handle, 0, 0]))).or(Ok(0)) }

    fn PAPI_thread_init(id_function: Option<IdFunction>) { threads::init(id_function.ok_or(EINVAL)?) }
    fn PAPI_register_thread() { library::require().map(|()| threads::register()) }
    fn PAPI_unregister_thread() { threads::unregister() }
    fn PAPI_list_threads(ids: Pointer<u64>, count: Pointer<i32>) {
        let all = threads::all(USR1_TLS)?;
        if ids.is_null() { count.set(all.len() as i32) } else { fill(ids, count, all.iter().map(|thread| thread.0)) }
    }
    fn PAPI_get_thr_specific(tag: i32, out: Pointer<usize>) {
        if tag & TLS_ALL_THREADS == 0 {
            out.set(threads::storage(tag, None)?)
        } else {
            gather(tag ^ TLS_ALL_THREADS, out.cast().place().ok_or(EINVAL)?)
        }
    }
    fn PAPI_set_thr_specific(tag: i32, stored: usize) { threads::storage(tag, Some(stored)).map(drop) }
    fn PAPI_lock(lock: i32) { threads::set_lock(lock, true) }
    fn PAPI_unlock(lock: i32) { threads::set_lock(lock, false) }
}

fn set(option: i32, numbers: [i32; 3]) -> Result {
    options::set(option, Some(&mut Choice::of(numbers)))
}

fn set_pair(option: i32, pair: Pair) -> Result {
    let mut choice = Choice::of([0; 3]);
    *choice.pair() = pair;
    options::set(option, Some(&mut choice))
}

fn gather(tag: i32, out: &mut AllThreads) -> Result {
    let mut all = threads::all(tag)?;
    if !out.ids.is_null() || !out.stored.is_null() {
        all.truncate(out.count.max(0) as usize);
    }
    out.count = all.len() as i32;
    out.ids.slice(all.len()).into_iter().flatten().zip(&all).for_each(|(id, thread)| *id = thread.0);
    out.stored.slice(all.len()).into_iter().flatten().zip(&all).for_each(|(stored, thread)| *stored = thread.1);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_shutdown() {
    library::call(|| library::require().map(|()| library::shut_down()).map(|()| OK));
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_thread_id() -> u64 {
    crate::overflow::held_back(threads::id).unwrap_or(i64::from(EMISC).cast_unsigned())
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_strerror(code: i32) -> *const c_char {
    library::message(code).map_or(std::ptr::null(), |message| message.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_perror(prefix: Text) {
    let prefix = prefix.get().unwrap_or_default();
    let message = library::message(library::last_error()).unwrap_or_default().to_string_lossy();
    warn(format_args!("{prefix}{}{message}", if prefix.is_empty() { "" } else { ": " }));
}
