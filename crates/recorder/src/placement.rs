//! Looks where a process runs: on which CPUs, and as which rank.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};
use tachos_journal::{Frame, Rank};

/// Programs bind their threads early, so the time from one look to the next grows with their age, up to this.
const LONGEST_WAIT_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub struct Placement {
    cpus: Vec<u32>,
    rank: Option<Rank>,
    next_look: u64,
    is_news: bool,
}

impl Placement {
    pub fn look_if_due(&mut self, pid: Pid, born_at: u64, now: u64, own: Option<&Rank>) {
        if now >= self.next_look {
            self.next_look = now + (now.saturating_sub(born_at) / 2).min(LONGEST_WAIT_NS);
            self.look(pid, own);
        }
    }

    /// Where the recorder is a rank, so is all that it records.
    pub fn look(&mut self, pid: Pid, own: Option<&Rank>) {
        let threads = std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten().flatten();
        let threads = threads.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let mut sets: Vec<_> = threads.filter_map(|thread| sched_getaffinity(Some(thread)).ok()).collect();
        sets.dedup();
        let cpus: Vec<_> =
            (0..CpuSet::MAX_CPU).filter(|cpu| sets.iter().any(|set| set.is_set(*cpu))).map(|cpu| cpu as u32).collect();
        if !cpus.is_empty() && cpus != self.cpus {
            (self.cpus, self.is_news) = (cpus, true);
        }
        if self.rank.is_none() {
            self.rank = own.cloned().or_else(|| Rank::of_process(pid.as_raw_pid() as u32));
            self.is_news |= self.rank.is_some();
        }
    }

    pub fn news(&mut self, process: u32) -> Option<Frame<'static>> {
        std::mem::take(&mut self.is_news).then(|| Frame::Placement {
            process,
            cpus: self.cpus.clone(),
            rank: self.rank.clone(),
        })
    }
}
