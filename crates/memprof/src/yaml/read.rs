use std::io::BufRead;
use std::sync::LazyLock;

use saphyr_parser::Event;

use super::events::Events;
use super::lines::{Lines, STAND_IN, Taken};
use crate::profile::{Accesses, Datum, Record, StackId};
use crate::{Block, DEPTH_LIMIT, Error, Field, Frame, Input, Profile, Result};

static FIELD_NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| Field::all().map(Field::name).collect());

struct Reader<'a> {
    profile: Profile,
    warnings: Vec<String>,
    frames: Vec<u32>,
    taken: &'a Taken,
}

pub fn read(source: impl BufRead) -> Result<Input> {
    let taken = Taken::default();
    let mut lines = Lines::new(source, &taken);
    let mut reader = Reader { profile: Profile::default(), warnings: Vec::new(), frames: Vec::new(), taken: &taken };
    let read = reader.documents(&mut Events::new(&mut lines));
    if let Some(warning) = lines.finish(read)? {
        reader.warnings.push(warning);
    }
    Ok(Input { warnings: reader.warnings, ..Input::of(reader.profile) })
}

/// With LLVM's prefixes for the base.
fn integer(text: &str) -> Option<u64> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', b'o', ..] => (&text[2..], 8),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

/// Without what compilers append to it.
fn canonical(symbol: &str) -> &str {
    const UNIQUE: &str = ".__uniq.";
    let from = symbol.find(UNIQUE).map_or(0, |at| at + UNIQUE.len());
    symbol[from..].find('.').filter(|dot| from + dot > 0).map_or(symbol, |dot| &symbol[..from + dot])
}

impl<'a, Text: Iterator<Item = char> + 'a> Events<'a, Text> {
    fn number_from<Number: TryFrom<u64>>(&mut self, first: Event<'a>) -> Result<Number> {
        let (text, bits) = (self.text_from(first)?, 8 * size_of::<Number>());
        let number = integer(&text).and_then(|number| number.try_into().ok());
        number.map_or_else(|| self.fault(format!("\"{text:.60}\" is no unsigned number of {bits} bits")), Ok)
    }

    fn number<Number: TryFrom<u64>>(&mut self) -> Result<Number> {
        let first = self.next()?;
        self.number_from(first)
    }

    fn flag(&mut self) -> Result<bool> {
        let text = self.text()?;
        let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(&text));
        match (is_among(["true", "yes", "on", "y"]), is_among(["false", "no", "off", "n"])) {
            (false, false) => self.fault(format!("\"{text:.60}\" is neither true nor false")),
            (flag, _) => Ok(flag),
        }
    }

    fn name_from(&mut self, first: Event<'a>) -> Result<String> {
        match self.text_from(first)? {
            name if name.is_empty() || name.contains('\x01') => self.fault("a name is empty, or has the byte 1"),
            name => Ok(name.into()),
        }
    }
}

