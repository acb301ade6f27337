//! Tells text formats apart by their beginning.

use super::Stop;
use crate::text::Text;
use crate::{chrome, rocprofv3, roctracer};

const HEAD_BYTES: usize = 1 << 20;
/// How many lines of titles or other output may come before a table or a JSON document.
const TITLE_LINES: usize = 50;

pub enum Format {
    /// Or nothing at all: its records may come after any amount of a program's output.
    Roctracer,
    Csv,
    /// Chrome's events, with no object around them.
    Events,
    Object,
}

/// For JSON, it also passes over what comes before the document.
pub fn format(text: &mut Text<'_>) -> Result<Format, Stop> {
    let head = text.head(HEAD_BYTES)?;
    if head.trim().is_empty() && head.len() < HEAD_BYTES {
        return Err(Stop::NoRecords("is empty"));
    }
    let starts = [0].into_iter().chain(memchr::memchr2_iter(b'\n', b'\r', head.as_bytes()).map(|end| end + 1));
    let starts: Vec<_> = starts.filter(|start| !head[*start..].starts_with(['\n', '\r'])).take(TITLE_LINES).collect();
    let line = |start: &usize| head[*start..].split(['\n', '\r']).next().unwrap_or_default();
    if starts.iter().map(line).any(rocprofv3::is_header) {
        return Ok(Format::Csv);
    }
    let has_keys = ["\"traceEvents\"", "\"rocprofiler-sdk-tool\"", "\"ph\""].iter().any(|key| head.contains(key));
    if !has_keys && head.split(['\n', '\r']).any(roctracer::is_own_line) {
        return Ok(Format::Roctracer);
    }
    let mut documents = starts.iter().take(if has_keys { TITLE_LINES } else { 1 });
    if let Some((start, format)) = documents.find_map(|start| Some((*start, json(&head[*start..])?))) {
        text.advance(start);
        return Ok(format);
    }
    match head {
        _ if head.starts_with("NVIDIA Tegra Profiler Report") => {
            Err(Stop::Unknown("it is Nsight Systems' own report, which `nsys export --type sqlite` converts"))
        }
        _ if head.contains('\0') && !has_keys => Err(Stop::Unknown("it is binary, and no SQLite file")),
        _ => Ok(Format::Roctracer),
    }
}

fn json(text: &str) -> Option<Format> {
    let text = text.trim_ascii_start();
    match (text.bytes().next()?, text.get(1..)?.trim_ascii_start().bytes().next()) {
        (b'[', None | Some(b'{' | b']')) => Some(Format::Events),
        (b'{', Some(b'"')) if chrome::starts_with_event(text) => Some(Format::Events),
        (b'{', Some(b'"' | b'}')) => Some(Format::Object),
        _ => None,
    }
}
