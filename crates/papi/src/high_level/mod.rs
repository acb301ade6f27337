//! The high-level API. Each thread counts on its own, and puts its regions in the process's [`spool`] as they happen.
//! That becomes PAPI's JSON file when the process ends.

pub mod json;
mod output;
mod probe;
mod settings;
pub mod spool;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;

use output::Process;
use settings::{Settings, Style};
use spool::{Kind, Lane};

use crate::constants::*;
use crate::sets::{MISSING, Set};
use crate::{Result, library, timers};

/// Cycles and nanoseconds come before the events' values.
const CLOCKS: usize = 2;
const DEPTH_LIMIT: usize = 1 << 16;

struct Thread {
    settings: &'static Settings,
    process: &'static Process,
    lane: Lane,
    set: Set,
    is_stopped: bool,
    begun: i64,
    open: Vec<Open>,
    /// Of the open regions, one after the other.
    names: Vec<u8>,
    starts: Vec<i64>,
    values: Vec<i64>,
}

struct Open {
    /// Where its name ends in [`Thread::names`].
    name_end: usize,
    /// `None` for one that was open at a fork, which is the parent's to record.
    place: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    id: i64,
    record: u64,
    /// The region's own record, or that of its latest read.
    last: u64,
}

thread_local!(static THREAD: Cell<*mut Thread> = const { Cell::new(std::ptr::null_mut()) });

/// The state is put aside meanwhile, so a call from a signal handler finds none, and never this one half changed.
#[inline(always)]
fn with_thread(may_start: bool, work: impl FnOnce(&mut Thread) -> Result) -> Result {
    const BUSY: *mut Thread = std::ptr::dangling_mut();
    struct PutBack(*mut Thread);
    impl Drop for PutBack {
        fn drop(&mut self) {
            THREAD.set(self.0);
        }
    }
    let mut state = PutBack(THREAD.replace(BUSY));
    if state.0 == BUSY || state.0.is_null() && !may_start {
        return Err(EMISC);
    }
    if state.0.is_null() {
        state.0 = Thread::start()?;
    }
    // SAFETY: it is this thread's box, and nothing else can reach it now.
    let thread = unsafe { &mut *state.0 };
    if thread.process.generation != library::generation() {
        thread.leave_parent()?;
    }
    work(thread)
}

pub(crate) fn begin(name: &[u8]) -> Result {
    with_thread(true, |thread| thread.begin(name))
}

pub(crate) fn read(name: &[u8]) -> Result {
    with_thread(false, |thread| thread.read(name))
}

pub(crate) fn end(name: &[u8]) -> Result {
    with_thread(false, |thread| thread.end(name))
}

/// Frees the CPU's counters until the next region.
pub(crate) fn stop() -> Result {
    let stop = |thread: &mut Thread| match std::mem::replace(&mut thread.is_stopped, true) {
        true => Err(ENOEVNT),
        false => thread.set.set_paused(true),
    };
    with_thread(false, stop).map_err(|error| if error == EMISC { ENOEVNT } else { error })
}

/// Not a `thread_local` destructor: the main thread's runs before the exit handlers, which may still have regions.
unsafe extern "C" fn retire(state: *mut c_void) {
    THREAD.set(std::ptr::null_mut());
    // SAFETY: `Thread::start` made it, and the thread is ending.
    let thread = unsafe { Box::from_raw(state.cast::<Thread>()) };
    if thread.process.generation == library::generation() {
        thread.process.spool.give_back(thread.lane);
    }
}

impl Thread {
    #[cold]
    fn start() -> Result<*mut Self> {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let (settings, mut key) = (Settings::get(), 0);
        // SAFETY: `retire` takes what is stored under the key, and the library is never unloaded.
        let key = KEY.get_or_init(|| (unsafe { libc::pthread_key_create(&mut key, Some(retire)) } == 0).then_some(key));
        let (key, set, process) = (key.ok_or(ESYS)?, settings.started_set()?, Process::get(settings)?);
        let width = CLOCKS + set.len();
        let state = Box::into_raw(Box::new(Self {
            settings,
            process,
            lane: process.lane()?,
            set,
            is_stopped: false,
            begun: 0,
            open: Vec::with_capacity(16),
            names: Vec::with_capacity(256),
            starts: Vec::with_capacity(16 * width),
            values: vec![0; width],
        }));
        crate::threads::register();
        // SAFETY: as above.
        unsafe { libc::pthread_setspecific(key, state.cast()) };
        Ok(state)
    }

