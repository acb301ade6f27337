//! Collects metrics with CUPTI's range profiler.

use std::ffi::c_int;
use std::path::Path;

use super::abi::{Failure, Handle, call};
use super::{Chip, Plan, host_library};
use crate::gpu::dynamic::{Library, text};
use crate::{Error, Result};

impl From<Failure> for Error {
    fn from(Failure { function, status }: Failure) -> Self {
        let function = function.to_string_lossy();
        let (cause, fix) = match (status, function.starts_with("cupti")) {
            (None, _) => {
                return Error::unavailable(format!("NVIDIA's library has no {function}"), "use CUPTI 12.6 or later");
            }
            (Some(35 | 40), true) => (
                "this user may not read the GPU's counters",
                "have root load the driver with NVreg_RestrictProfilingToAdminUsers=0, or run with CAP_SYS_ADMIN",
            ),
            (Some(26), true) => {
                ("another process holds the GPU's counters", "close the other profiler, or run `dcgmi profile --pause`")
            }
            (Some(27 | 33 | 41..=46), true) => (
                "NVIDIA does not offer counters on this GPU as it is set up",
                "use a whole GPU from Volta on, outside a sandbox or confidential computing",
            ),
            (Some(status), _) => {
                let fix =
                    "close any other profiler, or use a CUPTI as new as the driver; a sandbox may hide the counters";
                return Error::unavailable(format!("{function} gave error {status}"), fix);
            }
        };
        Error::unavailable(format!("{cause} ({function} gave error {})", status.unwrap_or_default()), fix)
    }
}

crate::functions!(Driver {
    context_device = c"cuCtxGetDevice" (&mut c_int);
});

/// CUPTI, made ready to count.
#[derive(Clone, Copy)]
pub struct Profiler {
    cupti: Library,
    host: Library,
    context_device: unsafe extern "C" fn(&mut c_int) -> u32,
}

impl Profiler {
    /// Call it only once the driver has started. `path` is CUPTI's.
    pub fn new(cupti: Library, path: &Path) -> Result<Self> {
        let driver = Library::open("libcuda.so.1".as_ref(), libc::RTLD_NOLOAD).and_then(Driver::of);
        let driver = driver.map_err(|error| Error::unavailable(error, "install NVIDIA's driver"))?;
        let host = host_library(Some(path))?;
        // SAFETY: it takes nothing.
        unsafe { call!(cupti, InitializeProfiler {}) }?;
        Ok(Self { cupti, host, context_device: driver.context_device })
    }

    /// That of this thread's context.
    pub fn device(&self) -> Option<u32> {
        let mut device = 0;
        // SAFETY: it only answers.
        (unsafe { (self.context_device)(&mut device) } == 0).then_some(device as u32)
    }

    /// With a context of that device, it has only the counters that this very GPU has.
    pub fn chip(&self, device: u32, context: Option<Handle>) -> Result<Chip> {
        let mut availability = vec![];
        // SAFETY: the image has the size that was asked for, and the name is a C string.
        unsafe {
            let name = text(call!(self.cupti, ChipName { device: device as usize })?.chip);
            if let Some(context) = context {
                availability.resize(call!(self.cupti, Availability { context })?.bytes, 0);
                call!(
                    self.cupti,
                    Availability { context, bytes: availability.len(), image: availability.as_mut_ptr() }
                )?;
            }
            Chip::new(self.host, &name, availability)
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ranges {
    /// The one kernel that is launched. CUPTI runs it again for each pass, and puts its memory back in between.
    Kernel,
    /// All that the context does, in one pass.
    Stretch,
}

/// While it lives, it holds the GPU's counters. Its context must be current in each call.
pub struct Session {
    cupti: Library,
    profiler: Handle,
    pub context: Handle,
    ranges: Ranges,
    data: Vec<u8>,
}

impl Session {
    pub fn open(profiler: &Profiler, context: Handle, plan: &Plan, ranges: Ranges) -> Result<Self> {
        let (cupti, names) = (profiler.cupti, Vec::from_iter(plan.names.iter().map(|name| name.as_ptr())));
        // SAFETY: there are that many names.
        unsafe {
            let profiler = call!(cupti, Enable { context })?.profiler;
            let mut session = Self { cupti, profiler, context, ranges, data: vec![] };
            let size =
                call!(cupti, DataSize { profiler, names: names.as_ptr(), count: names.len(), ranges: 1, nodes: 1 })?;
            session.data.resize(size.bytes, 0);
            Ok(session)
        }
    }

    pub fn begin(&mut self, plan: &Plan) -> Result<()> {
        let (cupti, profiler, data_bytes, data) = (self.cupti, self.profiler, self.data.len(), self.data.as_mut_ptr());
        let (range, replay) = if self.ranges == Ranges::Kernel { (1, 2) } else { (2, 3) };
        // SAFETY: the images have these sizes, and stay where they are until the end.
        unsafe {
            call!(cupti, ClearData { profiler, data_bytes, data })?;
            call!(
                cupti,
                Configure {
                    profiler,
                    image_bytes: plan.image.len(),
                    image: plan.image.as_ptr(),
                    data_bytes,
                    data,
                    range,
                    replay,
                    ranges: 1,
                    levels: 1,
                    first_level: 1,
                    level: 1,
                }
            )?;
            call!(cupti, Start { profiler })?;
            if self.ranges == Ranges::Stretch {
                call!(cupti, Push { profiler, name: c"tachos".as_ptr() })?;
            }
        }
        Ok(())
    }

    /// It waits for the GPU. `None` if nothing ran.
    pub fn end(&mut self, chip: &Chip, plan: &Plan) -> Result<Option<Vec<f64>>> {
        let (cupti, profiler) = (self.cupti, self.profiler);
        // SAFETY: the image has this size.
        let ranges = unsafe {
            if self.ranges == Ranges::Stretch {
                call!(cupti, Pop { profiler })?;
            }
            call!(cupti, Stop { profiler })?;
            call!(cupti, Decode { profiler })?;
            call!(cupti, CountRanges { data: self.data.as_ptr(), data_bytes: self.data.len() })?.ranges
        };
        (ranges > 0).then(|| chip.evaluate(plan, &self.data)).transpose()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: it is this one's own.
        let _ = unsafe { call!(self.cupti, Disable { profiler: self.profiler }) };
    }
}
