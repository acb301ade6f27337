//! One set: any mix of counted and software-defined events.

use tachos_counters::{Domain, Error, EventSet, Kind, Options, Target, Value, find};

use super::EVENT_LIMIT;
use super::triggers::{Timer, Trigger};
use crate::constants::*;
use crate::events::{self, Countable};
use crate::library::{code_of, shared};
use crate::{Result, components, overflow, sde, threads};

/// Stands in the place of a value that could not be read.
pub const MISSING: i64 = i64::MIN;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub domain: i32,
    pub granularity: i32,
    pub inherit: i32,
    /// Nanoseconds and flags. The kernel takes the turns, whatever they say.
    pub multiplex: Option<[i32; 2]>,
    pub task: Option<i32>,
    pub cpu: Option<i32>,
}

pub(super) struct Member {
    pub code: i32,
    pub countable: Countable,
    /// What `PAPI_write` has added to a count, or a software-defined event's value at the stop.
    offset: i64,
    pub trigger: Option<Trigger>,
}

pub struct Set {
    pub(super) handle: i32,
    pub(crate) owner: u64,
    /// That of its first event, unless one was assigned.
    component: Option<usize>,
    settings: Settings,
    pub(super) members: Vec<Member>,
    pub(super) counters: EventSet,
    is_running: bool,
    /// The counters' integers are the values, as they are.
    is_plain: bool,
    /// Room for one value each, so that no read allocates.
    pub(super) scratch: Vec<i64>,
    pub(super) timer: Option<Timer>,
}

impl Settings {
    fn options(&self) -> Options {
        let has = |domain| self.domain & domain != 0;
        Options {
            target: match (self.task, self.cpu) {
                (Some(task), _) => Target::Thread(task),
                (_, Some(cpu)) => Target::Cpu(cpu),
                _ if self.granularity == GRN_SYS => Target::Cpu(rustix::thread::sched_getcpu() as i32),
                _ => Target::ThisThread,
            },
            domain: Some(Domain { user: has(DOM_USER), kernel: has(DOM_KERNEL), hypervisor: has(DOM_SUPERVISOR) }),
            inherit: self.inherit != INHERIT_NONE,
            multiplex: self.multiplex.is_some(),
            lowest_descriptor: Options::descriptor_floor(),
            ..Options::default()
        }
    }
}

