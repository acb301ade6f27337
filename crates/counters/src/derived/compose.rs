//! Builds one flat formula out of events that may have formulas of their own, and describes the result.

use super::syntax;
use crate::perf::{CORE, Home, UNCORE};
use crate::{Definition, Event, Formula, Info, Kind, Step};

/// The most steps in a formula once those inside it are spelt out.
const MOST_STEPS: usize = 1024;

/// The event whose value is `steps` over `operands`. Its name and description are left empty.
pub fn compose(source: &'static str, steps: Vec<Step>, operands: &[Event]) -> Result<Event, String> {
    let outer = Formula::new(steps, operands.len())?;
    let mut terms: Vec<Event> = vec![];
    let mut place = |term: &Event| {
        let is_same = |other: &Event| other.definition == term.definition && other.component() == term.component();
        terms.iter().position(is_same).unwrap_or_else(|| {
            terms.push(term.clone());
            terms.len() - 1
        })
    };
    let places: Vec<Vec<_>> = operands.iter().map(|event| event.terms().iter().map(&mut place).collect()).collect();
    let mut steps = vec![];
    for &step in outer.steps() {
        match step {
            Step::Operand(operand) => steps.extend(operands[operand].steps().iter().map(|&step| match step {
                Step::Operand(term) => Step::Operand(places[operand][term]),
                step => step,
            })),
            step => steps.push(step),
        }
        if steps.len() > MOST_STEPS {
            return Err(format!("it has more than {MOST_STEPS} steps, with those of the events that it uses"));
        }
    }
    let formula = Formula::new(steps, terms.len())?;
    let keeps_unit = formula.steps().iter().all(|step| matches!(step, Step::Operand(_) | Step::Add | Step::Subtract))
        && terms.iter().all(|term| term.info.unit == terms[0].info.unit);
    let unit = if keeps_unit { terms[0].info.unit.clone() } else { String::new() };
    let info = Info::new(source, "", kind(&formula, &terms), "").in_unit(unit);
    Ok(Event { info, definition: Definition::Derived(formula, terms) })
}

/// A weighted sum of counts is a count, and one of levels is a level.
fn kind(formula: &Formula, terms: &[Event]) -> Kind {
    // `None` is a constant.
    let mut stack: Vec<Option<Kind>> = vec![];
    for &step in formula.steps() {
        let kind = match step {
            Step::Operand(index) => Some(terms[index].info.kind),
            Step::Number(_) => None,
            operator => match (stack.pop().flatten(), stack.pop().flatten(), operator) {
                (right, left, Step::Add | Step::Subtract) if left == right => left,
                (None, kind, Step::Multiply | Step::Divide) | (kind, None, Step::Multiply) => kind,
                _ => Some(Kind::Ratio),
            },
        };
        stack.push(kind);
    }
    stack.pop().flatten().unwrap_or(Kind::Ratio)
}

/// The shape of an event's formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derivation {
    /// It is its one term.
    Plain,
    /// The sum of its terms.
    Sum,
    /// The first term, less the others.
    Difference,
    /// The first term, which needs the others to be counted beside it.
    Compound,
    /// Any other.
    Postfix,
}

impl Derivation {
    /// As in PAPI's files and in `PAPI_event_info_t`.
    pub fn papi_name(self) -> &'static str {
        match self {
            Self::Plain => "NOT_DERIVED",
            Self::Sum => "DERIVED_ADD",
            Self::Difference => "DERIVED_SUB",
            Self::Compound => "DERIVED_CMPD",
            Self::Postfix => "DERIVED_POSTFIX",
        }
    }
}

/// The operands from `first` up to `end`, with `operator` between them.
pub fn chain(first: usize, end: usize, operator: Step) -> Vec<Step> {
    let rest = (first + 1..end).flat_map(|index| [Step::Operand(index), operator]);
    [Step::Operand(first)].into_iter().chain(rest).collect()
}

impl Event {
    /// The events that its formula is over, or itself if it has none. Those of a preset, a metric or a user's event
    /// have no formulas themselves, and have their vendors' names.
    pub fn terms(&self) -> &[Event] {
        match &self.definition {
            Definition::Derived(_, terms) => terms,
            _ => std::slice::from_ref(self),
        }
    }

    fn steps(&self) -> &[Step] {
        match &self.definition {
            Definition::Derived(formula, _) => formula.steps(),
            _ => &[Step::Operand(0)],
        }
    }

    /// Another name for a perf event becomes that event, which can overflow and is quicker to read.
    pub(crate) fn simplified(self) -> Self {
        match (self.steps(), self.terms()) {
            ([Step::Operand(_)], [Event { definition: plain @ Definition::Perf(_), .. }]) => {
                Self { definition: plain.clone(), ..self }
            }
            _ => self,
        }
    }

    /// The shape of its formula.
    pub fn derivation(&self) -> Derivation {
        match (self.steps(), self.terms().len()) {
            ([Step::Operand(0)], 1) => Derivation::Plain,
            ([Step::Operand(0)], _) => Derivation::Compound,
            (steps, terms) if steps == chain(0, terms, Step::Add) => Derivation::Sum,
            (steps, terms) if steps == chain(0, terms, Step::Subtract) => Derivation::Difference,
            _ => Derivation::Postfix,
        }
    }

    /// Its formula as PAPI writes it, such as `N0|N1|2|*|+|`, where `N0` is the first of its [terms](Self::terms).
    pub fn postfix(&self) -> String {
        syntax::write_postfix(self.steps())
    }

    /// Its formula for people, with its terms' names.
    pub fn infix(&self) -> String {
        let name = |index| self.terms().get(index).map_or(format!("N{index}"), |term: &Event| term.info.name.clone());
        syntax::write_infix(self.steps(), name)
    }

    /// The name of the [`Component`](crate::Component) that counts it, or its first term.
    pub fn component(&self) -> &'static str {
        match &self.definition {
            Definition::Perf(encoding) if encoding.parts.iter().any(|part| matches!(part.home, Home::Uncore(_))) => {
                UNCORE.name
            }
            Definition::Perf(_) => CORE.name,
            Definition::Metered(_) => self.info.source,
            Definition::Derived(_, terms) => terms.first().map_or(self.info.source, Self::component),
        }
    }
}
