//! Walks a YAML stream by what is expected in it.

use std::borrow::Cow;

use saphyr_parser::{BufferedInput, Event, Parser};

use super::lines::STAND_IN;
use crate::{Error, Result};

pub struct Events<'a, Text: Iterator<Item = char>> {
    parser: Parser<'a, BufferedInput<Text>>,
    pub line: usize,
}

fn is_null(event: &Event<'_>) -> bool {
    matches!(event, Event::Scalar(text, ..) if ["", "~", "null", "Null", "NULL"].contains(&&**text))
}

impl<'a, Text: Iterator<Item = char> + 'a> Events<'a, Text> {
    pub fn new(text: Text) -> Self {
        Self { parser: Parser::new_from_iter(text), line: 1 }
    }

    pub fn fault<T>(&self, cause: impl Into<String>) -> Result<T> {
        Err(Error::Line(self.line, cause.into()))
    }

    pub fn next(&mut self) -> Result<Event<'a>> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                if let Event::Alias(_) = event { self.fault("aliases are not read") } else { Ok(event) }
            }
            Some(Err(error)) => Err(Error::Line(error.marker().line(), error.info().into())),
            None => Ok(Event::StreamEnd),
        }
    }

    pub fn text(&mut self) -> Result<Cow<'a, str>> {
        let first = self.next()?;
        self.text_from(first)
    }

    pub fn text_from(&mut self, first: Event<'a>) -> Result<Cow<'a, str>> {
        match first {
            Event::Scalar(text, ..) if !text.contains(STAND_IN) => Ok(text),
            _ => self.fault("a single value is expected"),
        }
    }

    /// `each` is given the first event of each item. Null is an empty list.
    pub fn list(&mut self, mut each: impl FnMut(&mut Self, Event<'a>) -> Result<()>) -> Result<()> {
        match self.next()? {
            Event::SequenceStart(..) => loop {
                match self.next()? {
                    Event::SequenceEnd => return Ok(()),
                    first => each(self, first)?,
                }
            },
            other if is_null(&other) => Ok(()),
            _ => self.fault("a list is expected"),
        }
    }

    /// `each` is given a key's index in `keys`, of which the first `required` must be there. Their case is free.
    pub fn members(
        &mut self,
        first: &Event<'a>,
        (keys, required): (&[&str], usize),
        mut each: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        let (start, mut seen) = (self.line, 0_u32);
        if !is_null(first) && !matches!(first, Event::MappingStart(..)) {
            return self.fault(format!("keys are expected, such as {}", keys[0]));
        }
        while let Event::MappingStart(..) = first {
            let key = match self.next()? {
                Event::MappingEnd => break,
                key => self.text_from(key)?,
            };
            match keys.iter().position(|known| known.eq_ignore_ascii_case(&key)) {
                None => return self.fault(format!("{key:.60} is no key here; those are {}", keys.join(", "))),
                Some(index) if seen >> index & 1 != 0 => return self.fault(format!("{key} is given twice")),
                Some(index) => each(self, index).map(|()| seen |= 1 << index)?,
            }
        }
        let missing = (0..required).find(|index| seen >> index & 1 == 0);
        missing.map_or(Ok(()), |index| Err(Error::Line(start, format!("{} is missing", keys[index]))))
    }
}
