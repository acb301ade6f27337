//! Software-defined events: counters that a program or library keeps, and that libpapi reads.
//!
//! It is `libsde.so.1`, and speaks PAPI's two interfaces: `papi_sde_*` to those who define events, and `sde_ti_*` to
//! libpapi. So either library works with PAPI's own other half. Nothing is ever freed, so a stale handle is harmless.

mod counter;
mod defining;
mod listing;
mod reading;
mod stores;

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use listing::{ask_library, events};

/// Each file's name and text.
pub const HEADERS: [(&str, &str); 3] = [
    ("sde_lib.h", include_str!("../include/sde_lib.h")),
    ("sde_lib.hpp", include_str!("../include/sde_lib.hpp")),
    ("sde_F.F90", include_str!("../include/sde_F.F90")),
];

const OK: c_int = 0;
const INVALID: c_int = -1;
const NO_MEMORY: c_int = -2;
const NO_EVENT: c_int = -7;

/// A C string, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Text(*const c_char);

impl Text {
    fn get<'a>(self) -> Option<&'a CStr> {
        // SAFETY: only a C caller makes one, and keeps the string for the length of the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }
}

fn status(outcome: Option<()>) -> c_int {
    outcome.map_or(INVALID, |()| OK)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
