//! NVIDIA's counters from Volta on. `libnvperf_host` knows their names and plans passes, with no GPU or driver.
//! CUPTI's range profiler collects them.

#![allow(unsafe_code, missing_docs, reason = "NVIDIA's libraries")]

mod abi;
mod host;
mod ranges;
pub mod search;

pub use host::{Chip, Plan, host_library};
pub use ranges::{Profiler, Ranges, Session};
