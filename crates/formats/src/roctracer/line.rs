//! The shapes of lines.

use std::borrow::Cow;

use tachos_trace::Span;
use tachos_trace::record::Lane;

use super::WHOLE;
use crate::amd::{self, ASYNC_COPY};
use crate::number;

/// A number this long, where a record would start, is taken for a time.
const TIME_DIGITS: usize = 9;

#[derive(Debug, PartialEq)]
pub enum Shape<'a> {
    Call(Call<'a>),
    Activity(Activity<'a>),
    /// The old `MARK(name(…))`.
    Mark {
        at: i64,
        pid: i64,
        tid: i64,
        text: &'a str,
    },
    Roctx {
        at: i64,
        pid: i64,
        tid: i64,
        operation: Roctx,
        id: u64,
        text: &'a str,
    },
    /// A callback, which AMD's test programs print without a time.
    Untimed {
        name: &'a str,
        tid: i64,
    },
    Banner {
        pid: i64,
    },
    Whole(&'a str),
    PcSample,
    /// It begins as a record does.
    Damaged,
    Other,
}

#[derive(Debug, Default, PartialEq)]
pub struct Call<'a> {
    pub span: Span,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub name: &'a str,
    pub arguments: &'a str,
    pub result: &'a str,
    pub kernel: &'a str,
    pub correlation: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Activity<'a> {
    pub span: Span,
    pub lane: Lane,
    pub name: &'a str,
    pub correlation: u64,
    pub pid: Option<i64>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Roctx {
    Mark,
    Push,
    Pop,
    Start,
    Stop,
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    #[inline]
    fn number(&mut self) -> Option<i64> {
        let (bytes, mut value) = (self.0.as_bytes(), 0u64);
        let sign = usize::from(bytes.first() == Some(&b'-'));
        let mut end = sign;
        while let Some(digit @ b'0'..=b'9') = bytes.get(end) {
            (value, end) = (value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), end + 1);
        }
        self.0 = &self.0[end..];
        let value = i64::try_from(value).ok().filter(|_| (1..20).contains(&(end - sign)))?;
        Some(if sign == 1 { -value } else { value })
    }

    #[inline]
    fn take(&mut self, text: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(text)?;
        Some(self)
    }

    #[inline]
    fn blanks(&mut self) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix([' ', '\t', '\u{a0}'])?.trim_start();
        Some(self)
    }

    #[inline]
    fn pair(&mut self) -> Option<(i64, i64)> {
        Some((self.number()?, self.take(":")?.number()?))
    }

    fn word(&mut self) -> Option<&'a str> {
        let word;
        (word, self.0) =
            self.0.split_at(self.0.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count());
        (!word.is_empty()).then_some(word)
    }

    /// `name(N)`, after any blanks.
    fn field(&mut self, name: &str) -> Option<u64> {
        let (value, rest) = self.0.trim_start().strip_prefix(name)?.strip_prefix('(')?.split_once(')')?;
        number::unsigned(value).inspect(|_| self.0 = rest)
    }
}

/// Without what a web page or a terminal has done to it. The same characters inside a name stay.
#[inline]
pub fn plain(line: &str) -> Cow<'_, str> {
    let first_blank = line.bytes().position(|byte| matches!(byte, b' ' | 0xc2));
    if line.starts_with('\x1b') || line.ends_with('m') && line.contains('\x1b') {
        anstream::adapter::strip_str(line).to_string().into()
    } else if first_blank.is_some_and(|at| line[at..].starts_with('\u{a0}')) {
        line.replace('\u{a0}', " ").into()
    } else {
        line.into()
    }
}

