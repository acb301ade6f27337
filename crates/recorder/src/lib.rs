//! Runs a command with the probe in its environment, and copies its processes' buffers into a journal.
//!
//! The steps are types: [`Recorder::start`] launches the command, [`Recorder::run`] drains until it has ended and gives a
//! [`Recorded`], whose [`Claim`] keeps the output's name taken while the trace is built.

#![deny(unsafe_code)]

mod attached;
mod calibration;
mod control;
mod counting;
mod folder;
mod gpu;
mod heaps;
mod launch;
mod libraries;
mod notes;
mod placement;
mod recorder;
mod runtimes;
mod schedule;
mod signals;
mod target;
mod timeline;
mod watched;
mod witness;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use control::{Order, send_order};
pub use counting::Wanted;
pub use folder::remove_leftovers;
pub use gpu::{GpuCounting, GpuCounts};
pub use launch::is_mpi_program;
pub use libraries::{Libraries, Library};
pub use recorder::{Claim, Recorded, Recorder};
pub use runtimes::{RUNTIMES, Runtime};
pub use schedule::Schedule;
pub use signals::{Signals, exit_like};
pub use tachos_sampler::Settings as Sampling;
use tachos_wire::clock::ClockKind;
pub use target::Target;
pub use timeline::Pace;
pub use watched::{Watched, Watcher};
pub use witness::act_as_witness_if_started_so;

#[derive(Clone, Debug)]
pub struct Settings {
    pub target: Target,
    pub sampling: Option<Sampling>,
    /// What is counted in regions, in the groups that are counted at the same times.
    pub counted: Vec<Vec<Wanted>>,
    /// What GPUs count. It may name nothing.
    pub gpu: tachos_counters::gpu::selection::Request,
    /// An event to sample stacks on as well, and after how many of it.
    pub sampled_event: Option<(Wanted, Option<u64>)>,
    pub heap: Option<tachos_journal::heap::Method>,
    pub timeline: Pace,
    pub journal: PathBuf,
    /// Where the journal really goes, if not at its path.
    pub scratch: Option<PathBuf>,
    pub clock: ClockKind,
    pub flush_interval: Duration,
    pub schedule: Schedule,
    pub start_paused: bool,
    pub capture_region: Option<Vec<u8>>,
    pub choice: Option<tachos_journal::Choice>,
    /// Of the trace, in bytes.
    pub max_size: Option<u64>,
    pub rank: Option<tachos_journal::Rank>,
    /// A builder that takes the frames in place of the journal.
    pub diversion: Option<std::sync::mpsc::SyncSender<Vec<u8>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: command not found", .0.display())]
    NotFound(OsString),
    #[error("cannot run {}", .0.display())]
    CannotRun(OsString, #[source] io::Error),
    #[error("cannot run {}: its interpreter or dynamic loader is missing", .0.display())]
    NoInterpreter(OsString),
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("{tid} is a thread: give its process, {pid}")]
    Thread { tid: u32, pid: u32 },
    #[error("cannot sample process {pid}: {cause}; {fix}")]
    CannotSample { pid: u32, cause: String, fix: String },
    #[error(transparent)]
    Journal(#[from] tachos_journal::Error),
    #[error("no folder can hold the {what}; set {variable} to one that can:{reasons}")]
    NoFolder { what: &'static str, variable: &'static str, reasons: String },
    #[error("no recording is running into {}", .0.display())]
    NotRunning(PathBuf),
    #[error("the recorder runs on {0}, or in a container there: give the order from the same place")]
    Elsewhere(String),
    #[error("the recorder does not answer: it is stopped, or the command has ended")]
    NoAnswer,
    #[error("cannot {0}")]
    System(&'static str, #[source] io::Error),
}

/// Makes an [`Error::System`].
fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::System(action, error.into())
}

/// The first folder in which `attempt` works.
fn first_usable<T>(
    what: &'static str,
    variable: &'static str,
    folders: impl IntoIterator<Item = PathBuf>,
    mut attempt: impl FnMut(&std::path::Path) -> io::Result<T>,
) -> Result<T, Error> {
    let mut reasons = String::new();
    for folder in folders {
        match std::path::absolute(&folder).and_then(|folder| attempt(&folder)) {
            Ok(made) => return Ok(made),
            Err(error) => reasons += &format!("\n  {}: {error}", folder.display()),
        }
    }
    Err(Error::NoFolder { what, variable, reasons })
}

fn temporary_folders() -> impl Iterator<Item = PathBuf> {
    let chosen = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
    chosen.map(PathBuf::from).into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from))
}
