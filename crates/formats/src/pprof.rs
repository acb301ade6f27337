//! pprof's gzipped protocol buffer. The messages here have only the fields that tachos fills.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;
use tachos_analysis::{CUT, UNSAMPLED};
use tachos_trace::cpu::Frame;

use crate::Stacks;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    start_unix_ns: i64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Clone, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct Tables {
    profile: Profile,
    strings: HashMap<String, u64>,
    functions: HashMap<(u64, u64), u64>,
    mappings: HashMap<u32, usize>,
    locations: HashMap<u32, u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn line(&mut self, function: &str, file: &str, line: u32) -> Line {
        let (name, file) = (self.string(function), self.string(file));
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(Function { id, name, file });
            id
        });
        Line { function, line: line.into() }
    }

    fn add_location(&mut self, mapping: u64, address: u64, lines: Vec<Line>) -> u64 {
        let id = self.profile.locations.len() as u64 + 1;
        self.profile.locations.push(Location { id, mapping, address, lines });
        id
    }

    fn named_location(&mut self, name: &str) -> u64 {
        let lines = vec![self.line(name, "", 0)];
        self.add_location(0, 0, lines)
    }

    fn location(&mut self, stacks: &Stacks<'_>, id: u32, frame: &Frame) -> u64 {
        if let Some(known) = self.locations.get(&id) {
            return *known;
        }
        let mapping = stacks.symbols.modules.get(&frame.module).map_or(0, |module| {
            let (path, build_id, next) =
                (self.string(&module.path), self.string(&module.build_id), self.mappings.len());
            let index = *self.mappings.entry(frame.module).or_insert(next);
            self.profile.mappings.extend((index == next).then(|| Mapping {
                id: next as u64 + 1,
                limit: 0,
                path,
                build_id,
                has_functions: true,
            }));
            let mapping = &mut self.profile.mappings[index];
            mapping.limit = mapping.limit.max(frame.address.saturating_add(1));
            mapping.id
        });
        let lines = frame.locations.iter().rev().map(|at| self.line(&at.function, &at.file, at.line)).collect();
        let location = self.add_location(mapping, frame.address, lines);
        *self.locations.entry(id).or_insert(location)
    }
}

pub fn write(out: &mut dyn Write, stacks: &Stacks<'_>) -> io::Result<()> {
    let mut tables = Tables::default();
    tables.string("");
    let types = [
        ("samples", "count"),
        stacks
            .event
            .map_or((if stacks.is_wall_clock { "wall" } else { "cpu" }, "nanoseconds"), |event| (event, "count")),
    ];
    let types = types.map(|(kind, unit)| ValueType { kind: tables.string(kind), unit: tables.string(unit) });
    let mut cut = None;
    for sample in stacks.samples {
        let mut locations: Vec<_> =
            stacks.symbols.frames_of(sample.stack).map(|(id, frame)| tables.location(stacks, id, frame)).collect();
        locations.extend(sample.kind.is_cut().then(|| *cut.get_or_insert_with(|| tables.named_location(CUT))));
        let region = stacks.symbols.regions_of(sample.context.place).next();
        let labels =
            region.map(|name| Label { key: tables.string("region"), text: tables.string(name) }).into_iter().collect();
        tables.profile.samples.push(Sample { locations, values: vec![sample.count, sample.weight], labels });
    }
    if stacks.unsampled_ns > 0 {
        let (locations, values) =
            (vec![tables.named_location(UNSAMPLED)], vec![stacks.periods(stacks.unsampled_ns), stacks.unsampled_ns]);
        tables.profile.samples.push(Sample { locations, values, labels: Vec::new() });
    }
    let profile = Profile {
        period_type: Some(types[1].clone()),
        sample_types: types.into(),
        period: stacks.period_ns,
        start_unix_ns: stacks.span.start,
        duration_ns: stacks.span.duration(),
        ..tables.profile
    };
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.try_finish()
}
