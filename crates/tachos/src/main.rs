//! The `tachos` command: arguments in, library calls, text out.

#![forbid(unsafe_code)]

mod arguments;
mod building;
mod commands;
mod embedded;
mod live;
mod papi_output;
mod show;
mod source;
mod utilities;

use std::io;
use std::process::ExitCode;

use arguments::{Arguments, Command};

fn run() -> anyhow::Result<()> {
    if let Some(utility) = utilities::Utility::from_command_line() {
        return utility.run();
    }
    match Arguments::from_command_line().command {
        Command::Record(arguments) => commands::record(*arguments),
        Command::Stat(arguments) => commands::stat(*arguments),
        Command::List(arguments) => commands::list(&arguments),
        Command::Doctor(arguments) => commands::doctor(&arguments),
        Command::Calibrate(arguments) => commands::calibrate(&arguments),
        Command::Control(arguments) => commands::control(&arguments),
        Command::Recover(arguments) => commands::recover(&arguments),
        Command::Report(arguments) => commands::report(arguments),
        Command::View(arguments) => commands::view(arguments),
        Command::Diff(arguments) => commands::diff(arguments),
        Command::Import(arguments) => commands::import(&arguments),
        Command::Check(arguments) => commands::check(arguments),
        Command::Export(arguments) => commands::export(arguments),
        Command::Memprof(command) => commands::memprof(command),
        Command::Query(arguments) => commands::query(&arguments),
        Command::Install(arguments) => commands::install(&arguments),
    }
}

fn main() -> ExitCode {
    tachos_recorder::act_as_witness_if_started_so();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            show::tell(format_args!("{error:#}"));
            if let Some(failure) = error.downcast_ref::<commands::CheckFailure>() {
                return failure.status().into();
            }
            // A command that cannot start gets a shell's statuses.
            match error.downcast_ref() {
                Some(tachos_recorder::Error::NotFound(_)) => 127.into(),
                Some(tachos_recorder::Error::CannotRun(..) | tachos_recorder::Error::NoInterpreter(_)) => 126.into(),
                _ => ExitCode::FAILURE,
            }
        }
    }
}
