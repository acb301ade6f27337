//! What differs between two profiles' allocation stacks.

use std::cmp::Reverse;

use crate::profile::Map;
use crate::{Block, Field, Frame, Profile};

pub struct Change {
    /// Innermost first. A function is its name where an input gave that, and else its GUID.
    pub stack: Vec<String>,
    /// Before and after. `None` where the stack is not there.
    pub blocks: [Option<Block>; 2],
}

/// Those whose temperature differs come first, and then the largest changes in size.
pub fn changes(profiles: [&Profile; 2]) -> Vec<Change> {
    let mut all = Map::<Vec<Frame>, [Option<Block>; 2]>::default();
    for (side, profile) in profiles.iter().enumerate() {
        for (stack, block) in profile.contexts() {
            // Inlining differs from build to build, and the compiler takes no notice of it.
            let frames = profile.frames_of(*stack).map(|frame| Frame { is_inline: false, ..frame }).collect();
            all.entry(frames).or_default()[side].get_or_insert_default().add(block);
        }
    }
    let usual = |block: &Option<Block>| {
        block.as_ref().map(|it| Vec::from_iter(crate::Schema::USUAL.fields().map(|field| it[field])))
    };
    all.retain(|_, [before, after]| usual(before) != usual(after));
    let describe = |frame: &Frame| {
        let name = profiles.iter().find_map(|profile| profile.names.get(&frame.function));
        let name = name.map_or_else(|| format!("{:#x}", frame.function), |name| tachos_symbols::function_name(name));
        format!("{name}+{}:{}", frame.line_offset, frame.column)
    };
    let change = |(frames, blocks): (Vec<_>, _)| Change { stack: frames.iter().map(describe).collect(), blocks };
    let mut changes: Vec<_> = all.into_iter().map(change).collect();
    changes.sort_by_key(|Change { blocks, .. }| {
        let [before, after] = blocks.each_ref().map(|block| block.as_ref().map_or(0, |block| block[Field::TotalSize]));
        let has_turned = matches!(blocks, [Some(one), Some(other)] if one.temperature() != other.temperature());
        Reverse((has_turned, before.abs_diff(after)))
    });
    changes
}
