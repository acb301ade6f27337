//! Walks a JSON document of any size, and hands the elements of its long arrays to `serde_json` one at a time.
//! After a damaged element it goes on with the next that is whole.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::import::{Damage, Stop};
use crate::text::{RECORD_LIMIT, Text};

/// An element that is cut may run this far into those after it before the parser notices.
const LOOK_BACK: usize = 4096;
/// How often the same text may be parsed again: to mend it, and to seek records inside it.
const MEND_LIMIT: u32 = 64;
const DEPTH_LIMIT: usize = 3;

pub struct Json<'a, 'b> {
    pub text: &'a mut Text<'b>,
    pub damage: &'a mut Damage,
}

/// The first value of `text`, and its length.
pub fn first<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, values.byte_offset()))
}

/// A string's content, or else the value as it is written. Null and nothing are empty.
pub fn text_of(value: Option<&RawValue>) -> Cow<'_, str> {
    let raw = value.map_or("", RawValue::get);
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(escaped) if escaped.contains('\\') => serde_json::from_str(raw).map_or(escaped.into(), Cow::Owned),
        plain => plain.unwrap_or(raw).into(),
    }
}

/// What became of an element.
pub enum Element {
    Taken(usize),
    /// It is JSON of this length, but no record.
    Unfit(usize),
    Broken(serde_json::Error),
}

impl Element {
    /// Parses the first value of `text`, and has `take` say whether it is a record.
    pub fn of<'a, T: Deserialize<'a>>(text: &'a str, take: impl FnOnce(T) -> Result<bool, Stop>) -> Result<Self, Stop> {
        Ok(match first(text) {
            Ok((value, length)) => {
                take(value).map(|fits| if fits { Self::Taken(length) } else { Self::Unfit(length) })?
            }
            Err(error) => Self::Broken(error),
        })
    }
}

