//! The versioned C interface behind the `tachos-markers` crate. Names come with a length, not a NUL.

use tachos_wire::record::Source;

use crate::thread::{self, Scope};

const SCOPE: Scope = Scope::of(Source::Api);

/// # Safety
/// `name` points to `len` bytes.
#[inline(always)]
pub unsafe fn bytes<'a>(name: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: by the contract.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(name, len) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_push(name: *const u8, len: usize) {
    // SAFETY: the caller passes a name and its length.
    thread::push(&SCOPE, unsafe { bytes(name, len) });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_v1_pop() {
    thread::pop(&SCOPE);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_mark(name: *const u8, len: usize) {
    // SAFETY: the caller passes a name and its length.
    thread::mark(SCOPE, unsafe { bytes(name, len) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_start(name: *const u8, len: usize) -> u64 {
    // SAFETY: the caller passes a name and its length.
    thread::start(SCOPE, unsafe { bytes(name, len) })
}

#[unsafe(no_mangle)]
extern "C" fn tachos_v1_stop(range: u64) {
    thread::stop(range);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_v1_name_thread(name: *const u8, len: usize) {
    // SAFETY: the caller passes a name and its length.
    thread::with(|thread| thread.name_thread(None, unsafe { bytes(name, len) }));
}

#[unsafe(no_mangle)]
extern "C" fn tachos_v1_set_paused(paused: bool) {
    thread::with(|thread| thread.set_paused(0, paused));
}
