//! The sources that are read and not programmed, one module each. None is touched before it is asked for.

mod accelerator;
mod appio;
mod coretemp;
mod cuda;
pub(crate) mod file;
mod gpu;
mod infiniband;
mod io;
pub(crate) mod library;
mod lmsensors;
mod lustre;
mod net;
mod not_offered;
mod nvml;
mod odometer;
mod pcp;
mod powercap;
mod powercap_ppc;
mod process;
mod rapl;
mod rocm;
mod rocm_smi;
mod sensors_ppc;
mod sheet;
mod stealtime;
mod table;

use std::sync::OnceLock;
use std::time::Duration;

pub use gpu::{Gpu, gpus};

use crate::{Definition, Error, Event, Info, Result, Target, Value};

static METERED: &[&Component] = &[
    &process::COMPONENT,
    &rapl::COMPONENT,
    &powercap::COMPONENT,
    &coretemp::COMPONENT,
    &lmsensors::COMPONENT,
    &infiniband::COMPONENT,
    &lustre::COMPONENT,
    &net::COMPONENT,
    &io::COMPONENT,
    &appio::COMPONENT,
    &stealtime::COMPONENT,
    &powercap_ppc::COMPONENT,
    &sensors_ppc::COMPONENT,
    &nvml::COMPONENT,
    &rocm_smi::COMPONENT,
    &pcp::COMPONENT,
    &cuda::COMPONENT,
    &rocm::COMPONENT,
    &not_offered::LIBMSR,
    &not_offered::VMWARE,
];

/// Every source of events, whether or not it works here.
pub fn components() -> impl Iterator<Item = &'static Component> {
    [&crate::perf::CORE, &crate::perf::UNCORE].into_iter().chain(METERED.iter().copied())
}

/// A source of events, under PAPI's name for it.
pub struct Component {
    /// What stands before `:::` in its events' names.
    pub name: &'static str,
    /// What it counts.
    pub description: &'static str,
    load: fn() -> Result<Box<dyn Source>>,
    loaded: OnceLock<Result<Box<dyn Source>>>,
}

impl Component {
    /// `load` gives [`Error::Unavailable`], with the cause and the fix, if the source is off.
    pub(crate) const fn new(
        name: &'static str,
        description: &'static str,
        load: fn() -> Result<Box<dyn Source>>,
    ) -> Self {
        Self { name, description, load, loaded: OnceLock::new() }
    }

    /// In any letter case.
    pub fn named(name: &str) -> Option<&'static Self> {
        components().find(|component| component.name.eq_ignore_ascii_case(name))
    }

    /// Whether it has a GPU's hardware counters. Those are thousands, and loading them starts the GPU's driver, so
    /// [`list`](crate::list) leaves them out.
    pub fn is_of_gpu_counters(&self) -> bool {
        [cuda::COMPONENT.name, rocm::COMPONENT.name].contains(&self.name)
    }

    pub(crate) fn source(&'static self) -> Result<&'static dyn Source> {
        self.loaded.get_or_init(self.load).as_deref().map_err(Error::clone)
    }

    /// Its events, under their full names, or why it is off.
    pub fn events(&'static self) -> Result<Vec<Event>> {
        self.source()?.events()
    }
}

pub(crate) trait Source: Send + Sync {
    fn events(&self) -> Result<Vec<Event>>;

    /// `name` is what follows `:::`.
    fn find(&self, name: &str) -> Result<Option<Event>> {
        let events = self.events()?;
        let search = |is_same: fn(&str, &str) -> bool| {
            events.iter().find(|event| matches!(&event.definition, Definition::Metered(own) if is_same(own, name)))
        };
        Ok(search(|own, name| own == name).or_else(|| search(str::eq_ignore_ascii_case)).cloned())
    }

    fn gpus(&self) -> &[Gpu] {
        &[]
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>>;
}

/// What one set has open of one source.
pub(crate) trait Meter: Send {
    /// `name` is from [`Definition::Metered`]. After an error the meter is as it was.
    fn add(&mut self, name: &str) -> Result<()>;

    /// Sets one value for each event added, without allocating. A count starts anywhere, and never wraps.
    fn read(&mut self, values: &mut [Result<Value>]);

    /// The set is about to start, so nothing that went before matters.
    fn restart(&mut self) {}

    /// The set has stopped, and the next read is its last.
    fn stop(&mut self) {}

    fn write(&mut self, _index: usize, _value: Value) -> Result<()> {
        Err(Error::ReadOnly)
    }

    /// If a counter could wrap unseen, how long it may go unread. A thread then reads it that often.
    fn longest_rest(&self) -> Option<Duration> {
        None
    }
}

/// An event of a source in this folder. `info` has the name without the source's.
fn metered(info: Info) -> Event {
    let name = format!("{}:::{}", info.source, info.name);
    Event { definition: Definition::Metered(info.name.clone()), info: Info { name, ..info } }
}