impl Set {
    pub fn new(handle: i32) -> Self {
        Self {
            handle,
            owner: threads::this(),
            component: None,
            settings: Settings::default(),
            members: vec![],
            counters: EventSet::new(Options::default()),
            is_running: false,
            is_plain: true,
            scratch: vec![],
            timer: None,
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn codes(&self) -> impl Iterator<Item = i32> {
        self.members.iter().map(|member| member.code)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_running
    }

    pub(crate) fn require_stopped(&self) -> Result {
        if self.is_running { Err(EISRUN) } else { Ok(()) }
    }

    pub(crate) fn component(&self) -> Result<usize> {
        self.component.ok_or(ENOCMP)
    }

    pub(crate) fn settings(&self) -> Settings {
        self.settings
    }

    pub(crate) fn state(&self) -> i32 {
        let triggers = || self.members.iter().flat_map(|member| &member.trigger);
        let flags = [
            (self.is_running, RUNNING),
            (!self.is_running, STOPPED),
            (triggers().next().is_some(), OVERFLOWING),
            (triggers().any(Trigger::is_profile), PROFILING),
            (self.settings.multiplex.is_some(), MULTIPLEXING),
            (self.settings.task.is_some(), ATTACHED),
            (self.settings.cpu.is_some(), CPU_ATTACHED),
        ];
        flags.iter().filter(|flag| flag.0).map(|flag| flag.1).sum()
    }

    pub(crate) fn assign(&mut self, component: usize) -> Result {
        if self.component.is_some() {
            return Err(EINVAL);
        }
        let defaults = shared().defaults.clone();
        (self.settings.domain, self.settings.granularity) =
            (defaults.domains[component], defaults.granularities[component]);
        (self.component, self.settings.inherit) = (Some(component), defaults.inherit);
        Ok(())
    }

    /// After an error the set is as it was. One that has no component yet gets the CPU's.
    pub fn change(&mut self, change: impl FnOnce(&mut Settings) -> Result) -> Result {
        self.require_stopped()?;
        let _ = self.assign(components::CPU);
        let before = self.settings;
        change(&mut self.settings).and_then(|()| self.reopen()).and_then(|()| self.try_target()).inspect_err(|_| {
            self.settings = before;
            let _ = self.reopen();
        })
    }

    /// So that a target that is forbidden is refused at once, and not by the first event.
    fn try_target(&self) -> Result {
        let options = self.settings.options();
        if !self.is_empty() || self.component != Some(components::CPU) || options.target == Target::ThisThread {
            return Ok(());
        }
        let tried = find("cpu-clock").and_then(|event| EventSet::new(options).add(&event));
        tried.map(drop).map_err(|error| if code_of(error) == EPERM { EPERM } else { EINVAL })
    }

    pub(super) fn reopen(&mut self) -> Result {
        self.counters = EventSet::new(self.settings.options());
        for member in &self.members {
            let Countable::Counted(event) = &member.countable else { continue };
            let index = self.counters.add(event).map_err(code_of)?;
            if let Some(period) = member.trigger.as_ref().and_then(Trigger::period) {
                self.counters.signal_every(index, period, overflow::signal()).map_err(code_of)?;
            }
        }
        self.note_members();
        Ok(())
    }

    fn note_members(&mut self) {
        let is_plain = |member: &Member| matches!(&member.countable, Countable::Counted(event) if !event.info.is_real);
        self.is_plain = self.members.iter().all(|member| is_plain(member) && member.offset == 0);
        self.scratch.resize(self.members.len(), 0);
    }

    pub fn add(&mut self, code: i32) -> Result {
        self.require_stopped()?;
        let countable = events::resolve(code).map_err(|error| if code & UE_MASK == 0 { EINVAL } else { error })?;
        if self.codes().any(|own| own == code) {
            return Err(ECNFLCT);
        }
        if self.len() == EVENT_LIMIT {
            return Err(ECOUNT);
        }
        let was_assigned = self.assign(countable.component()).is_err();
        if self.is_empty() {
            // It counts the thread that adds its first event.
            self.reopen()?;
        }
        if let Countable::Counted(event) = &countable {
            self.counters.add(event).map_err(code_of).inspect_err(|_| _ = self.component.take_if(|_| !was_assigned))?;
        }
        self.members.push(Member { code, countable, offset: 0, trigger: None });
        self.note_members();
        Ok(())
    }

    pub(super) fn position(&self, code: i32) -> Option<usize> {
        self.codes().position(|own| own == code)
    }

    pub fn remove(&mut self, code: i32) -> Result {
        self.require_stopped()?;
        self.members.remove(self.position(code).ok_or(EINVAL)?);
        self.reopen()
    }

    pub fn clean_up(&mut self) -> Result {
        self.require_stopped()?;
        *self = Self::new(self.handle);
        Ok(())
    }

    #[inline]
    pub fn start(&mut self) -> Result {
        self.require_stopped()?;
        if self.is_empty() {
            return Err(self.component.map_or(ENOCMP, |_| EINVAL));
        }
        self.clear_offsets()?;
        self.arm()?;
        self.counters.start().map_err(code_of).inspect_err(|_| self.disarm())?;
        self.is_running = true;
        Ok(())
    }

    #[inline]
    pub fn stop(&mut self, values: Option<&mut [i64]>) -> Result {
        self.component()?;
        if !std::mem::take(&mut self.is_running) {
            return Err(ENOTRUN);
        }
        self.disarm();
        self.counters.stop().map_err(code_of)?;
        for member in &mut self.members {
            if let Countable::Defined(id) = member.countable {
                member.offset = sde::get()?.read(id).unwrap_or(MISSING);
            }
        }
        values.map_or(Ok(()), |values| self.read(values))
    }

    /// An event that fails is [`MISSING`], and the others are still read.
    #[inline]
    pub fn read(&mut self, values: &mut [i64]) -> Result {
        match self.is_plain && self.counters.read_integers(values).is_ok() {
            true => Ok(()),
            false => self.read_each(values),
        }
    }

    #[inline(never)]
    fn read_each(&mut self, values: &mut [i64]) -> Result {
        let read = self.counters.read().map_err(code_of);
        let (mut outcome, mut readings) = (Ok(()), self.counters.readings());
        for (value, Member { countable, offset, .. }) in values.iter_mut().zip(&self.members) {
            let own = match countable {
                Countable::Defined(id) if self.is_running => sde::get()?.read(*id),
                Countable::Defined(_) => Some(*offset).filter(|value| *value != MISSING).ok_or(EINVAL),
                Countable::Counted(event) => read.and_then(|()| match readings.next().ok_or(EBUG)? {
                    Ok(reading) if event.info.is_real => Ok(reading.value.real().to_bits().cast_signed()),
                    Ok(reading) => Ok(reading.value.integer().wrapping_add(*offset)),
                    // PAPI's programs expect a number from a short stretch too.
                    Err(Error::NeverScheduled) if self.settings.multiplex.is_some() => Ok(*offset),
                    Err(Error::Undefined) => Ok(0),
                    Err(error) => Err(code_of(error)),
                }),
            };
            (*value, outcome) = (own.unwrap_or(MISSING), outcome.and(own.map(drop)));
        }
        outcome
    }

    pub(super) fn read_scratch(&mut self) -> Result {
        let mut scratch = std::mem::take(&mut self.scratch);
        let outcome = self.read(&mut scratch);
        self.scratch = scratch;
        outcome
    }

    #[inline]
    fn clear_offsets(&mut self) -> Result {
        if self.is_plain {
            return Ok(());
        }
        for member in &mut self.members {
            member.offset = 0;
            if let Countable::Defined(id) = member.countable {
                sde::get()?.reset(id)?;
            }
        }
        self.note_members();
        Ok(())
    }

    /// Counts from zero at the last read.
    fn lap(&mut self) -> Result {
        self.counters.lap();
        self.shift_deadlines();
        self.clear_offsets()
    }

    pub fn reset(&mut self) -> Result {
        self.component()?;
        // Reading a recorder would make a copy that no one frees.
        self.counters.read().map_err(code_of)?;
        self.scratch.fill(0);
        self.lap()
    }

    pub fn accumulate(&mut self, sums: &mut [i64]) -> Result {
        self.read_scratch()?;
        sums.iter_mut().zip(&self.scratch).for_each(|(sum, value)| *sum = sum.wrapping_add(*value));
        self.lap()
    }

    /// A cap or a software-defined event is set, and a count goes on from the value. `PAPI_NULL` leaves one as it is.
    pub(crate) fn write(&mut self, values: &[i64]) -> Result {
        self.counters.read().map_err(code_of)?;
        let mut indices = 0..;
        let written = self.members.iter_mut().zip(values).try_for_each(|(member, &value)| {
            let event = match &member.countable {
                Countable::Defined(id) => return sde::get()?.write(*id, value),
                Countable::Counted(event) => event,
            };
            let index = indices.next().unwrap_or_default();
            if value != i64::from(NULL) && event.info.is_writable {
                self.counters.write(index, Value::Integer(value)).map_err(code_of)?;
            } else if value != i64::from(NULL) && event.info.kind == Kind::Count {
                let count = self.counters.readings().nth(index).and_then(|reading| reading.ok());
                member.offset = value.wrapping_sub(count.map_or(0, |count| count.value.integer()));
            }
            Ok(())
        });
        self.note_members();
        written
    }

    /// A child counts from the fork. Any other set starts at the child's first call on it, since a copy of it would
    /// compete with the parent's for counters, or send its signal into an `exec`.
    pub(super) fn follow_fork(&mut self) {
        let Options { target, inherit, .. } = self.settings.options();
        if self.is_running && target == Target::ThisThread && !inherit && self.state() & OVERFLOWING == 0 {
            let _ = self.reset();
        }
    }

    pub(crate) fn set_paused(&mut self, is_paused: bool) -> Result {
        self.counters.set_paused(is_paused).map_err(code_of)
    }
}

impl Drop for Set {
    fn drop(&mut self) {
        self.disarm();
    }
}
