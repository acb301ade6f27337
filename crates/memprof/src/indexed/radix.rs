//! The array in which stacks share their outer ends.

use std::cmp::Reverse;

use crate::Profile;
use crate::profile::{Set, StackId};

pub struct Tree {
    /// The profile's frames that are used, in the file's order.
    pub frames: Vec<u32>,
    pub words: Vec<i32>,
    /// By stack.
    pub starts: Vec<u32>,
}

/// `ids` has each frame's hash, which breaks ties.
pub fn build(profile: &Profile, used: &Set<StackId>, ids: &[u64]) -> Tree {
    let stack = |id: &StackId| &profile.stacks[*id as usize];
    let mut usage = vec![(0_u64, 0_u64); ids.len()];
    for (position, frame) in used.iter().flat_map(|id| (0..).zip(stack(id))) {
        let (uses, positions) = &mut usage[*frame as usize];
        (*uses, *positions) = (*uses + 1, *positions + position);
    }
    let mut frames: Vec<_> = (0..ids.len() as u32).filter(|frame| usage[*frame as usize].0 > 0).collect();
    frames.sort_unstable_by_key(|&frame| {
        (Reverse(usage[frame as usize].0), usage[frame as usize].1, ids[frame as usize])
    });
    let mut indices = vec![0; ids.len()];
    frames.iter().zip(0..).for_each(|(frame, index)| indices[*frame as usize] = index);

    let ranks = |id| stack(id).iter().rev().map(|frame| (usage[*frame as usize].0, ids[*frame as usize]));
    let mut order: Vec<_> = used.iter().collect();
    order.sort_unstable_by(|one, other| ranks(other).cmp(ranks(one)));
    let (mut words, mut starts) = (Vec::new(), vec![0; profile.stacks.len()]);
    // Where the list has each frame of the stack before, from the outermost in.
    let (mut places, mut before) = (Vec::<usize>::new(), &[][..]);
    for id in &order {
        let own = &stack(id)[..];
        places.truncate(own.iter().rev().zip(before.iter().rev()).take_while(|(one, other)| one == other).count());
        let jump = places.last().map(|place| *place as i32 - words.len() as i32);
        words.extend(jump);
        for frame in own.iter().rev().skip(places.len()) {
            places.push(words.len());
            words.push(indices[*frame as usize]);
        }
        (starts[**id as usize], before) = (words.len() as u32, own);
        words.push(own.len() as i32);
    }
    words.reverse();
    order.iter().for_each(|id| starts[**id as usize] = words.len() as u32 - 1 - starts[**id as usize]);
    Tree { frames, words, starts }
}

/// The indices of the frames of the stack at `start`. `None` if it leaves the array.
pub fn stack(words: &[[u8; 4]], start: usize) -> Option<Vec<u32>> {
    let word = |at: usize| words.get(at).copied().map(i32::from_le_bytes);
    let (length, mut at) = (usize::try_from(word(start)?).ok().filter(|length| *length <= crate::DEPTH_LIMIT)?, start);
    let next = |_| {
        at += 1;
        at += word(at)?.min(0).unsigned_abs() as usize;
        word(at)?.try_into().ok()
    };
    (0..length).map(next).collect()
}
