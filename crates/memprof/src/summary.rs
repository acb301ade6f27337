//! Cold or not, by the compiler's default thresholds, and the summary of a profile.

use std::io::{self, Write};

use foldhash::HashSet;

use crate::profile::StackId;
use crate::{Block, Field, Profile};

/// Hot is left out, since the compiler gives no such hints unless it is asked to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temperature {
    Cold,
    NotCold,
}

impl Block {
    /// In single precision, as in LLVM.
    pub fn temperature(&self) -> Temperature {
        let mean = |field| self[field] as f32 / self[Field::AllocCount] as f32;
        let is_cold = mean(Field::TotalLifetimeAccessDensity) / 100.0 < 0.05 && mean(Field::TotalLifetime) >= 200_000.0;
        if is_cold { Temperature::Cold } else { Temperature::NotCold }
    }
}

const LABELS: [&str; 6] = [
    "Total contexts",
    "Total cold contexts",
    "Total hot contexts",
    "Maximum cold context total size",
    "Maximum warm context total size",
    "Maximum hot context total size",
];

fn summarize<'a>(contexts: impl Iterator<Item = &'a (StackId, Block)>) -> [u64; 6] {
    let mut summary = [0; 6];
    for (_, block) in contexts {
        let is_cold = block.temperature() == Temperature::Cold;
        (summary[0], summary[1]) = (summary[0] + 1, summary[1] + u64::from(is_cold));
        let largest = &mut summary[if is_cold { 3 } else { 4 }];
        *largest = block[Field::TotalSize].max(*largest);
    }
    summary
}

impl Profile {
    /// The one that version 4 stores.
    pub(crate) fn summary(&self) -> [u64; 6] {
        summarize(self.contexts())
    }

    /// As a YAML comment. In one that is not stored, LLVM takes no notice of which frames are inlined.
    pub(crate) fn write_summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut seen = HashSet::default();
        let is_new = |(stack, _): &&(StackId, Block)| {
            seen.insert(Vec::from_iter(self.frames_of(*stack).map(|it| (it.function, it.line_offset, it.column))))
        };
        let summary = self.stored_summary.unwrap_or_else(|| summarize(self.contexts().filter(is_new)));
        writeln!(out, "---\n# MemProfSummary:")?;
        LABELS.iter().zip(summary).try_for_each(|(label, value)| writeln!(out, "#   {label}: {value}"))?;
        if !self.data.is_empty() {
            writeln!(out, "#   Num hot symbols and string literals: {}", self.data.sampled.len())?;
            writeln!(out, "#   Num known cold symbols: {}", self.data.cold_symbols.len())?;
            writeln!(out, "#   Num known cold string literals: {}", self.data.cold_literals.len())?;
        }
        Ok(())
    }
}
