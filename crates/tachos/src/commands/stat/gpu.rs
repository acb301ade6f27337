//! A GPU's events. Those that do not fit beside the others get more runs of the command.

use anyhow::Result;
use tachos_counters::gpu::selection::{Request, Summing, Totals};
use tachos_counters::{Error, Reading, Value};
use tachos_journal::Outcome;
use tachos_recorder::{GpuCounting, GpuCounts, Libraries, Watcher};

use crate::arguments::Stat;
use crate::embedded;
use crate::show::counts::{Summary, Tally};

pub fn prepare(arguments: &Stat, names: &[String]) -> Result<Option<GpuCounting>> {
    let request = Request { names: names.into(), kernels: arguments.kernels.clone(), is_for_totals: true };
    let libraries = Libraries { own: &embedded::RECORDING, preloaded: embedded::for_gpu(names) };
    Ok((!names.is_empty()).then(|| GpuCounting::new(request, libraries)).transpose()?)
}

/// Fills in the readings of the run that has `ended`. Gives how the last run did.
pub fn finish(
    arguments: &Stat,
    (names, counting): (&[String], GpuCounting),
    mut ended: Outcome,
    watcher: &mut Watcher,
    summary: &mut Summary,
) -> Result<Outcome> {
    let (mut names, mut counts, mut runs) = (names.to_vec(), counting.finish(), 1);
    loop {
        summary.tallies.iter_mut().filter(|tally| names.contains(&tally.name)).for_each(|tally| fill(tally, &counts));
        for note in &counts.notes {
            summary.note(if note.fix.is_empty() {
                note.cause.clone()
            } else {
                format!("{}; {}", note.cause, note.fix)
            });
        }
        if counts.totals.iter().any(|totals| totals.is_behind) {
            summary
                .note("The program ended while its OpenGL context was counting, so its last part is left out".into());
        }
        let before = names.len();
        names.retain(|name| counts.totals.iter().any(|totals| totals.selection.deferred.contains(name)));
        let goes_on = names.len() < before && ended == Outcome::Exited(0) && !watcher.was_asked_to_end();
        let Some(counting) = prepare(arguments, if goes_on { &names } else { &[] })? else { break };
        let (child, ()) = watcher.launch(&arguments.command, Some(&counting), |_| anyhow::Ok(()))?;
        ended = watcher.wait(&child, None).unwrap_or(Outcome::Detached);
        (counts, runs) = (counting.finish(), runs + 1);
    }
    if runs > 1 {
        summary.note(format!("The GPU's events did not fit together, so they took {runs} runs of the command"));
    }
    Ok(ended)
}

fn fill(tally: &mut Tally, counts: &GpuCounts) {
    let selections = || counts.totals.iter().map(|totals| &totals.selection);
    let refusal = selections().flat_map(|selection| &selection.refusals).find(|refusal| refusal.name == tally.name);
    let unavailable = |cause: &str, fix: &str| Err(Error::Unavailable { cause: cause.into(), fix: fix.into() });
    let reading = match (Totals::value(&counts.totals, &tally.name), refusal) {
        (Some((_, value)), _) if value.is_nan() => Err(Error::Undefined),
        (Some((counter, value)), _) => {
            tally.unit.clone_from(&counter.unit);
            let is_whole = counter.summing == Summing::Total && value.fract() == 0.0;
            Ok(Reading { value: if is_whole { Value::Integer(value as i64) } else { Value::Real(value) }, share: 1.0 })
        }
        (None, Some(refusal)) => unavailable(&refusal.cause, &refusal.fix),
        _ if selections().any(|selection| selection.deferred.contains(&tally.name)) => {
            unavailable("it needed another run, and the command had not succeeded", "count fewer events")
        }
        _ if selections().any(|selection| selection.counters.iter().any(|counter| counter.name == tally.name)) => {
            unavailable("the GPU's counters were never read", "")
        }
        _ => Err(counts.absence.clone()),
    };
    tally.source = Some("gpu");
    tally.runs.pop();
    tally.runs.push(reading);
}
