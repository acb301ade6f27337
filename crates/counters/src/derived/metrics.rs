//! Rates and ratios, and the ready-made groups that show them.

use super::compose::compose;
use super::syntax::{self, Token};
use super::{Scope, built_in, energy};
use crate::perf::Home;
use crate::{Definition, Error, Event, Result, Step, catalog, try_find};

/// A name, a unit, a formula over events' names, and a description. With no formula, the CPU's table has one.
type Metric = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
static METRICS: [Metric; 19] = [
    ("ipc", "", "PAPI_TOT_INS / PAPI_TOT_CYC", "Instructions in a cycle"),
    ("flop_rate", "FLOP/s", "1000000000 * PAPI_FP_OPS / duration_time", "Floating-point operations in a second"),
    ("flops_per_cycle", "", "PAPI_FP_OPS / PAPI_TOT_CYC", "Floating-point operations in a cycle"),
    ("branch_mispredictions", "", "", "Branches of every kind that were predicted wrongly"),
    ("branch_miss_ratio", "%", "100 * branch_mispredictions / PAPI_BR_INS", "Share of branches that were predicted wrongly"),
    ("branch_mpki", "", "1000 * branch_mispredictions / PAPI_TOT_INS", "Wrong predictions in 1,000 instructions"),
    ("l1d_miss_ratio", "%", "100 * PAPI_L1_DCM / PAPI_L1_DCA", "Share of accesses to data that missed L1"),
    ("l2_accesses", "", "", "Accesses that reached L2; on Intel and POWER, loads alone"),
    ("l2_misses", "", "", "Those of l2_accesses that missed"),
    ("l2_miss_ratio", "%", "100 * l2_misses / l2_accesses", "Share of accesses to L2 that missed"),
    ("llc_accesses", "", "", "Accesses that reached the last level of cache; on Arm and POWER, reads alone"),
    ("llc_misses", "", "", "Those of llc_accesses that missed"),
    ("llc_miss_ratio", "%", "100 * llc_misses / llc_accesses", "Share of accesses to the last level that missed"),
    ("retiring", "%", "", "Share of the pipeline's slots that did useful work"),
    ("bad_speculation", "%", "", "Share of the slots whose work was thrown away"),
    ("frontend_bound", "%", "", "Share of the slots for which no instruction was ready"),
    ("backend_bound", "%", "", "Share of the slots that waited for data or for a unit"),
    ("smt_contention", "%", "", "Share of the slots that the core's other thread took"),
    ("dtlb_mpki", "", "1000 * PAPI_TLB_DM / PAPI_TOT_INS", "Misses of the data TLB in 1,000 instructions"),
];

pub(super) fn names() -> impl Iterator<Item = String> {
    METRICS.iter().map(|metric| metric.0.into())
}

/// A formula's names are looked up afresh, so it follows what the user has defined.
pub(super) fn find(name: &str, scope: &Scope<'_>) -> Result<Option<Event>> {
    let Some(&(name, unit, formula, description)) = METRICS.iter().find(|own| own.0.eq_ignore_ascii_case(name)) else {
        return Ok(None);
    };
    let mut event = if formula.is_empty() { built_in(name)? } else { over_names(formula, scope)? };
    event.info.unit = unit.into();
    Ok(Some(event.called("metric", description)))
}

fn over_names(formula: &str, scope: &Scope<'_>) -> Result<Event> {
    let (mut operands, wrong) = (vec![], |cause| Error::malformed(formula, cause));
    let step = |token| match token {
        Token::Step(step) => Ok(step),
        Token::Name(name) => {
            operands.push(catalog::look_up(name, scope)?.ok_or_else(|| catalog::unknown(name))?);
            Ok(Step::Operand(operands.len() - 1))
        }
    };
    let steps = syntax::infix(formula).map_err(wrong)?.into_iter().map(step).collect::<Result<_>>()?;
    compose("metric", steps, &operands).map_err(wrong)
}

/// Events and metrics that answer one question. [`expand`](crate::expand) knows it by its name.
#[derive(Debug)]
#[non_exhaustive]
pub struct Group {
    /// With its `@`.
    pub name: &'static str,
    /// One sentence or less.
    pub description: &'static str,
    /// The names in each share counters. One that ends in `?` is left out on a CPU with no formula for it.
    batches: fn() -> Vec<String>,
}

/// Every ready-made group.
pub fn groups() -> &'static [Group] {
    fn fixed(batches: &[&str]) -> Vec<String> {
        batches.iter().map(|&batch| batch.into()).collect()
    }
    &[
        Group {
            name: "@flops",
            description: "Floating-point work",
            batches: || fixed(&["PAPI_FP_OPS? flop_rate flops_per_cycle?", "PAPI_DP_OPS?", "PAPI_SP_OPS?"]),
        },
        Group {
            name: "@cache",
            description: "Accesses and misses at each level of cache",
            batches: || {
                fixed(&[
                    "PAPI_L1_DCA? PAPI_L1_DCM? l1d_miss_ratio",
                    "l2_accesses? l2_misses? l2_miss_ratio",
                    "llc_accesses? llc_misses? llc_miss_ratio",
                ])
            },
        },
        Group {
            name: "@branch",
            description: "How well branches are predicted",
            batches: || fixed(&["PAPI_BR_INS branch_mispredictions branch_miss_ratio branch_mpki"]),
        },
        Group {
            name: "@topdown",
            description: "Where the pipeline's slots went",
            batches: || fixed(&["ipc", "retiring bad_speculation frontend_bound backend_bound smt_contention?"]),
        },
        Group {
            name: "@energy",
            description: "Energy and mean power of the machine's CPUs, memory and GPUs",
            batches: || energy::names().collect(),
        },
    ]
}

/// More may be accepted as one group and then never run, when the kernel's watchdog holds a counter.
const MOST_TOGETHER: usize = 4;

impl Group {
    /// What it stands for here: names, each with those that are to be counted at the same times.
    pub fn members(&self) -> Vec<Vec<String>> {
        let mut members = vec![];
        for batch in (self.batches)() {
            let (mut names, mut counters) = (vec![], vec![]);
            for word in batch.split(' ') {
                let name = word.trim_end_matches('?');
                match try_find(name) {
                    Err(Error::Unavailable { .. }) if name != word => continue,
                    Ok(Some(event)) => counters.extend(event.terms().iter().filter_map(counter)),
                    _ => {}
                }
                names.push(name.to_owned());
            }
            counters.sort_unstable();
            counters.dedup();
            members.extend(names.chunks(if counters.len() > MOST_TOGETHER { 1 } else { usize::MAX }).map(Vec::from));
        }
        members
    }
}

fn counter(term: &Event) -> Option<[u64; 4]> {
    let Definition::Perf(encoding) = &term.definition else { return None };
    encoding.parts.first().filter(|part| part.home != Home::Software).map(|part| part.config)
}
