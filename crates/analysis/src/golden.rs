//! ROCTracer's comparison with a golden trace. Both traces are reduced to names and threads: times and arguments are
//! never compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fancy_regex::Regex;
use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    Host(i64),
    Queue(i64, i64),
}

impl fmt::Display for Thread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(tid) => write!(out, "thread {tid}"),
            Self::Queue(device, queue) => write!(out, "queue {device}:{queue}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub name: &'a str,
    pub thread: Thread,
    pub line: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Always passes.
    None,
    /// The files are identical.
    Diff,
    #[default]
    Count,
    Order,
    /// The same set of names.
    Events,
}

/// A pattern is a regular expression, searched for anywhere in a name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub mode: Mode,
    pub pattern: String,
    pub ignore_event: Option<String>,
    pub ignore_count: Option<String>,
    /// It was given as a number, as in March 2020.
    pub is_numbered: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("`{0}` is no regular expression: {1}")]
    Pattern(String, String),
}

impl Level {
    /// The line of a levels file for the trace of this name. The last one counts.
    pub fn find(levels: &str, trace: &str) -> Result<Option<Self>, Error> {
        let lines = levels.replace("\r\n", "\n");
        let lines = lines.split(['\n', '\r']).zip(1..).map(|(line, number)| (line.split_whitespace(), number));
        let found = lines.filter_map(|(mut words, number)| (words.next()? == trace).then_some((words, number))).last();
        found.map(|(words, number)| Self::parse(words).map_err(|cause| Error::Line(number, cause))).transpose()
    }

    fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let (mut level, mut mode) = (Self::default(), None);
        while let Some(word) = words.next() {
            let mut pattern = || words.next().map(String::from).ok_or(format!("{word} needs a pattern"));
            level.is_numbered |= word.len() == 1;
            match &*word.to_lowercase() {
                "--check-none" | "0" => mode = Some(Mode::None),
                "--check-diff" | "3" => mode = Some(Mode::Diff),
                "1" => mode = Some(Mode::Count),
                "2" => mode = Some(Mode::Order),
                "--check-count" => (mode, level.pattern) = (Some(Mode::Count), pattern()?),
                "--check-order" => (mode, level.pattern) = (Some(Mode::Order), pattern()?),
                "--check-events" => (mode, level.pattern) = (Some(Mode::Events), pattern()?),
                "--ignore-event" => level.ignore_event = Some(pattern()?),
                "--ignore-count" => level.ignore_count = Some(pattern()?),
                _ => return Err(format!("`{word}` is no mode or option")),
            }
        }
        Ok(Self { mode: mode.ok_or("it gives no mode")?, ..level })
    }
}

/// What a level makes of one name.
struct Name {
    text: String,
    is_compared: bool,
    is_uncounted: bool,
    count: u64,
}

/// One trace, reduced as a level says.
pub struct Reduced {
    mode: Mode,
    /// For what is compared, what is ignored, and what may occur in any number.
    patterns: [Option<Regex>; 3],
    has_old_faults: bool,
    ids: HashMap<String, usize>,
    names: Vec<Name>,
    /// Each event's name and line.
    threads: BTreeMap<Thread, Vec<(u32, u32)>>,
    failure: Option<Error>,
}

/// The first way in which a trace differs from the golden one.
#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    pub subject: String,
    pub expected: String,
    pub actual: String,
}

impl Reduced {
    /// With `has_old_faults`, names that may occur in any number are dropped, and so `Events` compares nothing.
    pub fn new(level: &Level, has_old_faults: bool) -> Result<Self, Error> {
        let compile = |pattern: Option<&String>| {
            let compile = |pattern: &String| {
                Regex::new(pattern).map_err(|error| Error::Pattern(pattern.clone(), error.to_string()))
            };
            pattern.map(compile).transpose()
        };
        Ok(Self {
            mode: level.mode,
            patterns: [
                compile(Some(&level.pattern))?,
                compile(level.ignore_event.as_ref())?,
                compile(level.ignore_count.as_ref())?,
            ],
            has_old_faults,
            ids: HashMap::default(),
            names: Vec::new(),
            threads: BTreeMap::new(),
            failure: None,
        })
    }

    /// How many events it has, compared or not.
    pub fn events(&self) -> u64 {
        self.names.iter().map(|name| name.count).sum()
    }

