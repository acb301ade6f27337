//! Calls, from the SDK's callbacks on the calling thread.

use std::ffi::{c_char, c_int, c_void};

use tachos_wire::record::{Source, Value};

use super::SDK;
use super::abi::{self, EachArgument, Event};
use crate::hip::calls;
use crate::hip::functions::Function;
use crate::thread::{self, Scope, Thread};
use crate::{c_bytes, keeping_errno};

/// What an exit has to do, as its entry has left it in the event's word.
const NOTHING: u64 = 0;
const POP: u64 = 1;
const POP_RECORDED: u64 = 2;

/// # Safety
/// The event is of a call to `function`.
#[inline(always)]
pub unsafe fn of_hip<const WORDS: usize>(function: &Function, event: &Event<WORDS>, kept: &mut u64) {
    let arguments = event.payload.wrapping_add(1).cast();
    match (event.phase, *kept) {
        (abi::ENTER, _) => {
            *kept = calls::enter(function).map_or(NOTHING, |_| POP);
            if *kept == POP {
                // SAFETY: by the contract.
                unsafe { calls::begin(function, arguments) };
            }
        }
        (abi::EXIT, POP) if function.is_bare() => calls::exit_bare(),
        // SAFETY: by the contract. All functions but the bare ones return a `hipError_t`.
        (abi::EXIT, POP) => unsafe {
            let status = event.payload.byte_add(*event.payload as usize - abi::HIP_RESULT_BYTES).cast::<u32>();
            calls::exit(function, arguments, *status);
        },
        _ => {}
    }
}

/// The SDK spells out these functions' arguments. That takes microseconds, but needs no header of any version.
///
/// # Safety
/// As for [`of_hip`].
pub unsafe fn of_other<const WORDS: usize>(source: Source, function: &Function, event: Event<WORDS>, kept: &mut u64) {
    let scope = Scope::of(source);
    match (event.phase, *kept, SDK.get()) {
        (abi::ENTER, ..) if calls::is_unseen() => *kept = NOTHING,
        (abi::ENTER, ..) => *kept = if crate::thread::push_fixed(scope, function.name) { POP_RECORDED } else { POP },
        (abi::EXIT, POP, _) => _ = thread::pop(&scope),
        (abi::EXIT, POP_RECORDED, Some(sdk)) => {
            thread::with(|thread| {
                let ended = thread.ticks();
                // SAFETY: this is its signature in this version, and `write_argument` takes the thread.
                keeping_errno(|| unsafe {
                    let each =
                        std::mem::transmute::<unsafe extern "C" fn() -> u32, EachArgument<WORDS>>(sdk.each_argument);
                    each(event, write_argument, 0, std::ptr::from_mut(thread).cast())
                });
                thread.pop(scope, ended);
            });
        }
        _ => {}
    }
}

unsafe extern "C" fn write_argument(
    _kind: u32,
    _operation: u32,
    _position: u32,
    _address: *const c_void,
    _indirections: i32,
    _type_name: *const c_char,
    name: *const c_char,
    text: *const c_char,
    _dereferences: i32,
    thread: *mut c_void,
) -> c_int {
    // SAFETY: the SDK gives C strings, and passes on the thread.
    let (name, text, thread) = unsafe { (c_bytes(name), c_bytes(text), &mut *thread.cast::<Thread>()) };
    str::from_utf8(text).ok().and_then(number).inspect(|value| calls::write_argument(thread, name, *value));
    0
}

/// Structures, texts and enumerators are left out.
fn number(text: &str) -> Option<Value> {
    if let Some(handle) = text.strip_prefix("{handle=").and_then(|rest| rest.strip_suffix('}')) {
        return handle.parse().ok().map(Value::Pointer);
    }
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(Value::Pointer),
        None => text.parse().map(Value::Integer).or_else(|_| text.parse().map(Value::Size)).ok(),
    }
}
