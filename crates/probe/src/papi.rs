//! The regions of PAPI's high-level API, which tachos's libpapi hands over with what it has counted in them.

use tachos_wire::record::Source;

use crate::api::bytes;
use crate::thread::{self, Scope};

const SCOPE: Scope = Scope::of(Source::Papi);

#[repr(C)]
struct Counter {
    name: *const u8,
    length: usize,
    is_level: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_papi_begin(name: *const u8, length: usize) {
    // SAFETY: the caller passes a name and its length.
    thread::push(&SCOPE, unsafe { bytes(name, length) });
}

/// `inner` regions that began later are open, since PAPI's may overlap.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_papi_count(inner: u32, counter: &Counter, value: f64) {
    // SAFETY: the caller passes a name and its length.
    let name = unsafe { bytes(counter.name, counter.length) };
    thread::with(|thread| thread.count(SCOPE, inner, name, value, counter.is_level));
}

#[unsafe(no_mangle)]
extern "C" fn tachos_v1_papi_end(inner: u32) {
    thread::with(|thread| {
        thread.make_latest(SCOPE, inner);
        thread.pop(SCOPE, thread.ticks())
    });
}
