//! Which part of a trace to look at.

use std::collections::HashSet;

use tachos_trace::{ProcessInfo, Span, ThreadInfo, ThreadKey, Trace};
use wildmatch::WildMatch;

use crate::Error;

/// An empty list admits everything. A text is a substring, or with `*` or `?` a pattern for the whole name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Pids, or texts for commands.
    pub processes: Vec<String>,
    /// Thread ids, or texts for names.
    pub threads: Vec<String>,
    /// A matching region brings along all that happened in it.
    pub names: Vec<String>,
    /// Nanoseconds from the start of the recording. What crosses an edge is cut there.
    pub from: Option<u64>,
    pub to: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Pattern(String, WildMatch);

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self(text.into(), WildMatch::new(text))
    }

    /// A pasted C++ name has stars of its own, so a substring always matches.
    pub fn matches(&self, name: &str) -> bool {
        name.contains(&self.0) || self.1.matches(name)
    }
}

pub(crate) struct Selection {
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<ThreadInfo>,
    pub window: Span,
}

impl Selection {
    /// `None` if the filter leaves all threads.
    pub fn narrowed(&self, filter: &Filter) -> Option<Vec<ThreadKey>> {
        let is_narrowed = !(filter.processes.is_empty() && filter.threads.is_empty());
        is_narrowed.then(|| self.threads.iter().map(|thread| thread.key).collect())
    }
}

impl Filter {
    /// Whether it takes only some of a process's threads or time.
    pub fn cuts_processes(&self) -> bool {
        !self.threads.is_empty() || self.from.or(self.to).is_some()
    }

    pub(crate) fn select(&self, trace: &Trace, extent: Span) -> Result<Selection, Error> {
        let processes =
            choose("process", trace.processes()?, &self.processes, |process| (process.pid, &process.command))?;
        let pids: HashSet<_> = processes.iter().map(|process| process.pid).collect();
        let threads = trace.threads()?.into_iter().filter(|thread| pids.contains(&thread.pid)).collect();
        let threads = choose("thread", threads, &self.threads, |thread| (thread.tid, &thread.name))?;
        let time = |offset| extent.start.saturating_add_unsigned(offset);
        let window = Span { start: self.from.map_or(i64::MIN, time), end: self.to.map_or(i64::MAX, time) };
        if window.start >= window.end.min(extent.end) && (self.from.is_some() || self.to.is_some()) {
            return Err(Error::EmptyWindow(extent.duration()));
        }
        Ok(Selection { processes, threads, window })
    }
}

fn choose<T>(
    kind: &'static str,
    all: Vec<T>,
    wanted: &[String],
    identify: impl Fn(&T) -> (i64, &String),
) -> Result<Vec<T>, Error> {
    let patterns: Vec<_> = wanted.iter().map(|text| Pattern::new(text)).collect();
    let matches = |pattern: &Pattern, (id, name): (i64, &String)| {
        pattern.0.parse().map_or_else(|_| pattern.matches(name), |number: i64| number == id)
    };
    if let Some(unmet) = patterns.iter().find(|pattern| !all.iter().any(|item| matches(pattern, identify(item)))) {
        const LISTED: usize = 8;
        let mut known: Vec<_> =
            all.iter().take(LISTED).map(&identify).map(|(id, name)| format!("{id} ({name:.40})")).collect();
        match all.len() {
            0 => known.push("none".into()),
            1..=LISTED => {}
            count => known.push(format!("and {} more", count - LISTED)),
        }
        return Err(Error::NoMatch { kind, pattern: unmet.0.clone(), known: known.join(", ") });
    }
    let is_wanted = |item: &T| patterns.is_empty() || patterns.iter().any(|pattern| matches(pattern, identify(item)));
    Ok(all.into_iter().filter(is_wanted).collect())
}
