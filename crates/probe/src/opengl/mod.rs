//! Counts an OpenGL program's work on Nouveau. `libtachos_opengl.so` tells when its context changes.
//!
//! The GPU has one set of counters, so one context is counted at a time. One monitor runs all the while that the context
//! is current, and a region's counts are the difference of its sums.

mod monitor;

use std::cell::Cell;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use tachos_counters::Result;
use tachos_counters::gpu::selection::Selection;
use tachos_wire::control::Loss;
use tachos_wire::encoder::Encoder;
use tachos_wire::record::{Record, Source};

use self::monitor::{Driver, Monitor};
use crate::gpu_counts::{self, Tally, note};
use crate::recording::Recording;
use crate::thread::{self, Scope};
use crate::{keeping_errno, lock};

/// The region that has the counts of the whole run.
const WHOLE_RUN: &[u8] = b"(all OpenGL work)";
/// The slots have 32 bits, which the fastest event fills in about a tenth of a second.
const READ_INTERVAL: Duration = Duration::from_millis(50);

struct Counting {
    driver: Driver,
    tally: Tally,
    monitor: Option<Monitor>,
    pid: u32,
    /// The sums that the trace has of the whole run, and since when.
    written: (Vec<f64>, Instant),
}

/// The outer `None` is for a process that has had no context yet.
static COUNTING: Mutex<Option<Option<Counting>>> = Mutex::new(None);

thread_local! {
    /// Whether the monitor is in this thread's context.
    static HAS_MONITOR: Cell<bool> = const { Cell::new(false) };
    /// Whether it ever was.
    static HAS_COUNTED: Cell<bool> = const { Cell::new(false) };
}

/// # Safety
/// As for [`Driver::find`].
unsafe fn open(names: &[String], is_glx: bool) -> Result<Option<Counting>> {
    // SAFETY: by the contract.
    let driver = unsafe { Driver::find(is_glx) }?;
    let selection = Selection::new(names, &driver.chip, 0);
    // SAFETY: as above.
    let monitor =
        (!selection.natives.is_empty()).then(|| unsafe { driver.start(&selection.natives, true) }).transpose()?;
    let tally = Tally::start(selection);
    if monitor.is_none() {
        return Ok(None);
    }
    driver.chip.caveat().inspect(|caveat| note(caveat, ""));
    // SAFETY: the library is never unloaded. It runs before the driver's own handlers, which are registered by now.
    unsafe { libc::atexit(tachos_opengl_leaving) };
    let written = (tally.totals.sums.clone(), Instant::now());
    Ok(Some(Counting { driver, tally, monitor, pid: std::process::id(), written }))
}

/// A context has become current in this thread.
#[unsafe(no_mangle)]
extern "C" fn tachos_opengl_entered(is_glx: bool) {
    let Some(request) = gpu_counts::request() else { return };
    keeping_errno(|| {
        let mut counting = lock(&COUNTING);
        match &mut *counting {
            None => {
                let refuse = |error: &_| _ = Tally::start(Selection::refusing(&request.names, error));
                // SAFETY: it is the process's first context.
                *counting = Some(unsafe { open(&request.names, is_glx) }.inspect_err(refuse).ok().flatten());
            }
            Some(Some(Counting { driver, tally, monitor: monitor @ None, .. })) => {
                // SAFETY: a context is current.
                *monitor = unsafe { driver.start(&tally.selection.natives, false) }.ok();
            }
            Some(Some(_)) => {
                static TOLD: Once = Once::new();
                return TOLD
                    .call_once(|| note("while two threads had OpenGL contexts, only the first was counted", ""));
            }
            Some(None) => {}
        }
        if let Some(Some(counting)) = &mut *counting {
            counting.tally.totals.is_behind = true;
            counting.tally.save();
            HAS_MONITOR.set(true);
            HAS_COUNTED.set(true);
        }
    });
}

/// This thread's context is about to be no longer current.
#[unsafe(no_mangle)]
extern "C" fn tachos_opengl_leaving() {
    if HAS_MONITOR.get() {
        write_whole_run(false);
    }
}

/// A frame is about to be shown.
#[unsafe(no_mangle)]
extern "C" fn tachos_opengl_swapping() {
    if HAS_MONITOR.get() && with(|counting| counting.written.1.elapsed() > READ_INTERVAL) == Some(true) {
        write_whole_run(true);
    }
}

fn with<T>(work: impl FnOnce(&mut Counting) -> T) -> Option<T> {
    keeping_errno(|| lock(&COUNTING).as_mut()?.as_mut().filter(|counting| counting.pid == std::process::id()).map(work))
}

impl Counting {
    /// Brings the sums up to date, if the monitor is this thread's.
    fn read(&mut self, goes_on: bool) {
        let Some(monitor) = self.monitor.take_if(|_| HAS_MONITOR.get()) else { return };
        let values = monitor.read(goes_on);
        self.tally.totals.is_behind = goes_on;
        match &values {
            Some(values) => self.tally.add(values),
            None => {
                note(
                    "Nouveau gave no result, so counting stopped",
                    "count fewer events, and use no monitor in the program",
                );
                self.tally.totals.sums.fill(f64::NAN);
                self.tally.save();
            }
        }
        HAS_MONITOR.set(goes_on && values.is_some());
        if HAS_MONITOR.get() { self.monitor = Some(monitor) } else { monitor.delete() }
    }

    fn since(&self, start: &[f64]) -> Vec<f64> {
        self.tally
            .totals
            .sums
            .iter()
            .zip(start.iter().chain(std::iter::repeat(&0.0)))
            .map(|(now, then)| now - then)
            .collect()
    }
}

fn write_whole_run(goes_on: bool) {
    const SCOPE: Scope = Scope::of(Source::Api);
    let counted = with(|counting| {
        counting.read(goes_on);
        let values = counting.since(&counting.written.0);
        counting.written = (counting.tally.totals.sums.clone(), Instant::now());
        (counting.tally.selection.clone(), values)
    });
    let Some((selection, values)) = counted.filter(|_| gpu_counts::request().is_some_and(|it| !it.is_for_totals))
    else {
        return;
    };
    thread::with(|thread| {
        let record = |name, value| Record::Count { inner: 0, name, value, missed: 0 };
        thread.write_region(SCOPE, WHOLE_RUN, |encoder| gpu_counts::write(encoder, &selection, &values, record))
    });
}

/// The sums at the start of each of one thread's open regions. They are empty if it had not counted yet.
#[derive(Default)]
pub struct Regions(Vec<Vec<f64>>);

impl Regions {
    pub fn enter(&mut self, recording: &Recording, position: usize) {
        if recording.gpu.is_some() {
            let sums = |counting: &mut Counting| {
                counting.read(true);
                counting.since(&[])
            };
            self.0.resize(position, Vec::new());
            self.0.push(with(sums).unwrap_or_default());
        }
    }

    pub fn leave(&mut self, recording: &Recording, position: usize, encoder: &mut Encoder<'_>, inner: u16) {
        if let Some(start) = self.forget(position).filter(|_| HAS_COUNTED.get()) {
            let is_written = with(|counting| {
                counting.read(true);
                let record = |name, value| Record::Count { inner, name, value, missed: 0 };
                gpu_counts::write(encoder, &counting.tally.selection, &counting.since(&start), record)
            });
            if is_written == Some(false) {
                recording.control.count(Loss::BufferFull);
            }
        }
    }

    pub fn forget(&mut self, position: usize) -> Option<Vec<f64>> {
        (position < self.0.len()).then(|| self.0.remove(position))
    }
}
