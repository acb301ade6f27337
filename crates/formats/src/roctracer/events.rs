//! Reduces text to the names and threads that a golden trace is compared by.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::Regex;
use tachos_analysis::golden::{Event, Thread};

use super::line::{Roctx, Shape, plain, shape};
use crate::import::{self, Error, Input};
use crate::text::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// Every record is an event.
    Intended,
    /// The same, but a region or mark is an event of its own name. It is for traces that were never ROCTracer's.
    Named,
    /// As the checker of October 2024 has it, faults included.
    Checker2024,
    Checker2020,
}

/// False if the input is in another format.
pub fn events_of(input: &Input, scheme: Scheme, visit: impl FnMut(Event<'_>)) -> Result<bool, Error> {
    let Some(mut text) = import::roctracer_text(input)? else { return Ok(false) };
    reduce(&mut text, scheme, visit).map_err(|error| Error::Read(input.name.clone(), error))?;
    Ok(true)
}

pub fn events(text: impl Read, scheme: Scheme, visit: impl FnMut(Event<'_>)) -> io::Result<()> {
    reduce(&mut Text::new(text), scheme, visit)
}

fn reduce(text: &mut Text<'_>, scheme: Scheme, mut visit: impl FnMut(Event<'_>)) -> io::Result<()> {
    text.lines(|line| {
        let text = plain(line.text);
        let event = match scheme {
            Scheme::Intended | Scheme::Named => intended(&text, scheme == Scheme::Named),
            _ => old(line.text, scheme),
        };
        event.inspect(|(name, thread)| visit(Event { name, thread: *thread, line: line.number }));
        Ok(())
    })
}

fn intended(line: &str, is_named: bool) -> Option<(&str, Thread)> {
    Some(match shape(line).0 {
        Shape::Call(call) => (call.name, Thread::Host(call.tid.unwrap_or(0))),
        Shape::Activity(activity) => (bare(activity.name), Thread::Queue(activity.lane.device, activity.lane.queue)),
        Shape::Roctx { operation: Roctx::Pop | Roctx::Stop, .. } if is_named => return None,
        Shape::Roctx { tid, text, .. } | Shape::Mark { tid, text, .. } if is_named => (text, Thread::Host(tid)),
        Shape::Mark { tid, .. } => ("MARK", Thread::Host(tid)),
        Shape::Untimed { name, tid } => (name, Thread::Host(tid)),
        Shape::Roctx { tid, operation, .. } => {
            let name = match operation {
                Roctx::Mark => "roctxMark",
                Roctx::Push => "roctxRangePush",
                Roctx::Pop => "roctxRangePop",
                Roctx::Start => "roctxRangeStart",
                Roctx::Stop => "roctxRangeStop",
            };
            (name, Thread::Host(tid))
        }
        _ => return None,
    })
}

/// A kernel's name without its return type and parameters, which only some versions print.
fn bare(name: &str) -> &str {
    let (name, mut depth) = (name.trim_end_matches(" [clone .kd]").trim_start_matches("void "), 0i32);
    let opening = name.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    opening.filter(|opening| *opening > 0 && name.ends_with(')')).map_or(name, |opening| &name[..opening])
}

/// The old checkers' line shapes, the one that wins first. Each gives `name`, and perhaps `thread`.
static SHAPES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        r#"^[0-9]+\s[0-9]+:[0-9]*(?<thread>[0-9])\s(?<name>[0-9]):[0-9]+:".*""#,
        r"^[0-9]+:[0-9]+\s+[0-9]+:(?<thread>[0-9]+)\s+(?<name>\w+)",
        r"^.*<(?<name>\w+)\s.*tid\((?<thread>[0-9]+)\)>",
        r"^\s*(?<name>\w+)\s.*_id\((?<thread>[0-9]+)\)$",
        r#"^<rocTX "(?<name>.*)">"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});

fn old(line: &str, scheme: Scheme) -> Option<(&str, Thread)> {
    let shapes: &[usize] = match scheme {
        Scheme::Checker2020 => &[1, 2, 4],
        _ if line.contains("before") || line.contains("after") => &[],
        _ => &[0, 1, 2, 3],
    };
    let found = shapes.iter().find_map(|index| SHAPES[*index].captures(line))?;
    let thread = found.name("thread").map_or(0, |digits| digits.as_str().parse().unwrap_or(i64::MAX));
    Some((found.name("name")?.as_str(), Thread::Host(thread)))
}
