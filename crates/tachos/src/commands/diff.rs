use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tachos_analysis::Filter;
use tachos_analysis::diff::{Diff, Kind, Run, WALL_TIME};
use tachos_trace::State;

use super::CheckFailure;
use crate::arguments::{self, Format};
use crate::show::diff::Comparison;
use crate::{show, source};

const DEFAULT_ROWS: usize = 20;

pub fn diff(arguments: arguments::Diff) -> Result<()> {
    let arguments::Diff { before, after, fail_above, format, top, filter } = arguments;
    let comparison = compare([&before, &after], &filter.into_filter("diff"), fail_above)?;
    let top = match (top, format) {
        (Some(0), _) | (None, Format::Json | Format::Csv) => usize::MAX,
        (top, _) => top.unwrap_or(DEFAULT_ROWS),
    };
    let mut stdout = show::buffered(std::io::stdout());
    let written =
        comparison.write(&mut stdout, format, top, show::width(std::io::stdout())).and_then(|()| Ok(stdout.flush()?));
    if format == Format::Csv {
        comparison.warnings.iter().for_each(|warning| show::tell(format_args!("{warning}")));
    }
    // A reader that has left must not turn a failure into a success.
    match comparison.culprit() {
        Some(culprit) => Err(CheckFailure::Slower(format!("{} {}", culprit.key.kind.word(), culprit.key.name)).into()),
        None => comparison.obstacle().map_or(written, |cause| Err(anyhow!("the gate cannot judge: {cause}"))),
    }
}

pub(super) fn compare(sides: [&Path; 2], filter: &Filter, fail_above: Option<f64>) -> Result<Comparison> {
    let mut doubts = BTreeMap::<_, Vec<PathBuf>>::new();
    let mut read = |side: &Path| {
        let run = |path: PathBuf| {
            let report = source::report(&path, filter)?;
            let has_failed = report
                .provenance
                .recording
                .as_ref()
                .is_some_and(|it| !matches!(it.state, State::Exited(0) | State::Detached));
            let lacks_ranks = report.provenance.notes.iter().any(|note| note.source == "job" && !note.fix.is_empty());
            for (_, doubt) in [
                (has_failed, "did not succeed"),
                (!report.provenance.losses.is_empty(), "lost events"),
                (lacks_ranks, "has ranks amiss"),
            ]
            .into_iter()
            .filter(|it| it.0)
            {
                doubts.entry(doubt).or_default().push(path.clone());
            }
            Ok((Run::of(&report), has_failed))
        };
        runs_in(side)?.into_iter().map(run).collect::<Result<(Vec<_>, Vec<_>)>>()
    };
    let ((before, failed_before), (after, failed_after)) = (read(sides[0])?, read(sides[1])?);
    let mut diff = Diff::of([&before, &after]);
    let obstacle = if failed_after.contains(&true) && !failed_before.contains(&true) {
        Some(format!("runs in {} did not succeed, while all in {} did", sides[1].display(), sides[0].display()))
    } else {
        let is_empty = !filter.names.is_empty() && diff.changes.iter().all(|change| change.key.kind == Kind::Run);
        is_empty.then(|| format!("nothing matches --name {}", filter.names.join(" or ")))
    };
    if !filter.names.is_empty() {
        // The wall time is still the whole run's.
        diff.changes.iter_mut().for_each(|change| change.is_gated &= change.key.name != WALL_TIME);
    }
    let warning = |(doubt, paths): (&str, Vec<PathBuf>)| {
        let others = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
        format!("{}{others} {doubt}, so the figures may be too low. Its own report says more.", paths[0].display())
    };
    Ok(Comparison { diff, obstacle, fail_above, warnings: doubts.into_iter().map(warning).collect() })
}

/// Each trace and each subfolder is a run. A folder of one run's parts is one.
fn runs_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut runs = entries.with_context(|| format!("cannot read {}", path.display()))?;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_aside = |name: String| {
        name.starts_with('.')
            || [".old", ".partial", ".log", ".md", ".html", ".out", ".err"].iter().any(|ending| name.ends_with(ending))
    };
    runs.retain(|run| !is_aside(name(run)));
    runs.sort();
    ensure!(!runs.is_empty(), "{} has no trace", path.display());
    let parts = runs.iter().filter(|run| run.is_file() && tachos_formats::import::is_part_of_run(run)).count();
    let is_job = runs.iter().any(|run| tachos_formats::import::rank_in_name(run).is_some());
    if is_job
        && runs.iter().any(|run| {
            run.is_dir() || run.extension() == Some("db".as_ref()) && !tachos_formats::import::is_part_of_run(run)
        })
    {
        show::tell(format_args!("{} has a job's ranks beside other runs, and is taken as one run", path.display()));
    }
    Ok(if parts > 0 { vec![path.into()] } else { runs })
}
