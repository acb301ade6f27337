//! `PAPI_get_opt` and `PAPI_set_opt`.

use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Choice, Pair, Preload};
use crate::constants::*;
use crate::library::{self, VERBOSITY, shared};
use crate::sets::{self, Settings};
use crate::{Result, components, machine};

impl Choice {
    pub(crate) fn of(numbers: [i32; 3]) -> Self {
        let mut choice = Self { preload: preloading() };
        choice.numbers = [numbers[0], numbers[1], numbers[2], 0];
        choice
    }

    pub(crate) fn numbers(&mut self) -> &mut [i32; 4] {
        // SAFETY: any bits are valid.
        unsafe { &mut self.numbers }
    }

    pub(crate) fn pair(&mut self) -> &mut Pair {
        // SAFETY: any bits are valid.
        unsafe { &mut self.pair }
    }
}

pub fn preloading() -> Preload {
    Preload {
        variable: "LD_PRELOAD".into(),
        separator: b' ',
        path_variable: "LD_LIBRARY_PATH".into(),
        path_separator: b':',
    }
}

fn change(handle: i32, change: impl FnOnce(&mut Settings) -> Result) -> Result {
    sets::with(handle, |set| set.change(change))
}

fn unless(is_wrong: bool, error: i32) -> Result {
    if is_wrong { Err(error) } else { Ok(()) }
}

fn domain(domain: i32, component: usize, errors: [i32; 2]) -> Result<i32> {
    unless(!(DOM_MIN..=DOM_MAX).contains(&domain), errors[0])?;
    let available = components::available_domains(component);
    let domain = if domain == DOM_ALL { available } else { domain };
    unless(domain & !available != 0, errors[1]).map(|()| domain)
}

fn granularity(granularity: i32) -> Result<i32> {
    unless(granularity.count_ones() != 1 || granularity & !components::GRANULARITIES != 0, EINVAL).map(|()| granularity)
}

pub fn set(option: i32, choice: Option<&mut Choice>) -> Result {
    if option != DEBUG {
        library::require()?;
    }
    let choice = choice.ok_or(EINVAL)?;
    let ([first, second, third, _], Pair(_, wide)) = (*choice.numbers(), *choice.pair());
    match option {
        DEBUG => {
            unless(!(QUIET..=VERB_ESTOP).contains(&first), EINVAL)?;
            VERBOSITY.store(first, Relaxed);
            shared().defaults.debug_handler = wide;
        }
        ATTACH => change(first, |settings| {
            unless(settings.cpu.is_some(), ECMP)?;
            let task = i32::try_from(wide).ok().filter(|task| *task > 0).ok_or(EINVAL)?;
            unless(settings.task.replace(task).is_some(), EINVAL)
        })?,
        DETACH => change(first, |settings| unless(settings.task.take().is_none(), EINVAL))?,
        CPU_ATTACH => change(first, |settings| {
            settings.cpu = Some(second);
            unless(settings.task.is_some() || second < 0, EINVAL)
        })?,
        MULTIPLEX => change(first, |settings| {
            unless(settings.multiplex.replace([second, third]).is_some() || second < 0, EINVAL)
        })?,
        INHERIT => change(first, |settings| {
            settings.inherit = second;
            unless(settings.cpu.is_some(), ECMP)
        })?,
        DOMAIN => {
            let component = sets::with(second, |set| Ok(set.component().unwrap_or(components::CPU)))?;
            change(second, |settings| domain(third, component, [EINVAL_DOM; 2]).map(|it| settings.domain = it))?;
        }
        GRANUL => change(second, |settings| granularity(third).map(|it| settings.granularity = it))?,
        DEFDOM => {
            let component = components::checked(first)?;
            let domain = domain(third, component, [EINVAL, ENOSUPP])?;
            shared().defaults.domains[component] = domain;
        }
        DEFGRN => shared().defaults.granularities[components::checked(first)?] = granularity(third)?,
        DEF_MPX_NS | DEF_ITIMER_NS | DEF_ITIMER => {
            let (nanoseconds, timer) =
                (if option == DEF_MPX_NS { second } else { third }, &mut shared().defaults.timer);
            unless(nanoseconds < 0, EINVAL)?;
            timer[2] = if nanoseconds > 0 { nanoseconds } else { timer[2] };
            if option == DEF_ITIMER {
                timer[..2].copy_from_slice(&[first, second]);
            }
        }
        // Only Itanium had these. The user's events are read once, from the variable.
        DATA_ADDRESS | INSTR_ADDRESS | USER_EVENTS_FILE => return Err(ENOSUPP),
        _ => return Err(EINVAL),
    }
    Ok(())
}

