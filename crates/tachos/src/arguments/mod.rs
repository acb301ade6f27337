//! The command line.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
use humantime::parse_duration;
use tachos_analysis::Filter;
use tachos_trace::ranks::Numbers;
use tachos_wire::control::CAPTURE_NAME_LIMIT;

mod calibrate;
mod check;
mod comparing;
mod counting;
pub mod memprof;
mod roctracer;

pub use calibrate::Calibrate;
pub use check::{Check, CheckFormat};
pub use comparing::{Diff, View};
pub use counting::{Doctor, List, Stat, Wanted, take_gpu_events, wanted};

const DEFAULT_TRACE: &str = "tachos.db";

/// A profiler for HPC and ML programs.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  tachos record -- ./app --steps 100
  tachos report --name solve
  tachos stat -e cycles,page-faults -- ./app
  tachos query tachos.db 'SELECT * FROM top_kernels'"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// AMD's validator has the flag `-db`, which a short flag cannot be.
    pub fn from_command_line() -> Self {
        let words: Vec<_> = std::env::args_os().collect();
        let command = words.get(1).cloned().unwrap_or_default();
        Self::parse_from(words.into_iter().map(|word| match command.to_str() {
            Some("check") if word == "-db" => "--database".into(),
            Some("calibrate") => calibrate::with_two_dashes(word),
            Some("memprof") => memprof::with_two_dashes(word),
            _ => word,
        }))
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command and record it, with all its children
    Record(Box<Record>),
    /// Count a command's CPU events, energy, I/O and more
    Stat(Box<Stat>),
    /// Show what took the time, and how far to trust it
    Report(Report),
    /// Write one HTML page of a trace, or of what changed between two
    View(View),
    /// Show what changed between two traces or sets of runs, and fail if something has slowed down
    Diff(Diff),
    /// Run SQL on a trace
    Query(Query),
    /// Make one trace of other tools' files, or of many ranks'
    #[command(visible_alias = "merge")]
    Import(Import),
    /// Validate a trace by rule files, or against a golden trace
    Check(Check),
    /// Write a trace for Perfetto and other viewers, or its stacks for a flame graph
    Export(Export),
    /// Merge, show and compare LLVM's MemProf profiles, as llvm-profdata does
    #[command(subcommand)]
    Memprof(memprof::Memprof),
    /// Pause or resume a running recording
    Control(Control),
    /// Finish a trace whose recorder died
    Recover(Recover),
    /// Show the events, and whether each can be counted here
    List(List),
    /// Show what works on this machine, what does not, and the fix
    Doctor(Doctor),
    /// Test what events really count, and whether each preset is right on this CPU
    Calibrate(Calibrate),
    /// Write libpapi, libsde and ROCTx, their headers, PAPI's utilities, completions and manual pages
    Install(Install),
}

#[derive(Args)]
pub struct Install {
    /// The folder that gets bin, lib, include and share; files of the same names are replaced
    #[arg(long, value_name = "DIR")]
    pub prefix: PathBuf,
}

#[derive(Args)]
#[command(after_help = "Times need a unit, as in 250ms, 1.5s or 2min. tachos exits as the command did.")]
pub struct Record {
    /// The trace to write, or under a launcher the folder for all ranks'; one that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
    pub output: PathBuf,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// The most that is lost if the recorder is killed [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = window)]
    pub flush_interval: Option<Duration>,
    /// Keep the journal in this folder, such as a fast local disk
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// Read CLOCK_MONOTONIC for every event, not the CPU's faster counter
    #[arg(long)]
    pub monotonic_clock: bool,

    /// Sample this running process instead, until Ctrl-C or --duration
    #[arg(short, long, conflicts_with_all = ["command", "capture_region"], value_parser = value_parser!(u32).range(1..))]
    pub pid: Option<u32>,

