//! Recording under a launcher: a trace for each rank, in one folder, which is all that the ranks share.

use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tachos_analysis::Filter;
use tachos_builder::Binaries;
use tachos_formats::import::rank_file;
use tachos_journal::Rank;
use tachos_recorder::Signals;

use crate::arguments::Record;
use crate::show::{self, units};
use crate::source;

/// A trace that would take longer is left to a reader.
const LONGEST_BUILD: Duration = Duration::from_secs(2);
/// The first rank waits no longer for the others' traces, and reads no more of them.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
const SUMMARISED_RANKS: usize = 64;
/// File times come from another clock.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

pub struct Place {
    pub rank: Rank,
    folder: PathBuf,
    /// Its own file, if the script has named one for each rank.
    own_name: Option<PathBuf>,
    /// The ranks that are recorded, as far as they are known.
    recorded: Vec<u32>,
    started: SystemTime,
}

impl Place {
    /// `None` outside a launcher. A rank that is not chosen becomes the command, and does not return.
    pub fn find(output: &Path, arguments: &Record) -> Result<Option<Self>> {
        let Some(rank) = Rank::of_this_process().filter(|_| arguments.pid.is_none()) else {
            if arguments.ranks.is_some() {
                show::tell(format_args!("--ranks has no effect, since tachos itself was not started by a launcher"));
            }
            return Ok(None);
        };
        let last = arguments.ranks.as_ref().and_then(|chosen| chosen.0.last());
        if let Some(last) = last.filter(|last| rank.number == 0 && (1..=**last).contains(&rank.size)) {
            show::tell(format_args!("--ranks names rank {last}, but the job's last is {}", rank.size - 1));
        }
        if let (Some(chosen), [program, words @ ..]) = (&arguments.ranks, &arguments.command[..])
            && !chosen.0.contains(&rank.number)
        {
            let error = Command::new(program).args(words).exec();
            return Err(match error.kind() {
                std::io::ErrorKind::NotFound => tachos_recorder::Error::NotFound(program.clone()).into(),
                _ => tachos_recorder::Error::CannotRun(program.clone(), error).into(),
            });
        }
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let is_own = ["-", "_", ""].iter().any(|between| name.ends_with(&format!("rank{between}{}.db", rank.number)));
        if !is_own {
            let cannot = || format!("cannot make {} the folder of the job's traces", output.display());
            std::fs::create_dir_all(output).with_context(cannot)?;
        }
        let mut recorded = arguments
            .ranks
            .as_ref()
            .map_or_else(|| Vec::from_iter(0..rank.size.min(1 << 22)), |chosen| chosen.0.iter().copied().collect());
        recorded.retain(|other| rank.size == 0 || *other < rank.size);
        let rank = Rank { chosen: arguments.ranks.as_ref().map(ToString::to_string).unwrap_or_default(), ..rank };
        Ok(Some(Self {
            rank,
            folder: output.into(),
            own_name: is_own.then(|| output.into()),
            recorded,
            started: SystemTime::now(),
        }))
    }

    pub fn trace(&self) -> PathBuf {
        self.own_name.clone().unwrap_or_else(|| self.folder.join(rank_file(self.rank.number)))
    }

    /// Says whether it did.
    pub fn build_if_quick(&self, journal: &Path, binaries: Binaries, signals: &Signals) -> Result<bool> {
        let began = Instant::now();
        let built = tachos_builder::build(journal, &self.trace(), binaries, |done, total| {
            let is_slow = began.elapsed().as_secs_f64() * total as f64 > LONGEST_BUILD.as_secs_f64() * done as f64;
            let stops = began.elapsed() > LONGEST_BUILD / 8
                && (is_slow && self.own_name.is_none() || signals.interruption().is_some());
            if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match built {
            Err(tachos_builder::Error::Stopped) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    /// Only the first rank does.
    pub fn summarize(&self) -> Result<()> {
        if self.own_name.is_some() {
            return super::summarize_trace(&self.trace());
        } else if self.recorded.first().unwrap_or(&0) != &self.rank.number {
            return Ok(());
        }
        let is_built = |rank: &u32| {
            let trace = self.folder.join(rank_file(*rank));
            let is_new = trace
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|written| written + CLOCK_SLACK > self.started);
            is_new && source::journal_of(&trace).is_none()
        };
        let (began, folder) = (Instant::now(), self.folder.display());
        if !is_built(&self.rank.number) {
            show::tell(format_args!(
                "the ranks' journals are in {folder}. `tachos report {folder}` reads them, and `tachos recover {folder}` builds their traces"
            ));
            return Ok(());
        }
        while self.recorded.len() <= SUMMARISED_RANKS && began.elapsed() < LONGEST_WAIT {
            if self.recorded.iter().all(is_built) {
                let report = source::report(&self.folder, &Filter::default())?;
                return super::summarize(
                    &report,
                    &self.folder,
                    &units::counted(report.job.ranks.len() as u64, "rank", "ranks"),
                );
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let report = tachos_analysis::quick_report(&tachos_trace::Trace::open(&self.trace())?)?;
        super::summarize(&report, &self.folder, &format!("this summary is of rank {} alone", self.rank.number))
    }
}
