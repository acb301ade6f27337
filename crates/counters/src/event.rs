use std::fmt;

use serde::{Deserialize, Serialize};

use crate::perf::Encoding;
use crate::{Error, EventSet, Formula, Options, Result};

/// Something to count. It holds nothing open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Event {
    /// What it is.
    pub info: Info,
    /// How it is counted.
    pub definition: Definition,
}

impl Event {
    /// Opens it for this thread and reads it, to learn whether it can be counted here.
    pub fn check(&self) -> Result<()> {
        let mut set = EventSet::new(Options { multiplex: true, ..Options::default() });
        set.add(self)?;
        set.start()?;
        match set.readings().next() {
            // No time has passed.
            Some(Err(Error::Undefined)) | Some(Ok(_)) | None => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }
}

/// What an event is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Info {
    /// As it was given to [`find`](crate::find).
    pub name: String,
    /// The [`Component`](crate::Component) that has it.
    pub source: &'static str,
    /// One sentence or less.
    pub description: String,
    /// Empty for a plain number.
    pub unit: String,
    /// How its values relate.
    pub kind: Kind,
    /// Whether [`EventSet::write`](crate::EventSet::write) can set it, as with a power cap.
    pub is_writable: bool,
    /// Whether a [metered](Definition::Metered) event's values are [`Value::Real`].
    pub is_real: bool,
}

impl Info {
    /// One that is read-only and has no unit.
    pub fn new(source: &'static str, name: impl Into<String>, kind: Kind, description: impl Into<String>) -> Self {
        let (name, description) = (name.into(), description.into());
        Self { name, source, description, unit: String::new(), kind, is_writable: false, is_real: false }
    }

    /// The same, with a unit.
    pub fn in_unit(self, unit: impl Into<String>) -> Self {
        Self { unit: unit.into(), ..self }
    }
}

/// How an event's values relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// It only grows, and a reading is the growth since the start.
    Count,
    /// A reading is its present value, such as a temperature.
    Level,
    /// A formula's result that cannot be added up, such as instructions per cycle.
    Ratio,
}

/// How an event is counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
#[non_exhaustive]
pub enum Definition {
    /// By the kernel's perf events.
    Perf(Encoding),
    /// By [`Info::source`], which knows it under this name.
    Metered(String),
    /// From other events.
    Derived(Formula, Vec<Event>),
}

/// A number, exact where its source is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A whole number.
    Integer(i64),
    /// Any other.
    Real(f64),
}

impl Value {
    /// The nearest `f64`.
    pub fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }

    /// The nearest `i64`.
    pub fn integer(self) -> i64 {
        match self {
            Self::Integer(integer) => integer,
            Self::Real(real) => real.round() as i64,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(formatter),
            Self::Real(real) => real.fmt(formatter),
        }
    }
}

/// An event's value over a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// Scaled up to the whole time, if it was counted for only a part.
    pub value: Value,
    /// The part of the time in which it was counted. Below 1, the value is an estimate.
    pub share: f64,
}
