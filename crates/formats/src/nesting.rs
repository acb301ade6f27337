//! Turns intervals, sorted by start and outer before inner, into beginnings and ends in the order of time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tachos_trace::Span;

/// How many layers are searched for one that an interval nests in.
const SEARCHED_LAYERS: usize = 8;

/// An interval that overlaps another without nesting in it goes on a further layer.
pub struct Nesting<T> {
    open: BTreeMap<(i64, Reverse<u64>), (usize, T)>,
    /// The ends of each layer's open intervals.
    layers: Vec<Vec<i64>>,
    empty: BTreeSet<usize>,
    entered: u64,
}

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), layers: Vec::new(), empty: BTreeSet::new(), entered: 0 }
    }
}

impl<T> Nesting<T> {
    /// The layer that an interval would get, once all that ended before it has left.
    pub fn layer_for(&self, span: Span) -> usize {
        let fits = |ends: &Vec<i64>| ends.last().is_none_or(|end| *end >= span.end);
        let found = self.layers.iter().take(SEARCHED_LAYERS).position(fits);
        found.or(self.empty.first().copied()).unwrap_or(self.layers.len())
    }

    pub fn enter(&mut self, span: Span, value: T) {
        let layer = self.layer_for(span);
        self.layers.resize_with(self.layers.len().max(layer + 1), Vec::new);
        self.layers[layer].push(span.end);
        self.empty.remove(&layer);
        self.entered += 1;
        self.open.insert((span.end, Reverse(self.entered)), (layer, value));
    }

    /// The next interval that has ended by `now`: its end and value.
    pub fn leave(&mut self, now: i64) -> Option<(i64, T)> {
        let ((end, _), (layer, value)) = self.open.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        self.layers[layer].pop();
        self.empty.extend(self.layers[layer].is_empty().then_some(layer));
        Some((end, value))
    }
}
