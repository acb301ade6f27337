//! What `list` and `doctor` print for people.

use std::io::{self, Write};

use tachos_counters::{Error, Event, Group};
use textwrap::{Options, WordSplitter};

use super::{FAINT, GOOD, STRONG, WARNING, printable};

/// Where the second column starts.
const INDENT: usize = 36;

/// One thing that works here, or does not.
pub struct Finding {
    pub area: &'static str,
    pub name: String,
    /// What it offers, or the cause and the fix.
    pub state: Result<String, Error>,
}

pub(super) fn wrapped(text: &str, indent: usize, width: usize) -> String {
    let options = Options::new(width - indent).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).join(&format!("\n{:indent$}", ""))
}

fn entry(out: &mut dyn Write, is_on: bool, name: &str, text: &str, indent: usize, width: usize) -> io::Result<()> {
    let (style, sign) = if is_on { (GOOD, "yes") } else { (FAINT, "no ") };
    let (name, column) = (printable(name), indent - "  yes  ".len());
    let gap = if name.len() < column { String::new() } else { format!("\n{:indent$}", "") };
    writeln!(out, "  {style}{sign}{style:#}  {name:<column$}{gap}{}", wrapped(text, indent, width))
}

pub fn groups(out: &mut dyn Write, groups: &[&Group]) -> io::Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    writeln!(out, "{STRONG}groups{STRONG:#}")?;
    groups
        .iter()
        .try_for_each(|group| writeln!(out, "{:INDENT$}{}", format!("       {}", group.name), group.description))?;
    writeln!(out)
}

pub fn events(
    out: &mut dyn Write,
    events: impl Iterator<Item = (Option<Error>, Event)>,
    width: usize,
) -> io::Result<()> {
    let (mut source, mut causes) = (None, Vec::new());
    for (obstacle, Event { info, .. }) in events {
        if source != Some(info.source) {
            writeln!(out, "{}{STRONG}{}{STRONG:#}", if source.is_some() { "\n" } else { "" }, info.source)?;
            source = Some(info.source);
        }
        let mut text = info.description;
        if !info.unit.is_empty() {
            text += &format!(" ({})", info.unit);
        }
        if info.is_writable {
            text += "; stat --set can change it";
        }
        if let Some(error) = &obstacle {
            if !causes.contains(error) {
                causes.push(error.clone());
            }
            text += &format!(" [{}]", causes.iter().take_while(|cause| *cause != error).count() + 1);
        }
        entry(out, obstacle.is_none(), &info.name, &text, INDENT, width)?;
    }
    for (number, cause) in (1..).zip(causes) {
        let before = if number == 1 { "\n" } else { "" };
        writeln!(out, "{before}{WARNING}[{number}]{WARNING:#} {}", wrapped(&cause.to_string(), 4, width))?;
    }
    Ok(())
}

pub fn findings(out: &mut dyn Write, findings: &[Finding], width: usize) -> io::Result<()> {
    const INDENT: usize = 28;
    for (index, area) in findings.chunk_by(|one, other| one.area == other.area).enumerate() {
        writeln!(out, "{}{STRONG}{}{STRONG:#}", if index > 0 { "\n" } else { "" }, area[0].area)?;
        for finding in area {
            let (text, fix) = finding.text_and_fix();
            entry(out, finding.state.is_ok(), &finding.name, &text, INDENT, width)?;
            if !fix.is_empty() {
                writeln!(out, "{:INDENT$}{WARNING}Fix:{WARNING:#} {}", "", wrapped(&fix, INDENT + 5, width))?;
            }
        }
    }
    Ok(())
}

impl Finding {
    pub fn text_and_fix(&self) -> (String, String) {
        match &self.state {
            Ok(offer) => (offer.clone(), String::new()),
            Err(error) => error.cause_and_fix(),
        }
    }
}
