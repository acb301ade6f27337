//! The system calls, and what their refusals mean.

#![allow(unsafe_code, reason = "system calls with no safe wrapper")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;

use perf_event_open_sys::bindings as sys;
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::io::Errno;

use super::{Home, Part, pmu};
use crate::{Error, Result, root};

pub const PMU_FIX: &str = "in a virtual machine, have the host pass the PMU through";
const SECCOMP_FIX: &str = "allow perf_event_open in the container's seccomp profile";

/// What a counter watches, as the kernel takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub task: i32,
    pub cpu: i32,
}

pub fn open(attributes: &mut sys::perf_event_attr, place: Place, leader: Option<&OwnedFd>) -> Result<OwnedFd, Errno> {
    let leader = leader.map_or(-1, AsRawFd::as_raw_fd);
    // SAFETY: the attributes have the size that they state, and the descriptor is new.
    unsafe {
        match perf_event_open(attributes, place.task, place.cpu, leader, sys::PERF_FLAG_FD_CLOEXEC.into()) {
            ..0 => Err(last_error()),
            event => Ok(OwnedFd::from_raw_fd(event)),
        }
    }
}

fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn checked(what: &str, status: i32) -> Result<()> {
    if status < 0 { Err(Error::failed(what, last_error())) } else { Ok(()) }
}

pub fn set_enabled(leader: &OwnedFd, is_on: bool) -> Result<()> {
    let leader = leader.as_raw_fd();
    // SAFETY: neither request takes a pointer.
    checked("switching perf events", unsafe {
        if is_on { ioctls::ENABLE(leader, 0) } else { ioctls::DISABLE(leader, 0) }
    })
}

/// Has each overflow send `signal` to the thread, with the descriptor in `si_fd`.
pub fn signal_overflows(event: &OwnedFd, thread: i32, signal: i32) -> Result<()> {
    const F_SETSIG: i32 = 10;
    const F_SETOWN_EX: i32 = 15;
    const F_OWNER_TID: i32 = 0;
    let (event, owner, what) = (event.as_raw_fd(), [F_OWNER_TID, thread], "asking for a signal");
    // SAFETY: `owner` is laid out as `struct f_owner_ex`.
    unsafe {
        checked(what, libc::fcntl(event, F_SETOWN_EX, owner.as_ptr()))?;
        checked(what, libc::fcntl(event, F_SETSIG, signal))?;
        checked(what, libc::fcntl(event, libc::F_SETFL, libc::O_ASYNC))
    }
}

/// Some seccomp filters, such as systemd's, kill where others refuse. A child finds out, once.
pub fn check_seccomp() -> Result<()> {
    static WOULD_BE_KILLED: OnceLock<bool> = OnceLock::new();
    let mut status = 0;
    // SAFETY: the child only makes system calls, and the kernel refuses its null attributes. It is cloned with no exit
    // signal and no fork handlers, so the program that this runs in sees nothing of it.
    let find_out = || unsafe {
        match if libc::prctl(libc::PR_GET_SECCOMP) > 0 {
            libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) as i32
        } else {
            -1
        } {
            0 => {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                perf_event_open(std::ptr::null_mut(), 0, -1, -1, 0);
                libc::_exit(0)
            }
            child => child > 0 && libc::waitpid(child, &mut status, libc::__WALL) == child && libc::WIFSIGNALED(status),
        }
    };
    match WOULD_BE_KILLED.get_or_init(find_out) {
        true => Err(Error::unavailable("a seccomp filter kills its callers", SECCOMP_FIX)),
        false => Ok(()),
    }
}

/// The cause and the fix of a refusal to open `part` for `task`, which is -1 for a whole CPU.
pub fn explain(errno: Errno, part: &Part, task: i32, with_kernel: bool) -> Error {
    match errno {
        Errno::NOSYS => Error::unavailable("this kernel or sandbox has no perf events", SECCOMP_FIX),
        Errno::ACCESS | Errno::PERM => refusal(task, with_kernel || !part.has_domains()),
        Errno::MFILE => Error::unavailable("too many files are open", "raise ulimit -n"),
        Errno::SRCH => Error::unavailable(format!("there is no task {task}"), ""),
        Errno::BUSY => Error::unavailable("another program has the PMU to itself", "stop that profiler"),
        Errno::NOSPC => Error::unavailable("every debug register is in use", "watch fewer addresses"),
        _ if part.is_on_cores() && !pmu::has_cores() => Error::unavailable("this machine shows no PMU", PMU_FIX),
        Errno::NOENT | Errno::OPNOTSUPP | Errno::INVAL if part.is_on_cores() => {
            Error::unavailable("this CPU does not count it", "")
        }
        Errno::INVAL if part.kind == sys::PERF_TYPE_BREAKPOINT => Error::unavailable(
            "the CPU cannot watch that",
            "align the address to a length of 1, 2, 4 or 8; x86 watches reads only together with writes",
        ),
        Errno::NOENT if part.home == Home::Software => Error::unavailable("this kernel does not count it", ""),
        _ => Error::unavailable(format!("the kernel refuses it: {errno}"), ""),
    }
}

fn refusal(task: i32, with_kernel: bool) -> Error {
    let (what, needed) = match (task, with_kernel) {
        (-1, _) => ("counting a whole CPU", 0),
        (_, true) => ("counting in the kernel", 1),
        _ => ("counting", 2),
    };
    let level = root::text(&root::path("/proc/sys/kernel/perf_event_paranoid")).ok().and_then(|text| text.parse().ok());
    let is_anothers = || {
        let task = rustix::process::Pid::from_raw(task.max(0));
        task.is_some_and(|task| rustix::process::test_kill_process(task) == Err(Errno::PERM))
    };
    match level {
        _ if is_anothers() => Error::unavailable(format!("task {task} is another user's"), "run as that user"),
        Some(level @ ..=i32::MAX) if level > needed => Error::unavailable(
            format!("{what} is forbidden, since kernel.perf_event_paranoid is {level}"),
            format!("as root, run: sysctl kernel.perf_event_paranoid={needed}, or grant CAP_PERFMON"),
        ),
        _ => Error::unavailable("a security policy forbids perf_event_open", SECCOMP_FIX),
    }
}
