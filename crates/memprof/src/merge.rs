//! Adds one profile to another.

use foldhash::HashMap;

use crate::Profile;
use crate::profile::{Accesses, Datum, Record, Set};

impl Record {
    /// Sites with the same stack are added up.
    pub(crate) fn add(&mut self, other: Self) {
        let mut allocations: HashMap<_, _> = self.allocations.iter().map(|site| site.0).zip(0..).collect();
        for (stack, block) in other.allocations {
            let index = *allocations.entry(stack).or_insert(self.allocations.len());
            match self.allocations.get_mut(index) {
                Some((_, known)) => known.add(&block),
                None => self.allocations.push((stack, block)),
            }
        }
        let mut calls: HashMap<_, _> = self.calls.iter().map(|site| site.0).zip(0..).collect();
        for (stack, callees) in other.calls {
            let index = *calls.entry(stack).or_insert(self.calls.len());
            match self.calls.get_mut(index) {
                Some((_, known)) => *known = known.drain(..).chain(callees).collect::<Set<_>>().into_iter().collect(),
                None => self.calls.push((stack, callees)),
            }
        }
    }
}

impl Profile {
    /// `other` counts `weight` times. Gives warnings.
    pub fn add(&mut self, mut other: Self, weight: u64) -> Vec<String> {
        if weight != 1 {
            let sites = other.records.values_mut().flat_map(|record| &mut record.allocations);
            sites.for_each(|(_, block)| *block = block.weighted(weight));
            other.data.sampled.values_mut().for_each(|it| it.count = it.count.saturating_mul(weight));
        }
        let (is_first, mut warnings) = (self.is_empty(), Vec::new());
        if is_first {
            *self = other;
        } else {
            self.take_in(other, &mut warnings);
        }
        self.stored_summary = None;
        if (!is_first || weight != 1) && self.contexts().any(|(_, block)| block.is_at_limit()) {
            warnings.push("sums that are too large for their fields are scaled down, keeping their means".into());
        }
        warnings
    }

    fn take_in(&mut self, other: Self, warnings: &mut Vec<String>) {
        let frames: Vec<_> = other.frames.iter().map(|frame| self.frame_id(*frame)).collect();
        let translated = |stack: &[u32]| stack.iter().map(|frame| frames[*frame as usize]).collect::<Vec<_>>();
        let stacks: Vec<_> = other.stacks.iter().map(|stack| self.stack_id(&translated(stack))).collect();
        for (function, mut record) in other.records {
            let sites = record.allocations.iter_mut().map(|site| &mut site.0);
            sites.chain(record.calls.iter_mut().map(|site| &mut site.0)).for_each(|it| *it = stacks[*it as usize]);
            self.records.entry(function).or_default().add(record);
        }
        self.names.extend(other.names);
        let data = &mut self.data;
        other.data.sampled.into_iter().for_each(|(datum, accesses): (_, Accesses)| data.add(datum, accesses));
        data.cold_symbols.extend(other.data.cold_symbols);
        data.cold_literals.extend(other.data.cold_literals);
        let cold = data.cold_symbols.len() + data.cold_literals.len();
        data.cold_symbols.retain(|name| !data.sampled.contains_key(&Datum::Symbol(name.clone())));
        data.cold_literals.retain(|hash| !data.sampled.contains_key(&Datum::Literal(*hash)));
        if let used @ 1.. = cold - data.cold_symbols.len() - data.cold_literals.len() {
            warnings.push(format!("data that one input calls cold and another has seen used is not cold: {used}"));
        }
    }
}