    /// Samples a second of each thread's CPU time; 0 turns stacks and waits off
    #[arg(long, value_name = "HZ", default_value_t = 199, value_parser = value_parser!(u32).range(..=20_000), help_heading = "Stacks")]
    pub sample_rate: u32,
    /// How much of a stack each sample copies, up to 64KiB; a deeper one is cut
    #[arg(long, value_name = "SIZE", default_value = "32KiB", value_parser = stack_size, help_heading = "Stacks")]
    pub stack_size: u32,
    /// Samples a second of Python's stacks; 0 turns them off
    #[arg(long, value_name = "HZ", default_value_t = 49, value_parser = value_parser!(u32).range(..=1000), help_heading = "Stacks")]
    pub python_rate: u32,

    /// Profile the heap: estimate it from samples of its bytes, or record every allocation
    #[arg(long, value_enum, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "sampled", conflicts_with = "pid", help_heading = "Heap")]
    pub heap: Option<HeapMode>,
    /// The mean bytes from one sample to the next; a block this large is always recorded [default: 64KiB, or 4KiB with --heap-access]
    #[arg(long, value_name = "SIZE", value_parser = heap_interval, conflicts_with = "pid", help_heading = "Heap")]
    pub heap_interval: Option<u64>,
    /// Also estimate how much each allocation is used, for `export --to memprof`
    #[arg(long, conflicts_with = "pid", help_heading = "Heap")]
    pub heap_access: bool,

    /// Count these in each region, as `stat` takes them, and a GPU's in each kernel; may be repeated
    #[arg(short, long = "event", value_name = "EVENTS", conflicts_with = "pid", help_heading = "Counters")]
    pub events: Vec<String>,
    /// Count a GPU's events only in kernels whose name has this text, or with * and ? matches it; may be repeated
    #[arg(long, alias = "kernel", value_name = "TEXT", requires = "events", help_heading = "Counters")]
    pub kernels: Vec<String>,
    /// Give the command tachos's libpapi, whichever it was linked to, and record its high-level regions
    #[arg(long, conflicts_with = "pid", help_heading = "Counters")]
    pub papi: bool,
    /// Also sample stacks on this perf event, such as page-faults or cache-misses
    #[arg(long, value_name = "EVENT", help_heading = "Counters")]
    pub sample_on: Option<String>,
    /// Take a sample for so many of it [default: 101 of a software event, or else at --sample-rate]
    #[arg(long, value_name = "N", requires = "sample_on", value_parser = value_parser!(u64).range(1..1 << 63), help_heading = "Counters")]
    pub sample_every: Option<u64>,
    /// Read memory, I/O, power and GPU sensors this often [default: as often as 0.2% of a core allows]
    #[arg(long, value_name = "TIME", value_parser = window, help_heading = "Counters")]
    pub timeline_interval: Option<Duration>,
    /// Read none of those
    #[arg(long, conflicts_with = "timeline_interval", help_heading = "Counters")]
    pub no_timeline: bool,

    /// Start recording after this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "What to record")]
    pub delay: Option<Duration>,
    /// Record for this long; the command runs on
    #[arg(long, value_name = "TIME", value_parser = window, help_heading = "What to record")]
    pub duration: Option<Duration>,
    /// Record for --duration again this often
    #[arg(long, value_name = "TIME", value_parser = window, requires = "duration", help_heading = "What to record")]
    pub period: Option<Duration>,
    /// Wait for `tachos control FILE resume`, or for roctxProfilerResume
    #[arg(long, help_heading = "What to record")]
    pub start_paused: bool,
    /// Record a process only while it has a region or range of this name open
    #[arg(long, value_name = "NAME", value_parser = OsStringValueParser::new().try_map(region_name), help_heading = "What to record")]
    pub capture_region: Option<::std::vec::Vec<u8>>,
    /// Drop and count events once the trace is this large, as in 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = max_size, help_heading = "What to record")]
    pub max_size: Option<u64>,
    /// Under a launcher, record only these ranks, as in 0,2-5
    #[arg(long, value_name = "RANKS", conflicts_with = "pid", help_heading = "What to record")]
    pub ranks: Option<Numbers>,
    /// Keep statistics and no timeline, in constant space
    #[arg(long, conflicts_with_all = ["keep_last", "max_size", "live"], help_heading = "What to record")]
    pub summary_only: bool,
    /// Keep the whole run's statistics, and only this much of the latest timeline
    #[arg(long, value_name = "TIME", value_parser = window, conflicts_with_all = ["max_size", "live"], help_heading = "What to record")]
    pub keep_last: Option<Duration>,

