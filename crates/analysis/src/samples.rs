//! The stack samples and thread states that a filter leaves.

use foldhash::{HashMap, HashSet};
use tachos_trace::cpu::{Context, SampleKind, SampleTotal, StateTotal, Symbols, ThreadState};
use tachos_trace::{Span, Trace};

use crate::filter::{Pattern, Selection};
use crate::{Error, Filter};

/// The CPU time that no sample stands for: in system calls, in threads shorter than a period, or lost.
pub const UNSAMPLED: &str = "[kernel or unsampled]";
/// Stands for the outer frames that a stack lacks.
pub const CUT: &str = "[cut stack]";

#[derive(Debug, Default)]
pub struct Samples {
    pub symbols: Symbols,
    pub native: Vec<SampleTotal>,
    pub python: Vec<SampleTotal>,
    pub event: Vec<SampleTotal>,
    /// Under a filter by name, only waits: running time has no region.
    pub states: Vec<StateTotal>,
}

impl Samples {
    pub(crate) fn read(trace: &Trace, selection: &Selection, filter: &Filter) -> Result<Self, Error> {
        let symbols = trace.symbols()?;
        let threads: HashSet<_> = selection.threads.iter().map(|thread| thread.key).collect();
        let patterns: Vec<_> = filter.names.iter().map(|text| Pattern::new(text)).collect();
        let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
        let is_inside = |context: Context| {
            patterns.is_empty() || symbols.regions_of(context.place).chain(symbols.call_of(context)).any(matches)
        };
        let mut frames_matching = HashMap::default();
        let mut passes_through = |stack| {
            symbols.frames_of(stack).any(|(id, frame)| {
                *frames_matching
                    .entry(id)
                    .or_insert_with(|| frame.locations.iter().any(|location| matches(&location.function)))
            })
        };
        let mut samples = trace.sample_totals(selection.window)?;
        samples.retain(|sample| {
            threads.contains(&sample.thread) && (is_inside(sample.context) || passes_through(sample.stack))
        });
        let (python, rest): (_, Vec<_>) = samples.into_iter().partition(|sample| sample.kind == SampleKind::Python);
        let (native, event) =
            rest.into_iter().partition(|sample| matches!(sample.kind, SampleKind::Native | SampleKind::Cut));
        let mut states = trace.state_totals(Some(selection.window).filter(|window| *window != Span::ALL))?;
        states.retain(|state| threads.contains(&state.thread) && is_inside(state.context));
        Ok(Self { symbols, native, python, event, states })
    }

    /// Over all threads at once, so that their rounding cancels out.
    pub fn unsampled(&self) -> u64 {
        let running =
            self.states.iter().filter(|total| total.state == ThreadState::Running).map(|total| total.duration);
        running.fold(0, u64::saturating_add).saturating_sub(weight(&self.native))
    }
}

pub(crate) fn weight(samples: &[SampleTotal]) -> u64 {
    samples.iter().map(|sample| sample.weight).fold(0, u64::saturating_add)
}
