//! PAPI's utilities, which the command is when it is started under their names. Scripts read their output, so its
//! layout and labels are PAPI's.

mod costs;
mod machine;
mod natives;
mod presets;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand};
use tachos_papi::constants::*;
use tachos_papi::sets::Set;
use tachos_papi::{events, library};

#[derive(Parser)]
#[command(multicall = true, rename_all = "snake_case", disable_help_subcommand = true)]
#[allow(clippy::enum_variant_names, reason = "they are the programs' names")]
pub enum Utility {
    /// Show PAPI's presets and the user's events, and whether each can be counted here
    PapiAvail(presets::Avail),
    /// Show each component's native events
    PapiNativeAvail(natives::NativeAvail),
    /// Show the components, and why those that are off are
    PapiComponentAvail {
        /// Show more of each
        #[arg(short)]
        detail: bool,
    },
    /// Count events in a short piece of work
    PapiCommandLine(costs::CommandLine),
    /// Show the events that can be counted together with the given ones
    PapiEventChooser(natives::Chooser),
    /// Show the presets' definitions as CSV
    PapiDecode {
        /// Only those that can be counted here
        #[arg(short)]
        available: bool,
    },
    /// Show the caches and TLBs
    PapiMemInfo,
    /// Measure the latency and resolution of PAPI's timers
    PapiClockres,
    /// Measure what starting, stopping and reading counters costs
    PapiCost(costs::Cost),
    /// Measure the same for multiplexed sets, into .dat files in this folder
    PapiMultiplexCost(costs::MultiplexCost),
    /// Show PAPI's errors
    PapiErrorCodes,
    /// Show which version of PAPI this stands in for
    PapiVersion,
    /// Show the machine and its events as XML
    PapiXmlEventInfo(natives::Xml),
}

type Out<'a> = &'a mut dyn Write;

const PAPI_VERSION: &str = "7.2.0.0";

impl Utility {
    /// `-sde` cannot be a short flag, and PAPI's own test runner passes `TESTS_QUIET`.
    pub fn from_command_line() -> Option<Self> {
        let name = std::env::args_os().next()?;
        let words = std::env::args_os().filter(|word| word != "TESTS_QUIET");
        let words = words.map(|word| if word == "-sde" { OsString::from("--sde") } else { word });
        Self::has_subcommand(Path::new(&name).file_name()?.to_str()?).then(|| Self::parse_from(words))
    }

    pub fn run(self) -> Result<()> {
        library::init(VER_CURRENT).map_err(failure)?;
        // The library could only answer with a code.
        tachos_counters::user_events()?;
        let out = &mut std::io::stdout().lock();
        match self {
            Self::PapiAvail(arguments) => arguments.run(out),
            Self::PapiNativeAvail(arguments) => arguments.run(out),
            Self::PapiComponentAvail { detail } => machine::components(out, detail),
            Self::PapiCommandLine(arguments) => arguments.run(out),
            Self::PapiEventChooser(arguments) => arguments.run(out),
            Self::PapiDecode { available } => presets::decode(out, available),
            Self::PapiMemInfo => machine::memory(out),
            Self::PapiClockres => costs::clocks(out),
            Self::PapiCost(arguments) => arguments.run(out),
            Self::PapiMultiplexCost(arguments) => arguments.run(out),
            Self::PapiErrorCodes => error_codes(out),
            Self::PapiVersion => Ok(writeln!(out, "PAPI Version: {PAPI_VERSION}")?),
            Self::PapiXmlEventInfo(arguments) => arguments.run(out),
        }
    }
}

fn failure(code: i32) -> anyhow::Error {
    anyhow!("{}", library::message(code).unwrap_or_default().to_string_lossy())
}

/// Gives its code. The error has the cause and the fix, where they are known.
fn add(set: &mut Set, name: &str) -> Result<i32> {
    let explain =
        |code| tachos_counters::find(name).and_then(|event| event.check()).map_or_else(Into::into, |()| failure(code));
    events::code(name).and_then(|code| set.add(code).map(|()| code)).map_err(explain)
}

fn rule(out: Out<'_>, character: &str, width: usize) -> Result<()> {
    Ok(writeln!(out, "{}", character.repeat(width))?)
}

fn error_codes(out: Out<'_>) -> Result<()> {
    let rule = "-".repeat(34);
    writeln!(out, "\n{rule}\nFor PAPI Version: {PAPI_VERSION}\n{rule}")?;
    (0..NUM_ERRORS).try_for_each(|code| writeln!(out, "Error code {:4}: {}", -code, failure(-code)))?;
    Ok(writeln!(out, "There are {NUM_ERRORS} error codes defined\n{rule}\n")?)
}
