use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tachos_formats::import::rank_in_name;
use tachos_journal::{Rank, Reader};
use tachos_recorder::{Signals, remove_leftovers};
use tachos_trace::Trace;

use crate::arguments::Recover;
use crate::show::{self, units};
use crate::{building, source};

pub fn recover(Recover { file, output }: &Recover) -> Result<()> {
    if file.is_dir() && output.is_some() {
        bail!("{} is a job's folder; `tachos merge` makes one trace of it", file.display());
    }
    if file.is_dir() { recover_job(file) } else { recover_one(file, output) }
}

/// Under a launcher, each task takes its share of the ranks.
fn recover_job(folder: &Path) -> Result<()> {
    let task = Rank::of_this_process().filter(|task| task.size > 0);
    let is_own = |rank: u32| task.as_ref().is_none_or(|task| rank % task.size == task.number);
    let mut journals = source::journals_in(folder)?;
    journals.retain(|journal| is_own(rank_in_name(journal).unwrap_or(0)));
    if journals.is_empty() && task.is_none() {
        show::tell(format_args!("{} has no journal to recover", folder.display()));
    }
    let failures = journals.iter().filter_map(|journal| recover_one(journal, &None).err());
    match failures.inspect(|error| show::tell(format_args!("{error:#}"))).count() {
        0 => Ok(()),
        failed => bail!("{failed} of {} journals were not recovered", journals.len()),
    }
}

fn recover_one(file: &Path, output: &Option<PathBuf>) -> Result<()> {
    let Some(journal) = source::journal_of(file) else {
        if !file.exists() {
            bail!("neither {} nor {} exists", file.display(), tachos_journal::path_beside(file).display());
        }
        Trace::open(file)?;
        show::tell(format_args!("{} is whole, and has no journal to recover", file.display()));
        return Ok(());
    };
    let (reader, session) = Reader::open(&journal)?;
    if output.is_none() && reader.is_live(&session) {
        bail!(
            "the recorder of {} seems to be running; -o FILE writes a trace of what there is so far",
            journal.display()
        );
    }
    let trace = source::followed(&output.clone().unwrap_or_else(|| trace_of(&journal)));
    if tachos_journal::is_journal(&trace) {
        bail!("{} is a journal; give the trace another name", trace.display());
    }
    tachos_trace::remove_partials(&trace);
    building::build(&journal, &trace, Default::default(), &Signals::take_over()?)?;
    remove_leftovers(&session);

    let provenance = Trace::open(&trace)?.provenance()?;
    show::tell(format_args!("wrote {} ({})", trace.display(), units::bytes(trace.metadata()?.len())));
    match provenance.losses.iter().find(|loss| loss.kind == "journal_damaged") {
        // What follows the damage may yet be of use to someone.
        Some(loss) => show::tell(format_args!("{} {}; {} is kept", loss.count, loss.cause, journal.display())),
        None if output.is_some() => {}
        None => tachos_journal::remove(&journal).with_context(|| format!("cannot remove {}", journal.display()))?,
    }
    Ok(())
}

fn trace_of(journal: &Path) -> PathBuf {
    match journal.extension() {
        Some(extension) if extension == "journal" => journal.with_extension(""),
        _ => journal.with_added_extension("db"),
    }
}
