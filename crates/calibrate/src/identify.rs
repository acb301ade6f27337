//! From an event's readings to what it counts. There is one reading for each kernel: the count in a turn.

use std::fmt;

use crate::concepts::{CONCEPTS, Weights, promise};
use crate::truth::{Atom, Range};
use crate::{Kernel, floats};

/// How far a reading may be from a count that is known exactly.
const TOLERANCE: f64 = 0.02;
/// And how much an event may count that should count nothing, for each instruction. Interrupts leave a little.
const STRAY: f64 = 0.002;
/// How many times an event may count one thing.
const FACTORS: [f64; 10] = [1.0, 2.0, 3.0, 4.0, 8.0, 16.0, 32.0, 64.0, 0.5, 0.25];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// As in `2 for each double-precision FMA`.
    Counts(String),
    Nothing,
    Unknown,
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Counts(words) => words,
            Self::Nothing => "nothing in these kernels",
            Self::Unknown => "unknown",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    /// With the kernel that shows it best.
    Wrong(String),
    /// No kernel that was run does what it is to count.
    Untested,
}

/// How far the reading is outside what is expected, or 0.
fn excess(kernel: &Kernel, reading: f64, (least, most): Range) -> f64 {
    let stray = STRAY * kernel.truth.instructions();
    let excess = (least * (1.0 - TOLERANCE) - stray - reading).max(reading - most * (1.0 + TOLERANCE) - stray);
    if reading.is_finite() { excess.max(0.0) } else { f64::INFINITY }
}

fn fits(kernels: &[Kernel], readings: &[f64], weight: impl Fn(Atom) -> f64) -> bool {
    kernels.iter().zip(readings).all(|(kernel, reading)| excess(kernel, *reading, kernel.truth.weighed(&weight)) == 0.0)
}

/// Whether some kernel is sure to do it.
fn is_exercised(kernels: &[Kernel], weights: Weights) -> bool {
    kernels.iter().any(|kernel| kernel.truth.weighed(weights).0 > 0.0)
}

pub fn identify(kernels: &[Kernel], readings: &[f64]) -> Identity {
    if fits(kernels, readings, |_| 0.0) {
        return Identity::Nothing;
    }
    let concepts: Vec<_> = CONCEPTS.iter().filter(|(_, weights)| is_exercised(kernels, *weights)).collect();
    let single = || {
        let mut guesses = FACTORS.iter().flat_map(|factor| concepts.iter().map(move |concept| (factor, concept)));
        let found = guesses.find(|(factor, (_, weights))| fits(kernels, readings, |atom| *factor * weights(atom)));
        found.map(|(factor, (name, _))| format!("{factor} for each {name}"))
    };
    let pair = || {
        let pairs = concepts
            .iter()
            .enumerate()
            .flat_map(|(index, one)| concepts[index + 1..].iter().map(move |other| (one, other)));
        let mut guesses = [(1.0, 1.0), (1.0, 2.0), (2.0, 1.0)]
            .into_iter()
            .flat_map(|factors| pairs.clone().map(move |pair| (factors, pair)));
        let found = guesses.find(|((first, second), (one, other))| {
            fits(kernels, readings, |atom| first * one.1(atom) + second * other.1(atom))
        });
        found
            .map(|((first, second), (one, other))| format!("{first} for each {}; {second} for each {}", one.0, other.0))
    };
    single().or_else(|| of_floats(kernels, readings)).or_else(pair).map_or(Identity::Unknown, Identity::Counts)
}

/// Each kind of instruction has a kernel of its own, so its count can be read off.
fn of_floats(kernels: &[Kernel], readings: &[f64]) -> Option<String> {
    let count = |(kernel, reading): (&Kernel, &f64)| {
        kernel.truth.0.iter().find_map(|&(atom, (times, _))| match atom {
            Atom::Float(float) => Some((float, (reading / times).round().max(0.0))),
            _ => None,
        })
    };
    let counts: Vec<_> = kernels.iter().zip(readings).filter_map(count).collect();
    let weight = |atom| counts.iter().find(|(float, _)| atom == Atom::Float(*float)).map_or(0.0, |(_, count)| *count);
    let is_plausible = counts.iter().all(|(float, count)| *count <= 4.0 * float.flops());
    (is_plausible && fits(kernels, readings, weight)).then(|| floats::describe(&counts))
}

