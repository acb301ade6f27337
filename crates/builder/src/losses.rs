//! Everything that can go missing, and how it is explained.

use std::collections::BTreeMap;

use tachos_wire::control::Loss;
use tachos_wire::record::{NAME_LIMIT, NESTING_LIMIT};

/// How many ranges or device operations one process can have unfinished.
pub const PENDING_LIMIT: usize = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Probe(Loss),
    Unfinished,
    TooManyPending,
    Unreadable,
    JournalCut,
    JournalDamaged { offset: u64 },
}

#[derive(Default)]
pub struct Losses(BTreeMap<Gap, u64>);

impl Losses {
    pub fn add(&mut self, gap: Gap, count: u64) {
        if count > 0 {
            let total = self.0.entry(gap).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn explain(&self, has_size_limit: bool) -> Vec<tachos_trace::Loss> {
        let explain = |(gap, count): (&Gap, &u64)| {
            let (kind, cause, fix) = words(*gap, has_size_limit);
            tachos_trace::Loss { kind: kind.into(), count: *count as i64, cause, fix: fix.into() }
        };
        self.0.iter().map(explain).collect()
    }
}

fn words(gap: Gap, has_size_limit: bool) -> (&'static str, String, &'static str) {
    match gap {
        Gap::Probe(Loss::BufferFull) => (
            "buffer_full",
            "events dropped because a process's buffer was full: the recorder fell behind, or over 2,048 threads recorded at once".into(),
            "leave the recorder some CPU, or put the journal on a faster disk with --scratch",
        ),
        Gap::Probe(Loss::Unattached) => (
            "unattached",
            "events dropped because a process could not hand a buffer to the recorder".into(),
            "check its limits on descriptors, address space and file size, and that its sandbox allows memfd_create and Unix sockets",
        ),
        Gap::Probe(Loss::TooDeep) => (
            "too_deep",
            format!("regions and calls dropped for being nested over {NESTING_LIMIT} deep"),
            "look for a push without a pop",
        ),
        Gap::Probe(Loss::SizeLimit) if has_size_limit => (
            "size_limit",
            "events dropped because the trace reached --max-size".into(),
            "raise it, or record less with --duration or --capture-region",
        ),
        Gap::Probe(Loss::SizeLimit) => (
            "disk_full",
            "events dropped because the journal could not be written".into(),
            "free some space, or move the journal with --scratch",
        ),
        Gap::Probe(Loss::Reentered) => (
            "reentered",
            "marker calls ignored because their signal handler had interrupted another".into(),
            "keep markers out of signal handlers",
        ),
        Gap::Probe(Loss::NameCut) => ("name_cut", format!("names cut to {NAME_LIMIT} bytes"), ""),
        Gap::Probe(Loss::Unbalanced) => (
            "unbalanced",
            "pops or stops that matched nothing open".into(),
            "pop on the thread that pushed, and stop each range once",
        ),
        Gap::Probe(Loss::Untimed) => {
            ("untimed", "kernels and copies left out because they failed, or the runtime gave no times".into(), "")
        }
        Gap::Unfinished => (
            "unfinished",
            "kernels and copies left out because they were not seen to finish; their calls are recorded".into(),
            "wait for the device before exiting",
        ),
        Gap::TooManyPending => (
            "too_many_pending",
            format!("ranges, kernels and copies dropped because a process had {PENDING_LIMIT} unfinished"),
            "stop each range that is started",
        ),
        Gap::Unreadable => (
            "unreadable",
            "bytes of records skipped because the program wrote over its buffer".into(),
            "look for a stray write, with AddressSanitizer",
        ),
        Gap::JournalCut => ("journal_cut", "bytes skipped at the journal's end, where a write was cut short".into(), ""),
        Gap::JournalDamaged { offset } => {
            ("journal_damaged", format!("bytes skipped because the journal is damaged at byte {offset}"), "")
        }
    }
}
