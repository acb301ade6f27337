use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};
use tachos_counters::{Error, Value};
pub use tachos_recorder::Wanted;

use super::{Format, refuse, window};

#[derive(Args)]
#[command(
    group = ArgGroup::new("target").args(["pid", "tid", "cpu", "all_cpus"]),
    after_help = "\
`tachos list` shows the events. tachos exits as the command did.

Examples:
  tachos stat -r 10 -- ./app
  tachos stat -e cycles,PAPI_L2_TCM,@energy,io:::rchar -- ./app
  tachos stat -p 4321 -I 1s --per-thread"
)]
pub struct Stat {
    /// What to count, with commas between; {a,b} are counted at the same times; may be repeated
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Run the command this often, and show means with 95% confidence intervals
    #[arg(short, long, value_name = "RUNS", default_value_t = 1, value_parser = value_parser!(u32).range(1..), requires = "command")]
    pub repeat: u32,
    /// Also show the counts of each such stretch, as in 500ms; a bare number is milliseconds
    #[arg(short = 'I', long, value_name = "TIME", value_parser = interval, conflicts_with = "repeat")]
    pub interval: Option<Duration>,
    /// Also show each thread's counts
    #[arg(long, conflicts_with_all = ["repeat", "cpu", "all_cpus"])]
    pub per_thread: bool,
    /// [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Set a power cap while counting, and put it back afterwards; may be repeated
    #[arg(long, value_name = "EVENT=VALUE", value_parser = setting)]
    pub set: Vec<(String, Value)>,

    /// Count this running process, until it ends, Ctrl-C, --duration or the command's end
    #[arg(short, long, value_parser = value_parser!(i32).range(1..), help_heading = "What to count")]
    pub pid: Option<i32>,
    /// Count this running thread, likewise
    #[arg(short, long, value_parser = value_parser!(i32).range(1..), help_heading = "What to count")]
    pub tid: Option<i32>,
    /// Count all that runs on this CPU
    #[arg(short = 'C', long, value_parser = value_parser!(i32).range(0..), help_heading = "What to count")]
    pub cpu: Option<i32>,
    /// Count all that runs on any CPU
    #[arg(short, long, help_heading = "What to count")]
    pub all_cpus: bool,
    /// With no command, count for this long
    #[arg(long, value_name = "TIME", value_parser = window, conflicts_with = "command", help_heading = "What to count")]
    pub duration: Option<Duration>,
    /// Leave out the threads and processes that it starts
    #[arg(long, help_heading = "What to count")]
    pub no_inherit: bool,

    /// The command and its arguments
    #[arg(required_unless_present = "target", trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct List {
    /// Only events whose name, source or description contains this; with * and ?, whose whole name matches
    pub pattern: Option<String>,
    /// Only events that can be counted here
    #[arg(long)]
    pub available: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct Doctor {
    /// How doctor runs itself to try a runtime.
    #[arg(long, hide = true)]
    pub start: Option<usize>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// The events of `-e`, in the groups that are counted together. A wrong name is bad usage.
pub fn wanted(subcommand: &str, lists: &[String]) -> Vec<Vec<Wanted>> {
    let wrong = |error: &Error| -> ! {
        refuse(subcommand, &format!("{}\n`tachos list` shows the events", crate::show::printable(&error.to_string())))
    };
    let find = |name: String| match tachos_counters::find(&name) {
        Err(error) if !matches!(error, Error::Unavailable { .. } | Error::Failed { .. }) => wrong(&error),
        found => (name, found),
    };
    let groups = lists.iter().flat_map(|list| tachos_counters::expand(list).unwrap_or_else(|error| wrong(&error)));
    let wanted: Vec<Vec<_>> = groups.map(|names| names.into_iter().map(find).collect()).collect();
    if !lists.is_empty() && wanted.iter().all(Vec::is_empty) {
        refuse(subcommand, "-e names no event");
    }
    wanted
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    if text.parse::<u32>().is_ok() { window(&format!("{text}ms")) } else { window(text) }
}

fn setting(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.rsplit_once('=').ok_or(anyhow::anyhow!("it must be EVENT=VALUE"))?;
    Ok((name.into(), Value::Integer(value.parse()?)))
}
