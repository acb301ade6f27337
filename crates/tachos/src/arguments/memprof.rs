//! The flags of `memprof`, which are `llvm-profdata`'s.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, value_parser};

use super::Format;

#[derive(Subcommand)]
pub enum Memprof {
    /// Add profiles up into one, for clang's -fmemory-profile-use
    Merge(Merge),
    /// Print a profile
    Show(Show),
    /// Show the allocation stacks that differ between two profiles
    Diff(Diff),
}

#[derive(Args)]
pub struct Binaries {
    /// An executable or library that a raw profile is of; may be repeated
    #[arg(long, value_name = "FILE")]
    pub profiled_binary: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Merge {
    /// Raw, YAML or indexed profiles, or folders of them
    #[arg(value_name = "FILE", required_unless_present_any = ["weighted_input", "input_files"])]
    pub files: Vec<PathBuf>,
    /// A profile that counts WEIGHT times; may be repeated
    #[arg(long, value_name = "WEIGHT,FILE", value_parser = weighted)]
    pub weighted_input: Vec<(u64, PathBuf)>,
    /// A file with a line of [WEIGHT,]FILE for each profile
    #[arg(short = 'f', long, value_name = "FILE")]
    pub input_files: Option<PathBuf>,
    /// The profile to write, or with --text - for standard output
    #[arg(short, long, value_name = "FILE", required_unless_present = "text")]
    pub output: Option<PathBuf>,
    /// Write YAML, with all that the inputs have
    #[arg(long, overrides_with = "binary")]
    pub text: bool,
    /// Write the indexed form, which is the default
    #[arg(long)]
    binary: bool,
    /// Of the indexed form: 2 needs LLVM 19, and 4 LLVM 21
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(2..=4))]
    pub memprof_version: u64,
    /// Keep all 27 fields of each allocation, and not only the four that the compiler uses
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set, value_name = "BOOL")]
    pub memprof_full_schema: bool,
    /// Which inputs must be unreadable for the merge to fail
    #[arg(long, value_enum, default_value = "any")]
    pub failure_mode: FailureMode,
    #[command(flatten)]
    pub binaries: Binaries,
    /// Has no effect
    #[arg(short = 'j', long, value_name = "N")]
    num_threads: Option<u32>,
    #[arg(long, hide = true)]
    instr: bool,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    sparse: Option<Option<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FailureMode {
    Any,
    All,
    /// None: it never fails for that
    Warn,
}

#[derive(Args)]
pub struct Show {
    /// A raw, YAML or indexed profile, or - for standard input
    pub file: PathBuf,
    /// Has no effect, since there is nothing else to show
    #[arg(long)]
    memory: bool,
    /// [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub binaries: Binaries,
}

#[derive(Args)]
pub struct Diff {
    pub before: PathBuf,
    pub after: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    #[command(flatten)]
    pub binaries: Binaries,
}

pub fn weighted(text: &str) -> anyhow::Result<(u64, PathBuf)> {
    let split = text.split_once(',').and_then(|(weight, file)| Some((weight.trim().parse().ok()?, file.trim().into())));
    split
        .filter(|(weight, _)| *weight > 0)
        .ok_or_else(|| anyhow::anyhow!("it must be a whole number from 1, a comma and a file"))
}

/// LLVM takes a long flag with one dash too.
pub fn with_two_dashes(word: OsString) -> OsString {
    let name = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next()).unwrap_or_default();
    let command = Memprof::augment_subcommands(clap::Command::default());
    match command.get_subcommands().flat_map(|it| it.get_arguments()).any(|flag| flag.get_long() == Some(name)) {
        true => [OsString::from("-"), word].into_iter().collect(),
        false => word,
    }
}
