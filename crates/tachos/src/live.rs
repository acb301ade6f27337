//! Prints ROCTracer's lines on a thread of its own, so that a slow reader never holds up the recording.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tachos_formats::{ExportError, roctracer};
use tachos_journal::Reader;

use crate::show;

const LONGEST_DELAY: Duration = Duration::from_millis(20);

pub struct Printer {
    recording: Sender<()>,
    thread: JoinHandle<()>,
}

impl Printer {
    /// A failure is told, and ends only the printing.
    pub fn start(journal: &Path, folder: Option<&Path>, flush_interval: Duration) -> Option<Self> {
        let complain = |error: anyhow::Error| match error.downcast_ref() {
            Some(ExportError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
            _ => show::tell(format_args!("no more lines are printed, and the recording goes on: {error:#}")),
        };
        let start = || -> Result<Self> {
            let (opened, mut live, (recording, ended)) =
                (Reader::open(journal)?, roctracer::Live::new(folder), channel());
            let interval = flush_interval.min(LONGEST_DELAY);
            let print = move || tachos_builder::follow(opened, interval, &ended, |records| Ok(live.show(records)?));
            Ok(Self { recording, thread: std::thread::Builder::new().spawn(move || print().unwrap_or_else(complain))? })
        };
        start().map_err(complain).ok()
    }

    /// Waits for the last lines.
    pub fn finish(self) {
        drop(self.recording);
        let _ = self.thread.join();
    }
}
