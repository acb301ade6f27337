//! Puts into words how often an event counts each kind of floating-point instruction.

use crate::truth::{Float, Operation};

/// The width, the precision and the operation, as they are said.
type Words = [String; 3];

fn words(float: Float) -> Words {
    let width = if float.width == 0 { "scalar".into() } else { format!("{}-bit", float.width) };
    let precision = ["half", "single", "double"][float.bits.ilog2() as usize - 4];
    let operation = match float.operation {
        Operation::Add => "add",
        Operation::Multiply => "multiply",
        Operation::Divide => "divide",
        Operation::Root => "square root",
        Operation::Fma => "FMA",
    };
    [width, format!("{precision}-precision"), operation.into()]
}

pub fn name(float: Float) -> String {
    words(float).join(" ")
}

/// `counts` has every kind that was run. It is said by instruction or by element, whichever is shorter.
pub fn describe(counts: &[(Float, f64)]) -> String {
    let by_element: Vec<_> = counts.iter().map(|&(float, count)| (float, count / float.elements())).collect();
    let is_whole = by_element.iter().all(|(_, count)| count.fract() == 0.0);
    let (plain, by_element) = (clauses(counts, "each"), clauses(&by_element, "each element of each"));
    if is_whole && by_element.len() < plain.len() { by_element } else { plain }.join("; ")
}

fn clauses(counts: &[(Float, f64)], each: &str) -> Vec<String> {
    let all: Vec<_> = counts.iter().map(|(float, _)| words(*float)).collect();
    let mut values: Vec<_> = counts.iter().map(|(_, count)| *count).filter(|count| *count > 0.0).collect();
    values.sort_by(|one, other| other.total_cmp(one));
    values.dedup();
    let clauses_of = |value: f64| {
        let chosen: Vec<_> = all.iter().zip(counts).filter(|(_, own)| own.1 == value).map(|(words, _)| words).collect();
        phrases(&chosen, &all).into_iter().map(move |phrase| format!("{value} for {each} {phrase}"))
    };
    values.into_iter().flat_map(clauses_of).collect()
}

/// Names exactly the `chosen` among `all`. What all of them have in common goes without saying.
fn phrases(chosen: &[&Words], all: &[Words]) -> Vec<String> {
    let values = |part: usize| {
        chosen.iter().map(|words| words[part].as_str()).fold(Vec::new(), |mut values, value| {
            values.extend((!values.contains(&value)).then_some(value));
            values
        })
    };
    let mut named = [0, 1, 2].map(|part| Some(values(part)));
    let covered = |named: &[Option<Vec<&str>>; 3]| {
        let admits = |(values, word): (&Option<Vec<&str>>, &String)| {
            values.as_ref().is_none_or(|values| values.contains(&&**word))
        };
        all.iter().filter(|words| named.iter().zip(*words).all(admits)).count()
    };
    if covered(&named) > chosen.len() {
        let split = |part: usize| {
            let parts = values(part)
                .into_iter()
                .map(|value| Vec::from_iter(chosen.iter().copied().filter(|words| words[part] == value)));
            parts.flat_map(|part| phrases(&part, all)).collect::<Vec<_>>()
        };
        return (0..3).filter(|part| values(*part).len() > 1).map(split).min_by_key(Vec::len).unwrap_or_default();
    }
    for part in 0..3 {
        let kept = named[part].take();
        if covered(&named) > chosen.len() {
            named[part] = kept;
        }
    }
    let [width, precision, operation] = named.map(|values| match values.as_deref() {
        Some([others @ .., last]) if !others.is_empty() => Some(format!("{} or {last}", others.join(", "))),
        values => values.map(|values| values.concat()),
    });
    let noun = if precision.is_some() { "instruction" } else { "floating-point instruction" };
    vec![Vec::from_iter([width, precision, operation.or(Some(noun.into()))].into_iter().flatten()).join(" ")]
}
