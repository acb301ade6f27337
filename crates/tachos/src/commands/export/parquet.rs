//! A folder for each table, and in it one for each rank. No rank's files depend on another's being exported.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tachos_formats::import::{Job, Member};
use tachos_formats::parquet::Writer;
use tachos_journal::Rank;
use tachos_trace::ranks::{Clock, Numbers};
use tachos_trace::{Cell, TABLES, Table, Trace};
use tempfile::NamedTempFile;

use crate::show::{self, units};
use crate::source;

pub fn write(file: &Path, folder: &Path, chosen: Option<Numbers>) -> Result<()> {
    let task = Rank::of_this_process().filter(|task| task.size > 0 && chosen.is_none());
    let is_wanted = |rank: i64| match (&chosen, &task) {
        (Some(chosen), _) => u32::try_from(rank).is_ok_and(|rank| chosen.0.contains(&rank)),
        (None, Some(task)) => rank.rem_euclid(task.size.into()) == i64::from(task.number),
        (None, None) => true,
    };
    let (mut inputs, scratch) =
        (if file.is_dir() { source::list(&[file.into()], |_| false)? } else { Vec::new() }, source::scratch()?);
    source::build_journals(&mut inputs, &scratch)?;
    let (job, mut written) = (Job::find(&inputs, |_, _| false), BTreeSet::new());
    let mut size = job.members.iter().map(|member| member.clock.rank + 1).max().unwrap_or(1);
    if job.combined.is_none() {
        let trace = source::open_and_warn(file)?;
        let ranks = trace.placements()?.into_iter().filter_map(|placement| placement.rank);
        size = ranks.map(|rank| rank.size.max(rank.number + 1)).fold(size, u32::max);
        written = of_trace(&trace, None, folder, &is_wanted)?;
    } else {
        let notes = job.notes.iter().map(|note| note.cause.clone());
        let skipped = job.others.iter().map(|other| format!("{} is no rank's, and is left out", other.name.display()));
        notes
            .chain(skipped)
            .filter(|_| task.as_ref().is_none_or(|task| task.number == 0))
            .for_each(|cause| show::tell(format_args!("{cause}")));
        for Member { input, clock, .. } in job.members.iter().filter(|member| is_wanted(member.clock.rank.into())) {
            match Trace::open(&input.path).and_then(|trace| trace.check_pages().map(|()| trace)) {
                Ok(trace) => written.extend(show::while_waiting("exporting", move || {
                    of_trace(&trace, Some(clock), folder, &|_| true)
                })?),
                Err(error) => show::tell(format_args!("rank {} is damaged, and left out: {error}", clock.rank)),
            }
        }
    }
    anyhow::ensure!(!written.is_empty() || task.is_some(), "{} has none of those ranks", file.display());
    let there = fs::read_dir(folder.join(TABLES[0].name)).into_iter().flatten().flatten();
    let mut there = there.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("rank=")?.parse::<i64>().ok());
    // Other tasks and calls may have written the rest of this job's ranks.
    let is_part = chosen.is_some() || task.is_some() || job.combined.is_none();
    let is_stale = |rank| !(written.contains(&rank) || is_part && rank < i64::from(size));
    if task.as_ref().is_none_or(|task| task.number == 0) && there.any(is_stale) {
        show::tell(format_args!("{} also has ranks of an earlier export, which queries will count", folder.display()));
    }
    if task.is_none() {
        show::tell(format_args!(
            "wrote {} into {}",
            units::counted(written.len() as u64, "rank", "ranks"),
            folder.display()
        ));
    }
    Ok(())
}

/// Gives the ranks. Each has a file in every table, so that none is left from an earlier export.
fn of_trace(
    trace: &Trace,
    clock: Option<&Clock>,
    folder: &Path,
    is_wanted: &dyn Fn(i64) -> bool,
) -> Result<BTreeSet<i64>> {
    let mut ranks: BTreeSet<_> =
        trace.placements()?.iter().filter_map(|placement| Some(i64::from(placement.rank.as_ref()?.number))).collect();
    ranks.extend(ranks.is_empty().then_some(0));
    ranks.retain(|rank| is_wanted(*rank));
    for table in &TABLES {
        let (mut query, mut empty, mut part) = (trace.table(table, clock)?, ranks.clone(), None::<Part<'_>>);
        for row in query.iter_mut().flat_map(|query| query.rows()) {
            let mut cells = row?.into_iter();
            let Some(Cell::Integer(rank)) =
                cells.next().filter(|rank| matches!(rank, Cell::Integer(rank) if is_wanted(*rank)))
            else {
                continue;
            };
            part.take_if(|part| part.rank != rank).map(Part::finish).transpose()?;
            let part = match &mut part {
                Some(part) => part,
                None => {
                    empty.remove(&rank);
                    ranks.insert(rank);
                    part.insert(Part::create(folder, table, rank)?)
                }
            };
            part.writer.row(cells).with_context(|| format!("cannot write into {}", folder.display()))?;
        }
        part.map(Part::finish).transpose()?;
        empty.into_iter().try_for_each(|rank| Part::create(folder, table, rank)?.finish())?;
    }
    Ok(ranks)
}

/// Its name begins with a dot until it is whole, and query engines pass over those.
struct Part<'a> {
    folder: &'a Path,
    rank: i64,
    writer: Writer<NamedTempFile>,
}

impl<'a> Part<'a> {
    fn create(folder: &'a Path, table: &Table, rank: i64) -> Result<Self> {
        let own = folder.join(format!("{}/rank={rank}", table.name));
        let file = fs::create_dir_all(&own)
            .and_then(|()| tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&own));
        Ok(Self {
            folder,
            rank,
            writer: Writer::new(file.with_context(|| format!("cannot write into {}", own.display()))?, table)?,
        })
    }

    fn finish(self) -> Result<()> {
        let persist = || {
            let file = self.writer.finish()?;
            let name = file.path().with_file_name("part.parquet");
            anyhow::Ok(file.persist(name).map(drop).map_err(|failure| failure.error)?)
        };
        persist().with_context(|| format!("cannot write into {}", self.folder.display()))
    }
}
