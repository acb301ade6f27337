//! Regions and marks for Rust programs profiled with `tachos record`.
//!
//! ```
//! let _solve = tachos_markers::region("solve");
//! for step in 0..3 {
//!     let _step = tachos_markers::region("step");
//!     tachos_markers::mark(&format!("step {step}"));
//! }
//! ```
//!
//! Outside a recording each call is a load and a branch. Names are copied, so they need not outlive the call.

#![deny(missing_docs)]

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::mem::transmute_copy;
use std::sync::LazyLock;

type Named<Result = ()> = unsafe extern "C" fn(*const u8, usize) -> Result;

struct Probe {
    push: Named,
    pop: extern "C" fn(),
    mark: Named,
    start: Named<u64>,
    stop: extern "C" fn(u64),
    name_thread: Named,
    set_paused: extern "C" fn(bool),
}

static PROBE: LazyLock<Option<Probe>> = LazyLock::new(|| {
    /// # Safety
    /// `address` is null or a function of type `F`.
    unsafe fn function<F>(address: *mut c_void) -> Option<F> {
        // SAFETY: by the contract.
        (!address.is_null()).then(|| unsafe { transmute_copy(&address) })
    }
    // SAFETY: a versioned symbol keeps its signature for good.
    unsafe {
        let lookup: extern "C" fn(*const c_char) -> *mut c_void =
            function(libc::dlsym(libc::RTLD_DEFAULT, c"tachos_probe_symbol".as_ptr()))?;
        let symbol = |name: &CStr| lookup(name.as_ptr());
        Some(Probe {
            push: function(symbol(c"tachos_v1_push"))?,
            pop: function(symbol(c"tachos_v1_pop"))?,
            mark: function(symbol(c"tachos_v1_mark"))?,
            start: function(symbol(c"tachos_v1_start"))?,
            stop: function(symbol(c"tachos_v1_stop"))?,
            name_thread: function(symbol(c"tachos_v1_name_thread"))?,
            set_paused: function(symbol(c"tachos_v1_set_paused"))?,
        })
    }
});

#[inline]
fn call<T>(pick: impl FnOnce(&Probe) -> Named<T>, name: &str) -> Option<T> {
    // SAFETY: the probe reads `len` bytes, and keeps no pointer to them.
    PROBE.as_ref().map(|probe| unsafe { pick(probe)(name.as_ptr(), name.len()) })
}

/// An open region of one thread. Regions nest: dropping one closes the thread's innermost.
#[must_use = "the region ends when this is dropped"]
#[derive(Debug)]
pub struct Region(PhantomData<*const ()>);

/// Opens a region inside the thread's current one.
#[inline]
pub fn region(name: &str) -> Region {
    call(|probe| probe.push, name);
    Region(PhantomData)
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        PROBE.as_ref().inspect(|probe| (probe.pop)());
    }
}

/// An open range. Ranges may overlap, move between threads and live across an `await`.
#[must_use = "the range ends when this is dropped"]
#[derive(Debug)]
pub struct Range(u64);

/// Opens a range.
pub fn range(name: &str) -> Range {
    Range(call(|probe| probe.start, name).unwrap_or(0))
}

impl Drop for Range {
    fn drop(&mut self) {
        PROBE.as_ref().inspect(|probe| (probe.stop)(self.0));
    }
}

/// Records an instant.
pub fn mark(name: &str) {
    call(|probe| probe.mark, name);
}

/// Names the calling thread in the trace.
pub fn name_thread(name: &str) {
    call(|probe| probe.name_thread, name);
}

/// Stops recording new events of this process.
pub fn pause() {
    PROBE.as_ref().inspect(|probe| (probe.set_paused)(true));
}

/// Records this process again, also after `--start-paused`.
pub fn resume() {
    PROBE.as_ref().inspect(|probe| (probe.set_paused)(false));
}
