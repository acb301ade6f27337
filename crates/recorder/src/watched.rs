//! Runs a command, or follows a process, to count it from outside. Only a GPU's counters need the probe in it.

#![allow(unsafe_code, reason = "code between fork and exec")]

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Rlimit, WaitId, WaitIdOptions, WaitOptions, pidfd_open, waitid, waitpid};
use tachos_journal::Outcome;

use crate::witness::Witness;
use crate::{Error, GpuCounting, Signals, failed_to, launch, target};

/// How often a process is looked for, where nothing tells of its end.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Takes tachos's signals for as long as it lives.
pub struct Watcher {
    witness: Option<Witness>,
    signals: Signals,
    descriptors: Rlimit,
    was_asked_to_end: bool,
}

/// Something whose end can be waited for.
pub struct Watched(Subject);

enum Subject {
    /// It is reaped only when this is dropped, so that its accounts can be read after its end.
    Child(Pid),
    Task(u32, Option<OwnedFd>),
    Nothing,
}

impl Watched {
    /// A process or a thread that runs already.
    pub fn task(id: u32) -> Result<Self, Error> {
        let pid = i32::try_from(id).ok().and_then(Pid::from_raw).filter(|_| !target::has_ended(id));
        Ok(Self(Subject::Task(id, pidfd_open(pid.ok_or(Error::NoProcess(id))?, PidfdFlags::empty()).ok())))
    }

    /// Only a signal ends the wait for it.
    pub fn nothing() -> Self {
        Self(Subject::Nothing)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Subject::Child(pid) = self.0 {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
    }
}

impl Watcher {
    /// Call it before any thread is started.
    pub fn new(will_launch: bool) -> Result<Self, Error> {
        let (signals, descriptors) = (Signals::take_over()?, target::raise_descriptor_limit());
        Ok(Self { witness: will_launch.then(Witness::start).flatten(), signals, descriptors, was_asked_to_end: false })
    }

    /// The command waits before its `exec` while `prepare` has its pid, and is not run if that fails.
    pub fn launch<T, E: From<Error>>(
        &self,
        arguments: &[OsString],
        gpu: Option<&GpuCounting>,
        prepare: impl FnOnce(i32) -> Result<T, E>,
    ) -> Result<(Watched, T), E> {
        let program = arguments.first().cloned().unwrap_or_default();
        let (mut ours, theirs) = UnixStream::pair().map_err(failed_to("start the command"))?;
        let (mut command, our_end) = (Command::new(&program), ours.as_raw_fd());
        // SAFETY: the calls are async-signal-safe, and the descriptor closed is the child's copy of the parent's end.
        unsafe {
            command.args(arguments.iter().skip(1)).pre_exec(move || {
                libc::close(our_end);
                (&theirs).write_all(&libc::getpid().to_ne_bytes())?;
                (&theirs).read_exact(&mut [0])
            })
        };
        gpu.inspect(|gpu| gpu.set_variables(&mut command));
        self.signals.restore_in(&mut command, self.descriptors);
        // `spawn` returns only after the `exec`.
        std::thread::scope(|scope| {
            let spawn = move || launch::started(command.spawn(), program);
            let spawner =
                std::thread::Builder::new().spawn_scoped(scope, spawn).map_err(failed_to("start a thread"))?;
            let mut pid = [0; 4];
            let prepared = ours.read_exact(&mut pid).map(|()| prepare(i32::from_ne_bytes(pid)));
            if matches!(prepared, Ok(Ok(_))) {
                let _ = ours.write_all(&[0]);
            }
            drop(ours);
            match (prepared, spawner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) {
                (Ok(Err(error)), _) => Err(error),
                (_, Err(error)) => Err(error.into()),
                (Err(error), Ok(_)) => Err(failed_to("start the command")(error).into()),
                (Ok(Ok(prepared)), Ok(pid)) => Ok((Watched(Subject::Child(pid)), prepared)),
            }
        })
    }

    /// `None` if it still runs at `deadline`. A command is passed the signals that come; any other wait they end.
    pub fn wait(&mut self, watched: &Watched, deadline: Option<Instant>) -> Option<Outcome> {
        loop {
            if let Some(outcome) = self.check(watched) {
                return Some(outcome);
            }
            let mut rest = deadline.map_or(Some(Duration::MAX), |at| at.checked_duration_since(Instant::now()))?;
            let mut files = vec![PollFd::new(&self.signals, PollFlags::IN)];
            match &watched.0 {
                Subject::Task(_, Some(pidfd)) => files.push(PollFd::new(pidfd, PollFlags::IN)),
                Subject::Task(_, None) => rest = rest.min(LOOK_INTERVAL),
                Subject::Child(_) | Subject::Nothing => {}
            }
            let _ = poll(&mut files, rest.try_into().ok().as_ref());
        }
    }

    fn check(&mut self, watched: &Watched) -> Option<Outcome> {
        if let Subject::Child(pid) = watched.0 {
            self.was_asked_to_end |= self.signals.forward_to(pid, self.witness.as_mut());
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let status = waitid(WaitId::Pid(pid), options).ok()??;
            return status.exit_status().map(Outcome::Exited).or(status.terminating_signal().map(Outcome::Signalled));
        }
        self.was_asked_to_end |= self.signals.is_asked_to_end();
        let has_ended = matches!(watched.0, Subject::Task(id, _) if target::has_ended(id));
        (has_ended || self.was_asked_to_end).then_some(Outcome::Detached)
    }

    /// Whether a signal such as Ctrl-C's has come, whatever the command made of it.
    pub fn was_asked_to_end(&self) -> bool {
        self.was_asked_to_end
    }
}
