//! PAPI's `rocm`: AMD's counters, over the kernels that the process dispatches while a set runs.

#![allow(unsafe_code, reason = "AMD's library")]

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::{Component, Meter, Source, accelerator};
use crate::gpu::Family;
use crate::gpu::amd::{Agent, Configuration, Counting, Dispatch};
use crate::gpu::dynamic::Library;
use crate::gpu::selection::Device;
use crate::{Error, Event, Result, Target, Value};

pub static COMPONENT: Component = Component::new("rocm", "AMD GPUs' hardware counters", load);

const FILE: &str = "librocprofiler-sdk.so";
const GPU_TYPE: u32 = 2;
/// How long a read waits for the counts of kernels that are under way.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// `rocprofiler_tool_configure_result_t`.
#[repr(C)]
pub(super) struct Tool(usize, extern "C" fn(usize, usize) -> c_int, usize, usize);
/// The start of `rocprofiler_agent_v0_t`: its size, id and type.
#[repr(C)]
pub(super) struct AgentHead(u64, u64, u32);

crate::functions!(Sdk {
    force_configure = c"rocprofiler_force_configure" (extern "C" fn(u32, *const c_char, u32, usize) -> *const Tool);
    create_context = c"rocprofiler_create_context" (&mut u64);
    start_context = c"rocprofiler_start_context" (u64);
    each_agent = c"rocprofiler_query_available_agents"
        (u32, unsafe extern "C" fn(u32, *const &AgentHead, usize, *mut c_void) -> u32, usize, *mut c_void);
});

static SDK: OnceLock<(Sdk, Counting)> = OnceLock::new();
static AGENTS: OnceLock<Result<Vec<Agent>>> = OnceLock::new();
/// By device. One set at a time has a GPU's counters.
static RUNNING: Mutex<Vec<Option<Running>>> = Mutex::new(Vec::new());
static SETTLED: Condvar = Condvar::new();

struct Running {
    configuration: Configuration,
    sums: accelerator::Sums,
    under_way: usize,
}

fn running() -> MutexGuard<'static, Vec<Option<Running>>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn load() -> Result<Box<dyn Source>> {
    extern "C" fn configure(_: u32, _: *const c_char, _: u32, _: usize) -> *const Tool {
        Box::leak(Box::new(Tool(size_of::<Tool>(), initialize, 0, 0)))
    }
    extern "C" fn initialize(_: usize, _: usize) -> c_int {
        if SDK.get().is_some_and(|(sdk, counting)| AGENTS.get_or_init(|| subscribe(sdk, *counting)).is_ok()) {
            0
        } else {
            -1
        }
    }
    let roots = ["PAPI_ROCM_ROOT", "PAPI_ROCP_SDK_ROOT", "ROCM_PATH"].into_iter().filter_map(std::env::var_os);
    let installed = roots.chain(["/opt/rocm".into()]).map(|root| PathBuf::from(root).join("lib").join(FILE));
    let library = installed.chain([FILE.into()]).find_map(|path| Library::open(&path, libc::RTLD_GLOBAL).ok());
    let lacks = |cause| Error::unavailable(cause, "install ROCm 6.2 or later, and set PAPI_ROCM_ROOT to its folder");
    let library = library.ok_or_else(|| lacks(format!("{FILE} was not found")))?;
    let tables = (Sdk::of(library).map_err(lacks)?, Counting::of(library)?);
    // SAFETY: `configure` has that signature.
    unsafe { (SDK.get_or_init(|| tables).0.force_configure)(configure) };
    let too_late = Error::unavailable(
        "HIP or another tool has started rocprofiler-sdk",
        "name a rocm event before the first HIP call",
    );
    match AGENTS.get().ok_or(too_late)?.as_deref().map_err(Error::clone)? {
        [] => {
            Err(Error::unavailable("there is no AMD GPU", "check that /dev/kfd exists, and that this user may open it"))
        }
        agents => Ok(Box::new(Rocm(agents))),
    }
}

fn subscribe(sdk: &Sdk, counting: Counting) -> Result<Vec<Agent>> {
    unsafe extern "C" fn visit(_: u32, agents: *const &AgentHead, count: usize, ids: *mut c_void) -> u32 {
        // SAFETY: the SDK gives that many, and passes on the list below.
        unsafe {
            let gpus = (0..count).map(|index| *agents.add(index)).filter(|agent| agent.2 == GPU_TYPE);
            (*ids.cast::<Vec<u64>>()).extend(gpus.map(|agent| agent.1));
        }
        0
    }
    let (mut context, mut ids) = (0, Vec::<u64>::new());
    let check = |status| {
        if status == 0 { Ok(()) } else { Err(Error::failed("starting rocprofiler-sdk", format!("error {status}"))) }
    };
    // SAFETY: `visit` takes that list, and the context is the one just made.
    unsafe {
        check((sdk.each_agent)(1, visit, size_of::<AgentHead>(), (&raw mut ids).cast()))?;
        check((sdk.create_context)(&mut context))?;
        counting.subscribe(context, begin, end)?;
        check((sdk.start_context)(context))?;
    }
    running().resize_with(ids.len(), || None);
    ids.into_iter().map(|id| counting.agent(id)).collect()
}