    pub fn compares_any(&self) -> bool {
        self.names.iter().any(|name| name.is_compared)
    }

    pub fn add(&mut self, event: Event<'_>) {
        let id = self.ids.get(event.name).copied().unwrap_or_else(|| self.judge(event.name));
        let name = &mut self.names[id];
        name.count += 1;
        if self.mode == Mode::Order && name.is_compared {
            let events = self.threads.entry(event.thread).or_default();
            if !(name.is_uncounted && events.last().is_some_and(|(last, _)| *last as usize == id)) {
                events.push((id as u32, event.line as u32));
            }
        }
    }

    fn judge(&mut self, text: &str) -> usize {
        let [is_chosen, is_ignored, is_uncounted] = self.patterns.each_ref().map(|pattern| {
            pattern.as_ref().is_some_and(|pattern| {
                let failed = |error: fancy_regex::Error| {
                    self.failure = Some(Error::Pattern(pattern.as_str().into(), error.to_string()))
                };
                pattern.is_match(text).map_err(failed).unwrap_or(false)
            })
        });
        let is_uncounted = is_uncounted || self.mode == Mode::Events;
        let is_dropped = is_ignored || self.has_old_faults && is_uncounted && self.mode != Mode::Order;
        self.names.push(Name { text: text.into(), is_compared: is_chosen && !is_dropped, is_uncounted, count: 0 });
        *self.ids.entry(text.into()).or_insert(self.names.len() - 1)
    }

    /// `self` is the golden trace. Counts give every name that differs, and orders the first place in each thread.
    pub fn differences(mut self, mut other: Self) -> Result<Vec<Difference>, Error> {
        match self.failure.take().or(other.failure.take()) {
            Some(failure) => Err(failure),
            None if self.mode == Mode::Order => Ok(self.order_differences(&other)),
            None => Ok(self.count_differences(&other)),
        }
    }

    fn count_differences(&self, other: &Self) -> Vec<Difference> {
        let mut seen = BTreeSet::new();
        let names = self.names.iter().chain(&other.names).filter(|name| name.is_compared && seen.insert(&name.text));
        let differences = names.map(|name| {
            let [expected, actual] =
                [self, other].map(|side| match side.ids.get(&name.text).map(|id| side.names[*id].count) {
                    Some(_) if name.is_uncounted => "present".into(),
                    None if name.is_uncounted => "absent".into(),
                    count => count.unwrap_or(0).to_string(),
                });
            let subject = if name.is_uncounted { name.text.clone() } else { format!("the count of {}", name.text) };
            Difference { subject, expected, actual }
        });
        differences.filter(|difference| difference.expected != difference.actual).collect()
    }

    /// Threads are paired by the rank of their ids, and queues likewise.
    fn order_differences(&self, other: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (are_queues, kind) in [(false, "threads"), (true, "queues")] {
            let [golden, actual] = [self, other].map(|side| {
                let is_wanted = |(thread, _): &(&Thread, _)| matches!(thread, Thread::Queue(..)) == are_queues;
                side.threads.iter().filter(is_wanted).collect::<Vec<_>>()
            });
            for ((golden_thread, golden), (thread, actual)) in golden.iter().zip(&actual) {
                let name = |side: &'_ Self, event: Option<&(u32, u32)>| {
                    event.map(|(id, _)| side.names[*id as usize].text.clone())
                };
                let is_same = |index: &usize| {
                    let texts = golden.get(*index).zip(actual.get(*index));
                    texts.is_some_and(|(first, second)| {
                        self.names[first.0 as usize].text == other.names[second.0 as usize].text
                    })
                };
                let Some(index) = (0..golden.len().max(actual.len())).find(|index| !is_same(index)) else { continue };
                let [expected, actual] =
                    [(self, golden.get(index)), (other, actual.get(index))].map(|(side, event)| {
                        name(side, event)
                            .zip(event)
                            .map_or("no more events".into(), |(name, (_, line))| format!("{name} (line {line})"))
                    });
                let subject = format!("event {} of {thread}, which is the golden trace's {golden_thread}", index + 1);
                differences.push(Difference { subject, expected, actual });
            }
            if golden.len() != actual.len() {
                let [expected, actual] = [golden.len(), actual.len()].map(|count| count.to_string());
                differences.push(Difference { subject: format!("the number of {kind}"), expected, actual });
            }
        }
        differences
    }
}
