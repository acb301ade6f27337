//! What changed between two sets of runs. A run is one sample of each thing, however many calls it has.
//!
//! Intervals are Welch's. The gate shares one chance of a false alarm among all that it tests, as Bonferroni does, and
//! gives a larger part to larger things.

mod measures;
mod names;

use std::collections::{BTreeMap, BTreeSet};

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

pub use self::measures::{Key, Kind, Measure, Run, WALL_TIME};

/// The gate's chance of any false alarm.
const FALSE_ALARMS: f64 = 0.04;
/// The gate leaves out what is a smaller part of its whole.
const SMALLEST_SHARE: f64 = 0.005;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub key: Key,
    /// The means before and after. A run that lacks the thing counts as 0.
    pub means: [f64; 2],
    pub calls: [f64; 2],
    /// Whether any run of each side has it.
    pub is_present: [bool; 2],
    /// Half the width of the difference's 95% confidence interval, if the runs tell.
    pub margin: Option<f64>,
    /// The difference as a part of the run's time, or of the whole that it belongs to.
    pub effect: f64,
    /// Whether the difference is beyond the noise, allowing for all that was compared.
    pub is_certain: bool,
    /// Whether the gate looks at it.
    pub is_gated: bool,
    /// The chance of a difference this large in this direction, if nothing had changed.
    chance: f64,
    share: f64,
}

impl Change {
    pub fn difference(&self) -> f64 {
        self.means[1] - self.means[0]
    }

    /// `None` for what is new.
    pub fn ratio(&self) -> Option<f64> {
        (self.means[0] != 0.0).then(|| self.difference() / self.means[0].abs())
    }

    fn fails(&self, percent: f64) -> bool {
        self.is_gated && self.is_certain && self.ratio().is_some_and(|ratio| 100.0 * ratio > percent)
    }
}

#[derive(Debug)]
pub struct Diff {
    pub runs: [usize; 2],
    /// The run's own first, and then the largest effects.
    pub changes: Vec<Change>,
}

impl Diff {
    pub fn of(sides: [&[Run]; 2]) -> Self {
        let keys: BTreeSet<_> = sides.iter().flat_map(|runs| runs.iter()).flat_map(|run| run.0.keys()).collect();
        let is_wall = |key: &&Key| key.kind == Kind::Run && key.name == WALL_TIME;
        let wall = keys.iter().copied().find(is_wall).map_or(0.0, |wall| change(wall, sides, 0.0).means[0]);
        let mut changes: Vec<_> = keys.into_iter().map(|key| change(key, sides, wall)).collect();
        // One side may have been recorded without a source, such as the heap's.
        let mut kinds = BTreeMap::<Kind, [bool; 2]>::new();
        for change in &changes {
            kinds
                .entry(change.key.kind)
                .or_default()
                .iter_mut()
                .zip(change.is_present)
                .for_each(|(has, is_present)| *has |= is_present);
        }
        changes.retain(|change| {
            change.key.kind <= Kind::Region || change.key.kind == Kind::Call || kinds[&change.key.kind] == [true; 2]
        });
        let gated = || changes.iter().filter(|change| change.is_gated);
        let (tested, shares, all) =
            (gated().count() as f64, gated().map(|change| change.share).sum::<f64>(), changes.len() as f64);
        for change in &mut changes {
            let part = if change.is_gated { (1.0 / tested).midpoint(change.share / shares) } else { 1.0 / all };
            change.is_certain = change.chance < FALSE_ALARMS * part;
        }
        changes.sort_by(|one, other| {
            let order = |change: &Change| (change.key.kind != Kind::Run, !is_wall(&&change.key));
            order(one).cmp(&order(other)).then(other.effect.abs().total_cmp(&one.effect.abs()))
        });
        Self { runs: sides.map(<[Run]>::len), changes }
    }

    pub fn has_anything_in_common(&self) -> bool {
        self.changes.iter().any(|change| {
            change.key.kind != Kind::Run && change.is_present == [true; 2] && !change.key.name.starts_with(['[', '('])
        })
    }

