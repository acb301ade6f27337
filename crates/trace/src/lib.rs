//! The trace file: rocpd 3.0.0 in one partition, with `tachos_*` tables beside it. No other crate knows the tables.
//!
//! [`Writer`] makes a file, which appears whole or not at all. [`Trace`] reads one, and cannot change it.
//! Times are nanoseconds on the host's `CLOCK_MONOTONIC`.

#![forbid(unsafe_code)]

mod batch;
mod counters;
pub mod cpu;
pub mod heap;
pub mod import;
mod keeping;
mod kernel_counts;
mod live;
mod partial;
mod provenance;
mod query;
pub mod ranks;
mod reader;
pub mod record;
mod records;
mod region_counts;
mod rows;
mod scan;
mod schema;
mod sensors;
mod tables;
mod timeline;
mod writer;

use std::io;
use std::path::PathBuf;

pub use counters::Sensor;
pub use keeping::copy_checkpoint;
pub use partial::{check_writable, remove_partials};
pub use provenance::{Loss, Note, Pause, Provenance, Recording, Sampling, SourceCount, State};
pub use query::{Cell, Query};
pub use reader::{AgentInfo, ProcessInfo, ThreadInfo, Trace, open_sqlite};
pub use records::{Links, Names, Records};
pub use region_counts::{Count, CountedRegion, CounterInfo, Summing};
pub use rows::*;
pub use scan::{Activity, SpanSorter, What};
pub use schema::FORMAT;
pub use sensors::{Marked, Series};
pub use tables::{TABLES, Table};
pub use timeline::{Doing, Work, WorkKind};
pub use writer::Writer;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("{} is empty", .0.display())]
    Empty(PathBuf),
    #[error("{} is cut short: it has {found} bytes of {expected}", path.display())]
    CutShort { path: PathBuf, found: u64, expected: u64 },
    #[error("{} is not a trace: {}", .0.display(), .1)]
    Foreign(PathBuf, &'static str),
    #[error("{} is from a newer tachos (trace format {}; this one reads up to {FORMAT}): upgrade tachos", .0.display(), .1)]
    Newer(PathBuf, String),
    #[error("{} holds {} merged partitions, and must be imported first", .0.display(), .1)]
    Partitions(PathBuf, u32),
    #[error("{} is damaged: {}", .0.display(), .1)]
    Damaged(PathBuf, String),
    #[error("cannot use a temporary file; set TMPDIR to a folder with room")]
    Temporary(#[source] io::Error),
    #[error("{0}")]
    Query(String),
    /// Displayed without its source, which only repeats it.
    #[error("{0}")]
    Sqlite(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error.to_string())
    }
}
