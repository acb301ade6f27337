//! The vocabulary, and what each of its names stands for on a kind of GPU.

use std::fmt;

use super::metrics::{METRICS, Metric, PARTS};
use super::{Family, Generation};
use crate::derived::syntax::{self, Token};
use crate::{Error, Formula, Result, Step};

const METRIC: &str = "metric-";

/// Whether a GPU has an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    /// It has.
    Done,
    /// Nouveau offers it, and its authors had not finished checking it.
    Wip,
    /// It has not.
    Na,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["done", "wip", "na"][*self as usize])
    }
}

/// How well another counter stands for a name, going by their descriptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It is the same thing.
    Same,
    /// Rare cases may differ.
    Close,
    /// It counts 32-byte sectors, not lines or transactions.
    Unit,
    /// It is the whole, not one pipeline's part.
    Total,
    /// It is another mechanism, that shows the same problem.
    Analogue,
    /// There is none.
    None,
}

const FITS: [(Fit, &str, &str); 6] = [
    (Fit::Same, "same", ""),
    (Fit::Close, "close", "which is only a close match"),
    (Fit::Unit, "unit", "which is only a close match: it is in 32-byte sectors, not lines or transactions"),
    (Fit::Total, "total", "which is only a close match: it is the whole, not one pipeline's part"),
    (Fit::Analogue, "analogue", "which is only a close match: another mechanism that shows the same problem"),
    (Fit::None, "none", ""),
];

impl fmt::Display for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(FITS[*self as usize].1)
    }
}

/// An event, or a metric, on one kind of GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// A metric's begins with `metric-`.
    pub name: String,
    /// Whether that GPU has it.
    pub status: Status,
    /// One sentence or less.
    pub meaning: &'static str,
    /// Empty for a plain number.
    pub unit: &'static str,
    /// Over that GPU's own counters. It is empty where the GPU lacks it.
    pub formula: String,
    /// What NVIDIA calls it from Volta on. It is empty where there is nothing like it.
    pub modern: &'static str,
    /// How well `modern` fits, or on an AMD GPU how well `formula` does.
    pub fit: Fit,
}

/// The 58 events, and then the metrics.
pub fn catalogue(family: Family) -> Vec<Entry> {
    let lines = include_str!("events.txt").lines().filter(|line| !line.starts_with('#'));
    let mut entries: Vec<_> = lines.filter_map(|line| event(line, family)).collect();
    let metrics: Vec<_> = METRICS.iter().map(|own| metric(own, family, &entries)).collect();
    entries.extend(metrics);
    entries
}

fn event(line: &'static str, family: Family) -> Option<Entry> {
    let [name, states, modern, fit, amd, meaning] = Vec::from_iter(line.split('|').map(str::trim)).try_into().ok()?;
    let (formula, status) = match family {
        Family::Nouveau(generation) => {
            let word = states.split(' ').nth(generation as usize)?;
            (name, [Status::Done, Status::Wip, Status::Na].into_iter().find(|status| status.to_string() == word)?)
        }
        Family::Cuda => (modern, Status::Done),
        Family::Amd => (amd, Status::Done),
    };
    let fit = FITS.iter().find(|known| known.1 == fit)?.0;
    Some(Entry { name: name.into(), status, meaning, unit: "", formula: formula.into(), modern, fit }.settled(family))
}

fn metric(metric: &Metric, family: Family, events: &[Entry]) -> Entry {
    let (formula, status) = match family {
        Family::Nouveau(generation) => {
            let [issued, slots, warps] = PARTS[generation as usize].map(|part| match part.contains(' ') {
                true if metric.formula.contains(' ') => format!("({part})"),
                _ => part.into(),
            });
            let formula = metric.formula.replace("$I", &issued).replace("$S", &slots).replace("$W", &warps);
            let states = events.iter().filter(|event| formula.split([' ', '(', ')']).any(|word| word == event.name));
            // On SM20 these two are no more than the event `inst_issued`.
            let is_event = generation == Generation::Sm20 && formula == "inst_issued";
            let status = states.map(|event| event.status).max().filter(|_| !is_event);
            (formula, status.unwrap_or(Status::Na))
        }
        Family::Cuda => (metric.from_sums.into(), Status::Done),
        Family::Amd => (metric.amd.into(), Status::Done),
    };
    let &Metric { name, unit, meaning, modern, fit, .. } = metric;
    Entry { name: format!("{METRIC}{name}"), status, meaning, unit, formula, modern, fit }.settled(family)
}

