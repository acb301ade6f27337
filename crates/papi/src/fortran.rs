//! PAPI's Fortran routines, in each compiler's spelling. Arguments come by reference, and the lengths of strings last.

#![allow(clippy::too_many_arguments)]

use std::cell::Cell;
use std::ffi::CString;

use crate::abi::Choice;
use crate::c::*;
use crate::constants::*;
use crate::machine::devices::{self, Answer};
use crate::threads::IdFunction;
use crate::{Result, events, high_level, library, machine, options};

type Int = Pointer<i32>;
type Long = Pointer<i64>;
type Real = Pointer<f32>;
type Characters = Pointer<u8>;

/// What stands after `=>` gets the result.
macro_rules! routines {
    ($($lower:ident $upper:ident($($parameter:ident: $type:ty),* $(,)?) $(=> $out:ident)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $lower($($parameter: $type),*) {
            let body = || -> Result<_> { Ok($body) };
            let _outcome = body();
            $(let _ = $out.set(_outcome.unwrap_or_else(Into::into));)?
        }
        routines!(@alias concat!(stringify!($lower), "_"), $lower($($parameter: $type),*));
        routines!(@alias concat!(stringify!($lower), "__"), $lower($($parameter: $type),*));
        routines!(@alias stringify!($upper), $lower($($parameter: $type),*));
    )*};
    (@alias $name:expr, $routine:ident($($parameter:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C-unwind" fn alias($($parameter: $type),*) {
                $routine($($parameter),*);
            }
        };
    };
}

