//! Finds out what an event really counts, on kernels whose right answers are known.
//!
//! [`kernels`] says what each kernel does in one turn of its loop. [`measure`] gives what events count in a turn.
//! [`identify`] looks for the simplest thing that explains those readings, and [`judge`] holds them against what a
//! preset's name promises.

#![deny(unsafe_code)]

mod concepts;
mod floats;
mod identify;
mod kernels;
mod list;
mod measure;
mod truth;

pub use concepts::promised_names;
pub use identify::{Identity, Verdict, identify, judge};
pub use kernels::{Family, Kernel, kernels};
pub use list::{Listed, read_list, with_qualifiers};
pub use measure::measure;