impl Entry {
    fn settled(mut self, family: Family) -> Self {
        if self.formula.is_empty() || self.status == Status::Na {
            (self.status, self.formula) = (Status::Na, String::new());
        }
        if family == Family::Amd {
            self.fit = if self.status == Status::Na { Fit::None } else { Fit::Close };
        }
        self
    }

    fn is_called(&self, name: &str) -> bool {
        let name = name.to_lowercase().replace("inst_per_warp", "inst_per_wrap");
        self.name == name || self.name.strip_prefix(METRIC) == Some(&name)
    }

    fn caveat(&self, name: &str, family: Family) -> Option<String> {
        match family {
            Family::Nouveau(_) => (self.status == Status::Wip)
                .then(|| format!("{name} is wip on {family}: Nouveau's authors had not finished checking it")),
            _ => (self.fit != Fit::Same)
                .then(|| format!("{name} is counted as {}, {}", self.formula, FITS[self.fit as usize].2)),
        }
    }
}

pub fn names() -> impl Iterator<Item = String> {
    catalogue(Family::Cuda).into_iter().map(|entry| entry.name.trim_start_matches(METRIC).into())
}

/// A name without its component and qualifiers.
struct Parts<'a> {
    component: String,
    bare: String,
    device: Option<&'a str>,
}

/// PAPI writes `dram__bytes.sum.per_second` as `dram__bytes.per_second:stat=sum` too.
fn split(name: &str) -> Parts<'_> {
    let (component, rest) = name.split_once(":::").unwrap_or(("", name));
    let (mut bare, mut device) = (String::new(), None);
    for (index, part) in rest.split(':').enumerate() {
        match part.split_once('=') {
            _ if index == 0 => bare = part.into(),
            Some(("device", number)) => device = Some(number),
            Some(("stat", rollup)) => bare.insert_str(bare.find('.').unwrap_or(bare.len()), &format!(".{rollup}")),
            _ => bare = format!("{bare}:{part}"),
        }
    }
    Parts { component: component.to_lowercase(), bare, device }
}

/// Whether it can be a GPU's event: one of the catalogue, one of NVIDIA's such as `sm__cycles_active.sum`, or any
/// after `cuda:::` or `rocm:::`. `gpu:::` may stand before the first two kinds.
pub fn is_named(name: &str) -> bool {
    let Parts { component, bare, .. } = split(name);
    match component.as_str() {
        "cuda" | "rocm" => true,
        "" | "gpu" => is_nvidias(&bare) || catalogue(Family::Cuda).iter().any(|entry| entry.is_called(&bare)),
        _ => false,
    }
}

fn is_nvidias(name: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    name.split_once("__").is_some_and(|(unit, counter)| is_word(unit) && is_word(counter))
}

/// How a name is counted.
pub struct Recipe {
    /// `None` for a vendor's own name.
    pub entry: Option<Entry>,
    pub formula: Formula,
    /// The GPU's own counters.
    pub terms: Vec<String>,
    pub caveat: Option<String>,
    /// The only one that it is asked of.
    pub device: Option<u32>,
}

pub fn recipe(name: &str, family: Family) -> Result<Recipe> {
    let Parts { component, bare, device } = split(name);
    let device = device.map(|number| number.parse().map_err(|_| Error::malformed(name, "its device is no number")));
    let lacks =
        || Error::unavailable(format!("{family} does not have it"), "`tachos list --gpu NAME` shows what a GPU has");
    let entry = catalogue(family).into_iter().filter(|entry| entry.is_called(&bare)).min_by_key(|entry| entry.status);
    let (mut steps, mut terms) = (vec![], Vec::<String>::new());
    match (&entry, component.as_str(), family) {
        (_, "cuda", Family::Nouveau(_) | Family::Amd) | (_, "rocm", Family::Nouveau(_) | Family::Cuda) => {
            return Err(lacks());
        }
        (Some(entry), ..) if entry.status != Status::Na => {
            for token in syntax::infix(&entry.formula).map_err(|cause| Error::malformed(name, cause))? {
                steps.push(match token {
                    Token::Step(step) => step,
                    Token::Name(term) => Step::Operand(place(&mut terms, term)),
                });
            }
        }
        (None, "rocm", Family::Amd) => steps.push(Step::Operand(place(&mut terms, &bare))),
        (None, _, Family::Cuda) => steps.push(Step::Operand(place(&mut terms, &bare.to_lowercase()))),
        _ => return Err(lacks()),
    }
    let formula = Formula::new(steps, terms.len()).map_err(|cause| Error::malformed(name, cause))?;
    let caveat = entry.as_ref().and_then(|entry| entry.caveat(name, family));
    Ok(Recipe { entry, formula, terms, caveat, device: device.transpose()? })
}

