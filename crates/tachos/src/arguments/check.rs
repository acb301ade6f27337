//! The flags of `check`. They have the names that AMD's two checkers gave them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueEnum};
use tachos_analysis::golden::{Level, Mode};

#[derive(Args)]
#[command(
    group(ArgGroup::new("mode").requires("golden").conflicts_with("levels")),
    after_help = "\
Exit status: 0 if all passed, 65 if a check failed, 64 if no trace was named, and 1 if it could not be checked.

Examples:
  tachos check tachos.db --rules default-rules.json kernel-rules.json
  tachos check run.txt --golden golden.txt --check-order '^hip' --ignore-event hipGetDevice"
)]
pub struct Check {
    /// A trace, a job's journal, or whatever `import` takes
    pub file: Option<PathBuf>,
    /// The same as FILE; also -db
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    pub database: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub format: CheckFormat,

    /// Rule files of AMD's rocpd validator [default: default-rules.json, if it is here]
    #[arg(short, long, visible_alias = "validation-rules", num_args = 1.., value_name = "RULES.json", help_heading = "Rules")]
    pub rules: Vec<PathBuf>,
    /// Fail a query that takes longer
    #[arg(long, visible_alias = "time-limit", value_name = "TIME", default_value = "30s", value_parser = super::window, help_heading = "Rules")]
    pub timeout: Duration,
    /// Skip the checks that are not for this kind of GPU; may be repeated
    #[arg(long, value_name = "KIND", value_parser = ["apu", "radeon", "instinct"], help_heading = "Rules")]
    pub gpu_category_to_skip: Vec<String>,

    /// Compare with this trace: by the flags below, its levels file, or else the counts of all events
    #[arg(long, value_name = "TRACE", help_heading = "Golden trace")]
    pub golden: Option<PathBuf>,
    /// A file with a line of these flags for each golden trace [default: tests_trace_cmp_levels.txt beside it]
    #[arg(long, value_name = "FILE", requires = "golden", help_heading = "Golden trace")]
    pub levels: Option<PathBuf>,
    /// Each matching event occurs equally often
    #[arg(long, value_name = "REGEX", num_args = 0..=1, default_missing_value = "", group = "mode", help_heading = "Golden trace")]
    check_count: Option<String>,
    /// Each thread has the same sequence of matching events
    #[arg(long, value_name = "REGEX", num_args = 0..=1, default_missing_value = "", group = "mode", help_heading = "Golden trace")]
    check_order: Option<String>,
    /// The same matching events occur, in any number
    #[arg(long, value_name = "REGEX", num_args = 0..=1, default_missing_value = "", group = "mode", help_heading = "Golden trace")]
    check_events: Option<String>,
    /// The files are identical
    #[arg(long, group = "mode", help_heading = "Golden trace")]
    check_diff: bool,
    /// Always pass
    #[arg(long, group = "mode", help_heading = "Golden trace")]
    check_none: bool,
    /// Drop matching events first
    #[arg(long, value_name = "REGEX", requires = "golden", conflicts_with = "levels", help_heading = "Golden trace")]
    ignore_event: Option<String>,
    /// Matching events must be there, but may repeat any number of times
    #[arg(long, value_name = "REGEX", requires = "golden", conflicts_with = "levels", help_heading = "Golden trace")]
    ignore_count: Option<String>,
    /// Give the verdicts of ROCTracer's own checker, which overlooks much
    #[arg(long, requires = "golden", help_heading = "Golden trace")]
    pub roctracer_compat: bool,
}

impl Check {
    /// `None` if no flag gives one.
    pub fn level(&self) -> Option<Level> {
        let flag = |is_given: bool| is_given.then(String::new);
        let modes = [
            (Mode::Count, self.check_count.clone()),
            (Mode::Order, self.check_order.clone()),
            (Mode::Events, self.check_events.clone()),
            (Mode::Diff, flag(self.check_diff)),
            (Mode::None, flag(self.check_none)),
            (Mode::Count, flag(self.ignore_event.is_some() || self.ignore_count.is_some())),
        ];
        let (mode, pattern) = modes.into_iter().find_map(|(mode, pattern)| Some((mode, pattern?)))?;
        let (ignore_event, ignore_count) = (self.ignore_event.clone(), self.ignore_count.clone());
        Some(Level { mode, pattern, ignore_event, ignore_count, is_numbered: false })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum CheckFormat {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
    Junit,
}