    /// The command and its arguments
    #[arg(required_unless_present = "pid", trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub roctracer: roctracer::Roctracer,
}

#[derive(Args)]
#[command(after_help = "A TEXT matches any name that contains it, or with * and ? a whole name.")]
pub struct Report {
    /// A trace, a job's journal, PAPI's papi_hl_output, or whatever `import` takes
    #[arg(default_value = DEFAULT_TRACE)]
    pub file: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Rows a table, or 0 for all [default: 20, or all in JSON and CSV]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Never shorten a name
    #[arg(long)]
    pub full_names: bool,
    /// Show only these sections, and the one on trust
    #[arg(long, value_name = "SECTION", value_delimiter = ',', value_parser = crate::show::report::SECTIONS)]
    pub only: Vec<String>,
    #[command(flatten)]
    pub filter: Filters,
}

#[derive(Args)]
#[command(mut_arg("until", |until| until.long("until")), after_help = "--name filters only stacks, not timelines.")]
pub struct Export {
    /// A trace, a job's journal, or whatever `import` takes
    #[arg(default_value = DEFAULT_TRACE)]
    pub file: PathBuf,
    #[arg(long = "to", value_enum)]
    pub format: ExportFormat,
    /// For parquet, a folder [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Native stacks are weighed by CPU time, Python's by wall-clock time, those of --sample-on by its event, and the heap's by bytes
    #[arg(long, value_enum, default_value_t)]
    pub stacks: StackKind,
    /// Add the CPU time that no sample stands for, as a stack of its own
    #[arg(long)]
    pub unsampled: bool,
    /// What weighs the stacks of heap-folded [default: bytes]
    #[arg(long, value_enum)]
    pub measure: Option<HeapMeasure>,
    /// Of memprof's indexed form: 2 needs LLVM 19, and 4 LLVM 21
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(2..=4))]
    pub memprof_version: u64,
    /// For parquet, only these ranks, as in 0,2-5 [default: all, or under a launcher this task's share]
    #[arg(long, value_name = "RANKS")]
    pub ranks: Option<Numbers>,
    #[command(flatten)]
    pub filter: Filters,
}

#[derive(Args)]
pub struct Filters {
    /// Only this process; may be repeated
    #[arg(long, value_name = "PID|TEXT", help_heading = "Filters")]
    pub process: Vec<String>,
    /// Only this thread, and the device work that it issued; may be repeated
    #[arg(long, value_name = "TID|TEXT", help_heading = "Filters")]
    pub thread: Vec<String>,
    /// Only what has this name, or happens in a region or function that has; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    pub name: Vec<String>,
    /// Only from this time after the start, as in 1.5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Filters")]
    pub from: Option<Duration>,
    /// Only up to this time after the start
    #[arg(long = "to", value_name = "TIME", value_parser = parse_duration, help_heading = "Filters")]
    pub until: Option<Duration>,
}

