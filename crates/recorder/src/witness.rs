//! Tells a signal that was sent to tachos alone from one that was sent to its whole process group.
//!
//! The command has had the second kind already, and must not get it twice. Nothing in a signal says which it is, so a
//! small process sits in the group and reports what it receives. Its name is not tachos's, so `pkill tachos` misses it.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, poll};

const NAME: &str = "signal-witness";
/// A batch system signals a job's processes one by one.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Witness {
    child: Child,
    reports: UnixStream,
    heard: Vec<(u8, Instant)>,
}

impl Witness {
    /// The signals must be blocked already: it inherits that, and so misses none.
    pub fn start() -> Option<Self> {
        let (reports, theirs) = UnixStream::pair().ok()?;
        reports.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME)
            .current_dir("/")
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Some(Self { child: command.spawn().ok()?, reports, heard: Vec::new() })
    }

    pub fn has_had(&mut self, signal: i32) -> bool {
        self.heard.retain(|(_, at)| at.elapsed() < 10 * PATIENCE);
        let mut report = [0];
        while !self.heard.iter().any(|(heard, _)| i32::from(*heard) == signal) {
            if self.reports.read_exact(&mut report).is_err() {
                return false;
            }
            self.heard.push((report[0], Instant::now()));
        }
        self.heard.retain(|(heard, _)| i32::from(*heard) != signal);
        true
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If it died earlier it has been reaped, and its pid may be another's.
        if self.child.try_wait().is_ok() {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }
}

/// A program that records calls this first thing. It does not return in the process that is the witness.
pub fn act_as_witness_if_started_so() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        let _ = report_signals();
        std::process::exit(0);
    }
}

fn report_signals() -> std::io::Result<()> {
    let signals = SignalFd::new(&SigSet::thread_get_mask()?)?;
    let mut recorder = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let mut watched = [PollFd::new(&recorder, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        poll(&mut watched, None)?;
        if !watched[0].revents().is_empty() {
            return Ok(());
        }
        if let Some(signal) = signals.read_signal()? {
            recorder.write_all(&[signal.ssi_signo as u8])?;
        }
    }
}
