//! A call's arguments, to and from JSON.

use std::fmt::Write;

use serde_json::{Map, Value};
use tachos_trace::import::Hints;

use super::line::Call;
use crate::number;

/// The first of `wanted` that is outside all brackets and quotes.
fn outermost(text: &str, wanted: u8) -> Option<usize> {
    let (mut depth, mut is_quoted) = (0u32, false);
    text.bytes().position(|byte| {
        match byte {
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            _ if byte == wanted && depth == 0 => return true,
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        false
    })
}

/// Where the list ends that `text` starts with.
pub fn closing(text: &str) -> Option<usize> {
    outermost(text, b')')
}

/// `key(value) key(value)`, `key=value, key=value` or `value, value`. The key of the last form is empty.
fn split(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        text = Some(text.trim_ascii_start()).filter(|text| !text.is_empty())?;
        let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_ ".contains(byte)).count();
        let (key, rest) = text.split_at(length);
        let (key, rest, end) = match rest.as_bytes().first() {
            Some(b'(') if length > 0 => (key, &rest[1..], b')'),
            Some(b'=') => (key, &rest[1..], b','),
            _ => ("", text, b','),
        };
        let (value, after) = rest.split_at(outermost(rest, end).unwrap_or(rest.len()));
        text = after.get(1..).unwrap_or_default();
        Some((key, value))
    })
}

/// Unnamed arguments are keyed by position. The result is `return`, and a launch's kernel is `kernel`.
pub fn to_json<'a>(call: &Call<'_>, buffer: &'a mut Vec<u8>) -> &'a str {
    buffer.clear();
    let suffixes =
        [("kernel", call.kernel), ("return", call.result)].into_iter().filter(|(_, value)| !value.is_empty());
    for (position, (key, value)) in split(call.arguments).chain(suffixes).enumerate() {
        buffer.extend(if position == 0 { b"{\"" } else { b",\"" });
        match key {
            "" => serde_json::to_writer(&mut *buffer, &position).expect("memory takes all"),
            key => buffer.extend(key.as_bytes()),
        }
        buffer.extend(b"\":");
        serde_json::to_writer(&mut *buffer, value).expect("memory takes all");
    }
    buffer.extend((!buffer.is_empty()).then_some(b'}'));
    std::str::from_utf8(buffer).expect("JSON is text")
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

/// What a launch or a copy says of the work, whose own line has only times.
pub fn hints<'a>(call: &Call<'a>) -> Hints<'a> {
    let mut hints = Hints { kernel: call.kernel, ..Hints::default() };
    if !call.name.contains("Launch") && !call.name.contains("Memcpy") {
        return hints;
    }
    let mut blocks = [0u32; 3];
    for (key, value) in split(call.arguments) {
        let stem = key.trim_end_matches(['X', 'Y', 'Z']);
        let sizes = match stem {
            "numBlocks" | "gridDim" => &mut blocks,
            "dimBlocks" | "blockDim" | "localWorkSize" => &mut hints.workgroup,
            "globalWorkSize" => &mut hints.grid,
            "sizeBytes" | "size" => {
                hints.bytes = number::unsigned(value).unwrap_or(0);
                continue;
            }
            _ => {
                hints.kernel = if key == "kernel" { value } else { hints.kernel };
                continue;
            }
        };
        let members = value.strip_prefix('{').map(|members| members.trim_end_matches('}'));
        for (axis, size) in
            split(members.unwrap_or_default()).chain(members.is_none().then(|| (&key[stem.len()..], value)))
        {
            if let Some(axis) = ["x", "y", "z"].iter().position(|name| name.eq_ignore_ascii_case(axis)) {
                sizes[axis] = size.parse().unwrap_or(0);
            }
        }
    }
    if hints.grid == [0; 3] {
        hints.grid = std::array::from_fn(|axis| blocks[axis].saturating_mul(hints.workgroup[axis]));
    }
    hints
}
