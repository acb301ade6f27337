//! Counts CPU events, energy, sensors, network and I/O by name.
//!
//! ```
//! use tachos_counters::{EventSet, Options, find};
//!
//! let mut set = EventSet::new(Options::default());
//! for name in ["page-faults", "instructions", "duration_time"] {
//!     // What this machine cannot count is refused, with the cause. The rest still counts.
//!     if let Err(error) = find(name).and_then(|event| set.add(&event)) {
//!         eprintln!("{name}: {error}");
//!     }
//! }
//! set.start()?;
//! std::hint::black_box(vec![1_u8; 1 << 20]);
//! set.stop()?;
//! for (event, reading) in set.events().zip(set.readings()) {
//!     println!("{}: {}", event.info.name, reading?.value);
//! }
//! # Ok::<(), tachos_counters::Error>(())
//! ```
//!
//! [`find`] turns a name into an [`Event`], which says what to count and holds nothing open. An [`EventSet`] counts
//! any mix of events for one [`Target`], and any number of sets may run at once. A failed read is an error, never a
//! value, and an estimate says so in [`Reading::share`].

#![deny(unsafe_code, missing_docs)]

mod catalog;
mod derived;
mod error;
mod event;
mod fork;
mod formula;
pub mod gpu;
mod options;
mod own_reads;
pub mod perf;
pub mod pfm;
mod root;
mod set;
mod sources;

pub use catalog::{expand, find, list, recipe, try_find};
pub use derived::{Derivation, Group, Model, Preset, Topic, UserEvent, groups, model, presets, user_events};
pub use error::{Error, Result};
pub use event::{Definition, Event, Info, Kind, Reading, Value};
pub use formula::{Formula, Step};
pub use options::{Domain, Options, Target};
pub use perf::threads::Thread;
pub use set::{EventSet, Snapshot};
pub use sources::{Component, Gpu, components, gpus};