routines! {
    papif_library_init PAPIF_LIBRARY_INIT(check: Int) => check { PAPI_library_init(check.get()?) }
    papif_is_initialized PAPIF_IS_INITIALIZED(level: Int) => level { PAPI_is_initialized() }
    papif_shutdown PAPIF_SHUTDOWN() { PAPI_shutdown() }
    papif_perror PAPIF_PERROR(prefix: Characters, length: i32) { PAPI_perror(Text::of(&c_string(prefix, length)?)) }
    papif_set_debug PAPIF_SET_DEBUG(level: Int, check: Int) => check { PAPI_set_debug(level.get()?) }

    papif_create_eventset PAPIF_CREATE_EVENTSET(set: Int, check: Int) => check { PAPI_create_eventset(set) }
    papif_destroy_eventset PAPIF_DESTROY_EVENTSET(set: Int, check: Int) => check { PAPI_destroy_eventset(set) }
    papif_cleanup_eventset PAPIF_CLEANUP_EVENTSET(set: Int, check: Int) => check { PAPI_cleanup_eventset(set.get()?) }
    papif_assign_eventset_component PAPIF_ASSIGN_EVENTSET_COMPONENT(set: Int, component: Int, check: Int) => check {
        PAPI_assign_eventset_component(set.get()?, component.get()?)
    }
    papif_add_event PAPIF_ADD_EVENT(set: Int, code: Int, check: Int) => check { PAPI_add_event(set.get()?, code.get()?) }
    papif_add_events PAPIF_ADD_EVENTS(set: Int, codes: Int, count: Int, check: Int) => check {
        PAPI_add_events(set.get()?, codes, count.get()?)
    }
    papif_add_named_event PAPIF_ADD_NAMED_EVENT(set: Int, name: Characters, check: Int, length: i32) => check {
        PAPI_add_named_event(set.get()?, Text::of(&c_string(name, length)?))
    }
    papif_remove_event PAPIF_REMOVE_EVENT(set: Int, code: Int, check: Int) => check {
        PAPI_remove_event(set.get()?, code.get()?)
    }
    papif_remove_events PAPIF_REMOVE_EVENTS(set: Int, codes: Int, count: Int, check: Int) => check {
        PAPI_remove_events(set.get()?, codes, count.get()?)
    }
    papif_remove_named_event PAPIF_REMOVE_NAMED_EVENT(set: Int, name: Characters, check: Int, length: i32) => check {
        PAPI_remove_named_event(set.get()?, Text::of(&c_string(name, length)?))
    }
    papif_list_events PAPIF_LIST_EVENTS(set: Int, codes: Int, count: Int, check: Int) => check {
        PAPI_list_events(set.get()?, codes, count)
    }
    papif_num_events PAPIF_NUM_EVENTS(set: Int, count: Int) => count { PAPI_num_events(set.get()?) }
    papif_state PAPIF_STATE(set: Int, state: Int, check: Int) => check { PAPI_state(set.get()?, state) }

    papif_start PAPIF_START(set: Int, check: Int) => check { PAPI_start(set.get()?) }
    papif_stop PAPIF_STOP(set: Int, values: Long, check: Int) => check { PAPI_stop(set.get()?, values) }
    papif_read PAPIF_READ(set: Int, values: Long, check: Int) => check { PAPI_read(set.get()?, values) }
    papif_read_ts PAPIF_READ_TS(set: Int, values: Long, cycles: Long, check: Int) => check {
        PAPI_read_ts(set.get()?, values, cycles)
    }
    papif_accum PAPIF_ACCUM(set: Int, values: Long, check: Int) => check { PAPI_accum(set.get()?, values) }
    papif_write PAPIF_WRITE(set: Int, values: Long, check: Int) => check { PAPI_write(set.get()?, values) }
    papif_reset PAPIF_RESET(set: Int, check: Int) => check { PAPI_reset(set.get()?) }

    papif_multiplex_init PAPIF_MULTIPLEX_INIT(check: Int) => check { PAPI_multiplex_init() }
    papif_get_multiplex PAPIF_GET_MULTIPLEX(set: Int, check: Int) => check { PAPI_get_multiplex(set.get()?) }
    papif_set_multiplex PAPIF_SET_MULTIPLEX(set: Int, check: Int) => check { PAPI_set_multiplex(set.get()?) }
    papif_set_domain PAPIF_SET_DOMAIN(domain: Int, check: Int) => check { PAPI_set_domain(domain.get()?) }
    papif_set_cmp_domain PAPIF_SET_CMP_DOMAIN(domain: Int, component: Int, check: Int) => check {
        PAPI_set_cmp_domain(domain.get()?, component.get()?)
    }
    papif_set_event_domain PAPIF_SET_EVENT_DOMAIN(set: Int, domain: Int, check: Int) => check {
        PAPI_set_opt(DOMAIN, Pointer::to(&mut Choice::of([0, set.get()?, domain.get()?])))
    }
    papif_get_domain PAPIF_GET_DOMAIN(set: Int, domain: Int, option: Int, check: Int) => check {
        attempt(|| domain.set(default_or_own([DEFDOM, DOMAIN], option.get()?, set)?))
    }
    papif_set_granularity PAPIF_SET_GRANULARITY(granularity: Int, check: Int) => check {
        PAPI_set_granularity(granularity.get()?)
    }
    papif_set_cmp_granularity PAPIF_SET_CMP_GRANULARITY(granularity: Int, component: Int, check: Int) => check {
        PAPI_set_cmp_granularity(granularity.get()?, component.get()?)
    }
    papif_get_granularity PAPIF_GET_GRANULARITY(set: Int, granularity: Int, option: Int, check: Int) => check {
        attempt(|| granularity.set(default_or_own([DEFGRN, GRANUL], option.get()?, set)?))
    }
    // It names no set, so it is for those that are made later.
    papif_set_inherit PAPIF_SET_INHERIT(inherit: Int, check: Int) => check {
        attempt(|| library::require().and(inherit.get()).map(|inherit| library::shared().defaults.inherit = inherit))
    }
    papif_get_preload PAPIF_GET_PRELOAD(variable: Characters, check: Int, length: i32) => check {
        attempt(|| put(variable, length, options::preloading().variable.text()))
    }

    papif_thread_init PAPIF_THREAD_INIT(function: Option<IdFunction>, check: Int) => check { PAPI_thread_init(function) }
    papif_thread_id PAPIF_THREAD_ID(id: Long) => id { PAPI_thread_id().cast_signed() }
    papif_register_thread PAPIF_REGISTER_THREAD(check: Int) => check { PAPI_register_thread() }
    papif_unregister_thread PAPIF_UNREGISTER_THREAD(check: Int) => check { PAPI_unregister_thread() }
    papif_unregster_thread PAPIF_UNREGSTER_THREAD(check: Int) => check { PAPI_unregister_thread() }
    papif_lock PAPIF_LOCK(lock: Int, check: Int) => check { PAPI_lock(lock.get()?) }
    papif_unlock PAPIF_unlock(lock: Int, check: Int) => check { PAPI_unlock(lock.get()?) }

    papif_query_event PAPIF_QUERY_EVENT(code: Int, check: Int) => check { PAPI_query_event(code.get()?) }
    papif_query_named_event PAPIF_QUERY_NAMED_EVENT(name: Characters, check: Int, length: i32) => check {
        PAPI_query_named_event(Text::of(&c_string(name, length)?))
    }
    papif_enum_event PAPIF_ENUM_EVENT(code: Int, modifier: Int, check: Int) => check {
        PAPI_enum_event(code, modifier.get()?)
    }
    papif_event_name_to_code PAPIF_EVENT_NAME_TO_CODE(name: Characters, code: Int, check: Int, length: i32) => check {
        PAPI_event_name_to_code(Text::of(&c_string(name, length)?), code)
    }
    papif_event_code_to_name PAPIF_EVENT_CODE_TO_NAME(code: Int, out: Characters, check: Int, length: i32) => check {
        attempt(|| events::with_name(code.get()?, |name| put(out, length, name))?)
    }
    papif_get_event_info PAPIF_GET_EVENT_INFO(
        code: Int, symbol: Characters, description: Characters, label: Characters, terms: Int, note: Characters,
        _flags: Int, check: Int, symbol_length: i32, description_length: i32, label_length: i32, note_length: i32,
    ) => check {
        attempt(|| {
            let info = events::info(code.get()?)?;
            put(symbol, symbol_length, info.symbol.text())?;
            put(description, description_length, info.description.text())?;
            put(label, label_length, info.label.text())?;
            put(note, note_length, info.note.text())?;
            terms.set(info.terms as i32)
        })
    }

    papif_num_hwctrs PAPIF_num_hwctrs(count: Int) => count { PAPI_num_hwctrs() }
    papif_num_cmp_hwctrs PAPIF_num_cmp_hwctrs(component: Int, count: Int) => count {
        PAPI_num_cmp_hwctrs(component.get()?)
    }
    papif_get_clockrate PAPIF_GET_CLOCKRATE(mhz: Int) => mhz { library::call(|| options::get(CLOCKRATE, None)) }
    papif_get_dmem_info PAPIF_GET_DMEM_INFO(out: Long, check: Int) => check { PAPI_get_dmem_info(out.cast()) }
    papif_get_hardware_info PAPIF_GET_HARDWARE_INFO(
        cpus_a_node: Int, nodes: Int, cpus: Int, vendor: Int, vendor_name: Characters, model: Int,
        model_name: Characters, revision: Real, mhz: Real, vendor_length: i32, model_length: i32,
    ) {
        attempt(|| {
            let info = machine::hardware();
            let numbers = [info.cpus_a_node, info.nodes, info.cpus, info.vendor, info.model];
            [cpus_a_node, nodes, cpus, vendor, model].iter().zip(numbers).try_for_each(|(out, it)| out.set(it))?;
            put(vendor_name, vendor_length, info.vendor_name.text())?;
            put(model_name, model_length, info.model_name.text())?;
            revision.set(info.revision).and(mhz.set(info.mhz))
        })
    }
    papif_get_exe_info PAPIF_GET_EXE_INFO(
        path: Characters, name: Characters, code: Long, code_end: Long, data: Long, data_end: Long, zeroed: Long,
        zeroed_end: Long, check: Int, path_length: i32, name_length: i32,
    ) => check {
        attempt(|| {
            let info = machine::objects::executable();
            put(path, path_length, info.path.text())?;
            put(name, name_length, info.map.name.text())?;
            let outs = [code, code_end, data, data_end, zeroed, zeroed_end];
            outs.iter().zip(info.map.ranges.as_flattened()).try_for_each(|(out, address)| out.set(*address as i64))
        })
    }
    papif_enum_dev_type PAPIF_ENUM_DEV_TYPE(modifier: Int, handle: Int, check: Int) => check {
        attempt(|| handle.set(0).and(devices::next_kind(modifier.get()?)).map(|id| DEVICE_KIND.set(id)))
    }
    papif_get_dev_type_attr PAPIF_GET_DEV_TYPE_ATTR(
        _handle: Int, attribute: Int, number: Int, text: Characters, check: Int, length: i32,
    ) => check {
        attempt(|| give(devices::of_kind(DEVICE_KIND.get(), attribute.get()?)?, number, text, length))
    }
    papif_get_dev_attr PAPIF_GET_DEV_ATTR(
        _handle: Int, index: Int, attribute: Int, number: Int, text: Characters, check: Int, length: i32,
    ) => check {
        attempt(|| give(devices::of_device(DEVICE_KIND.get(), index.get()?, attribute.get()?)?, number, text, length))
    }

    papif_get_real_cyc PAPIF_GET_REAL_CYC(time: Long) => time { PAPI_get_real_cyc() }
    papif_get_real_nsec PAPIF_GET_REAL_NSEC(time: Long) => time { PAPI_get_real_nsec() }
    papif_get_real_usec PAPIF_GET_REAL_USEC(time: Long) => time { PAPI_get_real_usec() }
    papif_get_virt_cyc PAPIF_GET_VIRT_CYC(time: Long) => time { PAPI_get_virt_cyc() }
    papif_get_virt_usec PAPIF_GET_VIRT_USEC(time: Long) => time { PAPI_get_virt_usec() }

    papif_ipc PAPIF_IPC(real: Real, cpu: Real, count: Long, ratio: Real, check: Int) => check {
        PAPI_ipc(real, cpu, count, ratio)
    }
    papif_epc PAPIF_EPC(
        code: Int, real: Real, cpu: Real, reference: Long, cycles: Long, count: Long, ratio: Real, check: Int,
    ) => check {
        PAPI_epc(code.get()?, real, cpu, reference, cycles, count, ratio)
    }
    papif_flips_rate PAPIF_FLIPS_RATE(code: Int, real: Real, cpu: Real, count: Long, rate: Real, check: Int) => check {
        PAPI_flips_rate(code.get()?, real, cpu, count, rate)
    }
    papif_flops_rate PAPIF_FLOPS_RATE(code: Int, real: Real, cpu: Real, count: Long, rate: Real, check: Int) => check {
        PAPI_flops_rate(code.get()?, real, cpu, count, rate)
    }
    papif_rate_stop PAPIF_RATE_STOP(check: Int) => check { PAPI_rate_stop() }

    papif_hl_region_begin PAPIF_HL_REGION_BEGIN(name: Characters, check: Int, length: i32) => check {
        attempt(|| high_level::begin(trimmed(name, length)?))
    }
    papif_hl_read PAPIF_HL_READ(name: Characters, check: Int, length: i32) => check {
        attempt(|| high_level::read(trimmed(name, length)?))
    }
    papif_hl_region_end PAPIF_HL_REGION_END(name: Characters, check: Int, length: i32) => check {
        attempt(|| high_level::end(trimmed(name, length)?))
    }
    papif_hl_stop PAPIF_HL_STOP(check: Int) => check { PAPI_hl_stop() }
}

