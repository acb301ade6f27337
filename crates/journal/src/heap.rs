//! What is journalled of the heap. As with frames, no struct changes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Method {
    /// The mean bytes from one sample to the next, or 0 for every allocation.
    pub interval: u64,
    pub short_life_ns: u64,
    pub watches_access: bool,
}

/// What has changed in the sums of one program that a process has run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub process: u32,
    pub at: u64,
    /// The program has ended, and a later update of the process is of another.
    pub is_last: bool,
    /// New regions: a number, the parent's or 0, and a name.
    pub places: Vec<(u32, u32, String)>,
    /// Each replaces an earlier one of its stack and place.
    pub sites: Vec<Site>,
    /// Further allocations that have no stack, and that are in no sum.
    pub stackless: u64,
    pub missed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub stack: u64,
    pub place: u32,
    pub is_cut: bool,
    pub count: u64,
    pub bytes: u64,
    pub live_count: u64,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// The sum of all blocks' lifetimes, up to the update's time.
    pub lifetime_ns: f64,
    /// Of those that were freed.
    pub longest_life_ns: u64,
    pub short_lived: u64,
    pub sizes: [u64; 2],
    /// Blocks that were watched, those of them that were measured, their pages times windows, and those in use.
    pub access: [u64; 4],
}
