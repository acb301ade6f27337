//! Stack samples, and what threads were doing. Modules, frames, stacks and places are numbered by the writer's caller,
//! from 1, and 0 is none.

mod read;
mod write;

use std::rc::Rc;

use foldhash::HashMap;
pub(crate) use write::Batches;

use crate::{StringId, ThreadKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SampleKind {
    /// Its weight is CPU time.
    Native,
    /// The same, but it lacks its outer frames.
    Cut,
    /// Its weight is wall-clock time.
    Python,
    /// Its weight is how often the sampled event happened.
    Event,
    CutEvent,
}

impl SampleKind {
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Cut | Self::CutEvent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ThreadState {
    Running,
    Preempted,
    Asleep,
}

/// The innermost region and API call that a thread was in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    pub place: u32,
    pub call: Option<StringId>,
}

/// Samples that are alike, added up.
#[derive(Clone, Copy, Debug)]
pub struct SampleTotal {
    pub thread: ThreadKey,
    pub kind: SampleKind,
    pub stack: u64,
    pub context: Context,
    pub count: u64,
    pub weight: u64,
}

/// A running thread has no context.
#[derive(Clone, Copy, Debug)]
pub struct StateTotal {
    pub thread: ThreadKey,
    pub state: ThreadState,
    pub context: Context,
    pub duration: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Module {
    pub path: String,
    /// In hexadecimal.
    pub build_id: String,
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub module: u32,
    pub address: u64,
    /// The real function first, and then those inlined into it. Never empty.
    pub locations: Vec<Location>,
}

#[derive(Clone, Debug, Default)]
pub struct Location {
    pub function: Rc<str>,
    /// Empty if it is not known.
    pub file: Rc<str>,
    pub line: u32,
}

/// Everything that samples refer to.
#[derive(Debug, Default)]
pub struct Symbols {
    pub modules: HashMap<u32, Module>,
    pub frames: HashMap<u32, Frame>,
    /// Each with its parent, which has a lower number.
    stacks: HashMap<u64, (u64, u32)>,
    places: HashMap<u32, (u32, String)>,
    calls: HashMap<StringId, String>,
}

impl Symbols {
    /// Innermost first.
    pub fn frames_of(&self, stack: u64) -> impl Iterator<Item = (u32, &Frame)> {
        let nodes = std::iter::successors(self.stacks.get(&stack), |(parent, _)| self.stacks.get(parent));
        nodes.filter_map(|(_, frame)| Some((*frame, self.frames.get(frame)?)))
    }

    /// Innermost first.
    pub fn regions_of(&self, place: u32) -> impl Iterator<Item = &str> {
        std::iter::successors(self.places.get(&place), |(parent, _)| self.places.get(parent))
            .map(|(_, name)| name.as_str())
    }

    pub fn call_of(&self, context: Context) -> Option<&str> {
        self.calls.get(&context.call?).map(String::as_str)
    }
}
