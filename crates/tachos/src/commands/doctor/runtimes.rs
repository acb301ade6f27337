//! Records one call into each runtime, since only that shows all that can go wrong.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tachos_counters::Error;
use tachos_recorder::{RUNTIMES, Runtime};
use tachos_trace::Trace;

use crate::show::catalog::Finding;

pub fn findings() -> impl Iterator<Item = Finding> {
    RUNTIMES.iter().enumerate().map(|(index, runtime)| Finding {
        area: "Runtimes",
        name: runtime.name.into(),
        state: record(index, runtime).unwrap_or_else(|error| Err(off(format!("{error:#}"), ""))),
    })
}

/// What the recorded process does.
pub fn start(index: usize) -> Result<()> {
    let outcome = RUNTIMES.get(index).context("there is no such runtime")?.start();
    let (Ok(text) | Err(text)) = &outcome;
    write!(std::io::stdout(), "\n{text}")?;
    std::io::stdout().flush()?;
    std::process::exit(outcome.is_err().into())
}

fn off(cause: String, fix: &str) -> Error {
    Error::Unavailable { cause, fix: fix.into() }
}

fn record(index: usize, runtime: &Runtime) -> Result<Result<String, Error>> {
    let (tachos, folder) = (std::env::current_exe()?, tempfile::tempdir().context("cannot make a temporary folder")?);
    let file = folder.path().join("trial.db");
    let mut command = Command::new(&tachos);
    command.args(["record", "--quiet", "--sample-rate=0", "--no-timeline", "-o"]).args([&file, &tachos]);
    let ended = command.args(["doctor", "--start", &index.to_string()]).stdin(Stdio::null()).output()?;
    let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or_default().to_owned();
    let trace = Trace::open(&file).with_context(|| last_line(&ended.stderr))?;
    let (provenance, answer) = (trace.provenance()?, last_line(&ended.stdout));
    let note = provenance.notes.iter().find(|note| note.source == runtime.source);
    Ok(match (ended.status.code(), note) {
        (Some(0), _) if provenance.sources.iter().any(|source| source.events > 0) => {
            Ok(note
                .map_or(format!("A call into {answer} was recorded"), |note| format!("Recorded, but {}", note.cause)))
        }
        (_, Some(note)) => Err(off(note.cause.clone(), &note.fix)),
        (Some(0), None) => Err(off(format!("{answer} works, but a call into it was not recorded"), "")),
        (Some(1), None) => Err(off(answer, runtime.fix)),
        (_, None) => Err(off(format!("starting it ended the process ({})", ended.status), "install it again")),
    })
}
