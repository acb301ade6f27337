//! What `calibrate` prints for people.

use std::io::{self, Write};

use tachos_calibrate::{Identity, Verdict};
use tachos_counters::Error;

use super::catalog::wrapped;
use super::{FAINT, GOOD, STRONG, WARNING, printable};

const INDENT: usize = 32;

pub struct Finding {
    pub name: String,
    pub outcome: Result<(Identity, Option<Verdict>), Error>,
}

pub fn write(out: &mut dyn Write, findings: &[Finding], kernels: usize, width: usize) -> io::Result<()> {
    writeln!(out, "{STRONG}What each event counts, going by {kernels} kernels{STRONG:#}\n")?;
    let mut causes: Vec<(&Error, Vec<&str>)> = Vec::new();
    for Finding { name, outcome } in findings {
        let (identity, verdict) = match outcome {
            Ok(found) => found,
            Err(error) => {
                match causes.iter_mut().find(|(cause, _)| *cause == error) {
                    Some((_, names)) => names.push(name),
                    None => causes.push((error, vec![name])),
                }
                continue;
            }
        };
        let (style, word, text) = match verdict {
            Some(Verdict::Right) => (GOOD, "right", identity.to_string()),
            Some(Verdict::Wrong(evidence)) => (WARNING, "wrong", format!("{identity}; it read {evidence}")),
            Some(Verdict::Untested) => (FAINT, "", format!("{identity}; --all tests it")),
            None => (FAINT, "", identity.to_string()),
        };
        let (name, column) = (printable(name), INDENT - "  right  ".len());
        let gap = if name.len() < column { String::new() } else { format!("\n{:INDENT$}", "") };
        writeln!(out, "  {style}{word:<5}{style:#}  {name:<column$}{gap}{}", wrapped(&text, INDENT, width))?;
    }
    causes.iter().try_for_each(|(cause, names)| {
        writeln!(
            out,
            "\n{WARNING}!{WARNING:#} {}",
            wrapped(&format!("Not counted: {}: {cause}", names.join(", ")), 2, width)
        )
    })
}
