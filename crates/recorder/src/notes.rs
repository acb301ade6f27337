//! Remarks for the report's trust section. Each is journalled once, and there is a limit to them.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tachos_journal::{Frame, Note, Writer};

const NOTE_LIMIT: usize = 100;
const LISTED: usize = 8;

pub struct Notes {
    /// A shell that execs tachos passes on what its earlier children used.
    charged_before: Duration,
    journalled: BTreeSet<Note>,
    unprobed: BTreeSet<String>,
}

impl Notes {
    pub fn new() -> Self {
        Self { charged_before: childrens_cpu_time(), journalled: BTreeSet::new(), unprobed: BTreeSet::new() }
    }

    pub fn add(&mut self, journal: &mut Writer, note: Note) {
        if self.journalled.len() < NOTE_LIMIT && self.journalled.insert(note.clone()) {
            journal.push(&Frame::Note(note));
        }
    }

    pub fn say(&mut self, journal: &mut Writer, source: &str, cause: String, fix: &str) {
        self.add(journal, Note { source: source.into(), cause, fix: fix.into() });
    }

    pub fn name_unprobed(&mut self, journal: &mut Writer, programs: Vec<String>) {
        let is_told = |name: &String| {
            self.journalled.iter().any(|note| note.source == "probe" && note.cause.contains(&format!("{name} is ")))
        };
        let fresh: Vec<_> = programs
            .into_iter()
            .filter(|name| !is_told(name) && self.unprobed.len() < NOTE_LIMIT && self.unprobed.insert(name.clone()))
            .collect();
        if !fresh.is_empty() {
            let cause = format!("{} ran without it, so no markers or calls were heard there", list(fresh));
            self.say(
                journal,
                "probe",
                cause,
                "link dynamically, stay the same user, and keep LD_PRELOAD and tachos's folders in reach",
            );
        }
    }

    /// Sets the time that the sampler saw beside what the kernel has charged to the command and its reaped children.
    pub fn check_coverage(&mut self, journal: &mut Writer, seen: Duration) {
        let charged = childrens_cpu_time().saturating_sub(self.charged_before);
        // A process is no longer watched while the kernel frees its memory.
        if charged > seen + (charged / 5).max(Duration::from_millis(100)) {
            let cause = format!(
                "the job used {charged:.2?} of CPU time and only {seen:.2?} was seen; the rest was in a program that is \
                 setuid or unreadable, on CPUs outside this rank's, or with timers in static or very short programs"
            );
            self.say(journal, "CPU stacks", cause, "make the program readable, and bind to CPUs outside tachos");
        }
    }

    pub fn name_survivors(&mut self, journal: &mut Writer, pids: impl Iterator<Item = u32>) {
        let name = |pid| {
            std::fs::read(format!("/proc/{pid}/comm"))
                .map(|name| format!("{} (pid {pid})", String::from_utf8_lossy(&name).trim_end()))
        };
        let survivors: Vec<_> = pids.filter_map(|pid| name(pid).ok()).collect();
        if !survivors.is_empty() {
            let cause = format!("{} outlived the command; what came after its end is not recorded", list(survivors));
            self.say(journal, "recording", cause, "have the command wait for its children");
        }
    }
}

fn childrens_cpu_time() -> Duration {
    let time = getrusage(UsageWho::RUSAGE_CHILDREN).map(|usage| usage.user_time() + usage.system_time());
    Duration::from_micros(time.map_or(0, |time| time.num_microseconds().max(0) as u64))
}

fn list(mut names: Vec<String>) -> String {
    let more = names.split_off(names.len().min(LISTED)).len();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
