//! A profile in memory. Every list keeps the order of its input, on which an indexed file's bytes depend.

use foldhash::HashSet;
use foldhash::fast::RandomState;
use tachos_symbols::Position;

use crate::Block;

pub(crate) type Map<Key, Value> = indexmap::IndexMap<Key, Value, RandomState>;
pub(crate) type Set<Key> = indexmap::IndexSet<Key, RandomState>;

/// An index into [`Profile::stacks`].
pub(crate) type StackId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u64,
    /// From the line on which the function is declared.
    pub line_offset: u32,
    pub column: u32,
    pub is_inline: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub allocations: Vec<(StackId, Block)>,
    /// Each with its possible callees.
    pub calls: Vec<(StackId, Vec<u64>)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Datum {
    Symbol(String),
    /// The hash of a string literal.
    Literal(u64),
}

#[derive(Clone, Default)]
pub(crate) struct Accesses {
    pub count: u64,
    pub locations: Vec<(String, u32)>,
}

/// How often static data is used.
#[derive(Default)]
pub(crate) struct DataAccess {
    pub sampled: Map<Datum, Accesses>,
    pub cold_symbols: Set<String>,
    pub cold_literals: Set<u64>,
}

#[derive(Default)]
pub struct Profile {
    pub(crate) frames: Set<Frame>,
    /// Indices of frames, innermost first.
    pub(crate) stacks: Set<Box<[u32]>>,
    pub(crate) records: Map<u64, Record>,
    pub(crate) data: DataAccess,
    /// Of the functions whose names the input gave.
    pub(crate) names: Map<u64, String>,
    /// The one that an indexed file of version 4 has.
    pub(crate) stored_summary: Option<[u64; 6]>,
}

/// Of a function's linkage name.
pub fn guid(name: &str) -> u64 {
    let without = |name: &'_ str, marker| {
        name.rsplit_once(marker).filter(|(_, rest)| !rest.contains('.')).map_or(name.len(), |(start, _)| start.len())
    };
    let name = &name[..without(name, ".llvm.")];
    u128::from_le_bytes(md5::compute(&name[..without(name, ".part.")]).0) as u64
}

impl DataAccess {
    pub fn is_empty(&self) -> bool {
        self.sampled.is_empty() && self.cold_symbols.is_empty() && self.cold_literals.is_empty()
    }

    pub fn add(&mut self, datum: Datum, accesses: Accesses) {
        let Some(known) = self.sampled.get_mut(&datum) else { return drop(self.sampled.insert(datum, accesses)) };
        known.count = known.count.saturating_add(accesses.count);
        let all = std::mem::take(&mut known.locations).into_iter().chain(accesses.locations);
        known.locations = all.collect::<Set<_>>().into_iter().collect();
    }
}

impl Profile {
    pub(crate) fn frame_id(&mut self, frame: Frame) -> u32 {
        self.frames.insert_full(frame).0 as u32
    }

    pub(crate) fn stack_id(&mut self, frames: &[u32]) -> StackId {
        self.stacks.get_index_of(frames).unwrap_or_else(|| self.stacks.insert_full(frames.into()).0) as StackId
    }

    pub(crate) fn frames_of(&self, stack: StackId) -> impl ExactSizeIterator<Item = Frame> + Clone {
        self.stacks[stack as usize].iter().map(|frame| self.frames[*frame as usize])
    }

    pub(crate) fn name(&mut self, function: &str) -> u64 {
        let guid = guid(function);
        self.names.entry(guid).or_insert_with(|| function.into());
        guid
    }

    /// Each allocation stack once, though it may be in several records.
    pub(crate) fn contexts(&self) -> impl Iterator<Item = &(StackId, Block)> {
        let mut seen = HashSet::default();
        self.records.values().flat_map(|record| &record.allocations).filter(move |(stack, _)| seen.insert(*stack))
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.data.is_empty()
    }
}

/// Makes a profile of machine stacks. Those that have the same source positions are added up.
#[derive(Default)]
pub struct Builder {
    profile: Profile,
    blocks: Map<StackId, Block>,
    calls: Map<u64, Set<StackId>>,
}

impl Builder {
    /// `calls` are the machine's calls from the innermost out, each with its inlined frames first.
    pub fn add<'a>(&mut self, calls: impl IntoIterator<Item = &'a [Position]>, block: &Block) {
        let (profile, mut whole) = (&mut self.profile, Vec::new());
        for positions in calls {
            let start = whole.len();
            for (index, position) in positions.iter().enumerate() {
                let (function, is_inline) = (profile.name(&position.function), index + 1 < positions.len());
                let line_offset = position.line.wrapping_sub(position.function_line);
                whole.push(profile.frame_id(Frame { function, line_offset, column: position.column, is_inline }));
            }
            // The allocation itself is no call site.
            for index in start.max(1)..whole.len() {
                let function = profile.frames[whole[index] as usize].function;
                self.calls.entry(function).or_default().insert(profile.stack_id(&whole[start..]));
            }
        }
        if !whole.is_empty() {
            self.blocks.entry(profile.stack_id(&whole)).or_default().add(block);
        }
    }

    pub fn finish(self) -> Profile {
        let Self { mut profile, blocks, calls } = self;
        for (stack, block) in blocks {
            let inlined = profile.frames_of(stack).take_while(|frame| frame.is_inline).count();
            let owners: Set<_> = profile.frames_of(stack).take(inlined + 1).map(|frame| frame.function).collect();
            for function in owners {
                profile.records.entry(function).or_default().allocations.push((stack, block.clone()));
            }
        }
        for (function, stacks) in calls {
            profile.records.entry(function).or_default().calls.extend(stacks.into_iter().map(|it| (it, Vec::new())));
        }
        profile
    }
}