    /// How many times as many calls most kernels have, or else most regions, if that is not the same number. The sides
    /// have then done different amounts of work.
    pub fn work_ratio(&self) -> Option<f64> {
        let repeated = |kind| {
            self.changes
                .iter()
                .filter(move |change| change.key.kind == kind && change.calls.iter().all(|calls| *calls >= 10.0))
        };
        let kind = if repeated(Kind::Kernel).next().is_some() { Kind::Kernel } else { Kind::Region };
        let mut ratios: Vec<_> = repeated(kind).map(|change| change.calls[1] / change.calls[0]).collect();
        ratios.sort_by(f64::total_cmp);
        let median = *ratios.get(ratios.len() / 2)?;
        let alike = ratios.iter().filter(|ratio| (**ratio / median - 1.0).abs() < 0.05).count();
        (alike >= 3 && alike * 4 >= ratios.len() * 3 && (median - 1.0).abs() > 0.05).then_some(median)
    }

    /// What grew by more than `percent`, and beyond the noise.
    pub fn failures(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.fails(percent))
    }

    /// The most specific thing that accounts for much of the largest failure. A kernel that slows down takes its regions
    /// and the calls that wait for it along.
    pub fn culprit(&self, percent: f64) -> Option<&Change> {
        let worst = self.failures(percent).max_by(|one, other| {
            (one.key.unit == "ns", one.effect)
                .partial_cmp(&(other.key.unit == "ns", other.effect))
                .unwrap_or(std::cmp::Ordering::Equal)
        })?;
        let is_part = |change: &&Change| {
            let is_suspect = change.fails(percent) || change.is_certain && !change.is_present[0];
            is_suspect && change.key.kind != Kind::Run && change.key.unit == worst.key.unit
        };
        let largest = self.changes.iter().filter(is_part).map(Change::difference).fold(0.0, f64::max);
        let parts = self.changes.iter().filter(is_part).filter(|change| change.difference() >= 0.6 * largest);
        parts
            .min_by(|one, other| one.key.kind.cmp(&other.key.kind).then(one.means[0].total_cmp(&other.means[0])))
            .or(Some(worst))
    }
}

