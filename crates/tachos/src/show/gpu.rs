//! A GPU's catalogue, for people.

use std::io::{self, Write};

use tachos_counters::gpu::{Entry, Family, Fit, Status};

use super::catalog::wrapped;
use super::{FAINT, GOOD, WARNING};

const INDENT: usize = 36;

pub fn catalogue(out: &mut dyn Write, family: Family, entries: &[Entry], width: usize) -> io::Result<()> {
    for Entry { name, status, meaning, unit, formula, modern, fit, .. } in entries {
        let (style, column) = ([GOOD, WARNING, FAINT][*status as usize], INDENT - "  done  ".len());
        let gap = if name.len() < column { String::new() } else { format!("\n{:INDENT$}", "") };
        let meaning = if unit.is_empty() { (*meaning).into() } else { format!("{meaning} ({unit})") };
        writeln!(out, "  {style}{status:<4}{style:#}  {name:<column$}{gap}{}", wrapped(&meaning, INDENT, width))?;
        let match_ = if *fit == Fit::Same { String::new() } else { format!(" ({fit})") };
        let details = match family {
            _ if *status == Status::Na && family == Family::Amd => vec![],
            Family::Amd => vec![format!("= {formula}{match_}")],
            _ => {
                let own = (!["", name, modern].contains(&formula.as_str())).then(|| format!("= {formula}"));
                own.into_iter().chain((!modern.is_empty()).then(|| format!("today: {modern}{match_}"))).collect()
            }
        };
        for detail in details {
            writeln!(out, "{:10}{FAINT}{}{FAINT:#}", "", wrapped(&detail, 12, width))?;
        }
    }
    Ok(())
}
