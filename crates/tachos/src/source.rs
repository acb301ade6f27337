//! Finds what a file name on the command line stands for: a trace, or the journal of one that is not built yet.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tachos_recorder::Signals;
use tachos_trace::Trace;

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

/// A journal is of a later run than the trace beside it, so it wins.
pub fn open(file: &Path) -> Result<Trace> {
    let Some(journal) = journal_of(file) else { return Ok(Trace::open(file)?) };
    let has_older_trace = journal != file && file.exists();
    if has_older_trace {
        if let Err(error) = tachos_journal::Reader::open(&journal) {
            show::tell(format_args!("ignoring a later run's journal: {:#}", anyhow::Error::from(error)));
            return Ok(Trace::open(file)?);
        }
        show::tell(format_args!("reading {}, which is of a later run than {}", journal.display(), file.display()));
    }
    // The snapshot is removed at once. It stays readable while it is open.
    let folder = tempfile::tempdir().context("cannot make a temporary trace of the journal; set TMPDIR")?;
    let snapshot = folder.path().join("snapshot.db");
    building::build(&journal, &snapshot, Default::default(), &Signals::take_over()?)?;
    Ok(Trace::open(&snapshot)?)
}
