//! The events of `PAPI_CSV_EVENT_FILE` and `PAPI_USER_EVENTS_FILE`.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::OnceLock;

use super::compose::compose;
use super::file::{self, Line};
use super::{model, presets};
use crate::{Error, Event, Result, catalog, pfm};

/// The later one's definitions win.
const VARIABLES: [&str; 2] = ["PAPI_CSV_EVENT_FILE", "PAPI_USER_EVENTS_FILE"];
/// The most terms that one name may lead to, through any number of definitions.
const MOST_TERMS: u32 = 128;

/// An event from the user's files that is no preset. [`find`](crate::find) has it by its name, or says what is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserEvent {
    /// As the file spells it.
    pub name: String,
    /// Its `SDESC`.
    pub label: String,
    /// Its `LDESC`.
    pub description: String,
    /// Its `NOTE`.
    pub note: String,
}

struct Files {
    /// The lines that hold for this CPU, in order.
    lines: Vec<Line>,
    others: Vec<Line>,
    /// Of a file as a whole.
    error: Option<Error>,
}

fn files() -> &'static Files {
    static FILES: OnceLock<Files> = OnceLock::new();
    FILES.get_or_init(|| {
        let (mut all, mut error) = (vec![], None);
        for path in VARIABLES.iter().filter_map(std::env::var_os).filter(|path| !path.is_empty()) {
            match file::read(path.as_ref()) {
                Ok(lines) => all.extend(lines),
                Err(failure) => error = Some(failure),
            }
        }
        let (mut lines, mut others) = (Vec::<Line>::new(), vec![]);
        for section in all.chunk_by(|one, next| std::sync::Arc::ptr_eq(&one.cpus, &next.cpus)) {
            let holds = section[0].cpus.is_empty() || section[0].cpus.iter().any(|cpu| is_here(cpu));
            if holds { &mut lines } else { &mut others }.extend_from_slice(section);
        }
        Files { lines, others, error }
    })
}

/// `perf` is libpfm's PMU for the kernel's generic events, which every machine has.
fn is_here(pmu: &str) -> bool {
    pmu.eq_ignore_ascii_case("perf")
        || match model().filter(|model| !model.pmus.is_empty()) {
            Some(model) => model.is_called(pmu),
            None => pfm::pmus().into_iter().flatten().any(|own| own.name.eq_ignore_ascii_case(pmu)),
        }
}

/// The user's events for this CPU, in the order of the files, or why one of those cannot be read.
///
/// One that is defined twice has its first place and its last definition.
pub fn user_events() -> Result<Vec<UserEvent>> {
    let Files { lines, error, .. } = files();
    let (mut events, mut places) = (vec![], HashMap::new());
    for line in lines.iter().filter(|line| presets::named(&line.name).is_none()) {
        let [label, description, note] = line.texts.clone();
        let event = UserEvent { name: line.name.clone(), label, description, note };
        match *places.entry(line.name.to_ascii_lowercase()).or_insert(events.len()) {
            place if place < events.len() => events[place] = event,
            _ => events.push(event),
        }
    }
    error.clone().map_or(Ok(events), Err)
}

/// The definitions that a name may refer to. A term sees only those above its own, so none is circular.
pub struct Scope<'a> {
    visible: usize,
    /// How many terms were looked up for the name that was asked for.
    terms: Option<&'a Cell<u32>>,
}

impl Scope<'_> {
    pub fn whole() -> Self {
        Self { visible: files().lines.len(), terms: None }
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Event>> {
        let (Files { lines, error, .. }, preset) = (files(), presets::named(name));
        // The built-in formula must not pass for the one in a file that cannot be read.
        if let (Some(error), Some(_)) = (error, preset) {
            return Err(error.clone());
        }
        let Some(index) = lines[..self.visible].iter().rposition(|line| line.name.eq_ignore_ascii_case(name)) else {
            return Ok(None);
        };
        let (line, none_yet) = (&lines[index], Cell::new(0));
        let (steps, terms) = line.formula.as_ref().map_err(|cause| line.error(cause))?;
        let so_far = self.terms.unwrap_or(&none_yet);
        let term = |term: &String| {
            if so_far.replace(so_far.get() + 1) >= MOST_TERMS {
                return Err(line.error(format!("it leads to more than {MOST_TERMS} terms")));
            }
            let is_later = || lines[index..].iter().any(|line| line.name.eq_ignore_ascii_case(term));
            match catalog::look_up(term, &Scope { visible: index, terms: Some(so_far) }) {
                Ok(Some(event)) => Ok(event),
                Ok(None) if is_later() => Err(line.error(format!("{term} must be defined above it"))),
                Ok(None) => Err(line.error(catalog::unknown(term))),
                Err(error @ Error::Malformed { .. }) => Err(line.error(error)),
                Err(error) => Err(error),
            }
        };
        let operands = terms.iter().map(term).collect::<Result<Vec<_>>>()?;
        let event = compose("user", steps.clone(), &operands).map_err(|cause| line.error(cause))?;
        let ([label, description, _], formula) = (&line.texts, event.infix());
        let texts = [&**description, label, preset.map_or("", |preset| preset.description), &formula];
        let description = texts.into_iter().find(|text| !text.is_empty()).unwrap_or_default();
        Ok(Some(event.called(if preset.is_some() { "preset" } else { "user" }, description)))
    }
}

/// Why the files may have a name that was not found.
pub fn explain_absence(name: &str) -> Option<Error> {
    let Files { others, error, .. } = files();
    let of_other_cpus = others.iter().find(|line| line.name.eq_ignore_ascii_case(name)).map(|line| {
        let own = model().and_then(|model| model.pmus.first()).unwrap_or(&"perf");
        let cause = format!("{}:{} defines it only for {}", line.path.display(), line.number, line.cpus.join(", "));
        Error::unavailable(cause, format!("add the line CPU,{own}"))
    });
    of_other_cpus.or(error.clone())
}
