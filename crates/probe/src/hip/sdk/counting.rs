//! A dispatch's counters. They come after its times, perhaps on another thread, so its record waits for them.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use tachos_counters::gpu::amd::{Agent, Configuration, Counting, Dispatch};
use tachos_counters::gpu::selection::{Request, Selection};
use tachos_counters::{Error, Result};

use super::{abi, work};
use crate::gpu_counts::{self, Tally};
use crate::hip::calls::{self, Correlation};
use crate::{Library, keeping_errno, lock};

struct Gpu {
    agent: Agent,
    configuration: Configuration,
    tally: Tally,
}

static COUNTING: OnceLock<Counting> = OnceLock::new();
/// By agent. `None` for one that counts nothing.
static GPUS: Mutex<BTreeMap<u64, Option<Gpu>>> = Mutex::new(BTreeMap::new());
/// By their numbers: the dispatches that are counted, each with its times once it is over.
static AWAITED: Mutex<BTreeMap<u64, Option<(abi::Dispatch, Correlation)>>> = Mutex::new(BTreeMap::new());

fn refuse(error: &Error) {
    let (cause, fix) = error.cause_and_fix();
    gpu_counts::refuse_all(&cause, &fix);
}

pub fn load(sdk: Library) {
    if let Some(Ok(counting)) = gpu_counts::request().map(|_| Counting::of(sdk).inspect_err(refuse)) {
        COUNTING.get_or_init(|| counting);
    }
}

pub fn subscribe(context: u64) {
    COUNTING.get().and_then(|counting| counting.subscribe(context, begin, end).err()).inspect(refuse);
}

fn open(counting: Counting, request: &Request, id: u64) -> Result<Option<Gpu>> {
    let agent = counting.agent(id)?;
    let selection = Selection::new(&request.names, &agent, work::device_number(id));
    let configuration = (!selection.natives.is_empty()).then(|| agent.configure(&selection.natives)).transpose()?;
    let tally = Tally::start(selection);
    configuration
        .as_ref()
        .inspect(|_| gpu_counts::note("kernels ran one at a time, so the program may have been slower than it is", ""));
    Ok(configuration.map(|configuration| Gpu { agent, configuration, tally }))
}

unsafe extern "C" fn begin(dispatch: Dispatch, configuration: &mut u64, _: *mut u64, _: usize) {
    let (Some(request), Some(counting)) = (gpu_counts::request(), COUNTING.get()) else { return };
    keeping_errno(|| {
        let is_wanted = request.is_for_totals || calls::current() != calls::SKIPPED;
        if is_wanted && gpu_counts::is_chosen(request, &work::kernel_name(dispatch.kernel())) {
            let open = || calls::unseen(|| open(*counting, request, dispatch.agent())).inspect_err(refuse).ok()?;
            if let Some(gpu) = lock(&GPUS).entry(dispatch.agent()).or_insert_with(open) {
                *configuration = gpu.configuration.handle;
                lock(&AWAITED).insert(dispatch.number(), None);
            }
        }
    });
}

/// Says whether it will be written with its counts.
pub fn hold_back(dispatch: abi::Dispatch, correlation: Correlation) -> bool {
    COUNTING.get().is_some()
        && lock(&AWAITED).get_mut(&dispatch.number).map(|times| *times = Some((dispatch, correlation))).is_some()
}

unsafe extern "C" fn end(dispatch: Dispatch, records: *const u64, count: usize, _: u64, _: usize) {
    keeping_errno(|| {
        let finished = lock(&AWAITED).remove(&dispatch.number()).flatten();
        let finished = finished.filter(|(_, correlation)| *correlation != calls::SKIPPED);
        if let Some(Some(gpu)) = lock(&GPUS).get_mut(&dispatch.agent()) {
            // SAFETY: these are the callback's arguments.
            let values = unsafe { gpu.agent.sums(&gpu.configuration, records, count) };
            if finished.is_some() { gpu.tally.add_kernel(&values) } else { gpu.tally.add(&values) }
        }
        finished.inspect(|(kernel, correlation)| work::write_kernel(kernel, *correlation));
    });
}
