//! HIP, through rocprofiler-sdk where that is installed, and else through the runtime's own tracer hook.
//!
//! The preloaded library calls in as AMD's libraries start. Both ways give calls on the calling thread and each piece of
//! device work as the runtime learns that it is over, so nothing waits in a buffer of the vendor's.

mod calls;
mod devices;
mod functions;
mod hook;
mod memory;
mod sdk;

use std::ffi::c_void;
use std::sync::LazyLock;

use crate::{keeping_errno, recording};

/// `hook` passes rocprofiler-sdk by, and `off` leaves HIP out.
const VARIABLE: &str = "TACHOS_HIP";

struct Wishes {
    is_off: bool,
    only_hook: bool,
    /// ROCTracer leaves out no call, so neither does what stands in for it.
    every_call: bool,
    hsa_calls: bool,
}

static WISHES: LazyLock<Wishes> = LazyLock::new(|| {
    let [way, domains] =
        [VARIABLE, "ROCTRACER_DOMAIN"].map(|name| std::env::var(name).unwrap_or_default().trim().to_lowercase());
    if !["", "hook", "off"].contains(&&*way) {
        note(&format!("{VARIABLE}={} was ignored", way.escape_debug()), "set it to hook or off");
    }
    Wishes {
        is_off: way == "off",
        only_hook: way == "hook",
        every_call: !domains.is_empty(),
        hsa_calls: domains.contains("hsa") || domains.contains("sys"),
    }
});

fn note(cause: &str, fix: &str) {
    recording::get().note("HIP", cause, fix);
}

fn note_off(cause: &str, fix: &str) {
    note(&format!("not recorded, since {cause}"), fix);
}

/// Runs a step of starting, and counts its time as overhead.
fn timed<T: Default>(step: impl FnOnce() -> T) -> T {
    let recording = recording::get();
    if recording.control.is_absent() {
        return T::default();
    }
    let began = recording.clock.ticks();
    let result = keeping_errno(step);
    recording.control.add_probe_ticks(recording.clock.ticks().saturating_sub(began));
    result
}

/// `caller` is an address in the library that has called `hsa_init`.
#[unsafe(no_mangle)]
extern "C" fn tachos_hsa_started(caller: *const c_void, status: u32) {
    timed(|| {
        let Some(runtime) = hook::runtime_at(caller) else { return };
        if WISHES.is_off {
            note_off(&format!("{VARIABLE} is off"), "");
        } else if status != 0 {
            let cause = format!("the HSA runtime could not start (error {status:#x}), as when there is no AMD GPU");
            note_off(&cause, "check that /dev/kfd exists, and that this user may open it");
        } else if !sdk::is_tracing() {
            hook::install(runtime);
            let fix = "install ROCm 6.2 or later, whose rocprofiler-sdk has them, and unset TACHOS_HIP";
            crate::gpu_counts::refuse_all("HIP's own tracer hook has no counters", fix);
        }
    });
}

/// A library is about to offer its functions through `register`. If this gives true, [`tachos_rocm_offered`] follows.
#[unsafe(no_mangle)]
extern "C" fn tachos_rocm_offering(register: *const c_void) -> bool {
    timed(|| !WISHES.is_off && !WISHES.only_hook && sdk::invite(register))
}

#[unsafe(no_mangle)]
extern "C" fn tachos_rocm_offered() {
    timed(sdk::withdraw_invitation);
}
