//! Does long work in the foreground: with progress, and ready to be interrupted.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tachos_journal::Outcome;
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

/// Shows how much of `total` is `done`, or with no total that the work goes on. A signal ends the process, after
/// `clean_up`, even while the work waits for a pipe or for SQLite.
pub fn watched<T>(
    what: &str,
    done: &AtomicU64,
    total: u64,
    clean_up: impl FnOnce() + Send,
    work: impl FnOnce() -> T,
) -> anyhow::Result<T> {
    let (signals, began, (working, finished)) = (Signals::take_over()?, Instant::now(), channel::<()>());
    let template =
        if total == 0 { "tachos: {msg} {spinner} {elapsed}" } else { "tachos: {msg} {wide_bar} {percent:>3}%" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let (bar, signals) = (ProgressBar::new(total).with_style(style).with_message(what.to_owned()), &signals);
    let watch = move || {
        while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            if let Some(signal) = signals.interruption() {
                bar.finish_and_clear();
                clean_up();
                tachos_recorder::exit_like(Outcome::Signalled(signal));
            }
            if began.elapsed() > QUIET_START {
                bar.set_position(done.load(Relaxed));
                bar.tick();
            }
        }
        bar.finish_and_clear();
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, watch)?;
        let _working = working;
        Ok(work())
    })
}