impl Filters {
    pub fn into_filter(self, subcommand: &str) -> Filter {
        let Self { process, thread, name, from, until } = self;
        if until.is_some_and(|until| until <= from.unwrap_or_default()) {
            refuse(subcommand, "the window's end must be later than --from");
        }
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Filter {
            processes: process,
            threads: thread,
            names: name,
            from: from.map(nanoseconds),
            to: until.map(nanoseconds),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ExportFormat {
    /// The timeline, for ui.perfetto.dev
    Perfetto,
    /// The timeline, as Chrome's trace JSON
    Chrome,
    /// ROCTracer's text
    Roctracer,
    /// One table of all records
    Csv,
    /// Stacks, for a flame graph
    Folded,
    /// Stacks, for pprof
    Pprof,
    /// The heap's stacks, for a flame graph
    HeapFolded,
    /// The heap, for clang's -fmemory-profile-use
    Memprof,
    /// A folder of tables, partitioned by rank, for DuckDB or Spark
    Parquet,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum HeapMode {
    Sampled,
    Exact,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum HeapMeasure {
    /// Bytes allocated
    #[default]
    Bytes,
    /// Allocations
    Count,
    /// Bytes live at the peak
    Peak,
    /// Bytes never freed
    Leaked,
    /// Allocations that were freed within a millisecond
    ShortLived,
}

#[derive(Args)]
#[command(after_help = "\
Formats are told by content, gzipped or not: rocpd, .rpd, rocprofv3's CSV and JSON, ROCTracer text, Kineto and Chrome \
trace JSON, Nsight Systems' SQLite export, and tachos's own traces and journals.")]
pub struct Import {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The trace to write; one that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_TRACE)]
    pub output: PathBuf,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum StackKind {
    #[default]
    Native,
    Python,
    Event,
    Heap,
}

#[derive(Args)]
#[command(
    after_help = "Views to start from: regions, kernels, memory_copies, top_kernels, stack_samples, thread_states, heap_stacks."
)]
pub struct Query {
    /// A trace, a job's journal, or whatever `import` takes
    pub file: PathBuf,
    /// One statement, in SQLite's dialect
    pub sql: String,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct Control {
    /// The recording's output
    pub file: PathBuf,
    #[arg(value_enum)]
    pub order: Order,
}

#[derive(Args)]
pub struct Recover {
    /// The recording's output, or its journal
    #[arg(default_value = DEFAULT_TRACE)]
    pub file: PathBuf,
    /// Write the trace here and keep the journal; the job may still be running
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Order {
    Pause,
    Resume,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
}

/// Exits with status 2, for arguments that are only wrong together.
pub fn refuse(subcommand: &str, message: &str) -> ! {
    let mut command = Arguments::command();
    command.build();
    let subcommand = command.find_subcommand_mut(subcommand).expect("the subcommand exists");
    subcommand.error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

fn window(text: &str) -> anyhow::Result<Duration> {
    let time = parse_duration(text)?;
    anyhow::ensure!(time >= Duration::from_millis(1), "it must be at least 1ms");
    Ok(time)
}

fn max_size(text: &str) -> anyhow::Result<u64> {
    let bytes = parse_size::parse_size(text)?;
    anyhow::ensure!(bytes >= 1_000_000, "it must be at least 1MB");
    Ok(bytes)
}

fn heap_interval(text: &str) -> anyhow::Result<u64> {
    let bytes = parse_size::parse_size(text)?;
    anyhow::ensure!((16..=1 << 30).contains(&bytes), "it must be from 16B to 1GiB");
    Ok(bytes)
}

fn stack_size(text: &str) -> anyhow::Result<u32> {
    /// A sample's record, with its registers, must stay under 64 KiB.
    const LARGEST: u64 = 65_024;
    let bytes = parse_size::parse_size(text)?;
    anyhow::ensure!((512..=65_536).contains(&bytes), "it must be from 512B to 64KiB");
    Ok(bytes.min(LARGEST).next_multiple_of(8) as u32)
}

fn region_name(name: OsString) -> anyhow::Result<Vec<u8>> {
    anyhow::ensure!((1..=CAPTURE_NAME_LIMIT).contains(&name.len()), "it must have 1 to {CAPTURE_NAME_LIMIT} bytes");
    Ok(name.into_vec())
}
