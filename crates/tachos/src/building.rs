//! Builds a trace in the foreground: with progress, and ready to be interrupted.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tachos_recorder::Signals;

use crate::show::{self, units};

/// A build that is over by now shows nothing, and is not interrupted.
const QUIET_START: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(50);

pub fn build(
    journal: &Path,
    trace: &Path,
    binaries: tachos_builder::Binaries,
    signals: &Signals,
) -> Result<(), tachos_builder::Error> {
    let (mut next_look, mut bar) = (Instant::now() + QUIET_START, None);
    let built = tachos_builder::build(journal, trace, binaries, |done, total| {
        if Instant::now() < next_look {
            return ControlFlow::Continue(());
        }
        next_look = Instant::now() + TICK;
        bar.get_or_insert_with(|| announce(total)).set_position(done);
        if signals.interruption().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    bar.inspect(ProgressBar::finish_and_clear);
    built
}

fn announce(total: u64) -> ProgressBar {
    if !std::io::stderr().is_terminal() {
        show::tell(format_args!("building the trace from a journal of {}", units::bytes(total)));
    }
    let style = ProgressStyle::with_template("tachos: building the trace {wide_bar} {percent:>3}%, {eta} left");
    ProgressBar::new(total).with_style(style.expect("the template is valid"))
}
