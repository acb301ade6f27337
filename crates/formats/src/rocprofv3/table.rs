//! A CSV table as rocprofv3 writes it or a spreadsheet saves it: columns are found by name, in any order and case.

use std::cell::Cell;

use csv_core::{ReadRecordResult, ReaderBuilder};

use crate::number::{self, Decimal};

const GROUPING: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];
const COLUMN_LIMIT: usize = 1024;
/// A spreadsheet keeps 15 digits. Times that are coarser than this power of ten are of no use.
const COARSEST_TIME: i32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Calls,
    Kernels,
    Counters,
    Copies,
    Allocations,
    Agents,
    Statistics,
    PcSamples,
    /// It has many of the usual columns, but not all that are needed.
    Incomplete,
}

macro_rules! columns {
    ($($column:ident: $($name:literal)|+,)*) => {
        #[derive(Clone, Copy)]
        pub enum Column { $($column),* }
        /// Each column's names, in lower case and without punctuation.
        const NAMES: &[&[&str]] = &[$(&[$($name),+]),*];
    };
}

columns! {
    Guid: "guid",
    Category: "domain" | "kind",
    Name: "function" | "kernelname" | "direction" | "operation" | "name",
    Pid: "processid",
    Tid: "threadid",
    Correlation: "correlationid",
    Start: "starttimestamp",
    End: "endtimestamp",
    Agent: "agentid",
    Queue: "queueid",
    Stream: "streamid",
    Dispatch: "dispatchid",
    Shared: "ldsblocksize" | "groupsegmentsize",
    Scratch: "scratchsize" | "privatesegmentsize",
    Vector: "vgprcount",
    Accumulation: "accumvgprcount",
    Scalar: "sgprcount",
    GridX: "gridsizex" | "gridsize",
    GridY: "gridsizey",
    GridZ: "gridsizez",
    WorkgroupX: "workgroupsizex" | "workgroupsize",
    WorkgroupY: "workgroupsizey",
    WorkgroupZ: "workgroupsizez",
    Counter: "countername",
    Value: "countervalue",
    Source: "sourceagentid",
    Destination: "destinationagentid",
    Bytes: "allocationsize" | "bytes" | "size",
    Address: "address",
    Node: "logicalnodeid" | "nodeid",
    AgentType: "agenttype",
    Product: "productname",
    Vendor: "vendorname",
}

struct Fields {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Fields {
    fn new(separator: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        Self { reader, bytes: Vec::new(), ends: vec![0; COLUMN_LIMIT], count: 0 }
    }

    /// False if a quote is left open, or there are too many.
    fn split(&mut self, line: &str) -> bool {
        self.reader.reset();
        self.bytes.resize(line.len() + 1, 0);
        let (_, _, bytes, fields) = self.reader.read_record(line.as_bytes(), &mut self.bytes, &mut self.ends);
        let (result, _, _, last) = self.reader.read_record(b"\n", &mut self.bytes[bytes..], &mut self.ends[fields..]);
        self.count = fields + last;
        result == ReadRecordResult::Record
    }

    fn get(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        std::str::from_utf8(&self.bytes[start..self.ends[index]]).unwrap_or_default()
    }
}

pub struct Table {
    pub contents: Contents,
    positions: Vec<Option<usize>>,
    /// Without the empty columns that a spreadsheet may add.
    width: usize,
    has_decimal_comma: bool,
    fields: Fields,
    /// A time of the current row has lost its last digits.
    pub is_rounded: Cell<bool>,
}

pub fn is_header(line: &str) -> bool {
    Table::of(line).is_some()
}

impl Table {
    pub fn of(header: &str) -> Option<Self> {
        let is_likely = header.len() < 1 << 16;
        let separator =
            b",;\t|".iter().filter(|_| is_likely).max_by_key(|byte| header.matches(char::from(**byte)).count())?;
        let mut fields = Fields::new(*separator);
        let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        let names: Vec<_> =
            fields.split(header).then(|| (0..fields.count).map(|index| plain(fields.get(index))).collect())?;
        let find = |wanted: &&str| names.iter().position(|name| name == wanted);
        let has = |wanted: &[&str]| wanted.iter().all(|name| find(name).is_some());
        let is_timed = has(&["starttimestamp", "endtimestamp"]);
        let contents = match is_timed {
            _ if has(&["kernelname", "countername", "countervalue"]) => Contents::Counters,
            true if has(&["kernelname"]) => Contents::Kernels,
            true if has(&["function"]) => Contents::Calls,
            true if has(&["direction"]) => Contents::Copies,
            true if has(&["operation"]) => Contents::Allocations,
            _ if has(&["nodeid", "agenttype"]) => Contents::Agents,
            _ if has(&["name", "calls"]) && (has(&["totaldurationns"]) || has(&["durationnsec"])) => {
                Contents::Statistics
            }
            _ if has(&["sampletimestamp", "instruction"]) => Contents::PcSamples,
            _ if has(&["correlationid"])
                && NAMES.iter().filter(|names| names.iter().any(|name| has(&[name]))).count() > 4 =>
            {
                Contents::Incomplete
            }
            _ => return None,
        };
        Some(Self {
            contents,
            positions: NAMES.iter().map(|names| names.iter().find_map(find)).collect(),
            width: names.iter().rposition(|name| !name.is_empty())? + 1,
            has_decimal_comma: *separator != b',',
            fields,
            is_rounded: false.into(),
        })
    }

    /// Makes a line the current row. `None` if it has an open quote, and false if it has not the header's columns.
    pub fn take(&mut self, line: &str) -> Option<bool> {
        self.is_rounded.set(false);
        let (is_closed, fields) = (self.fields.split(line), &self.fields);
        is_closed
            .then(|| fields.count >= self.width && (self.width..fields.count).all(|index| fields.get(index).is_empty()))
    }

    pub fn has(&self, column: Column) -> bool {
        self.positions[column as usize].is_some()
    }

    pub fn text(&self, column: Column) -> &str {
        self.positions[column as usize].map_or("", |index| self.fields.get(index))
    }

    fn decimal(&self, column: Column) -> Option<Decimal> {
        let mut text = self.text(column).replace(GROUPING, "");
        for (mark, is_decimal) in [(',', self.has_decimal_comma), ('.', true)] {
            let is_grouping = text.matches(mark).count() > 1
                || !is_decimal
                || text.split(mark).nth(1).is_some_and(|rest| rest.len() == 3 && rest != "000");
            text = text.replace(mark, if is_grouping { "" } else { "." });
        }
        Decimal::parse(&text)
    }

    /// `Some(None)` if it is empty, and `None` if it is no number.
    pub fn integer(&self, column: Column) -> Option<Option<u64>> {
        match self.text(column).trim() {
            "" => Some(None),
            text => number::unsigned(text).or_else(|| Some(self.decimal(column)?.scaled(0)?.cast_unsigned())).map(Some),
        }
    }

    pub fn time(&self, column: Column) -> Option<i64> {
        self.text(column).parse().ok().or_else(|| {
            let time = self.decimal(column)?;
            self.is_rounded.set(self.is_rounded.get() || time.exponent > 0);
            time.scaled(0).filter(|_| time.exponent <= COARSEST_TIME)
        })
    }

    pub fn real(&self, column: Column) -> Option<f64> {
        let text = self.text(column).replace(GROUPING, "");
        let is_comma_last =
            self.has_decimal_comma && text.rfind(',') > text.rfind('.') && text.matches(',').count() == 1;
        let text = if is_comma_last { text.replace('.', "").replace(',', ".") } else { text.replace(',', "") };
        text.parse().ok().filter(|value: &f64| value.is_finite())
    }
}
