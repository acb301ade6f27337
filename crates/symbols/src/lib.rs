//! Turns addresses into source frames.
//!
//! Broken or missing information never fails a lookup: DWARF gives way to the symbol table, and that to nothing.

#![forbid(unsafe_code)]

mod binary;
mod debug_file;
mod demangle;
mod perf_map;
mod sources;
mod symbolizer;
mod table;

pub use binary::{Binary, Section};
pub use demangle::{function_name, kernel_name};
pub use perf_map::PerfMap;
pub use sources::{Position, Sources, with_sources};
pub use symbolizer::{Location, Symbolizer};
