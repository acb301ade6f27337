use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};
use tachos_counters::{Error, Value, gpu};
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
    /// Count a GPU's events only in kernels whose name has this text, or with * and ? matches it; may be repeated
    #[arg(long, alias = "kernel", value_name = "TEXT", requires = "events")]
    pub kernels: Vec<String>,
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
    /// A GPU's events instead, with no need for one: sm11, sm20, sm21, sm30, sm35, a chip such as GK104 or GH100, an architecture such as hopper, amd, or all
    #[arg(long, value_name = "NAME")]
    pub gpu: Option<String>,
    /// With --gpu, every metric that NVIDIA's library has for the chip
    #[arg(long, requires = "gpu")]
    pub native: bool,
    /// With --gpu, check these names, and show how many passes they take
    #[arg(short, long = "event", value_name = "EVENTS", value_delimiter = ',', requires = "gpu", conflicts_with_all = ["native", "pattern"])]
    pub events: Vec<String>,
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
    let find = |name: String| match name.contains(":::") && gpu::is_named(&name) {
        true => (name, Err(needs_command())),
        false => match tachos_counters::find(&name) {
            Err(error) if !matches!(error, Error::Unavailable { .. } | Error::Failed { .. }) => wrong(&error),
            found => (name, found),
        },
    };
    let groups = lists.iter().flat_map(|list| tachos_counters::expand(list).unwrap_or_else(|error| wrong(&error)));
    let wanted: Vec<Vec<_>> = groups.map(|names| names.into_iter().map(find).collect()).collect();
    if !lists.is_empty() && wanted.iter().all(Vec::is_empty) {
        refuse(subcommand, "-e names no event");
    }
    wanted
}

fn needs_command() -> Error {
    let (cause, fix) = ("a GPU's counters are read inside the program that uses it", "give -e and the command");
    Error::Unavailable { cause: cause.into(), fix: fix.into() }
}

/// The names that are a GPU's. Their places among `wanted` are left with no event.
///
/// `ipc` is the CPU's too. It is the GPU's beside another of those, or where only a GPU could count it.
pub fn take_gpu_events(
    subcommand: &str,
    wanted: &mut [Vec<Wanted>],
    lists: &[String],
    kernels: &[String],
) -> Vec<String> {
    let is_shared = |name: &str| ["ipc", "instructions"].contains(&&*name.to_lowercase());
    let is_gpus = |(name, found): &Wanted| found.is_err() && !is_shared(name) && gpu::is_named(name);
    let is_about_gpu = !kernels.is_empty() || wanted.iter().flatten().any(is_gpus);
    let mut names = Vec::new();
    for own in wanted.iter_mut().flatten() {
        let is_typed = lists.iter().flat_map(|list| list.split([',', '{', '}'])).any(|word| word.trim() == own.0);
        let cpu_lacks_it = || own.1.as_ref().map_or(true, |event| event.check().is_err());
        let is_taken = match own.0.to_lowercase().as_str() {
            "ipc" => is_typed && (is_about_gpu || gpu::has_driver() && cpu_lacks_it()),
            "instructions" => is_typed && gpu::has_nouveau() && cpu_lacks_it(),
            _ => is_gpus(own),
        };
        if is_taken {
            names.extend((!names.contains(&own.0)).then(|| own.0.clone()));
            own.1 = Err(needs_command());
        }
    }
    if names.is_empty() && !kernels.is_empty() {
        refuse(subcommand, "--kernels needs a GPU's event in -e");
    }
    names
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    if text.parse::<u32>().is_ok() { window(&format!("{text}ms")) } else { window(text) }
}

fn setting(text: &str) -> anyhow::Result<(String, Value)> {
    let (name, value) = text.rsplit_once('=').ok_or(anyhow::anyhow!("it must be EVENT=VALUE"))?;
    Ok((name.into(), Value::Integer(value.parse()?)))
}
