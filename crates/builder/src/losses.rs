//! Everything that can go missing, and how it is explained.

use std::collections::BTreeMap;

use tachos_journal::cpu::Lost;
use tachos_wire::buffer::CHUNKS;
use tachos_wire::control::Loss;
use tachos_wire::record::{NAME_LIMIT, NESTING_LIMIT};

/// How many ranges or device operations one process can have unfinished.
pub const PENDING_LIMIT: usize = 400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Probe(Loss),
    Sampler(Lost),
    CpuOverSize,
    HeapStackless,
    HeapMissed,
    Unfinished,
    TooManyPending,
    Unreadable,
    JournalCut,
    JournalDamaged { offset: u64 },
}

#[derive(Clone, Default)]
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
            let (kind, [one, many], what_happened, fix) = words(*gap, has_size_limit);
            let cause = format!("{} {what_happened}", if *count == 1 { one } else { many });
            tachos_trace::Loss { kind: kind.into(), count: *count as i64, cause, fix: fix.into() }
        };
        self.0.iter().map(explain).collect()
    }
}

/// The kind, what is counted, what happened to it, and the fix.
fn words(gap: Gap, has_size_limit: bool) -> (&'static str, [&'static str; 2], String, &'static str) {
    const EVENTS: [&str; 2] = ["event", "events"];
    const OPERATIONS: [&str; 2] = ["kernel or copy", "kernels or copies"];
    const BYTES: [&str; 2] = ["byte", "bytes"];
    const ALLOCATIONS: [&str; 2] = ["allocation", "allocations"];
    match gap {
        Gap::HeapStackless => (
            "heap_stackless",
            ALLOCATIONS,
            "counted under no stack, past a process's limit of a million stacks or four million frames".into(),
            "sample the heap, or with a longer --heap-interval",
        ),
        Gap::HeapMissed => (
            "heap_missed",
            ALLOCATIONS,
            "left out of the heap's sums, for lack of memory or at the size limit".into(),
            "sample the heap, or raise --max-size",
        ),
        Gap::Probe(Loss::BufferFull) => (
            "buffer_full",
            EVENTS,
            format!(
                "dropped from a full buffer: the recorder fell behind, or a process had over {CHUNKS} threads recording"
            ),
            "leave the recorder some CPU, or put the journal on a faster disk with --scratch",
        ),
        Gap::Probe(Loss::Unattached) => (
            "unattached",
            EVENTS,
            "dropped because a process could not hand a buffer to the recorder".into(),
            "check that it has not changed user, its ulimit -n, -v and -f, and that its sandbox allows memfd_create and Unix sockets",
        ),
        Gap::Probe(Loss::TooDeep) => (
            "too_deep",
            EVENTS,
            format!("dropped for nesting over {NESTING_LIMIT} deep"),
            "look for a push without a pop",
        ),
        Gap::Probe(Loss::SizeLimit) if has_size_limit => (
            "size_limit",
            EVENTS,
            "dropped because the trace reached --max-size".into(),
            "raise it, or record less with --duration or --capture-region",
        ),
        Gap::Probe(Loss::SizeLimit) => (
            "disk_full",
            EVENTS,
            "dropped because the journal could not be written".into(),
            "free some space, or move the journal with --scratch",
        ),
        Gap::Probe(Loss::Reentered) => (
            "reentered",
            ["marker call", "marker calls"],
            "ignored, from a signal handler that interrupted another".into(),
            "keep markers out of signal handlers",
        ),
        Gap::Probe(Loss::NameCut) => ("name_cut", ["name", "names"], format!("cut to {NAME_LIMIT} bytes"), ""),
        Gap::Probe(Loss::Unbalanced) => (
            "unbalanced",
            ["pop or stop", "pops or stops"],
            "matched nothing open".into(),
            "pop on the thread that pushed, and stop each range once",
        ),
        Gap::Probe(Loss::Untimed) => ("untimed", OPERATIONS, "left out for failing, or for having no times".into(), ""),
        Gap::Probe(Loss::Unreported) => (
            "unreported",
            OPERATIONS,
            "dropped by the GPU's runtime, which had no memory for its reports".into(),
            "leave the program more memory",
        ),
        Gap::Sampler(Lost::Samples) | Gap::Probe(Loss::Sample) => (
            "samples_lost",
            ["stack sample", "stack samples"],
            "lost because the recorder fell behind".into(),
            "leave the recorder some CPU, raise ulimit -l, or lower --sample-rate or --stack-size",
        ),
        Gap::Sampler(Lost::SchedulerRecords) => (
            "switches_lost",
            ["record", "records"],
            "of switches, forks or mappings lost because the recorder fell behind, so threads' times are too low"
                .into(),
            "leave the recorder some CPU, or raise ulimit -l",
        ),
        Gap::Sampler(Lost::PythonSamples) => (
            "python_samples_lost",
            ["Python sample", "Python samples"],
            "missed: the interpreter was slow to attach to, or its stack kept changing or was over 4,096 deep".into(),
            "",
        ),
        Gap::CpuOverSize => (
            "samples_size_limit",
            ["sample or thread state", "samples or thread states"],
            "dropped because the trace reached --max-size".into(),
            "raise it, or lower --sample-rate",
        ),
        Gap::Unfinished => (
            "unfinished",
            OPERATIONS,
            "left out, launched but not seen to finish".into(),
            "wait for the device before exiting, and check that each launch succeeds",
        ),
        Gap::TooManyPending => (
            "too_many_pending",
            EVENTS,
            format!("dropped because a process had {PENDING_LIMIT} ranges or launches unfinished"),
            "stop each range that is started",
        ),
        Gap::Unreadable => (
            "unreadable",
            BYTES,
            "of records skipped because the program wrote over its buffer".into(),
            "look for a stray write, with AddressSanitizer",
        ),
        Gap::JournalCut => {
            ("journal_cut", BYTES, "skipped at the journal's end, where a write was cut short".into(), "")
        }
        Gap::JournalDamaged { offset } => {
            ("journal_damaged", BYTES, format!("skipped because the journal is damaged at byte {offset}"), "")
        }
    }
}
