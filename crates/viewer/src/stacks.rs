//! Stacks, as one tree of functions, with the samples and allocations that end in its nodes.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::{Value, json};
use tachos_analysis::Heap;
use tachos_trace::cpu::Symbols;

use crate::Numbers;

const NODE_LIMIT: usize = 200_000;
const FUNCTION_LIMIT: usize = 30_000;
const NAME_BYTES: usize = 300;
const SAMPLE_LIMIT: usize = 200_000;
const SITE_LIMIT: usize = 30_000;

/// Node 0 is the root, and each node comes after its parent. Past the limits, a stack ends early.
#[derive(Default)]
pub struct Tree {
    functions: HashMap<Rc<str>, u32>,
    nodes: HashMap<(u32, u32), u32>,
    of_stack: HashMap<u64, u32>,
    pub is_cut: bool,
}

impl Tree {
    fn node(&mut self, symbols: &Symbols, stack: u64) -> u32 {
        if let Some(node) = self.of_stack.get(&stack) {
            return *node;
        }
        let (mut node, frames) = (0, Vec::from_iter(symbols.frames_of(stack)));
        for location in frames.into_iter().rev().flat_map(|(_, frame)| &frame.locations) {
            let (functions, nodes) = (self.functions.len(), self.nodes.len());
            let known = self.functions.get(&location.function).and_then(|function| self.nodes.get(&(node, *function)));
            if known.is_none() && (functions == FUNCTION_LIMIT || nodes == NODE_LIMIT) {
                self.is_cut = true;
                break;
            }
            let function = *self.functions.entry(location.function.clone()).or_insert(functions as u32);
            node = *self.nodes.entry((node, function)).or_insert(nodes as u32 + 1);
        }
        *self.of_stack.entry(stack).or_insert(node)
    }

    pub fn encode(self, numbers: &mut Numbers) -> Value {
        let (mut functions, mut nodes) = (Vec::from_iter(self.functions), Vec::from_iter(self.nodes));
        functions.sort_unstable_by_key(|(_, number)| *number);
        nodes.sort_unstable_by_key(|(_, number)| *number);
        numbers.extend(nodes.iter().map(|((parent, _), node)| (node - parent).into()));
        numbers.extend(nodes.iter().map(|((_, function), _)| (*function).into()));
        let names: Vec<_> = functions.iter().map(|(name, _)| &name[..name.floor_char_boundary(NAME_BYTES)]).collect();
        json!({"nodes": nodes.len(), "functions": names})
    }

    /// Each site has its node, its regions' names, and its bytes, peak, leak and count.
    pub fn heap(&mut self, symbols: &Symbols, heap: &Heap) -> Value {
        let mut sites: Vec<_> = heap.stacks.iter().collect();
        sites.sort_by_key(|site| std::cmp::Reverse(site.sums.bytes));
        self.is_cut |= sites.len() > SITE_LIMIT;
        let site = |site: &tachos_trace::heap::Site| {
            let sums = [site.sums.bytes, site.sums.peak_bytes, site.sums.leaked_bytes, site.sums.count];
            json!({"node": self.node(symbols, site.stack), "region": symbols.regions_of(site.place).next(), "sums": sums})
        };
        sites.into_iter().take(SITE_LIMIT).map(site).collect()
    }
}

/// Past the limit, every second one is dropped, and the other carries its weight.
#[derive(Default)]
pub struct Samples {
    /// Each with its time, stack and weight.
    kept: Vec<(i64, u64, u64)>,
    seen: u64,
    pub halvings: u32,
}

impl Samples {
    pub fn push(&mut self, at: i64, stack: u64, weight: u64) {
        match self.kept.last_mut() {
            Some(last) if !self.seen.is_multiple_of(1 << self.halvings) => last.2 += weight,
            _ => self.kept.push((at, stack, weight)),
        }
        self.seen += 1;
        if self.kept.len() > SAMPLE_LIMIT {
            self.kept = self
                .kept
                .chunks(2)
                .map(|pair| (pair[0].0, pair[0].1, pair.iter().map(|sample| sample.2).sum()))
                .collect();
            self.halvings += 1;
        }
    }

    /// Gives how many there are.
    pub fn encode(&self, tree: &mut Tree, symbols: &Symbols, origin: i64, numbers: &mut Numbers) -> usize {
        numbers.extend_by_steps(self.kept.iter().map(|sample| sample.0.saturating_sub(origin) / 1000));
        numbers.extend(self.kept.iter().map(|sample| tree.node(symbols, sample.1).into()));
        numbers.extend(self.kept.iter().map(|sample| sample.2 / 1000));
        self.kept.len()
    }
}