impl Reader<'_> {
    fn documents<'a>(&mut self, events: &mut Events<'a, impl Iterator<Item = char> + 'a>) -> Result<()> {
        let mut has_profile = false;
        loop {
            match events.next()? {
                Event::StreamEnd if has_profile => return Ok(()),
                Event::StreamEnd => return Err(Error::Refused("it is no raw, indexed or YAML profile".into())),
                first @ Event::MappingStart(..) => {
                    has_profile = true;
                    events.members(
                        &first,
                        (&["HeapProfileRecords", "DataAccessProfiles"], 0),
                        |events, key| match key {
                            0 => events.list(|events, first| self.record(events, &first)),
                            _ => self.data(events),
                        },
                    )?
                }
                Event::SequenceStart(..) => return events.fault("HeapProfileRecords is expected"),
                Event::Scalar(text, ..) if text.contains(STAND_IN) => return events.fault("a frame is out of place"),
                // An empty document, or a title.
                _ => {}
            }
        }
    }

    fn function<'a>(&mut self, events: &mut Events<'a, impl Iterator<Item = char> + 'a>) -> Result<u64> {
        let text = events.text()?;
        match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).or_else(|_| events.fault(format!("{text:.60} is no GUID"))),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => {
                events.fault("a GUID is a function's name, or hexadecimal with 0x")
            }
            None => Ok(self.profile.name(&text)),
        }
    }

    fn frame<'a>(
        &mut self,
        events: &mut Events<'a, impl Iterator<Item = char> + 'a>,
        first: &Event<'a>,
    ) -> Result<Frame> {
        let mut frame = Frame { function: 0, line_offset: 0, column: 0, is_inline: false };
        events.members(
            first,
            (&["Function", "LineOffset", "Column", "IsInlineFrame"], 4),
            |events, key| match key {
                0 => self.function(events).map(|function| frame.function = function),
                1 => events.number().map(|offset| frame.line_offset = offset),
                2 => events.number().map(|column| frame.column = column),
                _ => events.flag().map(|is_inline| frame.is_inline = is_inline),
            },
        )?;
        Ok(frame)
    }

    fn stack<'a>(&mut self, events: &mut Events<'a, impl Iterator<Item = char> + 'a>) -> Result<StackId> {
        self.frames.clear();
        events.list(|events, first| {
            let taken = matches!(&first, Event::Scalar(text, ..) if text == STAND_IN)
                .then(|| self.taken.borrow_mut().pop_front());
            let frame = taken.flatten().map_or_else(|| self.frame(events, &first), Ok)?;
            self.frames.push(self.profile.frame_id(frame));
            if self.frames.len() > DEPTH_LIMIT { events.fault("a stack has over 65,536 frames") } else { Ok(()) }
        })?;
        Ok(self.profile.stack_id(&self.frames))
    }

    fn block<'a>(&mut self, events: &mut Events<'a, impl Iterator<Item = char> + 'a>) -> Result<Block> {
        let (first, mut block) = (events.next()?, Block::default());
        events.members(&first, (&FIELD_NAMES, 0), |events, key| {
            let (field, value): (_, u64) = (Field::all().nth(key).unwrap_or(Field::AllocCount), events.number()?);
            if value > field.largest() {
                self.warn(events.line, format!("{} is cut to its 32 bits", field.name()));
            }
            block.set(field, value & field.largest());
            Ok(())
        })?;
        Ok(block)
    }

    fn warn(&mut self, line: usize, text: String) {
        const SHOWN: usize = 10;
        match self.warnings.len() {
            ..SHOWN => self.warnings.push(format!("line {line}: {text}")),
            SHOWN => self.warnings.push(format!("line {line}: further warnings are left out")),
            _ => {}
        }
    }

    fn record<'a>(
        &mut self,
        events: &mut Events<'a, impl Iterator<Item = char> + 'a>,
        first: &Event<'a>,
    ) -> Result<()> {
        let (line, mut function, mut record) = (events.line, 0, Record::default());
        events.members(first, (&["GUID", "AllocSites", "CallSites"], 1), |events, key| match key {
            0 => self.function(events).map(|guid| function = guid),
            1 => events.list(|events, first| {
                let mut site = (0, Block::default());
                events.members(&first, (&["Callstack", "MemInfoBlock"], 2), |events, key| match key {
                    0 => self.stack(events).map(|stack| site.0 = stack),
                    _ => self.block(events).map(|block| site.1 = block),
                })?;
                record.allocations.push(site);
                Ok(())
            }),
            _ => events.list(|events, first| {
                let mut site = (0, Vec::new());
                events.members(&first, (&["Frames", "CalleeGuids"], 1), |events, key| match key {
                    0 => self.stack(events).map(|stack| site.0 = stack),
                    _ => events.list(|events, first| {
                        let text = events.text_from(first)?;
                        site.1.push(integer(&text).unwrap_or_else(|| self.profile.name(&text)));
                        Ok(())
                    }),
                })?;
                record.calls.push(site);
                Ok(())
            }),
        })?;
        record.allocations.shrink_to_fit();
        if let Some(known) = self.profile.records.get_mut(&function) {
            known.add(record);
            self.warn(line, format!("{function:#x} has a record already, and this one is added to it"));
        } else {
            self.profile.records.insert(function, record);
        }
        Ok(())
    }

    fn data<'a>(&mut self, events: &mut Events<'a, impl Iterator<Item = char> + 'a>) -> Result<()> {
        let (first, data) = (events.next()?, &mut self.profile.data);
        let keys = ["SampledRecords", "KnownColdSymbols", "KnownColdStrHashes"];
        events.members(&first, (&keys, 0), |events, key| {
            events.list(|events, first| {
                match key {
                    0 => sampled(events, &first).map(|(datum, accesses)| data.add(datum, accesses))?,
                    1 => _ = data.cold_symbols.insert(canonical(&events.name_from(first)?).into()),
                    _ => _ = data.cold_literals.insert(events.number_from(first)?),
                }
                Ok(())
            })
        })
    }
}

fn sampled<'a>(
    events: &mut Events<'a, impl Iterator<Item = char> + 'a>,
    first: &Event<'a>,
) -> Result<(Datum, Accesses)> {
    let (line, mut datum, mut accesses) = (events.line, None, Accesses::default());
    events.members(first, (&["AccessCount", "Symbol", "Hash", "Locations"], 1), |events, key| {
        match key {
            0 => accesses.count = events.number()?,
            1 | 2 if datum.is_some() => return events.fault("a record has both a Symbol and a Hash"),
            1 => datum = Some(Datum::Symbol(canonical(&events.next().and_then(|it| events.name_from(it))?).into())),
            2 => datum = Some(Datum::Literal(events.number()?)),
            _ => events.list(|events, first| {
                let mut location = (String::new(), 0);
                events.members(&first, (&["FileName", "Line"], 0), |events, key| match key {
                    0 => events.text().map(|file| location.0 = file.replace('\x01', "?")),
                    _ => events.number().map(|line| location.1 = line),
                })?;
                accesses.locations.push(location);
                Ok(())
            })?,
        }
        Ok(())
    })?;
    Ok((datum.ok_or_else(|| Error::Line(line, "Symbol or Hash is missing".into()))?, accesses))
}
