//! Runs kernels under events.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use tachos_counters::{Domain, Error, Event, EventSet, Options, Result};

use crate::Kernel;

const ROUNDS: usize = 3;
/// Reading more at once would cost more than running the kernels again.
const MOST_TOGETHER: usize = 64;

/// For each event, its count in one turn of each kernel. `progress` is told of the work done, and of all the work.
pub fn measure(
    events: &[Event],
    kernels: &mut [Kernel],
    mut progress: impl FnMut(usize, usize),
) -> Vec<Result<Vec<f64>>> {
    // The caches must stay the same ones, and on a hybrid CPU the kind of core.
    let (before, mut here) = (sched_getaffinity(None), CpuSet::new());
    here.set(sched_getcpu());
    let _ = sched_setaffinity(None, &here);
    let (mut all, work) = (Vec::new(), events.len() * kernels.len());
    while all.len() < events.len() {
        let (first, mut set) = (all.len(), EventSet::new(Options { domain: Some(Domain::USER), ..Options::default() }));
        for event in events[first..].iter().take(MOST_TOGETHER) {
            match set.add(event) {
                Err(Error::Conflict) if set.events().count() > 0 => break,
                added => all.push(added.map(|_| Vec::new())),
            }
        }
        let (mut counted, batch) = (Vec::from_iter(first..all.len()), all.len() - first);
        counted.retain(|index| all[*index].is_ok());
        let (done, started) = (first * kernels.len(), set.start());
        for (number, kernel) in (1..).zip(kernels.iter_mut()).filter(|_| !counted.is_empty()) {
            let rates = started.clone().and_then(|()| rates(&mut set, kernel));
            for (place, index) in counted.iter().enumerate() {
                match (
                    &mut all[*index],
                    rates.as_ref().map_or_else(|error| Err(error.clone()), |rates| rates[place].clone()),
                ) {
                    (Ok(readings), Ok(rate)) => readings.push(rate),
                    (outcome @ Ok(_), Err(error)) => *outcome = Err(error),
                    (Err(_), _) => {}
                }
            }
            progress(done + number * batch, work);
        }
    }
    let _ = before.map(|before| sched_setaffinity(None, &before));
    all
}

/// What twice the turns add, which leaves out the cost of counting. It is the median of a few rounds.
fn rates(set: &mut EventSet, kernel: &mut Kernel) -> Result<Vec<Result<f64>>> {
    let (turns, mut before, mut after) = (kernel.turns, set.baseline().clone(), set.baseline().clone());
    let mut count = |turns| -> Result<_> {
        kernel.prepare().map_err(|error| Error::Failed {
            what: format!("the memory of \"{}\"", kernel.name),
            cause: error.to_string(),
        })?;
        set.snapshot(&mut before)?;
        kernel.run(turns);
        set.snapshot(&mut after)?;
        Ok(Vec::from_iter(set.between(&before, &after).map(|reading| reading.map(|reading| reading.value.real()))))
    };
    let events = count(turns)?.len();
    let rounds = (0..ROUNDS).map(|_| Ok([count(turns)?, count(2 * turns)?])).collect::<Result<Vec<_>>>()?;
    kernel.release();
    let median = |event: usize| {
        let rate =
            |[short, long]: &[Vec<Result<f64>>; 2]| Ok((long[event].clone()? - short[event].clone()?) / turns as f64);
        let mut rates = rounds.iter().map(rate).collect::<Result<Vec<_>>>()?;
        rates.sort_by(f64::total_cmp);
        Ok(rates[ROUNDS / 2])
    };
    Ok((0..events).map(median).collect())
}
