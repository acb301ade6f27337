//! OpenCL, as a layer of the ICD loader. A layer also sees programs that `dlopen` the loader or bundle their own.

#![allow(non_upper_case_globals, reason = "slots are named as their functions are")]

mod abi;
mod commands;
mod device;
mod functions;
mod harvest;
mod memory;
mod queues;
mod state;

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use functions::*;
use tachos_wire::record::Source;

use crate::slot::Slot;
use crate::thread::{self, Scope, Thread};
use crate::{c_bytes, recording};

const SCOPE: Scope = Scope::of(Source::OpenCl);

/// An API call under way.
struct Call {
    recorded: bool,
}

impl Call {
    #[inline(always)]
    fn begin(function: usize) -> Self {
        let level = Slot::get_quickly().and_then(|slot| {
            slot.borrow(
                #[inline(always)]
                |thread| thread.push_quickly(SCOPE, name(function).as_bytes()),
            )
        });
        Self { recorded: level.is_some() || Self::begin_slowly(function) }
    }

    #[inline(never)]
    fn begin_slowly(function: usize) -> bool {
        thread::with(|thread| thread.push(SCOPE, name(function).as_bytes()).1).unwrap_or(false)
    }

    #[inline(always)]
    fn end(self) {
        thread::pop(&SCOPE);
    }

    /// Ends the call now, but first finds out what it did and writes that down.
    fn end_with<Found, T>(
        self,
        inquire: impl FnOnce() -> Option<Found>,
        write: impl FnOnce(&mut Thread, Found) -> Option<T>,
    ) -> Option<T> {
        let recording = recording::get();
        let ended = recording.clock.ticks();
        let found = inquire();
        let written = thread::with(|thread| {
            let written = found.and_then(|found| write(thread, found));
            thread.pop(SCOPE, ended);
            written
        });
        recording.control.add_probe_ticks(recording.clock.ticks().saturating_sub(ended));
        written.flatten()
    }
}

/// Makes a call and records it.
///
/// # Safety
/// The arguments are right for the function in `slot`.
#[inline(always)]
unsafe fn traced(slot: usize, arguments: &[usize]) -> usize {
    let call = Call::begin(slot);
    // SAFETY: by the contract.
    let result = unsafe { next(slot, arguments) };
    call.end();
    result
}

/// Every call of the program comes here. The slot is a constant in each wrapper, so only one arm remains.
///
/// # Safety
/// The arguments are right for the function in `slot`.
#[inline(always)]
unsafe fn intercept(slot: usize, arguments: &mut [usize]) -> usize {
    // SAFETY: by the contract.
    unsafe {
        match (slot, &*arguments) {
            _ if commands::is_timed(slot) => commands::enqueue(slot, arguments),
            (clCreateCommandQueue | clCreateCommandQueueWithProperties, _) => queues::create(slot, arguments),
            (clSetCommandQueueProperty, _) => queues::set_property(arguments),
            (clGetCommandQueueInfo, _) => queues::queue_info(arguments),
            (clGetEventProfilingInfo, _) => queues::profiling_info(arguments),
            (clGetEventInfo, _) => queues::event_info(arguments),
            (clFinish, &[queue]) => {
                let status = traced(slot, arguments);
                harvest::after_wait(Some(queue));
                status
            }
            (clWaitForEvents, _) => {
                let status = traced(slot, arguments);
                harvest::after_wait(None);
                status
            }
            // The events that the probe holds would keep these alive.
            (clReleaseCommandQueue | clReleaseContext, _) => {
                harvest::after_wait(None);
                traced(slot, arguments)
            }
            (clCreateBuffer | clCreateBufferWithProperties | clCreatePipe | clSVMAlloc, _)
            | (clCreateImage | clCreateImage2D | clCreateImage3D | clCreateImageWithProperties, _) => {
                memory::allocate(slot, arguments)
            }
            (clRetainMemObject, _) => memory::retain(arguments),
            (clReleaseMemObject | clSVMFree | clEnqueueSVMFree, _) => memory::release(slot, arguments),
            (clGetExtensionFunctionAddress | clGetExtensionFunctionAddressForPlatform, &[.., function]) => {
                let address = traced(slot, arguments);
                if address != 0 && c_bytes(function as _).starts_with(b"clEnqueue") {
                    note_extension_use();
                }
                address
            }
            _ => traced(slot, arguments),
        }
    }
}

fn note_extension_use() {
    static NOTED: AtomicBool = AtomicBool::new(false);
    if !NOTED.swap(true, Relaxed) {
        let cause = "the program looked up extension functions that enqueue work; their calls bypass the loader and are not recorded";
        recording::get().note("OpenCL", cause, "");
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(parameter: u32, room: usize, value: *mut u8, size: *mut usize) -> i32 {
    // SAFETY: the loader passes the usual arguments of a query.
    unsafe {
        match parameter {
            abi::LAYER_API_VERSION => abi::answer(&[100u32], room, value, size),
            abi::LAYER_NAME => abi::answer(b"tachos\0", room, value, size),
            _ => abi::INVALID_VALUE,
        }
    }
}

/// How many loaders use the layer. A Python wheel may bring its own beside the system's.
static LOADERS: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    slots: u32,
    target: *const usize,
    our_slots: Option<&mut u32>,
    ours: Option<&mut *const usize>,
) -> i32 {
    static WRAPPERS: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];
    let (Some(our_slots), Some(ours), false) = (our_slots, ours, target.is_null() || !crate::slot::is_usable()) else {
        return abi::INVALID_VALUE;
    };
    // Every loader passes a call on to the object's own driver, so the first one's table serves all.
    if LOADERS.fetch_add(1, Relaxed) == 0 {
        // SAFETY: the loader passes a table of this length.
        let target = unsafe { std::slice::from_raw_parts(target, slots as usize) };
        for (slot, ((function, next), ours)) in target.iter().zip(&NEXT).zip(&WRAPPERS).enumerate() {
            next.store(*function, Relaxed);
            ours.store(if *function == 0 { 0 } else { wrapper(slot) }, Relaxed);
        }
        target.first().inspect(|function| keep_loaded(**function as *const c_void));
    }
    (*our_slots, *ours) = (SLOTS as u32, WRAPPERS.as_ptr().cast());
    abi::SUCCESS
}

/// Newer loaders drop a layer that lacks this or `clDeinitLayer`.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    slots: u32,
    target: *const usize,
    our_slots: Option<&mut u32>,
    ours: Option<&mut *const usize>,
    _properties: *const c_void,
) -> i32 {
    // SAFETY: the same contract.
    unsafe { clInitLayer(slots, target, our_slots, ours) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> i32 {
    if LOADERS.fetch_sub(1, Relaxed) == 1 {
        harvest::finish();
    }
    abi::SUCCESS
}

/// The harvester may call into the loader after the program has closed it.
fn keep_loaded(function: *const c_void) {
    // SAFETY: `dladdr` fills the structure, and `RTLD_NOLOAD` runs no code.
    crate::keeping_errno(|| unsafe {
        let mut library: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(function, &mut library) != 0 && libc::dlopen(library.dli_fname, flags).is_null() {
            libc::dlerror();
        }
    });
}
