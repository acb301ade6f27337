//! How the time of each region, kernel and function is spread over a job's ranks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Summary;
use crate::idle::is_communication_kernel;

const NAME_LIMIT: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Region,
    Kernel,
    Call,
    /// A region's time in no inner one.
    OwnRegion,
    Python,
    Function,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    /// How many have any.
    pub ranks: u64,
    pub least: u64,
    pub most: u64,
    pub total: u64,
    /// The rank that has most.
    pub slowest: u32,
}

impl Spread {
    /// How much more the slowest has than the others do on average, in a job of so many ranks.
    pub fn excess(&self, ranks: u64) -> u64 {
        self.most.saturating_sub(self.total.saturating_sub(self.most) / ranks.saturating_sub(1).max(1))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spreads {
    pub parts: BTreeMap<Part, BTreeMap<String, Spread>>,
    /// By rank, the time of its kernels that communicate.
    pub device_communication: BTreeMap<u32, u64>,
}

impl Spreads {
    /// What it is stored under.
    pub const KIND: &str = "spreads.1";

    /// Once for each rank and part.
    pub(crate) fn add_part<'a>(&mut self, rank: u32, part: Part, times: impl IntoIterator<Item = (&'a str, u64)>) {
        let mut sums = BTreeMap::<&str, u64>::new();
        for (name, time) in times {
            sums.entry(name).and_modify(|sum| *sum = sum.saturating_add(time)).or_insert(time);
        }
        let spreads = self.parts.entry(part).or_default();
        for (name, time) in sums {
            if spreads.len() < NAME_LIMIT && !spreads.contains_key(name) {
                spreads.insert(name.into(), Spread { least: u64::MAX, slowest: rank, ..Spread::default() });
            }
            if let Some(Spread { ranks, least, most, total, slowest }) = spreads.get_mut(name) {
                *slowest = if time > *most { rank } else { *slowest };
                (*ranks, *least, *most, *total) =
                    (*ranks + 1, time.min(*least), time.max(*most), total.saturating_add(time));
            }
        }
    }

    pub fn add(&mut self, rank: u32, summary: &Summary) {
        let regions = || summary.regions.iter().filter(|region| region.shown);
        self.add_part(rank, Part::Region, summary.outermost().map(|row| (&*row.name, row.total)));
        self.add_part(rank, Part::OwnRegion, regions().map(|region| (&*region.row.name, region.self_time)));
        for (part, rows) in [(Part::Kernel, &summary.kernels), (Part::Call, &summary.calls)] {
            self.add_part(rank, part, rows.iter().map(|row| (&*row.name, row.total)));
        }
        let communicating = summary.kernels.iter().filter(|row| is_communication_kernel(&row.name));
        self.device_communication.insert(rank, communicating.fold(0, |sum, row| sum.saturating_add(row.total)));
    }

    pub fn of(&self, part: Part) -> impl Iterator<Item = (&str, &Spread)> {
        self.parts.get(&part).into_iter().flatten().map(|(name, spread)| (name.as_str(), spread))
    }
}