    #[cold]
    fn leave_parent(&mut self) -> Result {
        let process = Process::get(self.settings)?;
        (self.set, self.lane, self.process) = (self.settings.started_set()?, process.lane()?, process);
        (self.begun, self.is_stopped) = (0, false);
        self.open.iter_mut().for_each(|open| open.place = None);
        Ok(())
    }

    #[inline(always)]
    fn measure(&mut self) {
        (self.values[0], self.values[1]) = (timers::real_cycles(), timers::real_ns());
        // An event that fails is marked, and left out of the output.
        let _ = self.set.read(&mut self.values[CLOCKS..]);
    }

    fn begin(&mut self, name: &[u8]) -> Result {
        if self.open.len() == DEPTH_LIMIT {
            return Err(ECOUNT);
        }
        if std::mem::take(&mut self.is_stopped) {
            self.set.set_paused(false)?;
        }
        let parent = self.open.last().and_then(|open| open.place).map_or(-1, |place| place.id);
        let record =
            self.lane.append(Kind::Open, parent, &self.values, name).map_err(|error| self.process.fail(&error))?;
        self.names.extend_from_slice(name);
        self.open
            .push(Open { name_end: self.names.len(), place: Some(Place { id: self.begun, record, last: record }) });
        self.begun += 1;
        self.starts.reserve(self.values.len());
        probe::begin(name);
        self.measure();
        self.starts.extend_from_slice(&self.values);
        Ok(())
    }

    fn name_range(&self, position: usize) -> std::ops::Range<usize> {
        position.checked_sub(1).map_or(0, |before| self.open[before].name_end)..self.open[position].name_end
    }

    /// Finds the latest open region of this name, and leaves what it has counted in `values`.
    #[inline(always)]
    fn measure_region(&mut self, name: &[u8]) -> Result<usize> {
        self.measure();
        let Some(position) = (0..self.open.len()).rfind(|position| self.names[self.name_range(*position)] == *name)
        else {
            self.settings.tell(format_args!("Warning: no region called \"{}\" is open", name.escape_ascii()));
            return Err(if self.begun == 0 { EMISC } else { EINVAL });
        };
        let starts = &self.starts[position * self.values.len()..];
        for ((value, start), style) in self.values.iter_mut().zip(starts).zip(&self.settings.styles) {
            *value = style.between(*start, *value);
        }
        Ok(position)
    }

    fn read(&mut self, name: &[u8]) -> Result {
        let position = match self.measure_region(name) {
            Err(EINVAL) => return Ok(()),
            position => position?,
        };
        let Some(place) = &mut self.open[position].place else { return Ok(()) };
        let record = self.lane.append(Kind::Read, 0, &self.values, &[]);
        let linked = record.and_then(|record| self.lane.link(std::mem::replace(&mut place.last, record), record));
        linked.map_err(|error| self.process.fail(&error))
    }

    fn end(&mut self, name: &[u8]) -> Result {
        let position = self.measure_region(name)?;
        let (width, inner) = (self.values.len(), self.open.len() - 1 - position);
        probe::end(inner as u32, self.settings, &self.values[CLOCKS..]);
        self.names.drain(self.name_range(position));
        self.starts.drain(position * width..(position + 1) * width);
        let place = self.open.remove(position).place;
        self.open[position..].iter_mut().for_each(|later| later.name_end -= name.len());
        let finished = place.map_or(Ok(()), |place| self.lane.finish(place.record, &self.values, name));
        finished.map_err(|error| self.process.fail(&error))
    }
}

impl Style {
    /// PAPI's tools take only whole numbers.
    #[inline(always)]
    fn between(self, start: i64, end: i64) -> i64 {
        let real = |bits: i64| f64::from_bits(bits.cast_unsigned());
        match (self.is_instant, self.is_real) {
            _ if end == MISSING || start == MISSING && !self.is_instant => MISSING,
            (false, false) => end.wrapping_sub(start),
            (true, false) => end,
            (false, true) => (real(end) - real(start)).round() as i64,
            (true, true) => real(end).round() as i64,
        }
    }
}
