//! Builds a long job's trace while it runs, and keeps only its statistics and its latest timeline.
//!
//! There is no journal to recover from, so a copy of the trace so far is finished every so often: the checkpoint.

use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use tachos_journal::{Reader, checkpoint_beside, frames_in};
use tachos_trace::Writer;

use crate::job::Job;
use crate::{Binaries, Error};

/// A device's work is reported up to so long after it has run.
const LAG: Duration = Duration::from_millis(500);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// The wait for the next checkpoint is so many times as long as the last took.
const THRIFT: u32 = 100;

/// Returns when `frames` ends, with the trace at `trace`. `binaries` is asked after that.
pub fn keep(
    journal: &Path,
    frames: Receiver<Vec<u8>>,
    kept: Duration,
    trace: &Path,
    binaries: impl FnOnce() -> Binaries,
) -> Result<(), Error> {
    let (session, checkpoint): (_, PathBuf) = (Reader::open(journal)?.1, checkpoint_beside(journal));
    let mut job = Job::start(session, Writer::unsaved()?)?;
    job.keep_only(kept);
    let (started, mut forgotten) = (Instant::now(), Instant::now());
    let mut next_checkpoint = started;
    for bytes in frames {
        frames_in(&bytes).try_for_each(|frame| job.take(frame))?;
        if forgotten.elapsed() > LAG.max(kept / 4) {
            job.forget(kept.max(LAG))?;
            forgotten = Instant::now();
        }
        let began = Instant::now();
        if began >= next_checkpoint {
            // The next may find room on the disk, and the trace does not depend on any.
            let _ = job
                .fork(&checkpoint)
                .and_then(|copy| copy.finish(false, None, Binaries::default())?.finish_checkpoint());
            next_checkpoint = Instant::now() + (began.elapsed() * THRIFT).min(started.elapsed()).max(SHORTEST_INTERVAL);
        }
    }
    // Copied once more, so that the file has no room left over from dropped rows.
    Ok(job.finish(false, None, binaries())?.fork(trace)?.finish()?)
}
