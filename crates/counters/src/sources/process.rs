//! What the kernel keeps for every task, so it works where perf events are forbidden.

#![allow(unsafe_code, reason = "system calls with no safe wrapper")]

use std::path::PathBuf;

use rustix::time::{ClockId, clock_gettime};

use super::{Component, Meter, Source, metered};
use crate::{Error, Event, Info, Kind, Result, Target, Value, root};

pub static COMPONENT: Component =
    Component::new("process", "Time, faults and context switches, without perf events", || Ok(Box::new(Process)));

/// In the order of [`Usage`].
const EVENTS: [(&str, &str, &str); 7] = [
    ("duration_time", "ns", "Time that has passed"),
    ("user_time", "ns", "CPU time in the program's own code"),
    ("system_time", "ns", "CPU time in the kernel"),
    ("cpu_time", "ns", "CPU time in all"),
    ("page_faults", "", "Page faults, minor and major"),
    ("context_switches", "", "Times that a thread left its CPU"),
    ("preemptions", "", "Times that a thread was made to leave its CPU"),
];

type Usage = [i64; EVENTS.len()];

struct Process;

impl Source for Process {
    fn events(&self) -> Result<Vec<Event>> {
        let info = |(name, unit, description)| Info::new(COMPONENT.name, name, Kind::Count, description).in_unit(unit);
        Ok(EVENTS.map(info).map(metered).into())
    }

    fn meter(&'static self, target: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Accounts { target, thread: rustix::thread::gettid().as_raw_pid(), fields: vec![], most: [0; _] }))
    }
}

struct Accounts {
    target: Target,
    thread: i32,
    fields: Vec<usize>,
    /// A thread that ends takes its switches out of `/proc`, and a count must not fall.
    most: Usage,
}

impl Meter for Accounts {
    fn add(&mut self, name: &str) -> Result<()> {
        let field = EVENTS.iter().position(|event| event.0 == name);
        let field = field.ok_or_else(|| Error::Unknown { name: name.into(), nearest: vec![] })?;
        if field > 0 {
            self.usage()?;
        }
        self.fields.push(field);
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        let usage = if self.fields == [0] { Ok(self.most) } else { self.usage() };
        let now = clock_gettime(ClockId::Monotonic);
        for (value, &field) in values.iter_mut().zip(&self.fields) {
            *value = match &usage {
                _ if field == 0 => Ok(now.tv_sec * 1_000_000_000 + now.tv_nsec),
                Ok(usage) => {
                    self.most[field] = self.most[field].max(usage[field]);
                    Ok(self.most[field])
                }
                Err(error) => Err(error.clone()),
            }
            .map(Value::Integer);
        }
    }
}

impl Accounts {
    fn usage(&self) -> Result<Usage> {
        let of_thread = |tid| {
            let folder = PathBuf::from(format!("/proc/{tid}/task/{tid}"));
            from_files(&folder, std::slice::from_ref(&folder), false)
        };
        let of_process = |pid| {
            let folder = PathBuf::from(format!("/proc/{pid}"));
            let tasks = folder.join("task");
            from_files(&folder, &Vec::from_iter(root::names_in(&tasks).iter().map(|tid| tasks.join(tid))), true)
        };
        match self.target {
            Target::ThisThread if rustix::thread::gettid().as_raw_pid() == self.thread => Ok(of_this_thread()),
            Target::ThisThread => of_thread(self.thread),
            Target::Thread(tid) => of_thread(tid),
            Target::Process(pid) => of_process(pid),
            Target::Command(pid) => of_ended_child(pid).map_or_else(|| of_process(pid), Ok),
            Target::Cpu(_) | Target::Machine => Err(Error::unavailable("it is kept for tasks, not for CPUs", "")),
        }
    }
}

fn from_resources(usage: &libc::rusage) -> Usage {
    let [user, system] = [usage.ru_utime, usage.ru_stime].map(|time| (time.tv_sec * 1_000_000 + time.tv_usec) * 1000);
    let (faults, switches) = (usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw);
    [0, user, system, user + system, faults, switches, usage.ru_nivcsw]
}

fn of_this_thread() -> Usage {
    // This brings the kernel's sum up to date, which else is a tick old.
    let _ = clock_gettime(ClockId::ThreadCPUTime);
    // SAFETY: zeros are a valid `rusage`, and the call only fills it.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        from_resources(&usage)
    }
}

/// With its ended threads and the children that it waited for. The child is left to be reaped.
fn of_ended_child(pid: i32) -> Option<Usage> {
    // SAFETY: zeros are valid for both, and the call only fills them. libc's `waitid` lacks the last argument.
    unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &raw mut info, flags, &raw mut usage);
        (info.si_pid() == pid).then(|| from_resources(&usage))
    }
}

fn from_files(folder: &std::path::Path, threads: &[PathBuf], with_children: bool) -> Result<Usage> {
    let path = folder.join("stat");
    let stat = root::text(&path)?;
    // Numbered as in proc(5). The name, which is the second, may hold anything.
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    let field = |number: usize| {
        let parsed = fields.get(number - 3).and_then(|field| field.parse::<i64>().ok());
        parsed.ok_or_else(|| Error::failed(path.display(), format!("field {number} is not a number")))
    };
    let sum = |own, children| Ok::<_, Error>(field(own)? + if with_children { field(children)? } else { 0 });
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second() as i64;
    let (user, system, faults) = (sum(14, 16)? * tick, sum(15, 17)? * tick, sum(10, 11)? + sum(12, 13)?);
    let statuses: Vec<_> = threads.iter().filter_map(|thread| root::text(&thread.join("status")).ok()).collect();
    let [waits, preemptions] = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"].map(|key| {
        let lines = statuses.iter().flat_map(|status| status.lines());
        lines.filter_map(|line| line.strip_prefix(key)?.trim().parse::<i64>().ok()).sum::<i64>()
    });
    Ok([0, user, system, user + system, faults, waits + preemptions, preemptions])
}
