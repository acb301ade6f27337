//! Under `tachos record`, regions and their counts go to the probe as well.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use libloading::os::unix::Library;

use super::CLOCKS;
use super::settings::Settings;
use crate::sets::MISSING;

/// As the probe's `papi` module has it.
#[repr(C)]
struct Counter {
    name: *const u8,
    length: usize,
    is_level: bool,
}

struct Probe {
    begin: extern "C" fn(*const u8, usize),
    count: extern "C" fn(u32, &Counter, f64),
    end: extern "C" fn(u32),
}

static PROBE: LazyLock<Option<Probe>> = LazyLock::new(|| {
    // SAFETY: these are the signatures in the preloaded library and the probe, which stay loaded.
    unsafe {
        let find = *Library::this().get::<extern "C" fn(*const c_char) -> *mut c_void>(b"tachos_probe_symbol").ok()?;
        let symbol = |name: &CStr| Some(find(name.as_ptr())).filter(|address| !address.is_null());
        Some(Probe {
            begin: std::mem::transmute_copy(&symbol(c"tachos_v1_papi_begin")?),
            count: std::mem::transmute_copy(&symbol(c"tachos_v1_papi_count")?),
            end: std::mem::transmute_copy(&symbol(c"tachos_v1_papi_end")?),
        })
    }
});

#[inline(always)]
pub fn begin(name: &[u8]) {
    if let Some(probe) = &*PROBE {
        (probe.begin)(name.as_ptr(), name.len());
    }
}

/// `inner` regions that began later are still open.
#[inline(always)]
pub fn end(inner: u32, settings: &Settings, values: &[i64]) {
    let Some(probe) = &*PROBE else { return };
    for ((event, style), value) in settings.events.iter().zip(&settings.styles[CLOCKS..]).zip(values) {
        let counter = Counter { name: event.name.as_ptr(), length: event.name.len(), is_level: style.is_instant };
        (probe.count)(inner, &counter, if *value == MISSING { f64::NAN } else { *value as f64 });
    }
    (probe.end)(inner);
}