/// The shape of a line, and how many bytes of it are a damaged record that another was glued to.
pub fn shape(line: &str) -> (Shape<'_>, usize) {
    let line = line.trim();
    if let Some(json) = line.strip_prefix(WHOLE).filter(|json| json.starts_with('{')) {
        return (Shape::Whole(json), 0);
    } else if let Some(shape) = record(line).or_else(|| test_program(line)).or_else(|| other(line)) {
        return (shape, 0);
    }
    // A record may follow a program's unfinished line, a launcher's label or a line number.
    let starts_as_record = |text: &str| {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        digits >= TIME_DIGITS && text[digits..].starts_with([':', ' '])
    };
    let is_damaged =
        |text: &str| starts_as_record(text) || text.contains("correlation_id(") || text.ends_with("\tcorr");
    if let Some(start) = line.find("# tachos {") {
        return (Shape::Whole(&line[start + WHOLE.len()..]), 0);
    }
    let bytes = line.as_bytes();
    let starts = (1..bytes.len()).filter(|at| !bytes[at - 1].is_ascii_digit() && bytes[*at].is_ascii_digit());
    // That line may end in digits, and then only the length of the record's end time tells where it starts.
    let starts = starts.chain(memchr::memchr_iter(b':', bytes).filter_map(|colon| {
        colon.checked_sub(bytes[colon + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count())
    }));
    let starts = starts.filter(|at| bytes[*at].is_ascii_digit());
    let mut glued = starts.filter(|at| starts_as_record(&line[*at..])).take(4).map(|at| (at, record(&line[at..])));
    let tabs = memchr::memrchr_iter(b'\t', bytes).skip(1).take(1);
    let found = glued
        .find(|(_, shape)| shape.is_some())
        .into_iter()
        .chain(tabs.map(|at| (at, test_program(line[at..].trim()))));
    match { found }.find_map(|(at, shape)| Some((at, shape?))) {
        Some((at, shape)) => (shape, if is_damaged(&line[..at]) { at } else { 0 }),
        None if is_damaged(line) => (Shape::Damaged, 0),
        None => (Shape::Other, 0),
    }
}

/// Whether only ROCTracer would print it.
pub fn is_own_line(line: &str) -> bool {
    !matches!(shape(&plain(line)).0, Shape::Other | Shape::Damaged | Shape::PcSample)
}

fn record(line: &str) -> Option<Shape<'_>> {
    let mut cursor = Cursor(line);
    let start = cursor.number()?;
    if cursor.take(":").is_none() {
        return roctx(start, cursor);
    }
    let span = Span { start, end: cursor.number().filter(|end| *end >= start)? };
    if cursor.blanks()?.take(ASYNC_COPY).is_some() {
        cursor.take(":");
        let correlation = cursor.number()? as u64;
        let pid = cursor.take(":").map(Cursor::number);
        let activity = Activity { span, name: ASYNC_COPY, correlation, pid: pid.flatten(), ..Activity::default() };
        return (cursor.0.is_empty() && pid != Some(None)).then_some(Shape::Activity(activity));
    }
    let (first, second) = cursor.pair()?;
    let rest = cursor.blanks()?.0;
    if let Some(text) = rest.strip_prefix("MARK(name(") {
        let text = last_number(text).map_or(text, |(text, _)| text.trim_end()).strip_suffix("))")?;
        return Some(Shape::Mark { at: start, pid: first, tid: second, text });
    }
    // A kernel's name may have colons and blanks, so the numbers are taken from the right.
    let (name, correlation, pid) = match last_number(rest).filter(|(before, _)| !before.ends_with(' ')) {
        Some((before, last)) => {
            last_number(before).map_or((before, last, None), |(name, id)| (name, id, Some(last as i64)))
        }
        None => return call(rest).map(|call| Shape::Call(Call { span, pid: Some(first), tid: Some(second), ..call })),
    };
    let activity = Activity { span, lane: Lane::new(first, second), name, correlation, pid, bytes: 0 };
    (!name.is_empty() && !has_times(name)).then_some(Shape::Activity(activity))
}

/// Whether another record's `B:E` was glued into a text.
fn has_times(text: &str) -> bool {
    let (bytes, are_digits) = (text.as_bytes(), |part: &[u8]| part.iter().all(u8::is_ascii_digit));
    memchr::memchr_iter(b':', bytes).any(|colon| {
        let before = colon.checked_sub(TIME_DIGITS).map(|start| &bytes[start..colon]);
        before.is_some_and(are_digits) && bytes.get(colon + 1..=colon + TIME_DIGITS).is_some_and(are_digits)
    })
}

fn last_number(text: &str) -> Option<(&str, u64)> {
    let (before, digits) = text.split_at(text.len() - text.bytes().rev().take_while(u8::is_ascii_digit).count());
    Some((before.strip_suffix(':')?, digits.parse().ok()?))
}

