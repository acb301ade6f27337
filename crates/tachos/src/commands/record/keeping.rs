//! The thread that builds the trace during the run, for `--summary-only` and `--keep-last`.

use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tachos_builder::Binaries;

/// Beyond so many flushes, the recorder holds frames back itself.
const WAITING_FLUSHES: usize = 8;

pub struct Keeper {
    frames: Receiver<Vec<u8>>,
    kept: Duration,
}

impl Keeper {
    pub fn new(kept: Duration) -> (Self, SyncSender<Vec<u8>>) {
        let (diversion, frames) = sync_channel(WAITING_FLUSHES);
        (Self { frames, kept }, diversion)
    }

    /// Gives what waits for the trace, once the recording has ended.
    pub fn start(self, journal: &Path, trace: &Path) -> impl FnOnce(Binaries) -> Result<()> + use<> {
        let (journal, trace, (binaries, handed_over)) = (journal.to_owned(), trace.to_owned(), channel());
        let keep = move || {
            tachos_builder::keep(&journal, self.frames, self.kept, &trace, || handed_over.recv().unwrap_or_default())
        };
        let thread = std::thread::Builder::new().spawn(keep);
        move |held| {
            let _ = binaries.send(held);
            Ok(thread?.join().map_err(|_| anyhow!("the trace's builder has failed"))??)
        }
    }
}
