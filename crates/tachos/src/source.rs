//! Finds what a file name on the command line stands for: a trace, the journal of one that is not built yet, or another
//! tool's file.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tachos_analysis::{Filter, Report};
use tachos_formats::import::{self, Depth, Outcome};
use tachos_recorder::Signals;
use tachos_trace::Trace;
use tempfile::TempDir;

use crate::{building, show};

/// A trace's name that is a link stands for the file behind it, there yet or not.
pub fn followed(file: &Path) -> PathBuf {
    file.read_link().map_or(file.into(), |target| file.with_file_name(target))
}

/// The file itself if it is a journal, or else the one beside it.
pub fn journal_of(file: &Path) -> Option<PathBuf> {
    let beside = tachos_journal::path_beside(&followed(file));
    if tachos_journal::is_journal(file) {
        Some(file.into())
    } else {
        beside.symlink_metadata().is_ok().then_some(beside)
    }
}

/// Those of a job's ranks.
pub fn journals_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = list(&[folder.into()], |_| false)?.into_iter().map(|input| input.path);
    Ok(files.filter(|file| file.extension() == Some("journal".as_ref())).collect())
}

pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir().map_err(tachos_trace::Error::Temporary)?)
}

/// A trace of one partition, and how its import went if it needed one.
pub fn open(file: &Path) -> Result<(Trace, Option<Outcome>)> {
    open_to(file, Depth::Whole)
}

fn open_to(file: &Path, depth: Depth) -> Result<(Trace, Option<Outcome>)> {
    match own_trace(file)?.filter(|trace| trace.require_one_partition().is_ok()) {
        Some(trace) => Ok((trace, None)),
        None => import_aside(file, depth).map(|(trace, outcome)| (trace, Some(outcome))),
    }
}

pub fn report(file: &Path, filter: &Filter) -> Result<Report> {
    let trace = open_to(file, if *filter == Filter::default() { Depth::Outline } else { Depth::Whole })?.0;
    Ok(show::while_waiting("reading the trace", move || tachos_analysis::report(&trace, filter))?)
}

/// The same for a command that shows no section on trust, and so tells what an import has lost.
pub fn open_and_warn(file: &Path) -> Result<Trace> {
    let (trace, outcome) = open(file)?;
    outcome.inspect(warn);
    Ok(trace)
}

/// A merged rocpd file stays as it is.
pub fn open_for_sql(file: &Path) -> Result<Trace> {
    own_trace(file)?.map_or_else(|| open_and_warn(file), Ok)
}

pub fn warn(outcome: &Outcome) {
    outcome.losses.iter().for_each(|loss| show::tell(format_args!("{} {}", loss.count, loss.cause)));
    outcome
        .notes
        .iter()
        .filter(|note| note.source == "job")
        .for_each(|note| show::tell(format_args!("{}", note.cause)));
}

/// `None` for another format. A journal is of a later run than the trace beside it, so it wins.
fn own_trace(file: &Path) -> Result<Option<Trace>> {
    if import::is_stream(file) {
        return Ok(None);
    }
    let Some(journal) = journal_of(file) else {
        // A named pipe is refused, since opening it could wait for ever.
        let is_importable = file.is_dir() || file.is_file() && !import::is_rocpd(file);
        return Ok((!is_importable).then(|| Trace::open(file)).transpose()?);
    };
    let has_older_trace = journal != file && file.exists();
    if has_older_trace {
        if let Err(error) = tachos_journal::Reader::open(&journal) {
            show::tell(format_args!("ignoring a later run's journal: {:#}", anyhow::Error::from(error)));
            return Ok(Some(Trace::open(file)?));
        }
        show::tell(format_args!("reading {}, which is of a later run than {}", journal.display(), file.display()));
    }
    // The snapshot is removed at once. It stays readable while it is open.
    let folder = scratch()?;
    let snapshot = folder.path().join("snapshot.db");
    building::build(&journal, &snapshot, Default::default(), &Signals::take_over()?)?;
    Ok(Some(Trace::open(&snapshot)?))
}

fn import_aside(file: &Path, depth: Depth) -> Result<(Trace, Outcome)> {
    let (inputs, folder) = (list(&[file.into()], |_| false)?, scratch()?);
    let snapshot = folder.path().join("imported.db");
    let outcome = import_into(inputs, &snapshot, &folder, depth)?;
    Ok((Trace::open(&snapshot)?, outcome))
}

pub fn list(names: &[PathBuf], is_ignored: impl Fn(&Path) -> bool) -> Result<Vec<import::Input>> {
    let would_wait = names.iter().any(|name| name == Path::new("-")) && std::io::stdin().is_terminal();
    ensure!(!would_wait, "standard input is a terminal: pipe a trace in, or name a file");
    Ok(import::list(names, is_ignored)?)
}

/// Puts a trace in each journal's place. A rank's that is damaged stays, to be named and left out.
pub fn build_journals(inputs: &mut Vec<import::Input>, scratch: &TempDir) -> Result<()> {
    let is_journal = |input: &import::Input| input.path.is_file() && tachos_journal::is_journal(&input.path);
    let mut superseded = Vec::new();
    for (index, input) in inputs.iter_mut().enumerate().filter(|(_, input)| is_journal(input)) {
        let (built, is_ranks) =
            (scratch.path().join(format!("{index}.db")), import::rank_in_name(&input.name).is_some());
        match building::build(&input.path, &built, Default::default(), &Signals::take_over()?) {
            Err(tachos_builder::Error::Journal(_)) if is_ranks => {}
            result => input.path = result.map(|()| built)?,
        }
        superseded.extend(is_ranks.then(|| input.name.with_extension("")));
    }
    inputs.retain(|input| !superseded.contains(&input.name));
    Ok(())
}

pub fn import_into(
    mut inputs: Vec<import::Input>,
    destination: &Path,
    scratch: &TempDir,
    depth: Depth,
) -> Result<Outcome> {
    build_journals(&mut inputs, scratch)?;
    let total = inputs.iter().map(|input| input.path.metadata().map_or(0, |found| found.len())).sum();
    let (progress, scratch) = (import::Progress::default(), scratch.path());
    let clean_up = || {
        tachos_trace::remove_partials(destination);
        let _ = std::fs::remove_dir_all(scratch);
    };
    let work = || import::import(&inputs, destination, scratch, &progress, depth);
    Ok(building::watched("importing", &progress, total, clean_up, work)??)
}

/// The text of a small file, such as rules.
pub fn settings(path: &Path) -> Result<String> {
    const SETTINGS_BYTES: u64 = 16 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(SETTINGS_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(length as u64 <= SETTINGS_BYTES, "{} is over the limit of 16 MiB", path.display());
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
