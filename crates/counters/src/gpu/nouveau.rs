//! What Nouveau can count at once.
//!
//! Mesa advertises more than fits, and writes to the program's standard error when it is given too much. So the slots
//! that each event takes are known here, as Mesa 22.3 assigns them.

#![allow(missing_docs)]

use super::selection::{Device, Native};
use super::{Family, Generation, catalogue};
use crate::{Error, Result};

pub struct Chip {
    pub generation: Generation,
    /// The events that the driver lists, or `None` where there is no driver to ask.
    pub offered: Option<Vec<String>>,
}

/// In Fermi's one bank, or Kepler's first and second.
fn slots(generation: Generation, event: &str) -> [usize; 2] {
    let is_of_whole_multiprocessor =
        ["active_", "l1_", "_replay", "_transaction", "sm_cta"].iter().any(|part| event.contains(part));
    match (generation, event) {
        (Generation::Sm11, _) => [1, 0],
        (Generation::Sm35, "shared_load_replay" | "shared_store_replay") => [0, 2],
        (Generation::Sm30 | Generation::Sm35, _) if is_of_whole_multiprocessor => [0, 1],
        (Generation::Sm30 | Generation::Sm35, _) => [1, 0],
        (Generation::Sm21, "inst_executed") => [3, 0],
        (_, "branch" | "divergent_branch" | "inst_executed" | "inst_issued") => [2, 0],
        _ if event == "active_warps" || event.starts_with("thread") => [6, 0],
        _ => [1, 0],
    }
}

impl Chip {
    pub fn caveat(&self) -> Option<&'static str> {
        match self.generation {
            Generation::Sm11 => Some("on SM11 the driver reads one cluster of multiprocessors, and scales that up"),
            Generation::Sm20 => {
                Some("on SM20 a switch of context can corrupt the counts, so let nothing else use the GPU")
            }
            _ => None,
        }
    }
}

impl Device for Chip {
    fn family(&self) -> Family {
        Family::Nouveau(self.generation)
    }

    fn describe(&self, native: &str) -> Result<Native> {
        let is_offered = self.offered.as_ref().is_none_or(|offered| offered.iter().any(|name| name == native));
        let entry = catalogue(self.family()).into_iter().find(|entry| is_offered && entry.name == native);
        let lacks =
            || Error::unavailable(format!("this Mesa does not offer {native} on {}", self.generation), "leave it out");
        Ok(Native { description: entry.ok_or_else(lacks)?.meaning.into(), unit: String::new(), is_total: true })
    }

    fn fits(&self, natives: &[String]) -> bool {
        let room = if matches!(self.generation, Generation::Sm20 | Generation::Sm21) { 8 } else { 4 };
        (0..2).all(|bank| natives.iter().map(|event| slots(self.generation, event)[bank]).sum::<usize>() <= room)
    }
}
