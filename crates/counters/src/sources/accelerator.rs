//! What the components `cuda` and `rocm` share.

use super::Component;
use crate::gpu::selection::Native;
use crate::gpu::{self, Family};
use crate::{Definition, Error, Event, Info, Kind, Result, Step, Target, Value};

pub fn event(component: &Component, name: String, native: Native) -> Event {
    let kind = if native.is_total { Kind::Count } else { Kind::Level };
    super::metered(Info {
        is_real: !native.is_total,
        ..Info::new(component.name, name, kind, native.description).in_unit(native.unit)
    })
}

/// One of the GPU's own, or of the catalogue. `describe` has a device's number.
pub fn find(
    component: &Component,
    family: Family,
    name: &str,
    describe: impl Fn(u32, &str) -> Result<Native>,
) -> Result<Option<Event>> {
    let Ok(recipe) = gpu::recipe(&format!("{}:::{name}", component.name), family) else { return Ok(None) };
    let device = recipe.device.unwrap_or(0);
    let term = |term: &String| Some(event(component, format!("{term}:device={device}"), describe(device, term).ok()?));
    let Some(mut terms) = recipe.terms.iter().map(term).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let Some(entry) = recipe.entry else { return Ok(terms.pop()) };
    let is_count =
        !recipe.formula.steps().contains(&Step::Divide) && terms.iter().all(|term| term.info.kind == Kind::Count);
    let description = recipe.caveat.map_or(entry.meaning.into(), |caveat| format!("{}; {caveat}", entry.meaning));
    let info = Info::new(component.name, name, if is_count { Kind::Count } else { Kind::Ratio }, description);
    Ok(Some(Event { info: info.in_unit(entry.unit), definition: Definition::Derived(recipe.formula, terms) }))
}

/// The counter and the device of a metered event.
pub fn native(name: &str, family: Family) -> Result<(String, u32)> {
    let component = if family == Family::Cuda { "cuda" } else { "rocm" };
    let recipe = gpu::recipe(&format!("{component}:::{name}"), family)?;
    Ok((recipe.terms.concat(), recipe.device.unwrap_or(0)))
}

pub fn no_device(device: u32) -> Error {
    Error::unavailable(format!("there is no device {device}"), "devices are numbered from 0")
}

pub fn check_target(target: Target) -> Result<()> {
    let cause = "a GPU's counters are read by the process that uses it";
    if target == Target::ThisThread { Ok(()) } else { Err(Error::unavailable(cause, "give `tachos stat` the command")) }
}

/// Counts add up. Any other has its latest value.
#[derive(Clone, Default)]
pub struct Sums {
    pub natives: Vec<String>,
    values: Vec<(bool, f64)>,
}

impl Sums {
    pub fn push(&mut self, native: &str, is_total: bool) -> usize {
        self.natives.push(native.into());
        self.values.push((is_total, if is_total { 0.0 } else { f64::NAN }));
        self.values.len() - 1
    }

    pub fn add(&mut self, values: &[f64]) {
        for ((is_total, sum), value) in self.values.iter_mut().zip(values) {
            *sum = if *is_total { *sum + value } else { *value };
        }
    }

    pub fn value(&self, index: usize) -> Result<Value> {
        match self.values[index] {
            (_, value) if value.is_nan() => Err(Error::Undefined),
            (true, count) => Ok(Value::Integer(count.round() as i64)),
            (false, level) => Ok(Value::Real(level)),
        }
    }
}