pub fn get(option: i32, choice: Option<&mut Choice>) -> Result<i32> {
    if option != DEBUG && option != LIB_VERSION {
        library::require()?;
    }
    let choice = match option {
        LIB_VERSION => return Ok(library::version()),
        CLOCKRATE => return Ok(machine::hardware().most_mhz),
        MAX_CPUS => return Ok(machine::hardware().cpus_a_node),
        MAX_HWCTRS | MAX_MPX_CTRS | DEFDOM | DEFGRN | SHLIBINFO | COMPONENTINFO => {
            return of_component(option, choice, 0);
        }
        _ => choice.ok_or(EINVAL)?,
    };
    let ([first, second, ..], defaults) = (*choice.numbers(), shared().defaults.clone());
    let settings = |handle| sets::with(handle, |set| Ok(set.settings()));
    match option {
        ATTACH | DETACH => {
            let task = settings(first)?.task;
            choice.pair().1 = task.unwrap_or(0) as usize;
            return Ok((task.is_some() == (option == ATTACH)).into());
        }
        CPU_ATTACH => {
            let cpu = settings(first)?.cpu;
            choice.numbers()[1] = cpu.unwrap_or(0);
            return Ok(cpu.is_some().into());
        }
        MULTIPLEX => {
            let multiplex = settings(first)?.multiplex;
            choice.numbers()[1..3].copy_from_slice(&multiplex.unwrap_or_default());
            return Ok(multiplex.is_some().into());
        }
        INHERIT => choice.numbers()[1] = settings(first)?.inherit,
        DOMAIN => choice.numbers()[2] = settings(second)?.domain,
        GRANUL => choice.numbers()[2] = settings(second)?.granularity,
        DEF_MPX_NS => choice.numbers()[1] = defaults.timer[2],
        DEF_ITIMER_NS => choice.numbers()[2] = defaults.timer[2],
        DEF_ITIMER => choice.numbers = defaults.timer,
        PRELOAD => choice.preload = preloading(),
        DEBUG => choice.pair = Pair(VERBOSITY.load(Relaxed), defaults.debug_handler),
        EXEINFO => choice.address = std::ptr::from_ref(machine::objects::executable()) as usize,
        HWINFO => choice.address = std::ptr::from_ref(machine::hardware()) as usize,
        _ => return Err(EINVAL),
    }
    Ok(OK)
}

pub fn of_component(option: i32, choice: Option<&mut Choice>, component: i32) -> Result<i32> {
    let component = components::checked(component).map_err(|_| ECMP)?;
    match option {
        MAX_HWCTRS => return Ok(components::counters(component)),
        MAX_MPX_CTRS => return Ok(sets::EVENT_LIMIT as i32),
        DEFDOM => return Ok(shared().defaults.domains[component]),
        DEFGRN => return Ok(shared().defaults.granularities[component]),
        SHLIBINFO => choice.ok_or(EINVAL)?.address = machine::objects::libraries(),
        COMPONENTINFO => choice.ok_or(EINVAL)?.address = components::address(component),
        _ => return Err(EINVAL),
    }
    Ok(OK)
}
