//! Prepares the counts of `record -e`. Names are resolved here, so the program loads no library for that.

use std::path::Path;

use tachos_counters::{Definition, Error, Event, EventSet, Info, Kind, Options};
use tachos_journal::{Counter, CounterKind, Note};
use tachos_sampler::Sampler;
use tachos_wire::handshake::EVENTS_FILE;

use crate::Settings;

/// A name as it was typed, with its event or why this machine has none.
pub type Wanted = (String, Result<Event, Error>);

/// What each thread is to count, in the groups that are counted at the same times.
#[derive(Default)]
pub struct Plan {
    groups: Vec<Vec<Event>>,
    pub counters: Vec<Counter>,
    pub notes: Vec<Note>,
}

pub fn described(event: &Event, kind: CounterKind, is_operand: bool) -> Counter {
    let Info { name, source, description, unit, .. } = event.info.clone();
    Counter { name, source: source.into(), unit, description, kind, is_operand }
}

/// Has the sampler take stacks on the event of `--sample-on` too, or says why it cannot.
pub fn sample_on_event(settings: &Settings, sampler: Option<&mut Sampler>) -> Option<Note> {
    let ((name, found), every) = settings.sampled_event.as_ref()?;
    let error =
        found.clone().and_then(|event| sampler.map_or(Ok(()), |sampler| sampler.add_event(event, *every))).err()?;
    Some(refusal("CPU stacks", format!("{name} is not sampled"), error))
}

fn refusal(source: &str, what: String, error: Error) -> Note {
    let (cause, fix) = error.cause_and_fix();
    let fix = if fix.is_empty() { "`tachos list --available` shows what can be counted".into() } else { fix };
    Note { source: source.into(), cause: format!("{what}: {cause}"), fix }
}

impl Plan {
    pub fn of(wanted: &[Vec<Wanted>]) -> Self {
        let mut plan = Self::default();
        for group in wanted {
            plan.groups.push(Vec::new());
            for (name, found) in group {
                match found.clone().and_then(|event| event.check().map(|()| event)) {
                    Ok(event) => _ = plan.add(event, false),
                    Err(error) => plan.notes.push(refusal("counters", format!("{name} is not counted"), error)),
                }
            }
        }
        plan.groups.retain(|group| !group.is_empty());
        let events = plan.groups.concat();
        let mut trial = EventSet::new(Options { multiplex: true, ..Options::default() });
        events.iter().for_each(|event| _ = trial.add(event));
        if trial.is_user_only() {
            let cause = "the kernel's part of each count is left out, since kernel.perf_event_paranoid is above 1";
            plan.notes.push(Note { source: "counters".into(), cause: cause.into(), fix: String::new() });
        }
        plan
    }

    /// Gives the name that it is counted under. Ratios cannot be added up, so their operands are counted too.
    fn add(&mut self, mut event: Event, is_operand: bool) -> String {
        let known = |plan: &Self, name: &str| plan.groups.iter().flatten().find(|own| own.info.name == name).cloned();
        while let Some(namesake) = known(self, &event.info.name) {
            if namesake.definition == event.definition {
                let counter = self.counters.iter_mut().find(|counter| counter.name == event.info.name);
                counter.into_iter().for_each(|counter| counter.is_operand &= is_operand);
                return event.info.name;
            }
            event.info.name.push('\'');
        }
        let kind = match (&event.definition, event.info.kind) {
            (Definition::Derived(formula, operands), Kind::Ratio) => {
                let names: Vec<_> = operands.iter().map(|operand| self.add(operand.clone(), true)).collect();
                CounterKind::Ratio(formula.words(&names))
            }
            (_, Kind::Count) => CounterKind::Count,
            _ => CounterKind::Level,
        };
        let name = event.info.name.clone();
        self.counters.push(described(&event, kind, is_operand));
        self.groups.last_mut().into_iter().for_each(|group| group.push(event.clone()));
        name
    }

    /// Leaves it where the probe looks. OpenGL is counted in regions too.
    pub fn publish(&self, folder: &Path, has_opengl: bool) -> std::io::Result<()> {
        if self.groups.is_empty() && !has_opengl {
            return Ok(());
        }
        let bytes = postcard::to_extend(&self.groups, Vec::new()).map_err(std::io::Error::other)?;
        std::fs::write(folder.join(EVENTS_FILE), bytes)
    }
}
