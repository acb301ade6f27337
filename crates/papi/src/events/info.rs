//! `PAPI_get_event_info`.

use bytemuck::Zeroable;
use tachos_counters::{Derivation, Kind, recipe};

use super::{Countable, Named, is_available, listing, look_up, register};
use crate::abi::EventInfo;
use crate::constants::*;
use crate::library::{self, V7_2};
use crate::{Result, components, sde};

pub fn info(code: i32) -> Result<EventInfo> {
    let named = Named::of(code).map_err(|error| if code & UE_MASK == 0 { ENOTPRESET } else { error })?;
    let mut info = EventInfo { code, symbol: named.name().into(), ..Zeroable::zeroed() };
    let found = look_up(named.name());
    info.component = super::component(code)? as i32;
    match &found {
        Ok(Countable::Counted(event)) => {
            let is_level = event.info.kind == Kind::Level;
            (info.description, info.unit) = ((*event.info.description).into(), (*event.info.unit).into());
            info.data_type = if event.info.is_real { DATATYPE_FP64 } else { DATATYPE_INT64 };
            info.value_type = if is_level { VALUETYPE_ABSOLUTE } else { VALUETYPE_RUNNING_SUM };
            info.time_scope = if is_level { TIMESCOPE_POINT } else { TIMESCOPE_SINCE_START };
            info.location = if info.component == 1 { LOCATION_UNCORE } else { LOCATION_CORE };
        }
        Ok(Countable::Defined(id)) => info.description = (*sde::get()?.description(*id)).into(),
        Err(_) => info.description = (*listing::description(code).unwrap_or_default()).into(),
    }
    match &named {
        Named::Native(_) => return Ok(EventInfo { label: info.description.text().into(), ..info }),
        Named::User(event) => (info.label, info.note) = ((*event.label).into(), (*event.note).into()),
        Named::Preset(preset) => {
            // The bits follow the ways to enumerate, to which PAPI 7.2 added one.
            let first = PRESET_ENUM_MSC - i32::from(library::version() < V7_2);
            info.topics = preset.topics.iter().map(|topic| 1 << (first + *topic as i32)).sum();
            info.label = preset.label.into();
            if found.is_err() {
                info.description = preset.description.into();
            }
        }
    }
    info.derivation = Derivation::Plain.papi_name().into();
    // With no terms, a caller takes it to be unavailable.
    if let Some(event) = recipe(named.name()).ok().filter(|_| is_available(code)) {
        info.derivation = event.derivation().papi_name().into();
        if event.derivation() == Derivation::Postfix {
            info.postfix = (*event.postfix()).into();
        }
        for ((code, name), term) in info.term_codes.iter_mut().zip(&mut info.term_names).zip(event.terms()) {
            *code = register(&term.info.name, components::index_of(term.component())?);
            *name = (*term.info.name).into();
            info.terms += 1;
        }
    }
    Ok(info)
}
