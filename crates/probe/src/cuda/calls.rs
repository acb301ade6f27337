//! Calls of the runtime and the driver, from CUPTI's callbacks on the calling thread.
//!
//! Only the outermost is recorded. The driver's calls within a runtime's have its correlation number.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tachos_wire::record::{Record, Source, Value};

use super::abi::{self, CallData, StateData};
use super::functions::{Function, Parameter, Role};
use super::{TRACER, Tracer, counting};
use crate::slot::Slot;
use crate::thread::{self, Scope, Thread};
use crate::{keeping_errno, recording};

const SCOPE: Scope = Scope::of(Source::Cuda);

#[derive(Clone, Copy)]
struct Outermost {
    /// How many calls are open.
    depth: u32,
    is_recorded: bool,
    /// Then its work went into a graph, and not to a device.
    has_made_node: bool,
}

thread_local!(static CALL: Cell<Outermost> = const {
    Cell::new(Outermost { depth: 0, is_recorded: false, has_made_node: false })
});

/// The correlation numbers of recent calls that were held back, each at its own remainder. Their work is dropped.
static SKIPPED: [AtomicU32; 1 << 18] = [const { AtomicU32::new(0) }; _];

pub fn was_skipped(correlation: u32) -> bool {
    let slot = SKIPPED.get(correlation as usize % SKIPPED.len());
    correlation != 0 && slot.is_some_and(|slot| slot.load(Relaxed) == correlation)
}

/// # Safety
/// These are the arguments of a `CUpti_CallbackFunc`.
pub unsafe extern "C" fn callback(_: *const c_void, domain: u32, id: u32, data: *const c_void) {
    let Some(tracer) = TRACER.get() else { return };
    match domain {
        // SAFETY: `CUpti_ResourceData` begins with the context.
        abi::RESOURCE_DOMAIN if id == abi::CONTEXT_ENDING => counting::release(Some(unsafe { *data.cast() })),
        abi::RESOURCE_DOMAIN => CALL.set(Outermost { has_made_node: true, ..CALL.get() }),
        abi::STATE_DOMAIN => {
            // SAFETY: the domain says what the data is.
            if let Err(error) = tracer.cupti.check(unsafe { (*data.cast::<StateData>()).status }) {
                recording::get().note("CUDA", &format!("recording stopped, since {error}"), super::NEWER_CUPTI);
            }
        }
        _ => {
            // SAFETY: as above.
            let (Some(function), data) = (tracer.function(domain, id), unsafe { &*data.cast::<CallData>() }) else {
                return;
            };
            // The driver's call, and not the runtime's around it, has a context and the kernel's name.
            let counts = tracer.counts && domain == abi::DRIVER_DOMAIN;
            if counts && data.site != abi::ENTER {
                // SAFETY: CUPTI has paired the function and the data.
                keeping_errno(|| unsafe { counting::exit(function, data, CALL.get().depth) });
            }
            CALL.with(|call| match (data.site, call.get()) {
                (abi::ENTER, Outermost { depth: 0, .. }) => enter(tracer, call, function, data),
                (abi::ENTER, outer) => call.set(Outermost { depth: outer.depth + 1, ..outer }),
                // `cuInit` began before there was a probe.
                (_, Outermost { depth: 0, .. }) => {}
                (_, outer) => {
                    if outer.depth == 1 {
                        // SAFETY: CUPTI has paired the function and the data.
                        unsafe { exit(tracer, outer, function, data) };
                    }
                    call.set(Outermost { depth: outer.depth - 1, ..outer });
                }
            });
            if counts && data.site == abi::ENTER {
                let Outermost { depth, is_recorded, .. } = CALL.get();
                // SAFETY: as above.
                keeping_errno(|| unsafe { counting::enter(tracer, function, data, depth, is_recorded) });
            }
        }
    }
}

#[inline]
fn enter(tracer: &Tracer, call: &Cell<Outermost>, function: &Function, data: &CallData) {
    let entered = Outermost { depth: 1, is_recorded: false, has_made_node: false };
    if function.role != Role::Plain {
        call.set(entered);
        tracer.devices.describe_once(&tracer.driver);
    }
    let name = function.name.as_bytes();
    let quickly = Slot::get_quickly().and_then(|slot| slot.borrow(|thread| thread.push_quickly(SCOPE, name)));
    let is_recorded = quickly.is_some() || thread::with(|thread| thread.push(SCOPE, name).1).unwrap_or(false);
    if !is_recorded && function.role != Role::Plain {
        SKIPPED.get(data.correlation as usize % SKIPPED.len()).inspect(|slot| slot.store(data.correlation, Relaxed));
    }
    call.set(Outermost { is_recorded, ..entered });
}

/// # Safety
/// `data` is of a call to `function` that is returning.
#[inline]
unsafe fn exit(tracer: &Tracer, call: Outermost, function: &Function, data: &CallData) {
    if function.role == Role::Plain && function.parameters.is_empty() {
        thread::pop(&SCOPE);
        return;
    }
    // SAFETY: all these functions return a status.
    let status = unsafe { data.result.as_ref() }.copied().unwrap_or(abi::SUCCESS);
    thread::with(|thread| {
        let ended = thread.ticks();
        if call.is_recorded {
            // SAFETY: by the contract.
            unsafe { write_arguments(tracer, thread, function, data, status) };
            if matches!(function.role, Role::Issues | Role::Launches) && !call.has_made_node {
                let is_awaited = function.role == Role::Launches && status == abi::SUCCESS;
                thread.write_closing(&Record::Issue { correlation: data.correlation.into(), is_awaited });
            }
        }
        thread.pop(SCOPE, ended);
        if matches!(function.role, Role::StartsProfiler | Role::StopsProfiler) {
            thread.set_paused(0, function.role == Role::StopsProfiler);
        }
    });
}

/// # Safety
/// As for [`exit`].
unsafe fn write_arguments(tracer: &Tracer, thread: &mut Thread, function: &Function, data: &CallData, status: u32) {
    let mut write = |name: &str, value| _ = thread.write([name.as_bytes()], |[name]| Record::Argument { name, value });
    for (position, parameter) in function.parameters.iter().enumerate().filter(|_| !data.parameters.is_null()) {
        // SAFETY: the function's structure has a word there.
        let word = || unsafe { data.parameters.cast::<u64>().add(position).read() };
        match *parameter {
            Parameter::Unread => {}
            Parameter::To => write("to", Value::To(word())),
            Parameter::From => write("from", Value::From(word())),
            Parameter::Size(name) => write(name, Value::Size(word())),
            Parameter::Pointer(name) => write(name, Value::Pointer(word())),
            // A failed call's stream may be no stream at all.
            Parameter::Stream if status != abi::SUCCESS => {}
            Parameter::Stream => {
                let (mut number, is_per_thread) = (0, function.is_per_thread.into());
                // SAFETY: the driver has just accepted this stream.
                let ask =
                    || unsafe { (tracer.cupti.stream_number)(data.context, word() as _, is_per_thread, &mut number) };
                if keeping_errno(ask) == abi::SUCCESS {
                    write("stream", Value::Integer(number.into()));
                }
            }
        }
    }
    if status != abi::SUCCESS {
        write("error", Value::Integer(status.into()));
    }
}
