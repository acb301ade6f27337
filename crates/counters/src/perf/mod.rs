//! The kernel's perf events.

mod encoding;
mod generic;
pub(crate) mod groups;
mod names;
pub(crate) mod open;
mod page;
pub(crate) mod pmu;
mod ring;
pub(crate) mod threads;

pub use encoding::{Encoding, Home, Part};
pub(crate) use generic::other_names;
pub(crate) use names::{Modifiers, find, number};
pub use open::{check_seccomp, explain};
pub use ring::Ring;

use crate::sources::{Meter, Source};
use crate::{Component, Error, Event, Result, Target};

pub(crate) static CORE: Component =
    Component::new("perf_event", "The CPU's counters, software events and breakpoints", || Ok(Box::new(Core)));

pub(crate) static UNCORE: Component =
    Component::new("perf_event_uncore", "Counters outside the cores: memory controllers, links, energy", || {
        match pmu::all().iter().any(pmu::Pmu::is_uncore) {
            true => Ok(Box::new(Uncore)),
            false => Err(Error::unavailable("the kernel shows no PMU outside the cores", open::PMU_FIX)),
        }
    });

struct Core;
struct Uncore;

impl Source for Core {
    fn events(&self) -> Result<Vec<Event>> {
        Ok(generic::events().chain(pmu::events(false)).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        find(name)
    }

    fn meter(&'static self, _: Target) -> Result<Box<dyn Meter>> {
        Err(Error::unavailable("perf events are not metered", ""))
    }
}

impl Source for Uncore {
    fn events(&self) -> Result<Vec<Event>> {
        Ok(pmu::events(true).collect())
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        find(name)
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>> {
        Core.meter(target)
    }
}
