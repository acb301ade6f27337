//! One table of a report, in a form that every output format can take.

use std::cmp::Reverse;

use super::units;

/// How many enclosing regions or callers a path names.
const PATH_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Column {
    /// In JSON and CSV.
    pub key: &'static str,
    pub heading: &'static str,
}

macro_rules! columns {
    ($($name:ident $key:literal $heading:literal,)*) => {
        $(pub const $name: Column = Column { key: $key, heading: $heading };)*
        pub const ALL_COLUMNS: &[Column] = &[$($name),*];
    };
}

columns! {
    CALLS "calls" "Calls", TOTAL "total_ns" "Total", SELF "self_ns" "Self", MEAN "mean_ns" "Mean", MIN "min_ns" "Min",
    MAX "max_ns" "Max", BYTES "bytes" "Bytes", OPERATIONS "operations" "Operations", BUSY "busy_ns" "Busy",
    ACTIVE "active_ns" "First to last", SHARE "share" "Share", SELF_SHARE "self_share" "Share",
    RUNNING "running_ns" "Running", UNSAMPLED "unsampled_ns" "Unsampled", PREEMPTED "preempted_ns" "Preempted",
    ASLEEP "asleep_ns" "Asleep", THREADS "threads" "Threads", IMBALANCE "imbalance_ns" "Imbalance",
    IMBALANCE_SHARE "imbalance_share" "Share", LOCKS "locks_ns" "Locks", AMOUNT "value" "Value",
    AMOUNT_A_CALL "value_per_call" "A call", COUNTED_SHARE "counted_share" "Counted", SELF_EVENTS "self_events" "Self",
    EVENTS "total_events" "Total", JOULES "joules" "Joules", WATTS "watts" "Watts", READINGS "readings" "Readings",
    LEAST "least" "Least", MOST "most" "Most", BLOCKS "allocations" "Allocations", PEAK_BYTES "peak_bytes" "At the peak",
    LEAKED_BYTES "leaked_bytes" "Never freed", LEAKED_BLOCKS "leaked_allocations" "Allocations",
    SHORT_LIVED "short_lived" "Short-lived", LIFETIME "mean_life_ns" "Mean life", LEAST_BYTES "least_bytes" "Least",
    MOST_BYTES "most_bytes" "Most", MEASURED "measured_share" "Measured", IN_USE "used_share" "In use",
    COMPUTE "compute_ns" "Compute", COMMUNICATION "communication_ns" "Communication",
    EXPOSED_COMMUNICATION "exposed_communication_ns" "Exposed", EXPOSED_MEMORY "exposed_memory_ns" "Copies",
    IDLE "idle_ns" "Idle", RANKS "ranks" "Ranks", SLOWEST "slowest_rank" "Slowest", MESSAGES "messages" "Messages",
}

#[derive(Clone, Copy)]
pub enum Value {
    Count(u64),
    Time(u64),
    Bytes(u64),
    Share(f64),
    Rank(u32),
    /// In a unit that its line names.
    Amount(f64),
    Missing,
    /// It would mean nothing.
    Blank,
}

impl Value {
    pub fn share(part: u64, whole: u64) -> Self {
        Self::Share(part as f64 / whole.max(1) as f64)
    }

    pub fn for_people(self) -> String {
        match self {
            Self::Count(count) => units::count(count),
            Self::Time(time) => units::time(time),
            Self::Bytes(bytes) => units::bytes(bytes),
            Self::Share(share) => units::share(share),
            Self::Rank(rank) => format!("rank {rank}"),
            Self::Amount(amount) => units::amount(amount),
            Self::Missing => "not counted".into(),
            Self::Blank => String::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Flat,
    /// A line's path ends with its own name.
    Tree,
    /// A line's path is the region that it is grouped under.
    Groups,
}

pub struct Section {
    pub key: &'static str,
    pub title: &'static str,
    pub shape: Shape,
    pub columns: &'static [Column],
    pub lines: Vec<Line>,
    /// How many lines `--top` left out.
    pub omitted: usize,
}

impl Section {
    /// Leaves out the lines whose first figure is no time at all.
    pub fn drop_idle_lines(&mut self) {
        let before = self.lines.len();
        self.lines.retain(|line| !matches!(line.values.first(), Some(Value::Time(0))));
        self.omitted += before - self.lines.len();
    }

    /// Keeps the first `top` lines.
    pub fn flat(
        key: &'static str,
        title: &'static str,
        columns: &'static [Column],
        top: usize,
        lines: impl ExactSizeIterator<Item = Line>,
    ) -> Self {
        Self {
            key,
            title,
            shape: Shape::Flat,
            columns,
            omitted: lines.len().saturating_sub(top),
            lines: lines.take(top).collect(),
        }
    }
}

/// Which of the optional fields it has is the same throughout a section.
#[derive(Default)]
pub struct Line {
    pub name: String,
    /// For people, where it differs.
    pub label: Option<String>,
    /// Shown faintly after the name.
    pub remark: String,
    pub path: String,
    pub depth: usize,
    /// One for each column.
    pub values: Vec<Value>,
    pub open: Option<u64>,
    /// For JSON and CSV.
    pub texts: Vec<(&'static str, String)>,
    pub numbers: Vec<(&'static str, i64)>,
}

pub const TEXT_KEYS: [&str; 7] = ["module", "file", "function", "unit", "kind", "hostname", "cpus"];
pub const NUMBER_KEYS: [&str; 5] = ["line", "pid", "tid", "rank", "peer"];

pub fn path<'a>(innermost_first: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = innermost_first.take(PATH_DEPTH + 1).collect();
    if let Some(outermost) = names.get_mut(PATH_DEPTH) {
        *outermost = "…";
    }
    names.reverse();
    names.join(" > ")
}

/// Which items are among the `top` largest. Of equal ones, the earlier win.
pub fn largest(totals: impl Iterator<Item = u64>, top: usize) -> Vec<bool> {
    let mut order: Vec<_> = totals.map(Reverse).zip(0..).collect();
    order.sort_unstable();
    let mut chosen = vec![false; order.len()];
    order.iter().take(top).for_each(|(_, index): &(_, usize)| chosen[*index] = true);
    chosen
}
