//! A call's arguments, to and from JSON.

use std::fmt::Write;

use serde_json::{Map, Value};
use tachos_trace::import::Hints;

use super::line::Call;
use crate::number;

/// What a byte may be in a list of arguments.
const KEY: u8 = 1;
const STRUCTURE: u8 = 2;
const CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0u8);
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b' ' => KEY,
            b'"' | b'(' | b')' | b'{' | b'}' | b',' => STRUCTURE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// The first of `wanted` that is outside all brackets and quotes, among these places of `text`.
#[inline]
fn outermost(text: &str, mut places: impl Iterator<Item = usize>, wanted: u8) -> Option<usize> {
    let (mut depth, mut is_quoted) = (0u32, false);
    places.find(|place| {
        match text.as_bytes()[*place] {
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            byte if byte == wanted && depth == 0 => return true,
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })
}

/// Where the list ends that `text` starts with.
pub fn closing(text: &str) -> Option<usize> {
    outermost(text, memchr::memchr3_iter(b'(', b')', b'"', text.as_bytes()), b')')
}

/// `key(value) key(value)`, `key=value, key=value` or `value, value`. The key of the last form is empty.
#[inline]
fn split(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        text = Some(text.trim_ascii_start()).filter(|text| !text.is_empty())?;
        let length = text.bytes().position(|byte| CLASSES[usize::from(byte)] != KEY).unwrap_or(text.len());
        let (key, rest) = text.split_at(length);
        let (key, rest, end) = match rest.as_bytes().first() {
            Some(b'(') if length > 0 => (key, &rest[1..], b')'),
            Some(b'=') => (key, &rest[1..], b','),
            _ => ("", text, b','),
        };
        let places = rest.bytes().enumerate().filter(|(_, byte)| CLASSES[usize::from(*byte)] == STRUCTURE);
        let (value, after) = rest.split_at(outermost(rest, places.map(|(place, _)| place), end).unwrap_or(rest.len()));
        text = after.get(1..).unwrap_or_default();
        Some((key, value))
    })
}

/// Fills `json`, where unnamed arguments are keyed by position, the result is `return`, and a launch's kernel is
/// `kernel`. Gives what a launch or a copy says of its work, whose own line has only times.
pub fn read<'a>(call: &Call<'a>, json: &mut String) -> Hints<'a> {
    let needs_escapes =
        |text: &str| text.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == b'"') | (byte == b'\\'));
    let needs_escapes = [call.arguments, call.kernel, call.result].into_iter().any(needs_escapes);
    let (mut hints, mut blocks, mut position) = (Hints::default(), [0u32; 3], 0);
    let is_launch = call.name.contains("Launch");
    json.clear();
    let mut add = |(key, value): (&str, &'a str)| {
        json.push_str(if position == 0 { "{\"" } else { ",\"" });
        match key {
            "" => json.push_str(itoa::Buffer::new().format(position)),
            "kernel" => hints.kernel = value,
            "sizeBytes" | "size" | "bytes" => hints.bytes = number::unsigned(value).unwrap_or(0),
            _ if is_launch => launch_size(key, value, &mut hints, &mut blocks),
            _ => {}
        }
        json.push_str(key);
        json.push_str("\":");
        if needs_escapes {
            json.push_str(&Value::from(value).to_string());
        } else {
            json.extend(["\"", value, "\""]);
        }
        position += 1;
    };
    split(call.arguments).for_each(&mut add);
    [("kernel", call.kernel), ("return", call.result)].into_iter().filter(|(_, value)| !value.is_empty()).for_each(add);
    json.extend((position > 0).then_some('}'));
    if hints.grid == [0; 3] {
        hints.grid = std::array::from_fn(|axis| blocks[axis].saturating_mul(hints.workgroup[axis]));
    }
    hints
}

/// Takes `gridDim={z=1, y=2, x=3}` or `gridDimX=3`, and passes over other arguments.
fn launch_size(key: &str, value: &str, hints: &mut Hints<'_>, blocks: &mut [u32; 3]) {
    let stem = key.trim_end_matches(['X', 'Y', 'Z']);
    let sizes = match stem {
        "numBlocks" | "gridDim" => blocks,
        "dimBlocks" | "blockDim" | "localWorkSize" => &mut hints.workgroup,
        "globalWorkSize" => &mut hints.grid,
        _ => return,
    };
    let mut set = |(axis, size): (&str, &str)| {
        if let Some(axis) = ["x", "y", "z"].iter().position(|name| name.eq_ignore_ascii_case(axis)) {
            sizes[axis] = size.parse().unwrap_or(0);
        }
    };
    match value.strip_prefix('{') {
        Some(members) => split(members.trim_end_matches('}')).for_each(set),
        None => set((&key[stem.len()..], value)),
    }
}

/// From the opening bracket to before the correlation number.
pub fn from_json(json: &str, line: &mut String) {
    let mut arguments = if json.is_empty() { Map::new() } else { serde_json::from_str(json).unwrap_or_default() };
    let suffixes = [("kernel", " kernel="), ("return", " = ")].into_iter();
    let suffix = { suffixes }.find_map(|(key, start)| Some((start, arguments.shift_remove(key)?)));
    let mut add = |start: &str, value: &Value| match value {
        Value::String(text) => write!(line, "{start}{text}"),
        other => write!(line, "{start}{other}"),
    };
    let _ = add("(", &"".into());
    for (position, (key, value)) in arguments.iter().enumerate() {
        let comma = if position == 0 { "" } else { ", " };
        let _ = add(&if key.parse() == Ok(position) { comma.into() } else { format!("{comma}{key}=") }, value);
    }
    let _ = add(")", &"".into());
    suffix.inspect(|(start, value)| _ = add(start, value));
}
