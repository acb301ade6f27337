//! The recorder takes its signals as data, and the command gets the state that it would have had without tachos.

#![allow(unsafe_code, reason = "signal dispositions, and code between fork and exec")]

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, getpgid, setrlimit};
use tachos_journal::Outcome;

use crate::witness::Witness;
use crate::{Error, failed_to};

/// Each ends what tachos is doing when there is no command to take it.
const ENDING: [Signal; 7] = {
    use Signal::*;
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM, SIGXCPU, SIGPWR]
};
/// Their dispositions change in the recorder.
const RESTORED: [i32; 2] = [libc::SIGPIPE, libc::SIGCHLD];

#[derive(Clone, Copy, Default)]
struct Inherited {
    ignored: [bool; RESTORED.len()],
    closed_streams: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Rust's runtime ignores SIGPIPE and opens closed standard streams before `main`, so this looks earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        // SAFETY: the call only reads the descriptor's flags.
        let closed_streams = [0, 1, 2].map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1);
        INHERITED.get_or_init(|| Inherited { ignored: RESTORED.map(is_ignored), closed_streams });
    }
    look
};

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub struct Signals {
    file: SignalFd,
    original_mask: SigSet,
}

impl Signals {
    /// Call it before any thread is started, since threads inherit the mask.
    pub fn take_over() -> Result<Self, Error> {
        let mut taken: SigSet = ENDING.into_iter().chain([Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGCHLD]).collect();
        let file = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        // Passing `ulimit -f` is then an error like a full disk.
        taken.add(Signal::SIGXFSZ);
        let original_mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(failed_to("block signals"))?;
        // SAFETY: no handler is installed. Were it ignored, the kernel would discard the command's status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        Ok(Self { file: file.map_err(failed_to("watch for signals"))?, original_mask })
    }

    pub(crate) fn restore_in(&self, command: &mut Command, descriptors: Rlimit) {
        let (mask, inherited) = (self.original_mask, INHERITED.get().copied().unwrap_or_default());
        // SAFETY: the calls are async-signal-safe, and the streams closed are those that Rust's runtime opened.
        unsafe {
            command.pre_exec(move || {
                for (signal, ignored) in RESTORED.into_iter().zip(inherited.ignored) {
                    libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
                }
                (0..)
                    .zip(inherited.closed_streams)
                    .filter(|(_, closed)| *closed)
                    .for_each(|(stream, _)| _ = libc::close(stream));
                setrlimit(Resource::Nofile, descriptors)?;
                Ok(mask.thread_set_mask()?)
            })
        };
    }

    /// Each with the pid of its sender.
    fn pending(&self) -> impl Iterator<Item = (Signal, i32)> {
        let infos = std::iter::from_fn(|| self.file.read_signal().ok().flatten());
        infos.filter_map(|info| Some((Signal::try_from(info.ssi_signo as i32).ok()?, info.ssi_pid as i32)))
    }

    /// Passes on what has arrived and has not reached the command too. Its own signals were for its parent.
    /// Says whether any asked for an end.
    pub(crate) fn forward_to(&self, command: Pid, mut witness: Option<&mut Witness>) -> bool {
        let mut is_asked_to_end = false;
        for (signal, sender) in self.pending().filter(|(signal, _)| *signal != Signal::SIGCHLD) {
            let was_for_group = match &mut witness {
                Some(witness) => witness.has_had(signal as i32),
                None => [Signal::SIGINT, Signal::SIGQUIT].contains(&signal),
            };
            let is_own_limit = signal == Signal::SIGXCPU && sender == 0;
            if sender != command.as_raw_pid()
                && !is_own_limit
                && !(was_for_group && getpgid(Some(command)) == getpgid(None))
            {
                let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(command.as_raw_pid()), signal);
            }
            is_asked_to_end |= ENDING.contains(&signal) && !is_ignored(signal as i32);
        }
        is_asked_to_end
    }

    /// A shell starts a background job ignoring SIGINT, but that is how a script ends `record -p`. `nohup` is heeded.
    pub(crate) fn is_asked_to_end(&self) -> bool {
        self.pending()
            .any(|(signal, _)| ENDING.contains(&signal) && !(signal == Signal::SIGHUP && is_ignored(libc::SIGHUP)))
    }

    pub(crate) fn discard(&self) {
        self.pending().for_each(drop);
    }

    /// A signal that asks tachos itself to stop, if one has arrived. One that it was started ignoring does not.
    pub fn interruption(&self) -> Option<i32> {
        self.pending()
            .filter(|(signal, _)| ENDING.contains(signal))
            .map(|(signal, _)| signal as i32)
            .find(|signal| !is_ignored(*signal))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let mut mask = self.original_mask;
        // One may be pending.
        mask.add(Signal::SIGXFSZ);
        let _ = mask.thread_set_mask();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Ends this process as the command ended. A shell tells death by a signal from an exit status.
pub fn exit_like(outcome: Outcome) -> ! {
    let signal = match outcome {
        Outcome::Exited(status) => std::process::exit(status),
        Outcome::Detached => std::process::exit(0),
        Outcome::Signalled(signal) => signal,
    };
    // A core of tachos would overwrite the command's.
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: no handler is installed, and the set is this function's own.
    unsafe {
        let mut only = *SigSet::empty().as_ref();
        libc::sigaddset(&mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(signal);
    }
    // PID 1 cannot kill itself.
    std::process::exit(128 + signal)
}
