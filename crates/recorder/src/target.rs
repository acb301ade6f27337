//! What is recorded: a command that the recorder starts, or a process that runs already.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, WaitOptions, getrlimit, pidfd_open, setrlimit};
use tachos_journal::{Note, Outcome};
use tachos_sampler::Sampler;
use tachos_wire::handshake::TIMER_FILE;

use crate::folder::Folder;
use crate::witness::Witness;
use crate::{Error, Settings, Signals, counting, failed_to, launch};

#[derive(Clone, Debug)]
pub enum Target {
    Command(Vec<OsString>),
    /// It has no probe, so it is only sampled.
    Process(u32),
}

/// A target that is being recorded.
pub(crate) struct Root {
    pub pid: Pid,
    pub parent_pid: u32,
    relation: Relation,
}

enum Relation {
    Child(Option<Witness>),
    /// Readable once it has ended.
    Watched(Option<OwnedFd>),
}

impl Target {
    /// The arguments, each ending in a NUL.
    pub(crate) fn command_line(&self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Command(arguments) => {
                Ok(arguments.iter().flat_map(|argument| argument.as_bytes().iter().copied().chain([0])).collect())
            }
            &Self::Process(pid) => match status_field(pid, "Tgid") {
                Some(process) if process != pid => Err(Error::Thread { tid: pid, pid: process }),
                Some(_) if pid != std::process::id() => {
                    // Its arguments are gone once its main thread is.
                    let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).ok().filter(|text| !text.is_empty());
                    read("cmdline").or_else(|| Some(read("comm")?.trim_ascii_end().into())).ok_or(Error::NoProcess(pid))
                }
                _ => Err(Error::NoProcess(pid)),
            },
        }
    }
}

fn status_field(pid: u32, name: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

/// Gives the limit as it was. Each CPU, and with `-p` each thread, takes descriptors.
pub fn raise_descriptor_limit() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit
}

fn perf_fix(error: &io::Error) -> String {
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")
        .ok()
        .and_then(|level| level.trim().parse().ok());
    match (error.kind(), paranoia) {
        (io::ErrorKind::OutOfMemory, _) => "raise ulimit -l or kernel.perf_event_mlock_kb".into(),
        (_, Some(level @ 3..=i32::MAX)) => format!("lower kernel.perf_event_paranoid from {level} to 2"),
        _ if error.raw_os_error() == Some(libc::EMFILE) => "raise ulimit -n".into(),
        _ => "allow perf_event_open in the container's seccomp profile".into(),
    }
}

impl Root {
    /// `is_on` says whether sampling starts at once.
    pub fn start(
        settings: &Settings,
        libraries: &crate::libraries::Unpacked,
        folder: &Folder,
        signals: &Signals,
        is_on: bool,
    ) -> Result<(Self, Option<Sampler>, Vec<Note>), Error> {
        let descriptors = raise_descriptor_limit();
        match &settings.target {
            Target::Command(arguments) => {
                // Before the sampler, whose events every later child inherits.
                let relation = Relation::Child(Witness::start());
                let mut notes = Vec::from_iter(arguments.first().and_then(|program| launch::obstacle(program)));
                notes.extend(launch::other_cuda_tool());
                let sampler = settings.sampling.map(|sampling| {
                    Sampler::for_child(sampling, is_on).or_else(|error| {
                        let cause = format!(
                            "perf_event_open cannot be used ({error}), so timers in the probe took the samples"
                        );
                        notes.push(Note { source: "CPU stacks".into(), cause, fix: perf_fix(&error) });
                        folder.control.set_sample_period(sampling.period);
                        std::fs::File::create(folder.path().join(TIMER_FILE))
                            .map(|_| Sampler::for_timers(sampling, is_on))
                    })
                });
                let mut sampler = sampler.transpose().map_err(failed_to("start sampling"))?;
                notes.extend(counting::sample_on_event(settings, sampler.as_mut()));
                let pid =
                    launch::spawn(arguments, settings.choice.as_ref(), libraries, folder.path(), signals, descriptors)?;
                sampler.iter_mut().for_each(|sampler| sampler.adopt(pid.as_raw_pid() as u32));
                Ok((Self { pid, parent_pid: std::process::id(), relation }, sampler, notes))
            }
            &Target::Process(number) => {
                let pid = i32::try_from(number).ok().and_then(Pid::from_raw).ok_or(Error::NoProcess(number))?;
                let relation = Relation::Watched(pidfd_open(pid, PidfdFlags::empty()).ok());
                let mut sampler = settings
                    .sampling
                    .map(|sampling| Sampler::for_process(sampling, number, is_on))
                    .transpose()
                    .map_err(|error| {
                        let is_anothers = rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::PERM);
                        let fix = if is_anothers { "only its own user, or root, can".into() } else { perf_fix(&error) };
                        Error::CannotSample { pid: number, cause: error.to_string(), fix }
                    })?;
                let cause =
                    "the process was already running, so it has no markers or calls; children that it had already are left out".into();
                let mut notes = vec![Note { source: "probe".into(), cause, fix: String::new() }];
                notes.extend(counting::sample_on_event(settings, sampler.as_mut()));
                Ok((Self { pid, parent_pid: status_field(number, "PPid").unwrap_or(0), relation }, sampler, notes))
            }
        }
    }

    pub fn is_child(&self) -> bool {
        matches!(self.relation, Relation::Child(_))
    }

    pub fn pidfd(&self) -> Option<&OwnedFd> {
        if let Relation::Watched(pidfd) = &self.relation { pidfd.as_ref() } else { None }
    }

    /// Deals with the signals that have come, and says whether the recording is over.
    pub fn check(&mut self, signals: &Signals) -> Option<Outcome> {
        match &mut self.relation {
            Relation::Child(witness) => {
                // Every child is reaped, since orphans come to a recorder that is PID 1.
                let reap = || {
                    let ended = std::iter::from_fn(|| rustix::process::wait(WaitOptions::NOHANG).ok().flatten());
                    let (_, status) = ended.filter(|(pid, _)| *pid == self.pid).last()?;
                    status.exit_status().map(Outcome::Exited).or(status.terminating_signal().map(Outcome::Signalled))
                };
                signals.forward_to(self.pid, witness.as_mut());
                reap()
            }
            Relation::Watched(_) => {
                (has_ended(self.pid.as_raw_pid() as u32) || signals.is_asked_to_end()).then_some(Outcome::Detached)
            }
        }
    }
}

/// A process lives on while any of its threads does.
pub fn has_ended(task: u32) -> bool {
    let stat = std::fs::read(format!("/proc/{task}/stat")).unwrap_or_default();
    let is_zombie = stat.rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"));
    status_field(task, "Threads").is_none_or(|threads| threads <= 1 && is_zombie)
}
