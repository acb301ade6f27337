//! PAPI's `cuda`: NVIDIA's counters, over all that one context does while a set runs.

#![allow(unsafe_code, reason = "NVIDIA's driver")]

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use super::{Component, Meter, Source, accelerator};
use crate::gpu::Family;
use crate::gpu::dynamic::Library;
use crate::gpu::nvidia::{Chip, Plan, Profiler, Ranges, Session, search};
use crate::gpu::selection::Device;
use crate::{Error, Event, Result, Target, Value};

pub static COMPONENT: Component = Component::new("cuda", "NVIDIA GPUs' hardware counters", load);

crate::functions!(Driver {
    initialize = c"cuInit" (u32);
    version = c"cuDriverGetVersion" (&mut u32);
    device_count = c"cuDeviceGetCount" (&mut u32);
    current_context = c"cuCtxGetCurrent" (&mut usize);
    primary_context = c"cuDevicePrimaryCtxRetain" (&mut usize, c_int);
    push_context = c"cuCtxPushCurrent_v2" (usize);
    pop_context = c"cuCtxPopCurrent_v2" (&mut usize);
});

struct Cuda {
    driver: Driver,
    profiler: Profiler,
    /// One for each device.
    chips: Mutex<Vec<Chip>>,
}

fn load() -> Result<Box<dyn Source>> {
    let no_gpu = |cause| Error::unavailable(cause, "install NVIDIA's driver, or start the container with --gpus all");
    let driver = Library::open("libcuda.so.1".as_ref(), 0).and_then(Driver::of).map_err(no_gpu)?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: they only answer.
    match unsafe { [(driver.initialize)(0), (driver.version)(&mut version), (driver.device_count)(&mut count)] } {
        [0, 0, 0] if count > 0 => {}
        [status, ..] => return Err(no_gpu(format!("NVIDIA's driver finds no GPU (error {status})"))),
    }
    let versions: Vec<_> = search::VERSIONS.into_iter().filter(|known| *known <= version / 1000).collect();
    let chosen = search::loaded().or_else(|| std::env::var_os(search::VARIABLE).map(PathBuf::from));
    let paths = chosen.map_or_else(|| search::candidates(&versions).collect(), |chosen| vec![chosen]);
    let found = paths.into_iter().find_map(|path| Some((Library::open(&path, 0).ok()?, path)));
    let fix = format!("set PAPI_CUDA_ROOT to a toolkit, or {} to a libcupti", search::VARIABLE);
    let (cupti, path) = found.ok_or_else(|| Error::unavailable("no CUPTI was found that suits the driver", fix))?;
    let profiler = Profiler::new(cupti, &path)?;
    let chips = (0..count).map(|device| profiler.chip(device, None)).collect::<Result<_>>()?;
    Ok(Box::new(Cuda { driver, profiler, chips: Mutex::new(chips) }))
}

impl Cuda {
    fn with_chip<T>(&self, device: u32, work: impl FnOnce(&Chip) -> Result<T>) -> Result<T> {
        let chips = self.chips.lock().unwrap_or_else(PoisonError::into_inner);
        work(chips.get(device as usize).ok_or_else(|| accelerator::no_device(device))?)
    }

    /// This thread's, if it is of that device, and else the one that CUDA's runtime uses.
    fn context(&self, device: u32) -> Result<usize> {
        let mut context = 0;
        // SAFETY: they only answer.
        let status = unsafe {
            match self.profiler.device() {
                Some(current) if current == device => (self.driver.current_context)(&mut context),
                _ => (self.driver.primary_context)(&mut context, device as c_int),
            }
        };
        if status == 0 { Ok(context) } else { Err(Error::failed("finding a CUDA context", format!("error {status}"))) }
    }

    fn within<T>(&self, context: usize, work: impl FnOnce() -> T) -> T {
        // SAFETY: the driver checks the context, and it is popped only if it was pushed.
        unsafe {
            let (status, result) = ((self.driver.push_context)(context), work());
            if status == 0 {
                (self.driver.pop_context)(&mut 0);
            }
            result
        }
    }
}

impl Source for Cuda {
    fn events(&self) -> Result<Vec<Event>> {
        let metrics = self.with_chip(0, Chip::metrics)?;
        Ok(metrics.into_iter().map(|(name, native)| accelerator::event(&COMPONENT, name, native)).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        accelerator::find(&COMPONENT, Family::Cuda, name, |device, native| {
            self.with_chip(device, |chip| chip.describe(native))
        })
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>> {
        accelerator::check_target(target)?;
        Ok(Box::new(Open { cuda: self, gpus: vec![], places: vec![], is_running: false }))
    }
}

struct Open {
    cuda: &'static Cuda,
    gpus: Vec<Gpu>,
    /// Each event's GPU, and its index there.
    places: Vec<(usize, usize)>,
    is_running: bool,
}

struct Gpu {
    device: u32,
    context: usize,
    sums: accelerator::Sums,
    plan: Plan,
    /// It has a range open.
    session: Option<Session>,
}

impl Gpu {
    fn read(&mut self, cuda: &Cuda, goes_on: bool) -> Result<()> {
        let mut session = match self.session.take() {
            Some(mut session) => {
                let values = cuda.with_chip(self.device, |chip| session.end(chip, &self.plan))?;
                values.inspect(|values| self.sums.add(values));
                session
            }
            None if goes_on => Session::open(&cuda.profiler, self.context, &self.plan, Ranges::Stretch)?,
            None => return Ok(()),
        };
        if goes_on {
            session.begin(&self.plan)?;
            self.session = Some(session);
        }
        Ok(())
    }
}

impl Meter for Open {
    fn add(&mut self, name: &str) -> Result<()> {
        let (native, device) = accelerator::native(name, Family::Cuda)?;
        let known = self.gpus.iter().position(|gpu| gpu.device == device);
        let mut sums = known.map(|known| self.gpus[known].sums.clone()).unwrap_or_default();
        let index = sums.push(&native, self.cuda.with_chip(device, |chip| chip.describe(&native))?.is_total);
        let plan = self.cuda.with_chip(device, |chip| chip.plan(&sums.natives))?;
        match plan.passes {
            0 | 1 => {}
            _ if index > 0 => return Err(Error::Conflict),
            passes => {
                let fix = "`tachos record -e` counts it, by running each kernel again";
                return Err(Error::unavailable(format!("{native} takes {passes} passes"), fix));
            }
        }
        match known {
            Some(known) => (self.gpus[known].sums, self.gpus[known].plan) = (sums, plan),
            None => {
                let context = self.cuda.context(device)?;
                // That shows now whether the user may count.
                self.cuda.within(context, || {
                    Session::open(&self.cuda.profiler, context, &plan, Ranges::Stretch).map(drop)
                })?;
                self.gpus.push(Gpu { device, context, sums, plan, session: None });
            }
        }
        self.places.push((known.unwrap_or(self.gpus.len() - 1), index));
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        let (cuda, goes_on) = (self.cuda, self.is_running);
        let outcomes: Vec<_> =
            self.gpus.iter_mut().map(|gpu| cuda.within(gpu.context, || gpu.read(cuda, goes_on))).collect();
        for (value, &(gpu, index)) in values.iter_mut().zip(&self.places) {
            *value = outcomes[gpu].clone().and_then(|()| self.gpus[gpu].sums.value(index));
        }
    }

    fn restart(&mut self) {
        self.is_running = true;
    }

    fn stop(&mut self) {
        self.is_running = false;
    }
}
