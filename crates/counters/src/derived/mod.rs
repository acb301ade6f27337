//! Events that are formulas over others: PAPI's presets, metrics, and the user's own.

mod compose;
mod cpu;
mod energy;
mod file;
mod metrics;
mod presets;
pub mod syntax;
mod table;
mod user;

pub use compose::Derivation;
pub use cpu::{Model, model};
pub use metrics::{Group, groups};
pub use presets::{Preset, Topic, presets};
pub use table::{find_native, natives};
pub use user::{Scope, UserEvent, explain_absence, user_events};

use crate::perf::Modifiers;
use crate::{Error, Event, Result};

/// Touches no file for a name that is not of this module, unless the user has files of events.
pub fn find(name: &str, scope: &Scope<'_>) -> Result<Option<Event>> {
    let (bare, modifiers) = Modifiers::split(name)?;
    let mut event = match (scope.find(&bare)?, presets::named(&bare)) {
        (Some(event), _) => event,
        (None, Some(preset)) => built_in(preset.name.trim_start_matches("PAPI_"))?.called("preset", preset.description),
        (None, None) => match metrics::find(&bare, scope)?.map_or_else(|| energy::find(&bare), |it| Ok(Some(it)))? {
            Some(event) => event,
            None => return Ok(None),
        },
    };
    modifiers.apply(&mut event);
    Ok(Some(event))
}

fn built_in(key: &str) -> Result<Event> {
    table::here().event(key).ok_or_else(|| {
        let cause = model().map_or("this CPU has no table, and no generic event counts it".into(), |model| {
            format!("there is no formula for it on {}", model.name)
        });
        Error::unavailable(cause, "you can define one in $PAPI_USER_EVENTS_FILE")
    })
}

/// Whether or not they have a formula here.
pub fn names() -> impl Iterator<Item = String> {
    let users = user_events().unwrap_or_default().into_iter().map(|event| event.name.clone());
    users.chain(presets().map(|preset| preset.name.into())).chain(metrics::names()).chain(energy::names())
}

impl Event {
    fn called(mut self, source: &'static str, description: &str) -> Self {
        // The table may have begun it with a reservation.
        self.info.description.insert_str(0, description);
        self.info.source = source;
        self
    }
}
