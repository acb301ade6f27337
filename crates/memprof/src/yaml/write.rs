//! Laid out as LLVM's YAML writer does it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Display;
use std::io::{Result, Write};

use crate::Profile;
use crate::profile::{DataAccess, Datum, Record, StackId};

/// What is in brackets or braces goes on in a new line once it is past this column.
const WRAP: usize = 80;

struct Writer<'a> {
    out: &'a mut dyn Write,
    profile: &'a Profile,
    /// The next key is the first of a list's item.
    starts_item: bool,
    line: Vec<u8>,
}

/// With its summary, as `llvm-profdata show --memory` prints it.
pub fn write(out: &mut dyn Write, profile: &Profile) -> Result<()> {
    profile.write_summary(out)?;
    out.write_all(if profile.is_empty() { b"---\n{}\n" } else { b"---\n" })?;
    let mut writer = Writer { out, profile, starts_item: false, line: Vec::new() };
    writer.list(0, "HeapProfileRecords", &profile.records, |writer, (function, record)| {
        writer.record(*function, record)
    })?;
    if !profile.data.is_empty() {
        writer.data(&profile.data)?;
    }
    writeln!(writer.out, "...")
}

fn quoted(text: &str) -> Cow<'_, str> {
    let words = ["", "~", "null", "Null", "NULL", "true", "True", "TRUE", "false", "False", "FALSE"];
    let is_based = |prefix, radix| {
        text.strip_prefix(prefix).is_some_and(|it| !it.is_empty() && it.chars().all(|c| c.is_digit(radix)))
    };
    let is_number = text.contains(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok()
        || is_based("0x", 16)
        || is_based("0o", 8)
        || [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"].contains(&text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-^., \t".contains(c);
    if text.contains(|c: char| !c.is_ascii() || c.is_control() && c != '\t') {
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            '\n' => "\\n".into(),
            '\t' => "\\t".into(),
            '\r' => "\\r".into(),
            _ if c.is_control() => format!("\\x{:02X}", c as u32),
            _ => c.into(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>()).into()
    } else if words.contains(&text)
        || is_number
        || text.trim() != text
        || text.starts_with(['-', ','])
        || !text.chars().all(is_plain)
    {
        format!("'{}'", text.replace('\'', "''")).into()
    } else {
        text.into()
    }
}

impl Writer<'_> {
    fn indent(&mut self, depth: usize) {
        self.line.resize(2 * depth, b' ');
        if std::mem::take(&mut self.starts_item) {
            self.line[2 * depth - 2] = b'-';
        }
    }

    fn end_line(&mut self) -> Result<()> {
        self.line.push(b'\n');
        self.out.write_all(&self.line).map(|()| self.line.clear())
    }

    fn key(&mut self, depth: usize, key: &str) -> Result<()> {
        self.indent(depth);
        write!(self.line, "{key}:{:1$}", "", 16_usize.saturating_sub(key.len()).max(1))
    }

    fn value(&mut self, depth: usize, key: &str, value: impl Display) -> Result<()> {
        self.key(depth, key)?;
        write!(self.line, "{value}").and_then(|()| self.end_line())
    }

    fn heading(&mut self, depth: usize, key: &str) -> Result<()> {
        self.indent(depth);
        write!(self.line, "{key}:").and_then(|()| self.end_line())
    }

    /// An empty one is left out.
    fn list<T>(
        &mut self,
        depth: usize,
        key: &str,
        items: impl IntoIterator<Item = T>,
        mut each: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.heading(depth, key)?;
            }
            self.starts_item = true;
            each(self, item)?;
        }
        Ok(())
    }

    fn flow(&mut self, [open, close]: [&str; 2], items: impl IntoIterator<Item = impl Display>) -> Result<()> {
        let start = self.line.len();
        write!(self.line, "{open} ")?;
        for (index, item) in items.into_iter().enumerate() {
            self.line.extend(if index > 0 { &b", "[..] } else { b"" });
            if self.line.len() > WRAP {
                self.end_line()?;
                self.line.resize(start + 2, b' ');
            }
            write!(self.line, "{item}")?;
        }
        write!(self.line, " {close}").and_then(|()| self.end_line())
    }

    fn stack(&mut self, key: &str, stack: StackId) -> Result<()> {
        let frames = self.profile.frames_of(stack);
        if frames.len() == 0 {
            return self.value(4, key, "[]");
        }
        self.list(4, key, frames, |writer, frame| {
            writer.indent(6);
            let members = [
                format_args!("Function: {:#x}", frame.function),
                format_args!("LineOffset: {}", frame.line_offset),
                format_args!("Column: {}", frame.column),
                format_args!("IsInlineFrame: {}", frame.is_inline),
            ];
            writer.flow(["{", "}"], members)
        })
    }

    fn record(&mut self, function: u64, record: &Record) -> Result<()> {
        self.value(2, "GUID", format_args!("{function:#x}"))?;
        self.list(2, "AllocSites", &record.allocations, |writer, (stack, block)| {
            writer.stack("Callstack", *stack)?;
            match block.schema().fields().next() {
                Some(_) => writer.heading(4, "MemInfoBlock")?,
                None => writer.value(4, "MemInfoBlock", "{}")?,
            }
            block.schema().fields().try_for_each(|field| writer.value(5, field.name(), block[field]))
        })?;
        self.list(2, "CallSites", &record.calls, |writer, (stack, callees)| {
            writer.stack("Frames", *stack)?;
            if !callees.is_empty() {
                writer.key(4, "CalleeGuids")?;
                writer.flow(["[", "]"], callees.iter().map(|callee| format!("{callee:#x}")))?;
            }
            Ok(())
        })
    }

    fn data(&mut self, data: &DataAccess) -> Result<()> {
        self.heading(0, "DataAccessProfiles")?;
        let mut sampled = Vec::from_iter(&data.sampled);
        sampled.sort_by_key(|(_, accesses)| Reverse(accesses.count));
        self.list(1, "SampledRecords", sampled, |writer, (datum, accesses)| {
            match datum {
                Datum::Symbol(name) => writer.value(3, "Symbol", quoted(name))?,
                Datum::Literal(hash) => writer.value(3, "Hash", hash)?,
            }
            writer.value(3, "AccessCount", accesses.count)?;
            writer.list(3, "Locations", &accesses.locations, |writer, (file, line)| {
                writer.value(5, "FileName", quoted(file)).and_then(|()| writer.value(5, "Line", line))
            })
        })?;
        let (mut symbols, mut literals) = (Vec::from_iter(&data.cold_symbols), Vec::from_iter(&data.cold_literals));
        symbols.sort();
        literals.sort();
        self.list(1, "KnownColdSymbols", symbols, |writer, name| {
            writer.indent(3);
            write!(writer.line, "{}", quoted(name)).and_then(|()| writer.end_line())
        })?;
        if !literals.is_empty() {
            self.key(1, "KnownColdStrHashes")?;
            self.flow(["[", "]"], literals)?;
        }
        Ok(())
    }
}