fn with_running(dispatch: &Dispatch, work: impl FnOnce(&Agent, &mut Running)) {
    let mut running = running();
    let mut pairs = AGENTS.get().into_iter().flatten().flatten().zip(running.iter_mut());
    if let Some((agent, Some(running))) = pairs.find(|(agent, _)| agent.id == dispatch.agent()) {
        work(agent, running);
    }
}

unsafe extern "C" fn begin(dispatch: Dispatch, configuration: &mut u64, _: *mut u64, _: usize) {
    with_running(&dispatch, |_, running| {
        (*configuration, running.under_way) = (running.configuration.handle, running.under_way + 1)
    });
}

unsafe extern "C" fn end(dispatch: Dispatch, records: *const u64, count: usize, _: u64, _: usize) {
    with_running(&dispatch, |agent, running| {
        // SAFETY: these are the callback's arguments.
        running.sums.add(&unsafe { agent.sums(&running.configuration, records, count) });
        running.under_way = running.under_way.saturating_sub(1);
    });
    SETTLED.notify_all();
}

struct Rocm(&'static [Agent]);

impl Rocm {
    fn agent(&self, device: u32) -> Result<&'static Agent> {
        self.0.get(device as usize).ok_or_else(|| accelerator::no_device(device))
    }
}

impl Source for Rocm {
    fn events(&self) -> Result<Vec<Event>> {
        let counters = self.agent(0)?.counters.iter().cloned();
        Ok(counters.map(|(_, name, native)| accelerator::event(&COMPONENT, name, native)).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        accelerator::find(&COMPONENT, Family::Amd, name, |device, native| self.agent(device)?.describe(native))
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>> {
        accelerator::check_target(target)?;
        let gpus = self.0.iter().map(|_| Gpu::default()).collect();
        Ok(Box::new(Open { rocm: self, gpus, places: vec![], is_running: false }))
    }
}

struct Open {
    rocm: &'static Rocm,
    /// By device.
    gpus: Vec<Gpu>,
    places: Vec<(usize, usize)>,
    is_running: bool,
}

#[derive(Default)]
struct Gpu {
    sums: accelerator::Sums,
    has_counters: bool,
}

impl Gpu {
    fn read(&mut self, device: usize, agent: &Agent, goes_on: bool) -> Result<()> {
        if self.has_counters {
            let is_busy = |all: &mut Vec<Option<Running>>| all[device].as_ref().is_some_and(|own| own.under_way > 0);
            let (mut all, wait) =
                SETTLED.wait_timeout_while(running(), LONGEST_WAIT, is_busy).unwrap_or_else(PoisonError::into_inner);
            all[device].iter().for_each(|own| self.sums.clone_from(&own.sums));
            self.has_counters = all[device].take_if(|_| !goes_on).is_none();
            if wait.timed_out() {
                return Err(Error::failed("reading the GPU's counters", "a kernel is still running"));
            }
        } else if goes_on && !self.sums.natives.is_empty() {
            let configuration = agent.configure(&self.sums.natives)?;
            match &mut running()[device] {
                Some(_) => return Err(Error::Conflict),
                place => *place = Some(Running { configuration, sums: self.sums.clone(), under_way: 0 }),
            }
            self.has_counters = true;
        }
        Ok(())
    }
}

impl Meter for Open {
    fn add(&mut self, name: &str) -> Result<()> {
        let (native, device) = accelerator::native(name, Family::Amd)?;
        let (agent, device) = (self.rocm.agent(device)?, device as usize);
        let mut sums = self.gpus[device].sums.clone();
        let index = sums.push(&native, agent.describe(&native)?.is_total);
        if !agent.fits(&sums.natives) {
            return Err(Error::Conflict);
        }
        self.gpus[device].sums = sums;
        self.places.push((device, index));
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        let gpus = self.gpus.iter_mut().zip(self.rocm.0).enumerate();
        let outcomes: Vec<_> = gpus.map(|(device, (gpu, agent))| gpu.read(device, agent, self.is_running)).collect();
        for (value, &(device, index)) in values.iter_mut().zip(&self.places) {
            *value = outcomes[device].clone().and_then(|()| self.gpus[device].sums.value(index));
        }
    }

    fn restart(&mut self) {
        self.is_running = true;
    }

    fn stop(&mut self) {
        self.is_running = false;
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.gpus
            .iter()
            .enumerate()
            .filter(|(_, gpu)| gpu.has_counters)
            .for_each(|(device, _)| running()[device] = None);
    }
}
