//! Everything that people and scripts read.

pub mod calibration;
pub mod catalog;
mod count_sections;
pub mod counts;
mod cpu_sections;
pub mod diff;
mod event_sections;
mod findings;
pub mod gpu;
pub mod grid;
mod heap_sections;
mod names;
pub mod page;
pub mod papi;
mod ranks;
pub mod records;
pub mod report;
mod section;
mod table;
mod trust;
pub mod units;
pub mod verdicts;

use std::borrow::Cow;
use std::fmt::Arguments;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice, StripStream};
use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;

const STRONG: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();

/// A line on standard error. It does not panic if that is closed.
pub fn tell(message: Arguments<'_>) {
    let lines: Vec<_> = message.to_string().lines().map(|line| printable(line).into_owned()).collect();
    let _ = writeln!(std::io::stderr(), "tachos: {}", lines.join("\n"));
}

/// Styles reach only a terminal, and not under `NO_COLOR`.
pub fn buffered(stream: impl RawStream + 'static) -> Box<dyn Write> {
    let is_plain = AutoStream::choice(&stream) == ColorChoice::Never;
    let buffered: Box<dyn Write> = Box::new(BufWriter::new(stream));
    if is_plain { Box::new(StripStream::new(buffered)) } else { buffered }
}

/// 80 columns, or up to 120 on a wide terminal.
pub fn width(stream: impl AsFd) -> usize {
    terminal_size::terminal_size_of(stream).map_or(80, |(width, _)| usize::from(width.0).clamp(80, 120))
}

/// Escapes what could steer a terminal, break a line or reverse the text around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
        .collect::<String>()
        .into()
}

/// Shows a spinner on a terminal, if the work takes long.
pub fn while_waiting<T>(message: &'static str, work: impl FnOnce() -> T) -> T {
    let (working, finished) = channel::<()>();
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let spinner = ProgressBar::new_spinner();
            while finished.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                spinner.set_message(message);
                spinner.tick();
            }
            spinner.finish_and_clear();
        });
        let _working = working;
        work()
    })
}
