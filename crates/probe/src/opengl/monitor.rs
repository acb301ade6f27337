//! Nouveau's events through `GL_AMD_performance_monitor`, in the thread's current context.
//!
//! Only raw events are asked for. Mesa cuts its own metrics down to integers, and one of them crashes it.

use std::ffi::{CStr, c_char, c_void};
use std::time::{Duration, Instant};

use tachos_counters::gpu::dynamic::text;
use tachos_counters::gpu::{Generation, nouveau};
use tachos_counters::{Error, Result};

use crate::Library;

const RENDERER: u32 = 0x1f01;
const EXTENSIONS: u32 = 0x1f03;
const EXTENSION_COUNT: u32 = 0x821d;
const RESULT_AVAILABLE: u32 = 0x8bc4;
const RESULT: u32 = 0x8bc6;
/// More than the driver has of groups, or of counters in one.
const MOST: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

macro_rules! entry_points {
    ($($field:ident = $symbol:literal ($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Clone, Copy)]
        struct Gl {
            $($field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Gl {
            /// # Safety
            /// `find` gives OpenGL's functions.
            unsafe fn load(find: unsafe extern "C" fn(*const c_char) -> *mut c_void) -> Option<Self> {
                // SAFETY: these are their signatures in Khronos's registry.
                unsafe {
                    Some(Self {
                        $($field: std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($parameter),*) $(-> $result)?>>(
                            find($symbol.as_ptr()),
                        )?,)*
                    })
                }
            }
        }
    };
}

entry_points! {
    string = c"glGetString" (u32) -> *const c_char;
    indexed_string = c"glGetStringi" (u32, u32) -> *const c_char;
    integer = c"glGetIntegerv" (u32, &mut u32);
    error = c"glGetError" () -> u32;
    finish = c"glFinish" ();
    groups = c"glGetPerfMonitorGroupsAMD" (&mut u32, u32, *mut u32);
    group_name = c"glGetPerfMonitorGroupStringAMD" (u32, u32, &mut u32, *mut c_char);
    counters = c"glGetPerfMonitorCountersAMD" (u32, &mut u32, &mut u32, u32, *mut u32);
    counter_name = c"glGetPerfMonitorCounterStringAMD" (u32, u32, u32, &mut u32, *mut c_char);
    create = c"glGenPerfMonitorsAMD" (u32, &mut u32);
    delete = c"glDeletePerfMonitorsAMD" (u32, &u32);
    select = c"glSelectPerfMonitorCountersAMD" (u32, u8, u32, u32, *const u32);
    begin = c"glBeginPerfMonitorAMD" (u32);
    end = c"glEndPerfMonitorAMD" (u32);
    data = c"glGetPerfMonitorCounterDataAMD" (u32, u32, u32, *mut u32, &mut u32);
}

fn unavailable(cause: String, fix: &str) -> Error {
    Error::Unavailable { cause, fix: fix.into() }
}

/// A driver's counters. Every context of the process is taken to have the same.
pub struct Driver {
    gl: Gl,
    group: u32,
    /// With their ids.
    events: Vec<(String, u32)>,
    pub chip: nouveau::Chip,
}

impl Driver {
    /// # Safety
    /// A context has just become current for the first time, so it has no error that the program has yet to see.
    pub unsafe fn find(is_glx: bool) -> Result<Self> {
        let (files, function): (&[&str], &CStr) = match is_glx {
            true => (&["libGLX.so.0", "libGL.so.1"], c"glXGetProcAddressARB"),
            false => (&["libEGL.so.1"], c"eglGetProcAddress"),
        };
        let find = files.iter().find_map(|file| Library::open(file.as_ref(), libc::RTLD_NOLOAD).ok()?.symbol(function));
        // SAFETY: by the contract. Each list and name has room for as much as is asked for.
        unsafe {
            let gl = find.and_then(|find| {
                Gl::load(std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const c_char) -> *mut c_void>(find))
            });
            let gl = gl
                .ok_or_else(|| unavailable("OpenGL's functions were not found".into(), "use Mesa, through libglvnd"))?;
            let (renderer, mut count) = (text((gl.string)(RENDERER)), 0);
            // An old context has only the first way to tell, and a core profile only the second.
            let mut extensions = text((gl.string)(EXTENSIONS));
            if extensions.is_empty() {
                (gl.integer)(EXTENSION_COUNT, &mut count);
                extensions = (0..count).map(|index| text((gl.indexed_string)(EXTENSIONS, index)) + " ").collect();
                (gl.error)();
            }
            let fix = "run it on Nouveau, with a chip from G84 to Kepler";
            let lacks = |what| unavailable(format!("the OpenGL renderer, {renderer}, {what}"), fix);
            // Mesa's software renderers crash if these functions are called all the same.
            if !extensions.split(' ').any(|name| name == "GL_AMD_performance_monitor") {
                return Err(lacks("has no GL_AMD_performance_monitor"));
            }
            let generation =
                Generation::of_chipset(&renderer).ok_or_else(|| lacks("is not one whose counters are known"))?;
            let name = |ask: &dyn Fn(*mut c_char)| {
                let mut name = [0; MOST];
                ask(name.as_mut_ptr());
                text(name.as_ptr())
            };
            let mut ids = [0; MOST];
            (gl.groups)(&mut count, MOST as u32, ids.as_mut_ptr());
            let is_of_events =
                |group: &u32| name(&|name| (gl.group_name)(*group, MOST as u32 - 1, &mut 0, name)) == "MP counters";
            let group = ids.into_iter().take(count as usize).find(is_of_events);
            let group =
                group.ok_or_else(|| unavailable("Nouveau offers no counters here".into(), "use a newer kernel"))?;
            (gl.counters)(group, &mut count, &mut 0, MOST as u32, ids.as_mut_ptr());
            let event = |id| (name(&|name| (gl.counter_name)(group, id, MOST as u32 - 1, &mut 0, name)), id);
            let events: Vec<_> = ids.into_iter().take(count as usize).map(event).collect();
            let offered = Some(events.iter().map(|(name, _)| name.clone()).collect());
            Ok(Self { gl, group, events, chip: nouveau::Chip { generation, offered } })
        }
    }

    /// # Safety
    /// A context is current. If it `is_new`, it has no error that the program has yet to see.
    pub unsafe fn start(&self, natives: &[String], is_new: bool) -> Result<Monitor> {
        let id = |native: &String| self.events.iter().find(|(name, _)| name == native).map(|(_, id)| *id);
        let mut monitor = Monitor { gl: self.gl, id: 0, counters: natives.iter().filter_map(id).collect() };
        // SAFETY: by the contract, and there are that many counters.
        unsafe {
            (self.gl.create)(1, &mut monitor.id);
            (self.gl.select)(monitor.id, 1, self.group, monitor.counters.len() as u32, monitor.counters.as_ptr());
            (self.gl.begin)(monitor.id);
            if is_new && (self.gl.error)() != 0 {
                monitor.delete();
                return Err(unavailable(
                    "Nouveau could not start the counters".into(),
                    "count fewer events, and switch GALLIUM_HUD off",
                ));
            }
        }
        Ok(monitor)
    }
}

