//! The result. Every list is sorted, largest total first. Times are nanoseconds.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub kernels: Vec<Row>,
    pub copies: Vec<Row>,
    pub allocations: Vec<Row>,
    /// Only imports have any.
    #[serde(default)]
    pub device_spans: Vec<Row>,
    pub calls: Vec<Row>,
    /// Each before its children.
    pub regions: Vec<Region>,
    pub ranges: Vec<Row>,
    pub marks: Vec<Row>,
    pub launches: Vec<Launches>,
    pub devices: Vec<Device>,
    /// There were so many names that later ones lost their numbers, or became [`OTHER_NAMES`](crate::OTHER_NAMES).
    pub has_merged_names: bool,
}

impl Summary {
    /// The name that it is stored under. Change it with the structure or the arithmetic: older traces are then scanned.
    pub const KIND: &str = "report.1";

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a summary always serialises")
    }

    /// The regions and ranges, but for a region within another of the same name, which is part of that.
    pub fn outermost(&self) -> impl Iterator<Item = &Row> {
        let is_outermost = |region: &&Region| {
            region.shown && self.ancestry(region.parent).all(|outer| outer.row.name != region.row.name)
        };
        self.regions.iter().filter(is_outermost).map(|region| &region.row).chain(&self.ranges)
    }

    /// A region and those around it, innermost first.
    pub fn ancestry(&self, region: Option<usize>) -> impl Iterator<Item = &Region> {
        let earlier = |index: &usize| self.regions.get(*index)?.parent.filter(|parent| parent < index);
        std::iter::successors(region, earlier).filter_map(|index| self.regions.get(index))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub calls: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
    pub bytes: u64,
    /// How many of the calls never ended.
    pub open: u64,
}

impl Row {
    #[inline]
    pub(crate) fn add(&mut self, duration: u64) {
        self.min = if self.calls == 0 { duration } else { self.min.min(duration) };
        self.max = self.max.max(duration);
        self.total = self.total.saturating_add(duration);
        self.calls += 1;
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        if other.calls > 0 {
            self.min = if self.calls == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            let sums = [
                (&mut self.calls, other.calls),
                (&mut self.total, other.total),
                (&mut self.bytes, other.bytes),
                (&mut self.open, other.open),
            ];
            sums.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
        }
    }

    pub fn mean(&self) -> u64 {
        self.total.checked_div(self.calls).unwrap_or(0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub row: Row,
    pub parent: Option<usize>,
    /// The time for which it was its thread's innermost region.
    pub self_time: u64,
    /// False for one that the filter leaves out, and that is only here as the place of something else.
    pub shown: bool,
}

/// The kernels that were launched with one region innermost, or with `None` outside any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launches {
    pub region: Option<usize>,
    pub kernels: Vec<Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub index: i64,
    pub name: String,
    pub operations: u64,
    /// The time for which at least one kernel or copy ran.
    pub busy: u64,
    /// From the start of the first to the end of the last.
    pub active: u64,
}
