//! Other tools' file formats, one module each.

#![forbid(unsafe_code)]

pub mod folded;
pub mod pprof;

use tachos_trace::Span;
use tachos_trace::cpu::{SampleTotal, Symbols};

/// One profile of a trace, native or Python.
pub struct Stacks<'a> {
    pub symbols: &'a Symbols,
    pub samples: &'a [SampleTotal],
    /// To be added as a stack of its own.
    pub unsampled_ns: u64,
    pub period_ns: u64,
    pub is_wall_clock: bool,
    /// In Unix time.
    pub span: Span,
}

impl Stacks<'_> {
    /// Samples may differ in weight, so a count is of whole periods.
    fn periods(&self, nanoseconds: u64) -> u64 {
        nanoseconds.saturating_add(self.period_ns / 2) / self.period_ns.max(1)
    }
}