impl Json<'_, '_> {
    /// The next byte that is no blank or comma.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            let rest = self.text.rest().as_bytes();
            let blanks = rest.iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',').count();
            let next = rest.get(blanks).copied();
            self.text.advance(blanks);
            if next.is_some() || !self.text.fill()? {
                return Ok(next);
            }
        }
    }

    fn eat(&mut self, byte: u8) -> io::Result<bool> {
        let found = self.peek()? == Some(byte);
        self.text.advance(found.into());
        Ok(found)
    }

    /// Whether the error may only be the window's end, and there is more. Half a number is a syntax error.
    fn read_on(&mut self, error: &serde_json::Error) -> io::Result<bool> {
        let rest = self.text.rest();
        let is_at_end = error.is_eof() || offset_of(error, rest) + 1 >= rest.len();
        Ok(is_at_end && rest.len() < RECORD_LIMIT && self.text.fill()?)
    }

    /// Kineto, cereal and Python write numbers that JSON does not have. One that caused the error becomes null.
    fn mend(&mut self, error: &serde_json::Error) -> bool {
        let (rest, is_part) = (self.text.rest().as_bytes(), |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'-');
        let at = offset_of(error, self.text.rest());
        let start = at - rest[..at].iter().rev().take_while(is_part).count();
        let end = at + rest[at..].iter().take_while(is_part).count();
        let word = rest[start..end].strip_prefix(b"-").unwrap_or(&rest[start..end]);
        let is_number = [&b"nan"[..], b"inf", b"infinity"].iter().any(|number| word.eq_ignore_ascii_case(number));
        if is_number {
            self.text.replace(start..end, "null");
        }
        is_number
    }

    /// Gives up on the rest of the document.
    pub fn abandon(&mut self) -> io::Result<()> {
        let (line, start) = (self.text.line_number(), self.text.offset());
        loop {
            self.text.advance(self.text.rest().len());
            if !self.text.fill()? {
                break;
            }
        }
        match self.text.offset() - start {
            0 => self.damage.cut_at(line),
            bytes => self.damage.skip(line, bytes),
        }
        Ok(())
    }

    /// Calls `visit` before each member's value, which it must consume. Any other kind of value is passed over.
    pub fn members(&mut self, mut visit: impl FnMut(&mut Self, &str) -> Result<(), Stop>) -> Result<(), Stop> {
        if !self.eat(b'{')? {
            return Ok(self.skip()?);
        }
        while !self.eat(b'}')? {
            match if self.peek()? == Some(b'"') { self.value::<String>()? } else { None } {
                Some(key) if self.eat(b':')? => visit(self, &key)?,
                _ => return Ok(self.abandon()?),
            }
        }
        Ok(())
    }

    /// The same for an array's elements.
    pub fn elements(&mut self, mut visit: impl FnMut(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        if !self.eat(b'[')? {
            return Ok(self.skip()?);
        }
        while !self.eat(b']')? {
            match self.peek()? {
                None | Some(b'}' | b':') => return Ok(self.abandon()?),
                Some(_) => visit(self)?,
            }
        }
        Ok(())
    }

    /// A small value. One that is not of this type is passed over, and counts as damage.
    pub fn value<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.peek()?;
        loop {
            match first(self.text.rest()) {
                Ok((value, length)) => {
                    self.text.advance(length);
                    return Ok(Some(value));
                }
                Err(error) if self.read_on(&error)? => {}
                Err(_) => {
                    let (line, start) = (self.text.line_number(), self.text.offset());
                    self.skip()?;
                    self.damage.skip(line, self.text.offset() - start);
                    return Ok(None);
                }
            }
        }
    }

    pub fn skip(&mut self) -> io::Result<()> {
        self.copy(&mut io::sink())
    }

    /// Consumes a value of any size and depth.
    pub fn copy(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let is_scalar = !matches!(self.peek()?, Some(b'{' | b'[' | b'"'));
        let (mut depth, mut in_string, mut is_escaped) = (0u64, false, false);
        loop {
            let rest = self.text.rest().as_bytes();
            let end = rest.iter().position(|byte| {
                match byte {
                    _ if is_scalar => return b",]}".contains(byte),
                    _ if is_escaped => is_escaped = false,
                    b'\\' if in_string => is_escaped = true,
                    // A string with a line end has lost its closing quote.
                    b'"' | b'\n' => in_string = !in_string && *byte == b'"',
                    _ if in_string => {}
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth -= 1,
                    _ => {}
                }
                depth == 0 && !in_string
            });
            let length = end.map_or(rest.len(), |end| end + usize::from(!is_scalar));
            out.write_all(&rest[..length])?;
            self.text.advance(length);
            if end.is_some() || !self.text.fill()? {
                return Ok(());
            }
        }
    }

    /// A long array of records. `visit` gets the text from each element on, and may be asked again with more of it.
    /// The brackets may be missing.
    pub fn records(&mut self, mut visit: impl FnMut(&str) -> Result<Element, Stop>) -> Result<(), Stop> {
        if !self.eat(b'[')? && self.peek()? != Some(b'{') {
            return Ok(self.skip()?);
        }
        // Where the damage began, while the next whole record is being sought.
        let mut lost = None::<(u64, u64)>;
        // Where the values end that it is being sought in, and how often the text at an offset was mended.
        let (mut around, mut mended) = (Vec::<u64>::new(), (0, 0));
        while let Some(next) = self.peek()? {
            if next == b']' && lost.is_none() {
                self.text.advance(1);
                return Ok(());
            }
            let element = if next == b'{' { Some(visit(self.text.rest())?) } else { None };
            let step = match element {
                Some(Element::Taken(length)) => {
                    lost.take().inspect(|(line, start)| self.damage.skip(*line, self.text.offset() - start));
                    self.text.advance(length);
                    continue;
                }
                Some(Element::Unfit(length)) if lost.is_none() => {
                    self.damage.skip(self.text.line_number(), length as u64);
                    self.text.advance(length);
                    continue;
                }
                Some(Element::Unfit(length)) => {
                    around.retain(|end| *end > self.text.offset());
                    around.push(self.text.offset() + length as u64);
                    if around.len() > DEPTH_LIMIT { length } else { 1 }
                }
                Some(Element::Broken(error)) if self.read_on(&error)? => {
                    continue;
                }
                Some(Element::Broken(error)) => {
                    mended = (self.text.offset(), if mended.0 == self.text.offset() { mended.1 + 1 } else { 0 });
                    if mended.1 < MEND_LIMIT && self.mend(&error) {
                        continue;
                    }
                    offset_of(&error, self.text.rest()).saturating_sub(LOOK_BACK).max(1)
                }
                None => 1,
            };
            lost.get_or_insert_with(|| (self.text.line_number(), self.text.offset()));
            let rest = &self.text.rest().as_bytes()[step..];
            self.text.advance(step + memchr::memchr(b'{', rest).unwrap_or(rest.len()));
        }
        lost.inspect(|(line, start)| self.damage.skip(*line, self.text.offset() - start));
        Ok(())
    }
}

fn offset_of(error: &serde_json::Error, text: &str) -> usize {
    let line_end = error.line().checked_sub(2).and_then(|line| memchr::memchr_iter(b'\n', text.as_bytes()).nth(line));
    (line_end.map_or(0, |end| end + 1) + error.column()).min(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::CHUNK_BYTES;

    #[test]
    fn an_element_may_straddle_the_window_anywhere() {
        let element = "{\"a\": -1.5e+3,\n \"b\": [true, null, \"é\\u00e9\"]}";
        for inside in 0..=element.len() {
            let document = format!("[{}{element},{element}]", " ".repeat(CHUNK_BYTES - 1 - inside));
            let (mut text, mut taken) = (Text::new(document.as_bytes()), 0);
            let take = |text: &str| {
                Element::of(text, |value: &RawValue| {
                    taken += usize::from(value.get() == element);
                    Ok(true)
                })
            };
            let result = Json { text: &mut text, damage: &mut Damage::default() }.records(take);
            assert!(result.is_ok() && taken == 2, "{inside}");
        }
    }
}
