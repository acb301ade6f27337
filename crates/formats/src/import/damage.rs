//! What could not be read of one input.

use std::collections::BTreeMap;
use std::path::Path;

use tachos_trace::{Loss, Note};

use super::Outcome;

const LISTED_PLACES: usize = 8;

#[derive(Default)]
pub struct Damage {
    places: u64,
    bytes: u64,
    first_lines: Vec<u64>,
    cut_line: Option<u64>,
    pub gzip_fault: Option<String>,
    /// Counts of records that are missing or inexact, under what completes "N … of FILE".
    lost: BTreeMap<(&'static str, &'static str), u64>,
    /// Counts of what is whole, but has no place in a trace.
    left_out: BTreeMap<String, u64>,
}

impl Damage {
    pub fn skip(&mut self, line: u64, bytes: u64) {
        self.places += 1;
        self.bytes += bytes;
        self.first_lines.extend((self.first_lines.len() < LISTED_PLACES).then_some(line));
    }

    pub fn cut_at(&mut self, line: u64) {
        self.cut_line = Some(line);
    }

    /// `what` completes a sentence that starts with the count, and `kind` is for scripts.
    pub fn lose(&mut self, kind: &'static str, what: &'static str) {
        *self.lost.entry((kind, what)).or_default() += 1;
    }

    pub fn leave_out(&mut self, what: &str, count: u64) {
        match self.left_out.get_mut(what) {
            Some(total) => *total += count,
            None if count > 0 => _ = self.left_out.insert(what.into(), count),
            None => {}
        }
    }

    /// Adds the losses of records that a reader has counted apart.
    pub fn absorb(&mut self, other: Self) {
        other.lost.into_iter().for_each(|(key, count)| *self.lost.entry(key).or_default() += count);
        other.left_out.iter().for_each(|(what, count)| self.leave_out(what, *count));
    }

    fn places(&self) -> String {
        let lines = self.first_lines.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
        let more = if self.places > self.first_lines.len() as u64 { " and later" } else { "" };
        format!("{} bytes at line{} {lines}{more}", self.bytes, if self.places == 1 { "" } else { "s" })
    }

    fn left_out(&self) -> String {
        self.left_out.iter().map(|(what, count)| format!("{what} ({count})")).collect::<Vec<_>>().join(", ")
    }

    /// Why an input of a known format gave nothing. It follows the input's name.
    pub(super) fn excuse(&self) -> String {
        let mut reasons = Vec::from_iter((self.places > 0).then(|| format!("it is damaged or cut, {}", self.places())));
        reasons.extend(self.cut_line.map(|line| format!("it is cut short at line {line}")));
        reasons.extend(self.gzip_fault.iter().map(|fault| format!("its gzip data is cut or damaged ({fault})")));
        reasons.extend(self.lost.iter().map(|((_, what), count)| format!("{count} {what}")));
        reasons.extend((!self.left_out.is_empty()).then(|| format!("it has {}", self.left_out())));
        format!("holds no timed records{}{}", if reasons.is_empty() { "" } else { ": " }, reasons.join("; "))
    }

    pub(crate) fn report(&self, name: &Path, outcome: &mut Outcome) {
        let name = name.display();
        let mut lose = |kind: &str, count: u64, cause| {
            outcome.losses.push(Loss { kind: kind.into(), count: count as i64, cause, fix: String::new() });
        };
        if self.places > 0 {
            let (parts, were) = if self.places == 1 { ("part", "was") } else { ("parts", "were") };
            lose(
                "damaged_input",
                self.places,
                format!("cut or damaged {parts} of {name} {were} skipped: {}", self.places()),
            );
        }
        if let Some(fault) = &self.gzip_fault {
            lose(
                "cut_input",
                1,
                format!("file has cut or damaged gzip data ({fault}), and its rest was skipped: {name}"),
            );
        } else if let Some(line) = self.cut_line {
            lose("cut_input", 1, format!("file is cut short: {name} stops at line {line}"));
        }
        for ((kind, what), count) in &self.lost {
            lose(kind, *count, format!("{what}, in {name}"));
        }
        if !self.left_out.is_empty() {
            outcome.notes.push(Note {
                source: "import".into(),
                cause: format!("left out of {name}: {}", self.left_out()),
                fix: String::new(),
            });
        }
    }
}