fn call(text: &str) -> Option<Call<'_>> {
    let mut cursor = Cursor(text);
    let name = cursor.word()?;
    let inside = cursor.take("(")?.0;
    let Some(end) = super::arguments::closing(inside) else {
        // The tracer's stream stops at a null string.
        let is_broken_off = (inside.is_empty() || inside.ends_with([',', '='])) && !has_times(inside);
        return is_broken_off.then_some(Call { name, arguments: inside, ..Call::default() });
    };
    let (mut call, mut rest) = (Call { name, arguments: &inside[..end], ..Call::default() }, &inside[end + 1..]);
    // One version printed some of these in hexadecimal.
    if let Some((before, digits)) = rest
        .rsplit_once(':')
        .filter(|(before, digits)| before.ends_with(' ') && u64::from_str_radix(digits, 16).is_ok())
    {
        (rest, call.correlation) = (before, Some(digits.parse().unwrap_or(0)));
    }
    match rest.trim() {
        "" => {}
        rest if rest.starts_with("kernel=") => call.kernel = &rest["kernel=".len()..],
        rest => call.result = rest.strip_prefix("= ")?,
    }
    (!has_times(rest)).then_some(call)
}

fn roctx(at: i64, mut cursor: Cursor<'_>) -> Option<Shape<'_>> {
    let (pid, tid) = cursor.blanks()?.pair()?;
    let operations = [Roctx::Mark, Roctx::Push, Roctx::Pop, Roctx::Start, Roctx::Stop];
    let operation = *operations.get(usize::try_from(cursor.blanks()?.number()?).ok()?)?;
    let id = if cursor.take(":\"").is_some() {
        0
    } else {
        cursor.take(":")?.number().filter(|_| cursor.take(":\"").is_some())? as u64
    };
    Some(Shape::Roctx { at, pid, tid, operation, id, text: cursor.0.strip_suffix('"')? })
}

/// The lines of AMD's stand-alone test programs.
fn test_program(line: &str) -> Option<Shape<'_>> {
    if let Some(text) = line.strip_prefix("<rocTX \"").or(line.strip_prefix("rocTX <\"")) {
        return Some(Shape::Untimed { name: "rocTX", tid: thread_in(text) });
    }
    if let Some(callback) = line.strip_prefix('<') {
        let (mut cursor, (inside, _)) = (Cursor(callback), callback.split_once('>')?);
        let name = cursor.word()?;
        cursor.field("id").and(cursor.field("correlation_id")).filter(|_| !inside.contains('<'))?;
        return Some(Shape::Untimed { name, tid: thread_in(inside) });
    }
    let (name, rest) = line.split_once("correlation_id(")?;
    let (name, mut cursor) = (name.trim_matches(|c: char| c == ':' || c.is_whitespace()), Cursor(rest));
    let correlation = cursor.number().filter(|_| !name.is_empty() && !name.contains('\t'))? as u64;
    let (start, end) = cursor.take(")")?.blanks()?.take("time_ns(")?.pair().filter(|(start, end)| start <= end)?;
    let span = Span { start, end };
    if cursor.take(")")?.field("external_id").is_some() {
        return Some(Shape::Other);
    }
    let [pid, tid, device, queue, bytes] = ["process_id", "thread_id", "device_id", "queue_id", "bytes"]
        .map(|name| cursor.field(name).map(u64::cast_signed));
    if !cursor.0.is_empty() {
        None
    } else if pid.is_some() || device.is_none() && amd::call_category(name).is_some() {
        Some(Shape::Call(Call { span, pid, tid, name, correlation: Some(correlation), ..Call::default() }))
    } else {
        let (lane, bytes) = (Lane::new(device.unwrap_or(0), queue.unwrap_or(0)), bytes.unwrap_or(0) as u64);
        Some(Shape::Activity(Activity { span, lane, name, correlation, pid: None, bytes }))
    }
}

fn thread_in(text: &str) -> i64 {
    text.rsplit_once("tid(").and_then(|(_, rest)| Cursor(rest).number()).unwrap_or(0)
}

fn other(line: &str) -> Option<Shape<'_>> {
    if let Some(rest) = line.strip_prefix("ROCTracer (pid=").or(line.strip_prefix("ROCtracer (")) {
        return Some(Shape::Banner { pid: Cursor(rest).number()? });
    }
    let mut cursor = Cursor(line);
    cursor.number().and(cursor.blanks()?.number()).and(cursor.blanks()?.take("0x")?.word())?;
    cursor.blanks()?.word().filter(|_| cursor.0.is_empty()).map(|_| Shape::PcSample)
}
