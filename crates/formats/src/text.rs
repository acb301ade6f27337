//! A window on a stream of text. A byte order mark says how it is encoded, and bytes that are no text are replaced.

use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{Decoder, UTF_8};

pub const CHUNK_BYTES: usize = 256 << 10;
/// A longer line, or JSON event, is damaged.
pub const RECORD_LIMIT: usize = 16 << 20;

pub struct Text<'a> {
    source: Box<dyn Read + 'a>,
    decoder: Decoder,
    chunk: Vec<u8>,
    window: String,
    position: usize,
    bytes_before: u64,
    /// The line ends before `counted`.
    line_ends: u64,
    counted: usize,
    is_ended: bool,
}

pub struct Line<'a> {
    pub number: u64,
    /// Empty if it is over the limit.
    pub text: &'a str,
    pub bytes: u64,
    /// False for a last line that has no line end.
    pub is_ended: bool,
}

impl Line<'_> {
    pub fn is_too_long(&self) -> bool {
        self.bytes > self.text.len() as u64
    }
}

impl<'a> Text<'a> {
    pub fn new(source: impl Read + 'a) -> Self {
        Self {
            source: Box::new(source),
            decoder: UTF_8.new_decoder(),
            chunk: Vec::new(),
            window: String::new(),
            position: 0,
            bytes_before: 0,
            line_ends: 0,
            counted: 0,
            is_ended: false,
        }
    }

    #[inline]
    pub fn rest(&self) -> &str {
        &self.window[self.position..]
    }

    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.position += bytes;
    }

    /// A range of [`Self::rest`].
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.window.replace_range(self.position + range.start..self.position + range.end, text);
    }

    /// For a copy of a part of a file.
    pub fn starting_at(self, line: u64) -> Self {
        Self { line_ends: line - 1, ..self }
    }

    pub fn offset(&self) -> u64 {
        self.bytes_before + self.position as u64
    }

    pub fn line_number(&mut self) -> u64 {
        self.line_ends +=
            memchr::memchr_iter(b'\n', &self.window.as_bytes()[self.counted..self.position]).count() as u64;
        self.counted = self.position;
        self.line_ends + 1
    }

    /// At least doubles the rest, so that looking at it afresh each time stays linear. False at the end.
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.is_ended {
            return Ok(false);
        }
        self.line_number();
        self.window.drain(..self.position);
        (self.bytes_before, self.position, self.counted) = (self.offset(), 0, 0);
        self.chunk.clear();
        let wanted = CHUNK_BYTES.max(self.window.len());
        self.is_ended = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.chunk)? < wanted;
        self.window.reserve(self.decoder.max_utf8_buffer_length(self.chunk.len()).expect("a chunk is small"));
        let _ = self.decoder.decode_to_string(&self.chunk, &mut self.window, self.is_ended);
        Ok(true)
    }

    /// The first bytes, or all.
    pub fn head(&mut self, bytes: usize) -> io::Result<&str> {
        while self.rest().len() < bytes && self.fill()? {}
        Ok(self.rest())
    }

    /// Every line that is not empty. It may end in LF, CRLF or CR.
    pub fn lines<E: From<io::Error>>(&mut self, mut visit: impl FnMut(Line<'_>) -> Result<(), E>) -> Result<(), E> {
        let (mut number, mut dropped, mut follows_return) = (1, 0, false);
        loop {
            let end = memchr::memchr2(b'\n', b'\r', self.rest().as_bytes());
            if end.is_none() && !self.is_ended {
                if self.rest().len() > RECORD_LIMIT {
                    dropped += self.rest().len();
                    self.advance(self.rest().len());
                }
                self.fill()?;
                continue;
            }
            let (rest, length) = (self.rest(), end.unwrap_or(self.rest().len()));
            let bytes = length + std::mem::take(&mut dropped);
            if bytes > 0 {
                let text = if bytes > RECORD_LIMIT { "" } else { &rest[..length] };
                visit(Line { number, text, bytes: bytes as u64, is_ended: end.is_some() })?;
            }
            let Some(&last) = rest.as_bytes().get(length) else { return Ok(()) };
            number += u64::from(!(follows_return && bytes == 0 && last == b'\n'));
            follows_return = last == b'\r';
            self.advance(length + 1);
        }
    }
}