/// Its index, after it has been added if it is new.
pub(super) fn place(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use super::Generation::*;
    use super::*;

    fn value(name: &str, family: Family, counts: &[(&str, f64)]) -> Result<f64> {
        let recipe = recipe(name, family)?;
        assert_eq!(recipe.terms.len(), counts.len(), "{name}");
        recipe.formula.evaluate(|index| Ok(counts.iter().find(|count| count.0 == recipe.terms[index]).unwrap().1))
    }

    #[test]
    fn each_formula_gives_its_worked_example() {
        let (cycles, executed) = (("active_cycles", 1000.0), ("inst_executed", 900.0));
        let fermi = [
            ("inst_issued1_0", 100.0),
            ("inst_issued1_1", 200.0),
            ("inst_issued2_0", 150.0),
            ("inst_issued2_1", 250.0),
        ];
        let [single, dual] = [("inst_issued1", 700.0), ("inst_issued2", 190.0)];
        type Counts<'a> = &'a [(&'a str, f64)];
        let examples: [(&str, Generation, Counts, f64); 19] = [
            ("achieved_occupancy", Sm20, &[("active_warps", 12_000.0), cycles], 25.0),
            ("achieved_occupancy", Sm30, &[("active_warps", 12_000.0), cycles], 18.75),
            ("branch_efficiency", Sm11, &[("branch", 300.0), ("divergent_branch", 100.0)], 75.0),
            ("inst_issued", Sm20, &[("inst_issued", 7.0)], 7.0),
            ("inst_issued", Sm21, &fermi, 1100.0),
            ("metric-inst_issued", Sm35, &[single, dual], 1080.0),
            ("inst_per_warp", Sm21, &[executed, ("warps_launched", 8.0)], 112.5),
            ("inst_replay_overhead", Sm30, &[single, dual, executed], 0.2),
            ("inst_replay_overhead", Sm20, &[("inst_issued", 450.0), executed], -0.5),
            ("ipc", Sm30, &[executed, cycles], 0.9),
            ("issued_ipc", Sm30, &[single, dual, cycles], 1.08),
            ("issued_ipc", Sm21, &[&fermi[..], &[cycles]].concat(), 1.1),
            ("issue_slots", Sm21, &fermi, 700.0),
            ("issue_slots", Sm30, &[single, dual], 890.0),
            ("issue_slot_utilization", Sm20, &[("inst_issued", 500.0), cycles], 25.0),
            ("issue_slot_utilization", Sm35, &[single, dual, cycles], 44.5),
            (
                "shared_replay_overhead",
                Sm30,
                &[("shared_load_replay", 30.0), ("shared_store_replay", 15.0), executed],
                0.05,
            ),
            ("warp_execution_efficiency", Sm35, &[("thread_inst_executed", 7200.0), executed], 25.0),
            (
                "warp_nonpred_execution_efficiency",
                Sm35,
                &[("not_predicated_off_thread_inst_executed", 3600.0), executed],
                12.5,
            ),
        ];
        for (name, generation, counts, expected) in examples {
            assert_eq!(value(name, Family::Nouveau(generation), counts), Ok(expected), "{name} on {generation}");
        }
    }

    #[test]
    fn a_zero_divisor_gives_no_value() {
        for family in Generation::ALL.map(Family::Nouveau).into_iter().chain([Family::Cuda, Family::Amd]) {
            for entry in catalogue(family).iter().filter(|entry| entry.formula.contains('/')) {
                let formula = recipe(&entry.name, family).unwrap().formula;
                assert_eq!(formula.evaluate(|_| Ok(0.0)), Err(Error::Undefined), "{}", entry.name);
            }
        }
    }

    #[test]
    fn metrics_exist_where_their_events_do() {
        let count = |generation| {
            catalogue(Family::Nouveau(generation))[58..].iter().filter(|it| it.status != Status::Na).count()
        };
        assert_eq!(Generation::ALL.map(count), [1, 7, 9, 10, 11]);
        assert!(recipe("warp_execution_efficiency", Family::Nouveau(Sm30)).is_err());
    }

    #[test]
    fn papis_spellings_are_read() {
        let recipe = recipe("CUDA:::dram__bytes.per_second:stat=sum:device=1", Family::Cuda).unwrap();
        assert_eq!((recipe.terms, recipe.device), (vec!["dram__bytes.sum.per_second".into()], Some(1)));
    }
}
