//! Opens what an event needs, and works out its value from two snapshots.

use perf_event_open_sys::bindings::PERF_COUNT_SW_CONTEXT_SWITCHES;

use super::Snapshot;
use super::meters::{Meters, Slot};
use crate::perf::Home;
use crate::perf::groups::{Bundle, Groups, Overflow};
use crate::{Definition, Error, Event, Formula, Kind, Options, Reading, Result, Value};

/// A formula's events are counted at the same times if they are no more than this, which any CPU has room for.
const SMALL_GROUP: usize = 4;

pub enum Node {
    Perf(usize, Kind),
    Metered(Slot, Kind),
    Derived(Formula, Vec<Node>, Kind),
}

pub struct Plan {
    pub options: Options,
    pub groups: Groups,
    pub meters: Meters,
    bundles: Bundle,
}

/// How many of the CPU's counters it takes.
fn hardware_in(event: &Event) -> usize {
    match &event.definition {
        Definition::Perf(encoding) => encoding.parts.iter().any(|part| part.home != Home::Software).into(),
        Definition::Metered(_) => 0,
        Definition::Derived(_, operands) => operands.iter().map(hardware_in).sum(),
    }
}

impl Plan {
    pub fn new(options: Options) -> Self {
        crate::sources::file::keep_descriptors_from(options.lowest_descriptor);
        Self { options, groups: Groups::new(options), meters: Meters::default(), bundles: 0 }
    }

    fn new_bundle(&mut self) -> Bundle {
        self.bundles += 1;
        self.bundles
    }

    /// All of them or none.
    pub fn add(&mut self, events: &[(Event, Option<Overflow>)]) -> Result<Vec<Node>> {
        let mark = self.groups.mark();
        let attempt = |plan: &mut Self, bundle| {
            let nodes: Result<_> = events.iter().map(|(event, overflow)| plan.node(event, bundle, *overflow)).collect();
            nodes.inspect_err(|_| plan.groups.go_back_to(&mark))
        };
        let hardware = events.iter().map(|(event, _)| hardware_in(event)).sum();
        let bundle = match hardware {
            _ if self.options.per_thread => None,
            _ if !self.options.multiplex => Some(0),
            0 => Some(0),
            _ if events.len() > 1 => Some(self.new_bundle()),
            1..=SMALL_GROUP => Some(self.new_bundle()),
            _ => None,
        };
        match attempt(self, bundle) {
            Err(Error::Conflict) if self.options.multiplex && events.len() == 1 => attempt(self, None),
            outcome => outcome,
        }
    }

    /// With no bundle, each perf event is alone in its group.
    fn node(&mut self, event: &Event, bundle: Option<Bundle>, overflow: Option<Overflow>) -> Result<Node> {
        let (kind, target) = (event.info.kind, self.options.target);
        let only_for_perf = |what| Err(Error::unavailable(format!("only a perf event can {what}"), ""));
        match &event.definition {
            Definition::Perf(encoding) => {
                if self.options.per_thread && encoding.parts.iter().any(|part| matches!(part.home, Home::Uncore(_))) {
                    return Err(Error::unavailable("it is counted for the machine, not for each thread", ""));
                }
                let bundle = bundle.unwrap_or_else(|| self.new_bundle());
                let added = self.groups.add(encoding, bundle, overflow).map(|counter| Node::Perf(counter, kind));
                let is_kept_anyway = encoding.software_number() == Some(PERF_COUNT_SW_CONTEXT_SWITCHES);
                match added {
                    // Counting in the kernel needs a privilege, but anyone may read this sum.
                    Err(error) if is_kept_anyway && overflow.is_none() && !self.options.per_thread => {
                        let slot = self.meters.add("process", "context_switches", target).map_err(|_| error)?;
                        Ok(Node::Metered(slot, kind))
                    }
                    added => added,
                }
            }
            _ if overflow.is_some() => only_for_perf("overflow"),
            Definition::Metered(_) if self.options.per_thread => only_for_perf("be counted for each thread"),
            Definition::Metered(name) => Ok(Node::Metered(self.meters.add(event.info.source, name, target)?, kind)),
            Definition::Derived(formula, operands) => {
                let operands =
                    operands.iter().map(|operand| self.node(operand, bundle, None)).collect::<Result<_>>()?;
                Ok(Node::Derived(formula.clone(), operands, kind))
            }
        }
    }

    pub fn evaluate(&self, node: &Node, before: &Snapshot, after: &Snapshot) -> Result<Reading> {
        match node {
            Node::Perf(counter, kind) => self.groups.reading(*counter, *kind, &before.words, &after.words),
            Node::Metered(slot, kind) => {
                let position = self.meters.position(*slot);
                let value = match (after.values[position].clone()?, kind) {
                    (last, Kind::Level | Kind::Ratio) => last,
                    (last, Kind::Count) => match (last, before.values[position].clone()?) {
                        (Value::Integer(last), Value::Integer(first)) => Value::Integer(last.wrapping_sub(first)),
                        (last, first) => Value::Real(last.real() - first.real()),
                    },
                };
                Ok(Reading { value, share: 1.0 })
            }
            Node::Derived(formula, operands, kind) => {
                let (mut share, mut is_whole) = (1.0_f64, *kind != Kind::Ratio);
                let result = formula.evaluate(|index| {
                    let operand = operands.get(index).ok_or(Error::NoSuchIndex(index))?;
                    let reading = self.evaluate(operand, before, after)?;
                    share = share.min(reading.share);
                    is_whole &= matches!(reading.value, Value::Integer(_));
                    Ok(reading.value.real())
                })?;
                // The difference of two estimates can come out below zero, which no count is.
                let result = if *kind == Kind::Count && share < 1.0 { result.max(0.0) } else { result };
                Ok(Reading { value: if is_whole { Value::Integer(result as i64) } else { Value::Real(result) }, share })
            }
        }
    }
}