thread_local! {
    /// The one that was enumerated last. As in PAPI, the handle that Fortran gets says nothing.
    static DEVICE_KIND: Cell<usize> = const { Cell::new(usize::MAX) };
}

fn attempt(work: impl FnOnce() -> Result) -> i32 {
    library::call(|| work().map(|()| OK))
}

/// Without its padding, or what follows a NUL.
fn trimmed<'a>(text: Characters, length: i32) -> Result<&'a [u8]> {
    Ok(text.slice(length.max(0) as usize)?.split(|byte| *byte == 0).next().unwrap_or_default().trim_ascii_end())
}

fn c_string(text: Characters, length: i32) -> Result<CString> {
    CString::new(trimmed(text, length)?).map_err(|_| EINVAL)
}

fn put(out: Characters, length: i32, text: &str) -> Result {
    let padded = text.bytes().chain(std::iter::repeat(b' '));
    out.slice(length.max(0) as usize)?.iter_mut().zip(padded).for_each(|(out, byte)| *out = byte);
    Ok(())
}

fn default_or_own([default, own]: [i32; 2], option: i32, set: Int) -> Result<i32> {
    if option != own {
        return if option == default { options::get(default, None) } else { Err(EINVAL) };
    }
    let mut choice = Choice::of([0, set.get()?, 0]);
    options::get(own, Some(&mut choice)).map(|_| choice.numbers()[2])
}

fn give(answer: Answer, number: Int, text: Characters, length: i32) -> Result {
    match answer {
        Answer::Number(value) => number.set(value),
        Answer::Long(value) => number.set(value as i32),
        Answer::Text(value) => put(text, length, &value.to_string_lossy()),
    }
}
