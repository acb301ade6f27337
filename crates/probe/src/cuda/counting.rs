//! A kernel's counters, from the start of the driver's launch to its end.
//!
//! CUPTI would count whatever the context launches meanwhile, so all launches of the process take turns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, Once};

use tachos_counters::gpu::nvidia::{Chip, Plan, Profiler, Ranges, Session};
use tachos_counters::gpu::selection::{Request, Selection};
use tachos_counters::{Error, Result};

use super::Tracer;
use super::abi::{self, CallData};
use super::functions::{Function, Role};
use crate::gpu_counts::{self, Tally, note};
use crate::{Library, c_bytes, lock};

struct Gpu {
    chip: Chip,
    plan: Plan,
    tally: Tally,
}

struct State {
    profiler: Option<Result<Profiler>>,
    /// By device. `None` for one that counts nothing.
    gpus: BTreeMap<u32, Option<Gpu>>,
    /// A GPU has room for one.
    sessions: BTreeMap<u32, Session>,
    /// How many streams are being captured into graphs. Waiting for the GPU would spoil that.
    captures: u32,
}

static STATE: Mutex<State> =
    Mutex::new(State { profiler: None, gpus: BTreeMap::new(), sessions: BTreeMap::new(), captures: 0 });

thread_local! {
    /// The depth of this thread's launch, or 0.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// With the device, if the launch is counted.
    static TURN: RefCell<Option<(MutexGuard<'static, State>, Option<u32>)>> = const { RefCell::new(None) };
}

/// # Safety
/// `data` is of a call to `function`, of the driver.
#[cold]
pub unsafe fn enter(tracer: &Tracer, function: &Function, data: &CallData, depth: u32, is_recorded: bool) {
    let Some(request) = gpu_counts::request().filter(|_| DEPTH.get() == 0) else { return };
    if function.name.contains("BeginCapture") {
        lock(&STATE).captures += 1;
    }
    if function.role != Role::Launches || TURN.try_with(|_| ()).is_err() {
        return;
    }
    DEPTH.set(depth);
    let (mut state, is_wanted) = (lock(&STATE), is_recorded || request.is_for_totals);
    let is_graph = function.name.contains("Graph");
    if is_wanted && is_graph {
        static TOLD: Once = Once::new();
        TOLD.call_once(|| note("kernels in CUDA graphs were not counted", "switch the program's graphs off"));
    }
    // SAFETY: a kernel's launch has its name.
    let is_chosen = || gpu_counts::is_chosen(request, unsafe { c_bytes(data.symbol_name) });
    let is_counted = is_wanted && !is_graph && state.captures == 0 && !data.context.is_null() && is_chosen();
    let device = is_counted.then(|| state.begin(tracer, request, data.context as usize)).flatten();
    TURN.set(Some((state, device)));
}

/// # Safety
/// As for [`enter`], and the call is returning.
#[cold]
pub unsafe fn exit(function: &Function, data: &CallData, depth: u32) {
    // SAFETY: all these functions return a status.
    let has_failed = || unsafe { data.result.as_ref() }.is_some_and(|status| *status != abi::SUCCESS);
    match DEPTH.get() {
        0 if function.name.contains("EndCapture") || function.name.contains("BeginCapture") && has_failed() => {
            let captures = &mut lock(&STATE).captures;
            *captures = captures.saturating_sub(1);
        }
        own if own == depth && own > 0 => {
            if let Ok(Some((mut state, Some(device)))) = TURN.try_with(RefCell::take) {
                state.end(device, has_failed());
            }
            DEPTH.set(0);
        }
        _ => {}
    }
}

/// Lets go of one context's counters, or of all.
pub fn release(context: Option<usize>) {
    if DEPTH.get() == 0 {
        lock(&STATE).sessions.retain(|_, session| context.is_some_and(|context| session.context != context));
    }
}

impl Gpu {
    fn open(profiler: &Profiler, request: &Request, device: u32, context: usize) -> Result<Option<(Self, Session)>> {
        let chip = profiler.chip(device, Some(context))?;
        let selection = Selection::new(&request.names, &chip, device);
        if selection.natives.is_empty() {
            Tally::start(selection);
            return Ok(None);
        }
        let plan = chip.plan(&selection.natives)?;
        let session = Session::open(profiler, context, &plan, Ranges::Kernel)?;
        let passes = if plan.passes > 1 { format!(", once for each of {} passes", plan.passes) } else { String::new() };
        let fix = if request.kernels.is_empty() { "choose fewer with --kernels" } else { "" };
        note(&format!("each counted kernel ran alone{passes}, so the program was slower than it is"), fix);
        Ok(Some((Self { chip, plan, tally: Tally::start(selection) }, session)))
    }
}

impl State {
    /// Gives the device, if it is counting now.
    fn begin(&mut self, tracer: &Tracer, request: &Request, context: usize) -> Option<u32> {
        let refuse = |error: &Error| _ = Tally::start(Selection::refusing(&request.names, error));
        let load = || {
            let path = tracer.library.symbol(c"cuptiGetVersion").and_then(|function| Library::path_at(function));
            Profiler::new(tracer.library, &path.unwrap_or_default()).inspect_err(refuse)
        };
        let profiler = *self.profiler.get_or_insert_with(load).as_ref().ok()?;
        let device = profiler.device()?;
        let open = || {
            let (gpu, session) = Gpu::open(&profiler, request, device, context).inspect_err(refuse).ok()??;
            self.sessions.insert(device, session);
            Some(gpu)
        };
        let gpu = self.gpus.entry(device).or_insert_with(open).as_ref()?;
        let kept = self.sessions.remove(&device).filter(|session| session.context == context);
        let session = kept.map_or_else(|| Session::open(&profiler, context, &gpu.plan, Ranges::Kernel), Ok);
        match session.and_then(|mut session| session.begin(&gpu.plan).map(|()| session)) {
            Ok(session) => _ = self.sessions.insert(device, session),
            Err(error) => self.give_up(device, &error),
        }
        self.sessions.contains_key(&device).then_some(device)
    }

    fn end(&mut self, device: u32, has_failed: bool) {
        let (Some(Some(gpu)), Some(session)) = (self.gpus.get_mut(&device), self.sessions.get_mut(&device)) else {
            return;
        };
        match session.end(&gpu.chip, &gpu.plan) {
            Ok(Some(values)) if !has_failed => gpu.tally.add_kernel(&values),
            _ if has_failed => _ = self.sessions.remove(&device),
            Ok(_) => {
                static TOLD: Once = Once::new();
                TOLD.call_once(|| note("CUPTI gave no counts for some kernels", ""));
            }
            Err(error) => self.give_up(device, &error),
        }
    }

    fn give_up(&mut self, device: u32, error: &Error) {
        let (cause, fix) = error.cause_and_fix();
        note(&format!("counting stopped on device {device}: {cause}"), &fix);
        self.sessions.remove(&device);
        self.gpus.insert(device, None);
    }
}
