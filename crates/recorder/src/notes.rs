//! Remarks for the report's trust section. Each is journalled once, and there is a limit to them.

use std::collections::BTreeSet;

use tachos_journal::{Frame, Note, Writer};

const NOTE_LIMIT: usize = 100;
const LISTED: usize = 8;

#[derive(Default)]
pub struct Notes {
    journalled: BTreeSet<Note>,
    unprobed: BTreeSet<String>,
}

impl Notes {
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
            let cause = format!("{} ran without it, with stacks but no markers or calls", list(fresh));
            self.say(
                journal,
                "probe",
                cause,
                "link dynamically, stay the same user, and keep LD_PRELOAD and tachos's folders in reach",
            );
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

fn list(mut names: Vec<String>) -> String {
    let more = names.split_off(names.len().min(LISTED)).len();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}
