use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use tachos_calibrate::Family;

use super::Format;

/// The Counter Analysis Toolkit's flags, which have one dash.
const TOOLKIT_FLAGS: [&str; 8] = ["-in", "-branch", "-dcr", "-dcw", "-ic", "-flops", "-vec", "-instr"];

#[derive(Args)]
#[command(after_help = "\
With no events, it tests the presets that this CPU has, and page-faults. With no kernels chosen, it runs those for branches.

Examples:
  tachos calibrate --all
  tachos calibrate -e BR_INST_RETIRED --qualifiers 1
  tachos calibrate --list event_list.txt --flops")]
pub struct Calibrate {
    /// The events to test, as `stat` takes them; may be repeated
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Those in this file of PAPI's Counter Analysis Toolkit: on each line a name and a number of qualifiers
    #[arg(long, alias = "in", value_name = "FILE")]
    pub list: Option<PathBuf>,
    /// Test each event of -e with every choice of so many of its unit masks
    #[arg(short = 'k', long, value_name = "N", default_value_t = 0, requires = "events")]
    pub qualifiers: usize,
    /// Show what each event counted in a turn of each kernel instead
    #[arg(long)]
    pub readings: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,

    /// Branches of each kind, predicted and not
    #[arg(long, aliases = ["branch", "instr"], overrides_with = "branches", help_heading = "Kernels")]
    pub branches: bool,
    /// Loads and stores at each level of cache
    #[arg(long, aliases = ["dcr", "dcw"], overrides_with = "data_caches", help_heading = "Kernels")]
    pub data_caches: bool,
    /// Code that fits the instruction cache, and code that does not
    #[arg(long, alias = "ic", help_heading = "Kernels")]
    pub instruction_cache: bool,
    /// Floating point, by operation, width and precision
    #[arg(long, alias = "vec", overrides_with = "flops", help_heading = "Kernels")]
    pub flops: bool,
    /// First reads and writes of pages
    #[arg(long, help_heading = "Kernels")]
    pub page_faults: bool,
    /// All of those
    #[arg(long, help_heading = "Kernels")]
    pub all: bool,
}

impl Calibrate {
    pub fn families(&self) -> Vec<Family> {
        let flags = [self.branches, self.data_caches, self.instruction_cache, self.flops, self.page_faults];
        let chosen: Vec<_> = Family::ALL
            .into_iter()
            .zip(flags)
            .filter(|(_, is_chosen)| *is_chosen || self.all)
            .map(|(family, _)| family)
            .collect();
        if chosen.is_empty() { vec![Family::Branches] } else { chosen }
    }
}

pub fn with_two_dashes(word: OsString) -> OsString {
    if TOOLKIT_FLAGS.iter().any(|flag| word == *flag) { format!("-{}", word.display()).into() } else { word }
}
