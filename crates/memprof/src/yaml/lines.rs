//! Feeds the parser. Nine lines in ten are frames as LLVM writes them, and those are read here, five times as fast.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytes;

use crate::{Error, Frame, Result};

/// What the parser gets in place of such a frame. It is no character of any text.
pub const STAND_IN: &str = "\u{fdd0}";
const LINE_LIMIT: u64 = 16 << 20;

/// The frames whose stand-ins the parser has been given.
pub type Taken = RefCell<VecDeque<Frame>>;

pub struct Lines<'a, Source> {
    source: BufReader<DecodeReaderBytes<Source, Vec<u8>>>,
    taken: &'a Taken,
    line: String,
    position: usize,
    number: usize,
    failure: Option<String>,
    has_summary: bool,
    has_end: bool,
    ends_within_line: bool,
}

/// Of what follows an item's dash.
fn frame(text: &str) -> Option<Frame> {
    let decimal =
        |text: &str| text.parse().ok().filter(|_| text == "0" || text.starts_with(|it| matches!(it, '1'..='9')));
    let (function, rest) = text.strip_prefix("{ Function: 0x")?.split_once(',')?;
    let (line_offset, rest) = rest.strip_prefix(" LineOffset: ")?.split_once(',')?;
    let (column, rest) = rest.strip_prefix(" Column: ")?.split_once(',')?;
    Some(Frame {
        function: u64::from_str_radix(function, 16).ok()?,
        line_offset: decimal(line_offset)?,
        column: decimal(column)?,
        is_inline: rest.strip_prefix(" IsInlineFrame: ")?.trim_ascii_end().strip_suffix(" }")?.parse().ok()?,
    })
}

impl<'a, Source: Read> Lines<'a, Source> {
    pub fn new(source: Source, taken: &'a Taken) -> Self {
        let (line, position, number, failure, has_summary, has_end, ends_within_line) = Default::default();
        let source = BufReader::new(DecodeReaderBytes::new(source));
        Self { source, taken, line, position, number, failure, has_summary, has_end, ends_within_line }
    }

    #[inline(never)]
    fn advance(&mut self) -> Option<()> {
        self.line.clear();
        self.position = 0;
        if self.failure.is_some() {
            return None;
        }
        let read = self.source.by_ref().take(LINE_LIMIT).read_line(&mut self.line);
        self.number += usize::from(!matches!(read, Ok(0)));
        let item = self.line.trim_ascii_start().strip_prefix("- ");
        if let Some((length, frame)) = item.and_then(|item| Some((item.len(), frame(item)?))) {
            self.taken.borrow_mut().push_back(frame);
            self.line.truncate(self.line.len() - length);
            self.line.extend([STAND_IN, "\n"]);
            return Some(());
        }
        self.failure = match read {
            Ok(0) => return None,
            Err(error) if error.kind() != std::io::ErrorKind::InvalidData => Some(error.to_string()),
            _ if read.is_err() || self.line.contains('\0') || self.line.contains(STAND_IN) => {
                Some("it is no raw, indexed or YAML profile".into())
            }
            _ => (self.line.len() as u64 == LINE_LIMIT).then(|| "it is longer than the limit of 16 MiB".into()),
        };
        self.has_summary |= self.line.starts_with("# MemProfSummary:");
        self.has_end |= self.line.starts_with("...");
        self.ends_within_line = !self.line.ends_with(['\n', '\r']);
        if self.failure.is_some() {
            self.line.clear();
        }
        Some(())
    }

    /// `read` is how the parsing went. Gives a warning.
    pub fn finish(self, read: Result<()>) -> Result<Option<String>> {
        self.failure.map_or(read, |cause| Err(Error::Line(self.number, cause)))?;
        if self.has_summary && !self.has_end {
            return Err(Error::Line(self.number, "it is cut short: a profile that has a summary ends with ...".into()));
        }
        let is_doubtful = self.ends_within_line && !self.has_end;
        Ok(is_doubtful.then(|| format!("line {}: it may be cut short, since it ends within a line", self.number)))
    }
}

impl<Source: Read> Iterator for Lines<'_, Source> {
    type Item = char;

    #[inline]
    fn next(&mut self) -> Option<char> {
        if self.position == self.line.len() {
            self.advance()?;
        }
        self.line[self.position..].chars().next().inspect(|next| self.position += next.len_utf8())
    }
}
