//! Folded stacks, as flame graph tools read them: function names between semicolons, and a number of samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use tachos_analysis::{CUT, UNSAMPLED};

use crate::Stacks;

pub fn write(out: &mut dyn Write, stacks: &Stacks<'_>) -> io::Result<()> {
    let mut weights = BTreeMap::<String, u64>::new();
    for sample in stacks.samples {
        let locations = stacks.symbols.frames_of(sample.stack).flat_map(|(_, frame)| frame.locations.iter().rev());
        let names = locations.map(|location| &*location.function).chain(sample.kind.is_cut().then_some(CUT));
        let mut names: Vec<_> = names.map(|name| name.replace(';', ":").replace(char::is_control, " ")).collect();
        names.reverse();
        let weight = weights.entry(names.join(";")).or_default();
        *weight = weight.saturating_add(sample.weight);
    }
    weights.extend((stacks.unsampled_ns > 0).then(|| (UNSAMPLED.into(), stacks.unsampled_ns)));
    let mut lines = weights.iter().filter(|(stack, _)| !stack.is_empty());
    lines.try_for_each(|(stack, weight)| writeln!(out, "{stack} {}", stacks.periods(*weight).max(1)))
}
