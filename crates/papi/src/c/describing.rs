//! Events, components, the machine and the process.

use super::{Pointer, Text, api};
use crate::abi::{Choice, EVENT_INFO_TAIL, EventInfo};
use crate::constants::*;
use crate::events::listing;
use crate::machine::devices::{self, Answer};
use crate::{Result, components, events, library, machine, options};

api! {
    fn PAPI_event_name_to_code(name: Text, code: Pointer<i32>) {
        code.place().ok_or(EINVAL)?;
        code.set(events::code(&name.get()?)?)
    }
    fn PAPI_event_code_to_name(code: i32, out: Pointer<u8>) {
        out.place().ok_or(EINVAL)?;
        events::with_name(code, |name| {
            let length = name.floor_char_boundary(MAX_STR_LEN as usize - 1);
            let out = out.slice(length + 1)?;
            out[..length].copy_from_slice(&name.as_bytes()[..length]);
            out[length] = 0;
            if length < name.len() { Err(EBUF) } else { Ok(()) }
        })?
    }
    fn PAPI_query_event(code: i32) { events::query(code) }
    fn PAPI_query_named_event(name: Text) { events::query(events::code(&name.get()?)?) }
    fn PAPI_enum_event(code: Pointer<i32>, modifier: i32) { code.set(listing::next(code.get()?, modifier, None)?) }
    fn PAPI_enum_cmp_event(code: Pointer<i32>, modifier: i32, component: i32) {
        code.set(listing::next(code.get()?, modifier, Some(component))?)
    }
    fn PAPI_get_event_info(code: i32, info: Pointer<EventInfo>) {
        info.place().ok_or(EINVAL)?;
        let tail = if library::has_long_event_info() { EVENT_INFO_TAIL } else { 0 };
        info.cast::<u8>().slice(size_of::<EventInfo>() + tail)?.fill(0);
        info.set(events::info(code)?)
    }
    fn PAPI_get_event_component(code: i32) { events::component(code) }

    fn PAPI_num_components() { Ok(components::count()) }
    fn PAPI_get_component_index(name: Text) { components::index_of(&name.get()?) }
    fn PAPI_get_dmem_info(out: Pointer<[i64; 12]>) { out.set(machine::memory_use()?) }

    // A handle is the kind's id plus one.
    fn PAPI_enum_dev_type(modifier: i32, handle: Pointer<usize>) { handle.set(devices::next_kind(modifier)? + 1) }
    fn PAPI_get_dev_type_attr(handle: usize, attribute: i32, out: Pointer<u8>) {
        give(devices::of_kind(handle.wrapping_sub(1), attribute)?, out)
    }
    fn PAPI_get_dev_attr(handle: usize, index: i32, attribute: i32, out: Pointer<u8>) {
        give(devices::of_device(handle.wrapping_sub(1), index, attribute)?, out)
    }
}

fn give(answer: Answer, out: Pointer<u8>) -> Result {
    match answer {
        Answer::Number(number) => out.cast().set(number),
        Answer::Long(number) => out.cast().set(number),
        Answer::Text(text) => out.cast().set(text.as_ptr()),
    }
}

/// Null after an error.
fn address(ask: impl FnOnce(Option<&mut Choice>) -> Result<i32>) -> usize {
    let mut choice = Choice::of([0; 3]);
    // SAFETY: any bits are valid.
    if library::call(|| ask(Some(&mut choice))) == OK { unsafe { choice.address } } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_get_component_info(component: i32) -> usize {
    address(|choice| options::of_component(COMPONENTINFO, choice, component))
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_get_hardware_info() -> usize {
    address(|choice| options::get(HWINFO, choice))
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_get_executable_info() -> usize {
    address(|choice| options::get(EXEINFO, choice))
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn PAPI_get_shared_lib_info() -> usize {
    address(|choice| options::get(SHLIBINFO, choice))
}
