//! HIP's calls, on the calling thread. Only the outermost is recorded.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use tachos_wire::encoder::{Fixed, Name};
use tachos_wire::record::{Record, Source, TransferKind, Value};

use super::functions::{Function, Kind, Role};
use super::memory;
use crate::slot::Slot;
use crate::thread::{self, Scope, Thread};

const SCOPE: Scope = Scope::of(Source::Hip);

/// What device work is told of its call: a number, one of these, or 0 where no work was expected.
pub type Correlation = u64;
/// The call was held back, and so is its work.
pub const SKIPPED: Correlation = u64::MAX;
/// It stands for 0 while a recorded call is open.
const PLAIN: Correlation = u64::MAX - 1;
/// The probe is calling the runtime itself.
const ASKING: Correlation = u64::MAX - 2;

static NEXT: AtomicU64 = AtomicU64::new(1);
/// How many streams are being captured. Any launch may then go into a graph, and not to a device.
static CAPTURES: AtomicU32 = AtomicU32::new(0);

/// Its correlation, or 0.
#[inline(always)]
fn open_call() -> &'static std::cell::Cell<Correlation> {
    Slot::get().word()
}

/// Runs `work` with none of its calls recorded.
pub fn unseen<T>(work: impl FnOnce() -> T) -> T {
    let open = open_call();
    let outer = open.replace(ASKING);
    let result = crate::keeping_errno(work);
    open.set(outer);
    result
}

pub fn is_unseen() -> bool {
    open_call().get() == ASKING
}

/// For work that this thread gives now, within a call of HIP's or not.
pub fn current() -> Correlation {
    match open_call().get() {
        PLAIN => 0,
        ASKING => SKIPPED,
        0 if thread::with(|thread| thread.is_listening()) != Some(true) => SKIPPED,
        correlation => correlation,
    }
}

/// `None` within another call. Otherwise [`exit`] follows, or [`exit_bare`].
#[inline(always)]
pub fn enter(function: &Function) -> Option<Correlation> {
    let open = open_call();
    if open.get() != 0 {
        return None;
    }
    let correlation = if function.role == Role::Plain { PLAIN } else { NEXT.fetch_add(1, Relaxed) };
    let correlation = if thread::push_fixed(SCOPE, function.name) { correlation } else { SKIPPED };
    open.set(correlation);
    Some(if correlation == PLAIN { 0 } else { correlation })
}

/// Follows [`enter`], once the arguments are known. By the time that a free returns, its address may be in use again.
///
/// # Safety
/// `arguments` is the structure of a call to `function`.
#[inline(always)]
pub unsafe fn begin(function: &Function, arguments: *const u8) {
    if let (Role::Frees, Some(first)) = (function.role, function.parameters.first()) {
        // SAFETY: by the contract.
        if let Value::Pointer(address) = unsafe { first.read(arguments) } {
            memory::free(address, open_call().get());
        }
    }
}

#[inline(always)]
pub fn exit_bare() {
    thread::pop(&SCOPE);
    open_call().set(0);
}

/// `status` is 0 for success, and where it is not known.
///
/// # Safety
/// As for [`begin`], and the call is returning.
#[inline(always)]
pub unsafe fn exit(function: &Function, arguments: *const u8, status: u32) {
    let correlation = open_call().replace(0);
    // SAFETY: by the contract.
    let arguments = if function.is_configured { unsafe { *arguments.cast() } } else { arguments };
    match function.role {
        _ if status != 0 => {}
        // SAFETY: as above.
        Role::Allocates { on_host } => unsafe { allocated(function, arguments, on_host, correlation) },
        Role::BeginsCapture => _ = CAPTURES.fetch_add(1, Relaxed),
        _ => {}
    }
    if function.role == Role::EndsCapture {
        let _ = CAPTURES.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
    }
    thread::with(|thread| {
        let ended = thread.ticks();
        if correlation != SKIPPED {
            if !arguments.is_null() {
                // SAFETY: as above.
                unsafe { write_arguments(thread, function, arguments) };
            }
            if status != 0 {
                write_argument(thread, Fixed(b"error"), Value::Integer(status.into()));
            }
            if function.role != Role::Plain {
                let is_awaited = function.role == Role::Launches && status == 0 && CAPTURES.load(Relaxed) == 0;
                thread.write_closing(&Record::Issue { correlation, is_awaited });
            }
        }
        thread.pop(SCOPE, ended);
    });
}

#[inline(always)]
pub fn write_argument<'n>(thread: &mut Thread, name: impl Name<'n>, value: Value) {
    thread.write([name], |[name]| Record::Argument { name, value });
}

/// # Safety
/// As for [`exit`].
#[inline(always)]
unsafe fn write_arguments(thread: &mut Thread, function: &Function, arguments: *const u8) {
    let (mut direction, mut bytes) = (function.direction, None);
    for parameter in &function.parameters {
        // SAFETY: by the contract.
        let value = unsafe { parameter.read(arguments) };
        match (parameter.kind, value) {
            (Kind::Direction, Value::Integer(1)) => direction = Some(TransferKind::HostToDevice),
            (Kind::Direction, Value::Integer(2)) => direction = Some(TransferKind::DeviceToHost),
            (Kind::Bytes, Value::Size(factor)) => bytes = Some(factor.saturating_mul(bytes.unwrap_or(1))),
            _ => {}
        }
        write_argument(thread, Fixed(parameter.name), value);
    }
    if function.describes_copy {
        thread.write_closing(&Record::Copying { direction, bytes: bytes.unwrap_or(0) });
    }
}

/// # Safety
/// As for [`exit`].
#[cold]
unsafe fn allocated(function: &Function, arguments: *const u8, on_host: bool, correlation: Correlation) {
    let (mut address, mut bytes) = (0, 1_u64);
    for parameter in &function.parameters {
        // SAFETY: by the contract.
        match (parameter.kind, unsafe { parameter.read(arguments) }) {
            (Kind::NewPointer, Value::Pointer(pointer)) => address = pointer,
            (Kind::Bytes | Kind::NewSize, Value::Size(factor)) => bytes = bytes.saturating_mul(factor),
            _ => {}
        }
    }
    if address != 0 {
        memory::allocate(address, bytes, on_host, correlation);
    }
}
