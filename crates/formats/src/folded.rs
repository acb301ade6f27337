//! Folded stacks, as flame graph tools read them: function names between semicolons, and a number of samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use tachos_analysis::{CUT, UNSAMPLED};

use tachos_trace::cpu::Symbols;

use crate::Stacks;

/// A stack, whether it is cut, and its weight.
pub type Weighted = (u64, bool, u64);

fn fold(symbols: &Symbols, stacks: impl Iterator<Item = Weighted>) -> BTreeMap<String, u64> {
    let mut weights = BTreeMap::<String, u64>::new();
    for (stack, is_cut, more) in stacks {
        let locations = symbols.frames_of(stack).flat_map(|(_, frame)| frame.locations.iter().rev());
        let names = locations.map(|location| &*location.function).chain(is_cut.then_some(CUT));
        let mut names: Vec<_> = names.map(|name| name.replace(';', ":").replace(char::is_control, " ")).collect();
        names.reverse();
        let weight = weights.entry(names.join(";")).or_default();
        *weight = weight.saturating_add(more);
    }
    weights.remove("");
    weights
}

pub fn write(out: &mut dyn Write, stacks: &Stacks<'_>) -> io::Result<()> {
    let mut weights = fold(stacks.symbols, stacks.samples.iter().map(|it| (it.stack, it.kind.is_cut(), it.weight)));
    weights.extend((stacks.unsampled_ns > 0).then(|| (UNSAMPLED.into(), stacks.unsampled_ns)));
    weights.iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {}", stacks.periods(*weight).max(1)))
}

/// With the weights as they are.
pub fn write_weights(out: &mut dyn Write, symbols: &Symbols, stacks: impl Iterator<Item = Weighted>) -> io::Result<()> {
    fold(symbols, stacks).iter().try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}
