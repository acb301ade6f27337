//! Turns a spool into PAPI 7's JSON. It allocates nothing and takes no lock, so a signal handler can do it.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::os::fd::BorrowedFd;

use bytemuck::Zeroable;

use super::settings::Settings;
use super::spool::{BLOCK, Kind, MAGIC, block, header, record};
use crate::sets::MISSING;
use crate::{library, machine};

type Block = [i64; BLOCK];

#[derive(Zeroable)]
pub struct Scratch {
    header: Block,
    live: Block,
    home: Block,
    /// The home of the latest read that was looked up.
    reads: Block,
}

impl Scratch {
    pub fn new() -> Box<Self> {
        bytemuck::zeroed_box()
    }
}

#[derive(Default)]
pub struct Totals {
    pub finished: u64,
    pub unfinished: u64,
}

/// Any bytes, as the inside of a JSON string.
struct Escaped<'a>(&'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            chunk.valid().chars().try_for_each(|character| match character {
                '"' | '\\' => write!(out, "\\{character}"),
                ..' ' => write!(out, "\\u{:04x}", u32::from(character)),
                _ => fmt::Write::write_char(out, character),
            })?;
            out.write_str(if chunk.invalid().is_empty() { "" } else { "\u{fffd}" })?;
        }
        Ok(())
    }
}

/// The text of a spool's header.
pub(super) fn preamble(settings: &Settings) -> String {
    let ([major, minor, ..], hardware) = (library::version().to_be_bytes(), machine::hardware());
    let keys: Vec<_> = settings.events.iter().map(|event| Escaped(event.name.as_bytes()).to_string()).collect();
    let define = |((key, event), style): ((&String, &super::settings::Counted), &super::Style)| {
        let (component, kind) = (event.component, if style.is_instant { "instant" } else { "delta" });
        format!("\n    \"{key}\":{{\n      \"component\":\"{component}\",\n      \"type\":\"{kind}\"\n    }}")
    };
    let definitions: Vec<_> =
        keys.iter().zip(&settings.events).zip(&settings.styles[super::CLOCKS..]).map(define).collect();
    let facts = [
        ("papi_version", format!("{major}.{minor}.0.0")),
        ("cpu_info", Escaped(hardware.model_name.text().as_bytes()).to_string()),
        ("max_cpu_rate_mhz", hardware.most_mhz.to_string()),
        ("min_cpu_rate_mhz", hardware.least_mhz.to_string()),
    ];
    let facts = facts.map(|(key, value)| format!("\n  \"{key}\":\"{value}\",")).concat();
    let start = format!("{{{facts}\n  \"event_definitions\":{{{}\n  }},", definitions.join(","));
    [vec![start, "cycles".into(), "real_time_nsec".into()], keys].concat().join("\0")
}

fn damaged() -> io::Error {
    ErrorKind::InvalidData.into()
}

/// A block at home is only as long as its records.
fn load(file: BorrowedFd<'_>, address: i64, words: &mut [i64]) -> io::Result<()> {
    let (bytes, mut done): (&mut [u8], _) = (bytemuck::cast_slice_mut(words), 0);
    let offset = u64::try_from(address).ok().filter(|address| *address < 1 << 56).ok_or_else(damaged)? * 8;
    while let more @ 1.. =
        rustix::io::retry_on_intr(|| rustix::io::pread(file, &mut bytes[done..], offset + done as u64))?
    {
        done += more;
    }
    bytes[done..].fill(0);
    if done == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

fn home_of(address: i64) -> i64 {
    address & !(BLOCK as i64 - 1)
}

struct Converter<'a, W> {
    file: BorrowedFd<'a>,
    out: &'a mut W,
    keys: &'a [u8],
    width: usize,
    is_one_thread: bool,
    has_thread: bool,
    has_region: bool,
    /// The id of the next region, and that of its thread's first.
    next_id: i64,
    first_id: i64,
    totals: Totals,
}

/// A region that is still open is left out. Threads may still be writing.
pub fn convert(file: BorrowedFd<'_>, scratch: &mut Scratch, out: &mut impl Write) -> io::Result<Totals> {
    let Scratch { header, live, home, reads } = scratch;
    load(file, 0, header)?;
    let text: &[u8] = bytemuck::cast_slice(&header[header::TEXT..]);
    let text = text.get(..header[header::TEXT_BYTES] as usize).filter(|_| header[0].to_le_bytes() == MAGIC);
    let (start, keys) =
        text.and_then(|text| text.split_at_checked(text.iter().position(|byte| *byte == 0)?)).ok_or_else(damaged)?;
    out.write_all(start)?;
    out.write_all(b"\n  \"threads\":{")?;
    let mut converter = Converter {
        file,
        out,
        keys: &keys[1..],
        width: keys.iter().filter(|byte| **byte == 0).count(),
        is_one_thread: header[header::IS_ONE_THREAD] != 0,
        has_thread: false,
        has_region: false,
        next_id: 0,
        first_id: 0,
        totals: Totals::default(),
    };
    let (mut lane, mut previous) = (header[header::FIRST_LANE], 0);
    while lane > previous {
        // If it went home while it was being copied, the copy is of two blocks.
        let mut end = [-1];
        while end[0] < 0 || home_of(end[0]) != home_of(live[block::END]) {
            load(file, lane, live)?;
            load(file, lane + block::END as i64, &mut end)?;
            end[0] = if live[block::END] < 0 { Err(damaged()) } else { Ok(end[0]) }?;
        }
        converter.lane(live, home, reads)?;
        (lane, previous) = (live[block::NEXT_LANE], lane);
    }
    let Converter { out, has_thread, totals, .. } = converter;
    out.write_all(if has_thread { b"\n      }\n    }\n  }\n}\n" } else { b"}\n}\n" })?;
    out.flush().map(|()| totals)
}