/// One that is running. Its context must be current in each call.
pub struct Monitor {
    gl: Gl,
    id: u32,
    counters: Vec<u32>,
}

impl Monitor {
    /// Waits for the GPU, and gives what was counted since the last call. `None` if the driver gives nothing.
    pub fn read(&self, goes_on: bool) -> Option<Vec<f64>> {
        // Each record is a group, a counter, and a value in two words.
        let (mut records, mut is_ready, mut bytes) = (vec![[0_u32; 4]; self.counters.len()], 0, 0);
        // SAFETY: the context is current, and the sizes are those of the buffers.
        unsafe {
            (self.gl.end)(self.id);
            (self.gl.finish)();
            let began = Instant::now();
            loop {
                (self.gl.data)(self.id, RESULT_AVAILABLE, 4, &mut is_ready, &mut bytes);
                match is_ready {
                    0 if began.elapsed() < LONGEST_WAIT => std::thread::sleep(Duration::from_micros(100)),
                    0 => return None,
                    _ => break,
                }
            }
            (self.gl.data)(self.id, RESULT, size_of_val(&*records) as u32, records.as_mut_ptr().cast(), &mut bytes);
            if goes_on {
                (self.gl.begin)(self.id);
            }
        }
        records.truncate(bytes as usize / 16);
        let value = |counter: &u32| {
            let [_, _, low, high] = *records.iter().find(|[_, id, ..]| id == counter)?;
            Some((u64::from(high) << 32 | u64::from(low)) as f64)
        };
        self.counters.iter().map(value).collect()
    }

    pub fn delete(self) {
        // SAFETY: the context is current.
        unsafe { (self.gl.delete)(1, &self.id) };
    }
}
