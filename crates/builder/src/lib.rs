//! Turns a journal into a trace. It needs no live process, so `record` and `recover` are the same step.
//!
//! It makes one pass, and holds only what is open: regions, ranges, and work that a device has not finished.

#![forbid(unsafe_code)]

mod activity;
mod correlation;
mod counts;
mod details;
mod devices;
mod heap;
mod inventory;
mod job;
mod keeping;
mod listening;
mod live;
mod losses;
mod messages;
mod naming;
mod output;
mod process;
mod sensors;
mod sites;
mod teams;
mod thread;
mod timeline;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use keeping::keep;
pub use live::follow;
use tachos_journal::{Frame, Reader, checkpoint_beside};
use tachos_trace::Writer;

use crate::job::Job;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] tachos_journal::Error),
    #[error(transparent)]
    Trace(#[from] tachos_trace::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Sqlite(PathBuf, String),
    #[error("stopped before the trace was whole")]
    Stopped,
}

/// Binaries that the recorder has kept open, by module. Others are looked for at their paths.
pub type Binaries = std::collections::HashMap<u32, tachos_symbols::Binary>;

/// Builds a trace from as much of a journal as is whole.
///
/// `progress` is told how many of the journal's bytes are done and how many there are, and may stop the work.
pub fn build(
    journal: &Path,
    trace: &Path,
    binaries: Binaries,
    mut progress: impl FnMut(u64, u64) -> ControlFlow<()>,
) -> Result<(), Error> {
    let convert = || {
        let (mut reader, session) = Reader::open(journal)?;
        let is_live = reader.is_live(&session);
        let mut job = Job::start(session, Writer::create(trace)?)?;
        while let Some(frame) = reader.next_frame()? {
            if frame == Frame::Diverted {
                return Ok(tachos_trace::copy_checkpoint(&checkpoint_beside(journal), trace, is_live)?);
            }
            job.take(frame)?;
            let (done, total) = reader.progress();
            if progress(done, total).is_break() {
                return Err(Error::Stopped);
            }
        }
        Ok(job.finish(is_live, reader.tail(), binaries)?.finish()?)
    };
    let built = { convert }();
    built.map_err(|error| match error {
        Error::Trace(tachos_trace::Error::Sqlite(cause)) => Error::Sqlite(trace.into(), cause),
        other => other,
    })
}

/// Arguments that each end in a NUL, as a line that a shell would read.
fn command_line(arguments: &[u8]) -> String {
    let text = String::from_utf8_lossy(arguments);
    let words = text.trim_end_matches('\0').split('\0');
    shlex::try_join(words).unwrap_or_default()
}