impl<W: Write> Converter<'_, W> {
    fn lane(&mut self, live: &Block, home: &mut Block, reads: &mut Block) -> io::Result<()> {
        let mut address = live[block::FIRST_HOME];
        reads[block::END] = 0;
        while address != home_of(live[block::END]) {
            load(self.file, address, home)?;
            if home_of(home[block::END]) != address || home[block::NEXT_HOME] <= address {
                return Err(damaged());
            }
            self.records(home, live, reads)?;
            address = home[block::NEXT_HOME];
        }
        self.records(live, live, reads)
    }

    fn records(&mut self, words: &Block, live: &Block, reads: &mut Block) -> io::Result<()> {
        let mut rest = words.get(block::RECORDS..words[block::END] as usize % BLOCK).ok_or_else(damaged)?;
        while !rest.is_empty() {
            let (fixed, after) = rest.split_at_checked(record::VALUES + self.width).ok_or_else(damaged)?;
            let (kind, length) = (fixed[record::TAG] as u8, fixed[record::TAG] as usize >> 8);
            let (name, after) = after.split_at_checked(length.div_ceil(8)).ok_or_else(damaged)?;
            if kind == Kind::Thread as u8 {
                self.thread(fixed[record::NUMBER])?;
            } else if kind == Kind::Finished as u8 && self.has_thread {
                self.region(fixed, &bytemuck::cast_slice(name)[..length], live, reads)?;
                (self.next_id, self.totals.finished) = (self.next_id + 1, self.totals.finished + 1);
            } else if kind == Kind::Open as u8 {
                (self.next_id, self.totals.unfinished) = (self.next_id + 1, self.totals.unfinished + 1);
            } else if kind != Kind::Read as u8 {
                return Err(damaged());
            }
            rest = after;
        }
        Ok(())
    }

    fn thread(&mut self, number: i64) -> io::Result<()> {
        if !(self.is_one_thread && self.has_thread) {
            let before = if self.has_thread { "\n      }\n    }," } else { "" };
            write!(self.out, "{before}\n    \"{number}\":{{\n      \"regions\":{{")?;
            (self.has_thread, self.has_region, self.next_id) = (true, false, 0);
        }
        self.first_id = self.next_id;
        Ok(())
    }

    /// Writes the pieces, with the number before the last. It is several times as fast as `write!`.
    #[inline(always)]
    fn put(&mut self, before: &[&[u8]], number: i64, after: &[u8]) -> io::Result<()> {
        before.iter().try_for_each(|piece| self.out.write_all(piece))?;
        self.out.write_all(itoa::Buffer::new().format(number).as_bytes())?;
        self.out.write_all(after)
    }

    fn region(&mut self, fixed: &[i64], name: &[u8], live: &Block, reads: &mut Block) -> io::Result<()> {
        let comma: &[u8] = if std::mem::replace(&mut self.has_region, true) { b"," } else { b"" };
        self.put(&[comma, b"\n        \""], self.next_id, b"\":{\n          \"name\":\"")?;
        write!(self.out, "{}", Escaped(name))?;
        let parent = if fixed[record::NUMBER] < 0 { -1 } else { self.first_id.saturating_add(fixed[record::NUMBER]) };
        self.put(&[b"\",\n          \"parent_region_id\":\""], parent, b"\"")?;
        for (index, key) in (record::VALUES..).zip(self.keys.split(|byte| *byte == 0)) {
            match (fixed[index], fixed[record::LINK]) {
                (MISSING, _) => {}
                (value, 0) => self.put(&[b",\n          \"", key, b"\":\""], value, b"\"")?,
                (value, first) => {
                    self.put(&[b",\n          \"", key, b"\":{\n            \"region_value\":\""], value, b"\"")?;
                    self.reads(first, index, live, reads)?;
                    self.out.write_all(b"\n          }")?;
                }
            }
        }
        self.out.write_all(b"\n        }")
    }

    fn reads(&mut self, first: i64, index: usize, live: &Block, cached: &mut Block) -> io::Result<()> {
        let (mut address, mut previous, mut number) = (first, 0, 0);
        while previous < address && address < live[block::END] {
            let is_in = |words: &Block| home_of(words[block::END]) == home_of(address);
            if !is_in(live) && !is_in(cached) {
                load(self.file, home_of(address), cached)?;
            }
            let words = &(if is_in(live) { live } else { &*cached })[address as usize % BLOCK..];
            let value = *words.get(index).ok_or_else(damaged)?;
            (address, previous, number) = (words[record::LINK], address, number + 1);
            if value != MISSING {
                self.put(&[b",\n            \"read_"], number, b"\":\"")?;
                self.put(&[], value, b"\"")?;
            }
        }
        Ok(())
    }
}
