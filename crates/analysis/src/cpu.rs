//! What the threads did: the profiles, and their time running and waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tachos_trace::ThreadInfo;
use tachos_trace::cpu::{SampleTotal, Symbols, ThreadState};

use crate::{Profile, Samples};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub running: u64,
    /// The part of running that no sample stands for.
    pub unsampled: u64,
    pub preempted: u64,
    pub asleep: u64,
}

/// The waiting in one region and call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub place: u32,
    pub call: Option<String>,
    pub times: Times,
}

#[derive(Debug, Default)]
pub struct Cpu {
    pub native: Profile,
    pub python: Profile,
    /// Its times are numbers of the sampled event.
    pub event: Profile,
    pub unsampled: u64,
    /// The busiest first.
    pub threads: Vec<(ThreadInfo, Times)>,
    /// The longest first.
    pub waits: Vec<Wait>,
    pub symbols: Symbols,
    /// The function that called the allocator most, and all the time that was sampled in the allocator.
    pub allocating: Option<(String, u64)>,
}

impl Cpu {
    pub(crate) fn of(samples: Samples, threads: &[ThreadInfo]) -> Self {
        let unsampled = samples.unsampled();
        let Samples { symbols, native, python, event, states } = samples;
        let (mut by_thread, mut waits) = (BTreeMap::<_, Times>::new(), BTreeMap::<_, Times>::new());
        for total in &states {
            let wait = (total.state != ThreadState::Running)
                .then(|| waits.entry((total.context.place, symbols.call_of(total.context))).or_default());
            for times in [by_thread.entry(total.thread).or_default()].into_iter().chain(wait) {
                let time = match total.state {
                    ThreadState::Running => &mut times.running,
                    ThreadState::Preempted => &mut times.preempted,
                    ThreadState::Asleep => &mut times.asleep,
                };
                *time = time.saturating_add(total.duration);
                times.unsampled = times.running;
            }
        }
        for sample in &native {
            by_thread
                .entry(sample.thread)
                .and_modify(|times| times.unsampled = times.unsampled.saturating_sub(sample.weight));
        }
        let mut threads: Vec<_> =
            threads.iter().filter_map(|thread| Some((thread.clone(), *by_thread.get(&thread.key)?))).collect();
        threads.sort_by_key(|(_, times)| Reverse(times.running));
        let mut waits: Vec<_> = waits
            .into_iter()
            .map(|((place, call), times)| Wait { place, call: call.map(str::to_owned), times })
            .collect();
        waits.sort_by_key(|wait| Reverse(wait.times.asleep.saturating_add(wait.times.preempted)));
        let allocating = allocating(&native, &symbols);
        let (native, python) = (Profile::of(&native, &symbols, unsampled), Profile::of(&python, &symbols, 0));
        Self { native, python, event: Profile::of(&event, &symbols, 0), unsampled, threads, waits, symbols, allocating }
    }
}

fn is_allocator(function: &str) -> bool {
    let bare = ["__GI_", "__libc_", "tc_", "je_"].iter().fold(function, |name, prefix| name.trim_start_matches(prefix));
    ["malloc", "calloc", "realloc", "free", "cfree", "posix_memalign", "aligned_alloc", "_int_malloc", "_int_free"]
        .contains(&bare)
        || ["operator new", "operator delete"].iter().any(|start| function.starts_with(start))
}

fn allocating(samples: &[SampleTotal], symbols: &Symbols) -> Option<(String, u64)> {
    let mut callers = BTreeMap::<&str, u64>::new();
    for sample in samples {
        let functions: Vec<_> = symbols
            .frames_of(sample.stack)
            .filter_map(|(_, frame)| frame.locations.first())
            .map(|at| &*at.function)
            .collect();
        if let Some(outermost) = functions.iter().rposition(|function| is_allocator(function)) {
            *callers.entry(functions.get(outermost + 1).unwrap_or(&crate::CUT)).or_default() += sample.weight;
        }
    }
    callers.iter().max_by_key(|(_, time)| **time).map(|(caller, _)| ((*caller).into(), callers.values().sum()))
}
