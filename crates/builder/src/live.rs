//! Follows a running job's journal, and shows its records as they arrive. They are those that its trace will have.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tachos_journal::{Frame, Reader, Session};
use tachos_trace::{Records, Writer};

use crate::job::Job;

/// How much of a journal is turned into rows before they are shown.
const BATCH_BYTES: u64 = 1 << 20;

/// Looks for new frames each `interval`, until the journal ends or `recording` is dropped.
pub fn follow<E: From<tachos_trace::Error> + From<tachos_journal::Error>>(
    (mut reader, session): (Reader, Session),
    interval: Duration,
    recording: &Receiver<()>,
    mut show: impl FnMut(&Records<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut job = Job::start(Session { max_size: None, ..session }, Writer::unsaved()?)?;
    loop {
        let is_last = recording.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
        reader.catch_up()?;
        let (mut shown_until, mut has_news) = (reader.progress().0, false);
        while let Some(frame) = reader.next_frame()? {
            has_news |= matches!(frame, Frame::Records { .. } | Frame::Exec { .. } | Frame::ProcessEnd { .. });
            if !matches!(frame, Frame::Cpu(_) | Frame::Readings(_)) {
                job.take(frame)?;
            }
            if reader.progress().0 > shown_until + BATCH_BYTES {
                job.writer().drain(&mut show)?;
                shown_until = reader.progress().0;
            }
        }
        if is_last {
            job.end_processes(false)?;
            return job.writer().drain(&mut show);
        } else if has_news {
            job.writer().drain(&mut show)?;
        }
    }
}
