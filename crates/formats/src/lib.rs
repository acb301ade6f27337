//! Other tools' file formats, one module each.

#![forbid(unsafe_code)]

mod amd;
pub mod chrome;
mod facts;
pub mod folded;
pub mod import;
mod json;
mod nesting;
mod nsys;
mod number;
pub mod papi;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod rocprofv3;
pub mod roctracer;
mod rpd;
mod sqlite;
mod text;

use tachos_trace::Span;
use tachos_trace::cpu::{SampleTotal, Symbols};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Trace(#[from] tachos_trace::Error),
    #[error(transparent)]
    Write(#[from] std::io::Error),
}

/// One profile of a trace, native or Python.
pub struct Stacks<'a> {
    pub symbols: &'a Symbols,
    pub samples: &'a [SampleTotal],
    /// To be added as a stack of its own.
    pub unsampled_ns: u64,
    pub period_ns: u64,
    pub is_wall_clock: bool,
    /// What was sampled on, if not time. Weights are then numbers of it.
    pub event: Option<&'a str>,
    /// In Unix time.
    pub span: Span,
}

impl Stacks<'_> {
    /// Samples may differ in weight, so a count is of whole periods.
    fn periods(&self, nanoseconds: u64) -> u64 {
        nanoseconds.saturating_add(self.period_ns / 2) / self.period_ns.max(1)
    }
}
