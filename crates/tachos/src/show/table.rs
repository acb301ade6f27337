//! Lays one section out for a terminal. A name too long for its column gets a line to itself.

use std::collections::HashMap;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::names::{elided, shortened};
use super::report::Layout;
use super::section::{Line, Section, Shape};
use super::{FAINT, STRONG, printable, units};

/// Deeper levels of a tree show their depth as a number.
const DEEPEST_DRAWN: usize = 8;
pub const OPEN_SIGN: &str = " *";
pub const NO_REGION: &str = "(outside any region)";

pub fn write(out: &mut dyn Write, section: &Section, layout: &Layout) -> io::Result<()> {
    let texts = |line: &Line| line.values.iter().map(|value| value.for_people()).collect();
    let cells: Vec<Vec<String>> = section.lines.iter().map(texts).collect();
    let headings: Vec<_> = section.columns.iter().map(|column| column.heading.to_owned()).collect();
    let widest = |column: usize| cells.iter().chain([&headings]).map(|row| row[column].width()).fold(6, usize::max);
    let widths: Vec<_> = (0..headings.len()).map(widest).collect();
    let figures =
        |row: &[String]| row.iter().zip(&widths).map(|(text, width)| format!("  {text:>width$}")).collect::<String>();
    let column = layout.width.saturating_sub(figures(&headings).width());

    writeln!(out, "\n{STRONG}{:<column$}{}{STRONG:#}", section.title, figures(&headings))?;
    writeln!(out, "{FAINT}{}{FAINT:#}", "─".repeat(layout.width))?;
    let fit = |text: &str, width| if layout.full_names { text.into() } else { elided(text, width) };
    let mut forms = HashMap::<String, Vec<&str>>::new();
    for (index, (line, cells)) in section.lines.iter().zip(&cells).enumerate() {
        let (indent, below) = match section.shape {
            Shape::Flat => Default::default(),
            Shape::Tree => branches(&section.lines, index),
            Shape::Groups => ("  ".into(), String::new()),
        };
        if section.shape == Shape::Groups
            && index.checked_sub(1).is_none_or(|above| section.lines[above].path != line.path)
        {
            let path = if line.path.is_empty() { NO_REGION.into() } else { printable(&line.path) };
            writeln!(out, "{}", fit(&path, layout.width))?;
        }
        let sign = if line.open > Some(0) { OPEN_SIGN } else { "" };
        let taken = indent.width() + sign.len();
        let full = line.label.as_ref().unwrap_or(&line.name);
        let mut name = printable(full).into_owned();
        if !layout.full_names {
            name = shortened(&name, column.saturating_sub(taken), layout.width - taken - " #99".len());
            let alike = forms.entry(name.clone()).or_default();
            if !alike.contains(&full.as_str()) {
                alike.push(full);
            }
            if let Some(position @ 1..) = alike.iter().position(|other| other == full) {
                name += &format!(" #{}", position + 1);
            }
        }
        let (used, remark) = (taken + name.width(), printable(&line.remark));
        // A remark takes only room that is free, and only if a useful part of it fits.
        let room = if used <= column { column } else { layout.width }.saturating_sub(used + 2);
        let remark = if remark.is_empty() || room < remark.width().min(12) {
            String::new()
        } else {
            format!("  {}", shortened(&remark, room, room))
        };
        write!(out, "{FAINT}{indent}{FAINT:#}{name}{sign}{FAINT}{remark}{FAINT:#}")?;
        match column.checked_sub(used + remark.width()) {
            Some(room) => write!(out, "{:room$}", "")?,
            None => write!(out, "\n{FAINT}{below:<column$}{FAINT:#}")?,
        }
        writeln!(out, "{}", figures(cells))?;
    }
    if section.omitted > 0 {
        let hint = if layout.is_summary { "" } else { " (--top 0 shows all)" };
        writeln!(out, "{FAINT}… and {} more{hint}{FAINT:#}", units::count(section.omitted as u64))?;
    }
    Ok(())
}

/// The tree's lines before a name, and on the row below it.
fn branches(lines: &[Line], index: usize) -> (String, String) {
    let depth = lines[index].depth;
    let goes_on = |level: usize| {
        lines[index + 1..].iter().find(|later| later.depth <= level).is_some_and(|later| later.depth == level)
    };
    let trunk = |levels: usize| (1..=levels).map(|level| if goes_on(level) { "│ " } else { "  " }).collect::<String>();
    let before = match depth {
        0 => String::new(),
        1..=DEEPEST_DRAWN => trunk(depth - 1) + if goes_on(depth) { "├ " } else { "└ " },
        _ => format!("{}[{depth}] ", trunk(DEEPEST_DRAWN)),
    };
    (before, trunk((depth + 1).min(DEEPEST_DRAWN)))
}