fn change(key: &Key, sides: [&[Run]; 2], wall: f64) -> Change {
    let found = sides.map(|runs| Vec::from_iter(runs.iter().map(|run| run.0.get(key))));
    let each =
        |side: usize, part: fn(&Measure) -> f64| found[side].iter().map(move |measure| measure.map_or(0.0, part));
    let mean = |part| [0, 1].map(|side| each(side, part).mean());
    let most = |part| (0..2).flat_map(|side| each(side, part)).fold(0.0, f64::max);
    let (means, whole, grain) = (mean(|it| it.value), most(|it| it.whole), most(|it| it.grain));
    let counts = found.each_ref().map(|side| side.len() as f64);
    // A few runs can happen to have the same number of samples. A single run borrows the other side's spread.
    let spreads =
        [0, 1].map(|side| (counts[side] > 1.0).then(|| each(side, |it| it.value).variance().max(grain * grain)));
    let (error, freedom) = match spreads {
        [Some(before), Some(after)] => {
            let (before, after) = (before / counts[0], after / counts[1]);
            (
                before + after,
                (before + after).powi(2) / (before.powi(2) / (counts[0] - 1.0) + after.powi(2) / (counts[1] - 1.0)),
            )
        }
        [Some(spread), None] | [None, Some(spread)] => {
            (spread * (1.0 / counts[0] + 1.0 / counts[1]), counts[0] + counts[1] - 2.0)
        }
        [None, None] => (f64::NAN, f64::NAN),
    };
    let (error, difference) = (error.sqrt(), means[1] - means[0]);
    let (margin, chance) = match StudentsT::new(0.0, 1.0, freedom) {
        _ if error == 0.0 => (Some(0.0), f64::from(difference == 0.0)),
        Ok(student) if error.is_finite() => {
            (Some(student.inverse_cdf(0.975) * error), student.sf(difference.abs() / error))
        }
        _ => (None, 1.0),
    };
    let share = if whole > 0.0 { (means[0].max(means[1]) / whole).min(1.0) } else { 0.0 };
    // A ratio has no whole, and is ranked as if it were a hundredth of one.
    let base = if key.unit == "ns" && wall > 0.0 {
        wall
    } else if whole > 0.0 {
        whole
    } else {
        100.0 * means[0].abs().max(means[1].abs())
    };
    Change {
        key: key.clone(),
        means,
        calls: mean(|it| it.calls),
        is_present: found.each_ref().map(|side| side.iter().any(Option::is_some)),
        margin,
        effect: if base > 0.0 { difference / base } else { 0.0 },
        is_certain: false,
        is_gated: share >= SMALLEST_SHARE && ![Kind::Idle, Kind::Rank].contains(&key.kind),
        chance,
        share,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Noise(u64);

    impl Noise {
        /// The sum of twelve uniform numbers is as good as normal.
        fn normal(&mut self) -> f64 {
            let mut uniform = || {
                self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                (self.0 >> 11) as f64 / (1_u64 << 53) as f64
            };
            (0..12).map(|_| uniform()).sum::<f64>() - 6.0
        }

        /// Each kernel has 3% of noise, of its own or shared with the others. The first is `slower`.
        fn runs(&mut self, runs: usize, kernels: usize, is_shared: bool, slower: f64) -> Vec<Run> {
            let mut run = || {
                let (mut run, shared) = (Run::default(), self.normal());
                let time = |kernel| {
                    1e6 * (1.0 + 0.03 * if is_shared { shared } else { self.normal() })
                        * if kernel == 0 { slower } else { 1.0 }
                };
                let times: Vec<_> = (0..kernels).map(time).collect();
                let measure = |value| Measure { value, whole: times.iter().sum(), calls: 1e3, grain: 0.0 };
                times
                    .iter()
                    .enumerate()
                    .for_each(|(kernel, time)| run.add(Kind::Kernel, &format!("k{kernel}"), "ns", measure(*time)));
                run.add(Kind::Run, WALL_TIME, "ns", measure(times.iter().sum()));
                run
            };
            (0..runs).map(|_| run()).collect()
        }
    }

    #[test]
    fn false_alarms_stay_under_5_percent() {
        let mut noise = Noise(1);
        for (runs, kernels, percent) in [(8, 1, 5.0), (8, 100, 5.0), (8, 30, 0.0), (3, 30, 0.0), (2, 30, 0.0)] {
            let is_alarm = |_: &u32| {
                let [before, after] = [0, 1].map(|_| noise.runs(runs, kernels, false, 1.0));
                Diff::of([&before, &after]).culprit(percent).is_some()
            };
            let alarms = (0..1000).filter(is_alarm).count();
            assert!(alarms < 50, "{alarms} of 1000 with {runs} runs and {kernels} kernels");
        }
    }

    #[test]
    fn a_slowdown_of_10_percent_is_caught_and_named_9_times_in_10() {
        let mut noise = Noise(2);
        for (kernels, is_shared) in [(1, false), (20, false), (100, false), (100, true)] {
            let is_caught = |_: &u32| {
                let [before, after] = [1.0, 1.1].map(|slower| noise.runs(8, kernels, is_shared, slower));
                Diff::of([&before, &after]).culprit(5.0).is_some_and(|culprit| culprit.key.name == "k0")
            };
            let caught = (0..300).filter(is_caught).count();
            assert!(caught >= 270, "{caught} of 300 with {kernels} kernels");
        }
    }

    #[test]
    fn one_run_a_side_has_no_interval_and_fails_no_gate() {
        let [before, after] = [1.0, 3.0].map(|slower| Noise(3).runs(1, 2, false, slower));
        let diff = Diff::of([&before, &after]);
        assert!(diff.changes.iter().all(|change| change.margin.is_none()) && diff.culprit(5.0).is_none());
        assert_eq!(diff.changes[1].key.name, "k0");
    }

    #[test]
    fn the_interval_is_welchs() {
        let side = |values: &[f64]| {
            let run = |value: &f64| {
                Run([(
                    Key { kind: Kind::Call, name: "f".into(), unit: "ns".into() },
                    Measure { value: *value, ..Measure::default() },
                )]
                .into())
            };
            Vec::from_iter(values.iter().map(run))
        };
        // Both variances are 2.5, so the error is 1 with 8 degrees of freedom, where the tables have 2.306.
        let diff = Diff::of([&side(&[1.0, 2.0, 3.0, 4.0, 5.0]), &side(&[4.0, 5.0, 6.0, 7.0, 8.0])]);
        assert!((diff.changes[0].margin.unwrap() - 2.306).abs() < 1e-3);
    }
}
