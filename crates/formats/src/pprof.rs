//! pprof's gzipped protocol buffer. The messages here have only the fields that tachos fills.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;
use tachos_analysis::{CUT, UNSAMPLED};
use tachos_trace::Span;
use tachos_trace::cpu::{Frame, Symbols};
use tachos_trace::heap::Site;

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
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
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
    cut: Option<u64>,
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

    fn location(&mut self, symbols: &Symbols, id: u32, frame: &Frame) -> u64 {
        if let Some(known) = self.locations.get(&id) {
            return *known;
        }
        let mapping = symbols.modules.get(&frame.module).map_or(0, |module| {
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

    /// `types` are the names and units of each sample's values.
    fn new(types: &[(&str, &str)], span: Span) -> Self {
        let mut tables = Self::default();
        tables.string("");
        let types = types.iter().map(|(kind, unit)| ValueType { kind: tables.string(kind), unit: tables.string(unit) });
        tables.profile.sample_types = types.collect();
        (tables.profile.start_unix_ns, tables.profile.duration_ns) = (span.start, span.duration());
        tables
    }

    fn sample(&mut self, symbols: &Symbols, (stack, is_cut, place): (u64, bool, u32), values: Vec<u64>) {
        let mut locations: Vec<_> =
            symbols.frames_of(stack).map(|(id, frame)| self.location(symbols, id, frame)).collect();
        if is_cut {
            self.cut = self.cut.or_else(|| Some(self.named_location(CUT)));
            locations.extend(self.cut);
        }
        let label =
            symbols.regions_of(place).next().map(|name| Label { key: self.string("region"), text: self.string(name) });
        self.profile.samples.push(Sample { locations, values, labels: label.into_iter().collect() });
    }

    fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::default());
        gzip.write_all(&self.profile.encode_to_vec())?;
        gzip.try_finish()
    }
}

pub fn write(out: &mut dyn Write, stacks: &Stacks<'_>) -> io::Result<()> {
    let time = (if stacks.is_wall_clock { "wall" } else { "cpu" }, "nanoseconds");
    let mut tables =
        Tables::new(&[("samples", "count"), stacks.event.map_or(time, |event| (event, "count"))], stacks.span);
    for sample in stacks.samples {
        let whereabouts = (sample.stack, sample.kind.is_cut(), sample.context.place);
        tables.sample(stacks.symbols, whereabouts, vec![sample.count, sample.weight]);
    }
    if stacks.unsampled_ns > 0 {
        let (locations, values) =
            (vec![tables.named_location(UNSAMPLED)], vec![stacks.periods(stacks.unsampled_ns), stacks.unsampled_ns]);
        tables.profile.samples.push(Sample { locations, values, labels: Vec::new() });
    }
    (tables.profile.period_type, tables.profile.period) =
        (tables.profile.sample_types.last().cloned(), stacks.period_ns);
    tables.write(out)
}

/// Its first four types have the names of Go's heap profiles, where what is in use is what was never freed.
pub fn write_heap(out: &mut dyn Write, symbols: &Symbols, sites: &[Site], span: Span) -> io::Result<()> {
    let counts = ["alloc_objects", "inuse_objects", "short_lived_objects"].map(|name| (name, "count"));
    let sizes = ["alloc_space", "inuse_space", "peak_space"].map(|name| (name, "bytes"));
    let mut tables = Tables::new(&Vec::from_iter(counts.into_iter().zip(sizes).flat_map(<[_; 2]>::from)), span);
    tables.profile.default_sample_type = tables.string("alloc_space");
    for Site { stack, is_cut, place, sums, .. } in sites {
        let values =
            vec![sums.count, sums.bytes, sums.leaked_count, sums.leaked_bytes, sums.short_lived, sums.peak_bytes];
        tables.sample(symbols, (*stack, *is_cut, *place), values);
    }
    tables.write(out)
}