/// `None` for a name that promises nothing that these kernels can test.
pub fn judge(name: &str, kernels: &[Kernel], readings: &[f64]) -> Option<Verdict> {
    let weights = promise(name)?;
    let outcomes =
        kernels.iter().zip(readings).map(|(kernel, reading)| (kernel, *reading, kernel.truth.weighed(weights)));
    let badness = |&(kernel, reading, range): &(&Kernel, f64, Range)| {
        excess(kernel, reading, range) / kernel.truth.instructions()
    };
    let worst =
        outcomes.max_by(|one, other| badness(one).total_cmp(&badness(other))).filter(|worst| badness(worst) > 0.0);
    Some(match worst {
        Some((kernel, reading, (least, most))) => {
            let short = |value: f64| (value.max(0.0) * 100.0).round() / 100.0;
            let expected = if short(least) == short(most) {
                short(least).to_string()
            } else {
                format!("{} to {}", short(least), short(most))
            };
            Verdict::Wrong(format!("{} in a turn of \"{}\", not {expected}", short(reading), kernel.name))
        }
        None if is_exercised(kernels, weights) => Verdict::Right,
        None => Verdict::Untested,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::truth::Atom::*;
    use crate::truth::{Float as Kind, Operation};
    use crate::{Family, kernels};

    /// Numbers from 0 to 1 that are the same in every run.
    fn noise(mut state: u64) -> impl FnMut() -> f64 {
        move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 11) as f64 / (1_u64 << 53) as f64
        }
    }

    /// What such an event would read, with up to 0.5% of error.
    fn readings(kernels: &[Kernel], weight: impl Fn(Atom) -> f64) -> Vec<f64> {
        let mut noise = noise(1);
        let read = |(least, most): Range| {
            let least = least.max(0.0);
            (least + (most - least).min(least) / 2.0) * (0.995 + noise() / 100.0)
        };
        kernels.iter().map(|kernel| kernel.truth.weighed(&weight)).map(read).collect()
    }

    #[test]
    fn branch_events_are_told_apart() {
        let kernels = kernels(&[Family::Branches]).0;
        for (name, weights) in CONCEPTS
            .iter()
            .filter(|(name, _)| ["branch", "jump", "call", "instruction"].iter().any(|word| name.contains(word)))
        {
            for factor in [1.0, 2.0] {
                let identity = identify(&kernels, &readings(&kernels, |atom| factor * weights(atom)));
                assert_eq!(identity.to_string(), format!("{factor} for each {name}"));
            }
        }
        let mixed = readings(&kernels, |atom| f64::from(matches!(atom, Indirect | Call)));
        assert_eq!(identify(&kernels, &mixed).to_string(), "1 for each indirect jump; 1 for each call or each return");
    }

    #[test]
    fn noise_is_unknown() {
        let kernels = kernels(&[Family::Branches]).0;
        for seed in 0..200 {
            let mut noise = noise(seed);
            let anything: Vec<_> = kernels.iter().map(|_| 20.0 * noise()).collect();
            let like_cycles: Vec<_> =
                kernels.iter().map(|kernel| kernel.truth.instructions() * (0.7 + 0.6 * noise())).collect();
            assert_eq!(
                [anything, like_cycles].map(|all| identify(&kernels, &all)),
                [Identity::Unknown, Identity::Unknown]
            );
        }
        assert_eq!(identify(&kernels, &vec![f64::NAN; kernels.len()]), Identity::Unknown);
        assert_eq!(identify(&kernels, &vec![1e-5; kernels.len()]), Identity::Nothing);
    }

    #[test]
    fn floating_point_is_said_by_width_and_precision() {
        let kernels = kernels(&[Family::Floats]).0;
        let said = |count: fn(Kind) -> f64| {
            identify(&kernels, &readings(&kernels, |atom| if let Float(float) = atom { count(float) } else { 0.0 }))
                .to_string()
        };
        assert_eq!(
            said(|it| 2.0 * f64::from(it.bits == 64 && it.operation == Operation::Fma)),
            "2 for each double-precision FMA"
        );
        assert_eq!(
            said(|it| f64::from(it.bits == 32 && it.width == 128) * it.flops() / it.elements()),
            "2 for each 128-bit single-precision FMA; 1 for each 128-bit single-precision add, multiply, divide or square root"
        );
        assert_eq!(
            said(Kind::flops),
            "2 for each element of each FMA; 1 for each element of each add, multiply, divide or square root"
        );
        assert_eq!(said(|it| f64::from(it.width == 0)), "1 for each scalar floating-point instruction");
    }

    #[test]
    fn levels_of_cache_are_told_apart() {
        let kernels = crate::kernels::with_caches(&[Family::Data, Family::Code], [32 << 10, 1 << 20, 32 << 20]);
        for (name, weights) in
            CONCEPTS.iter().filter(|(name, _)| ["load", "store", "line"].iter().any(|word| name.starts_with(word)))
        {
            assert_eq!(identify(&kernels, &readings(&kernels, weights)).to_string(), format!("1 for each {name}"));
        }
    }

    #[test]
    fn a_preset_is_held_to_its_name() {
        let kernels = kernels(&[Family::Branches]).0;
        let conditional = readings(&kernels, |atom| f64::from(matches!(atom, Taken | NotTaken)));
        assert_eq!(judge("PAPI_BR_CN", &kernels, &conditional), Some(Verdict::Right));
        let Some(Verdict::Wrong(evidence)) = judge("papi_br_ins", &kernels, &conditional) else { panic!() };
        assert_eq!(evidence, "1 in a turn of \"calls\", not 17");
        assert_eq!(judge("PAPI_DP_OPS", &kernels, &vec![0.0; kernels.len()]), Some(Verdict::Untested));
        assert_eq!(judge("cycles", &kernels, &conditional), None);
    }
}
