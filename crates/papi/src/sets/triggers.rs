//! What happens when an event of a set has counted so many more.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use tachos_counters::{Definition, Event};

use super::Set;
use crate::abi::Histogram;
use crate::constants::*;
use crate::events::Countable;
use crate::library::{self, shared};
use crate::{Result, overflow, sde};

/// The set, the interrupted address, a bit for each event that overflowed, and the `ucontext_t`.
pub type Handler = extern "C-unwind" fn(i32, usize, i64, *mut c_void);

pub enum Action {
    Call(Handler),
    /// With `PAPI_profil`'s flags.
    Profile(Vec<Histogram>, i32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    /// The kernel signals each overflow.
    Kernel,
    Polled,
    /// A software-defined counter tells of each increment.
    Told,
}

pub struct Trigger {
    threshold: i64,
    action: Action,
    watch: Watch,
    /// The value at which it is next due, unless the kernel keeps that.
    deadline: i64,
    /// The kernel's, for this event.
    descriptors: Vec<i32>,
}

#[derive(Clone, Copy, Default)]
pub enum Cause {
    #[default]
    Tick,
    Descriptor(i32),
    /// A software-defined counter, and its value.
    Growth(u32, i64),
}

impl Trigger {
    pub(super) fn period(&self) -> Option<u64> {
        (self.watch == Watch::Kernel).then_some(self.threshold as u64)
    }

    pub(super) fn is_profile(&self) -> bool {
        matches!(self.action, Action::Profile(..))
    }

    /// How far past its deadline it is, if it is.
    fn pass(&mut self, value: i64) -> Option<i64> {
        let excess = value.checked_sub(self.deadline).filter(|excess| *excess >= 0)?;
        self.deadline = value.saturating_add(self.threshold - excess % self.threshold);
        Some(excess)
    }
}

impl Set {
    /// A threshold of 0 takes the event's trigger away.
    pub(crate) fn set_trigger(&mut self, code: i32, threshold: i32, is_polled: bool, action: Option<Action>) -> Result {
        self.component()?;
        self.require_stopped()?;
        if self.state() & (ATTACHED | CPU_ATTACHED) != 0 || threshold < 0 {
            return Err(EINVAL);
        }
        // The handler has one bit for each event.
        let index =
            self.position(code).ok_or(ENOEVNT).and_then(|index| if index < 64 { Ok(index) } else { Err(ECOUNT) })?;
        let member = &mut self.members[index];
        let action = match (threshold, action, &member.trigger) {
            (0, _, Some(_)) => None,
            (1.., Some(action), _) => Some(action),
            _ => return Err(EINVAL),
        };
        let watch = match &member.countable {
            Countable::Defined(id) if sde::get()?.set_overflow(*id, threshold)? => Watch::Polled,
            Countable::Defined(_) => Watch::Told,
            Countable::Counted(Event { definition: Definition::Perf(_), .. }) if !is_polled => Watch::Kernel,
            Countable::Counted(_) => Watch::Polled,
        };
        overflow::install_handler()?;
        let trigger = |action| Trigger { threshold: threshold.into(), action, watch, deadline: 0, descriptors: vec![] };
        let before = std::mem::replace(&mut member.trigger, action.map(trigger));
        self.reopen().inspect_err(|_| {
            self.members[index].trigger = before;
            let _ = self.reopen();
        })
    }

    pub(super) fn arm(&mut self) -> Result {
        if self.members.iter().all(|member| member.trigger.is_none()) {
            return Ok(());
        }
        // After a fork this opens the child's own descriptors.
        self.counters.read().map_err(library::code_of)?;
        let mut indices = 0..;
        for member in &mut self.members {
            let index = matches!(member.countable, Countable::Counted(_)).then(|| indices.next()).flatten();
            let Some(trigger) = &mut member.trigger else { continue };
            trigger.deadline = trigger.threshold;
            trigger.descriptors.clear();
            trigger.descriptors.extend(index.into_iter().flat_map(|index| self.counters.descriptors(index)));
        }
        overflow::watch(self.handle)?;
        self.start_timer_if_needed()
    }

    /// A software-defined counter that was only awaited may have turned out to be a variable.
    pub(crate) fn start_timer_if_needed(&mut self) -> Result {
        for member in &mut self.members {
            if let (Countable::Defined(id), Some(trigger)) = (&member.countable, &mut member.trigger)
                && sde::get()?.is_variable(*id)
            {
                trigger.watch = Watch::Polled;
            }
        }
        if self.timer.is_none() && self.members.iter().flat_map(|it| &it.trigger).any(|it| it.watch == Watch::Polled) {
            self.timer = Some(Timer::start()?);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn disarm(&mut self) {
        self.timer = None;
        if self.members.iter().any(|member| member.trigger.is_some()) {
            overflow::unwatch(self.handle);
        }
    }

    /// The values in `scratch` are about to become zero.
    pub(super) fn shift_deadlines(&mut self) {
        for (member, value) in self.members.iter_mut().zip(&self.scratch) {
            let polled = member.trigger.iter_mut().filter(|trigger| trigger.watch == Watch::Polled);
            polled.for_each(|trigger| {
                trigger.deadline = trigger.deadline.saturating_sub(*value).clamp(1, trigger.threshold)
            });
        }
    }

    /// Fills the profiles that are due. Gives a handler that is to be called, with its vector.
    pub(crate) fn fire(&mut self, cause: Cause, address: usize) -> Option<(Handler, i64)> {
        let is_tick = matches!(cause, Cause::Tick) && self.timer.is_some();
        if !self.is_running() || is_tick && self.read_scratch().is_err() {
            return None;
        }
        let mut due = None;
        for (index, (member, value)) in self.members.iter_mut().zip(&self.scratch).enumerate() {
            let Some(trigger) = &mut member.trigger else { continue };
            let excess = match (cause, trigger.watch, &member.countable) {
                (Cause::Descriptor(descriptor), Watch::Kernel, _) => {
                    trigger.descriptors.contains(&descriptor).then_some(0)
                }
                (Cause::Tick, Watch::Polled, _) if is_tick => trigger.pass(*value),
                (Cause::Growth(grown, value), Watch::Told, Countable::Defined(id)) if grown == *id => {
                    trigger.pass(value)
                }
                _ => None,
            };
            match (excess, &trigger.action) {
                (Some(_), Action::Call(handler)) => due.get_or_insert((*handler, 0)).1 |= 1 << index,
                (Some(excess), Action::Profile(histograms, flags)) => {
                    count_in(histograms, *flags, address, excess.saturating_mul(255) / trigger.threshold);
                }
                (None, _) => {}
            }
        }
        due
    }
}

fn random() -> u64 {
    static STATE: AtomicU32 = AtomicU32::new(1);
    STATE.store(STATE.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223), Relaxed);
    (STATE.load(Relaxed) >> 16).into()
}

/// A scale of 2¹⁷ gives each address a bucket. One of 2 from address 0 puts everything in the first.
fn count_in(histograms: &[Histogram], flags: i32, address: usize, weight: i64) -> Option<()> {
    let below = histograms.iter().filter(|histogram| histogram.lowest_address <= address);
    let Histogram { buckets, bytes, lowest_address, scale } =
        *below.max_by_key(|histogram| histogram.lowest_address)?;
    let index = if (lowest_address, scale) == (0, 2) {
        0
    } else {
        ((address - lowest_address) as u128 * u128::from(scale)) >> 17
    };
    let width =
        [(PROFIL_BUCKET_64, 8), (PROFIL_BUCKET_32, 4)].iter().find(|size| flags & size.0 != 0).map_or(2, |size| size.1);
    let start = usize::try_from(index).ok()?.checked_mul(width).filter(|start| start + width <= bytes as usize)?;
    // SAFETY: the program keeps its buffer while it profiles, and this is within it.
    let bucket = unsafe { std::slice::from_raw_parts_mut((buckets + start) as *mut u8, width) };
    let mut word = [0; 8];
    word[..width].copy_from_slice(bucket);
    let (count, has) = (u64::from_le_bytes(word), |flag| flags & flag != 0);
    if has(PROFIL_RANDOM) && random() < 1 << 14 || has(PROFIL_COMPRESS) && random() < count {
        return None;
    }
    let count = count.saturating_add(if has(PROFIL_WEIGHTED) { weight.clamp(1, 255) as u64 } else { 1 });
    bucket.copy_from_slice(&count.min(u64::MAX >> (64 - 8 * width)).to_le_bytes()[..width]);
    Some(())
}

/// Signals the thread that started it, and leaves the program's own timers and their signals alone.
pub(super) struct Timer {
    id: usize,
    generation: u32,
}

impl Timer {
    fn start() -> Result<Self> {
        let [kind, _, nanoseconds, _] = shared().defaults.timer;
        let clock = if kind == libc::ITIMER_REAL { libc::CLOCK_MONOTONIC } else { libc::CLOCK_THREAD_CPUTIME_ID };
        let nanoseconds = i64::from(nanoseconds).max(100_000);
        let interval = libc::timespec { tv_sec: nanoseconds / 1_000_000_000, tv_nsec: nanoseconds % 1_000_000_000 };
        // SAFETY: zeros are valid for both, and the calls only read or fill them.
        unsafe {
            let (mut event, mut id): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, overflow::signal());
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
            if libc::timer_create(clock, &mut event, &mut id) != 0 {
                return Err(ESYS);
            }
            libc::timer_settime(
                id,
                0,
                &libc::itimerspec { it_interval: interval, it_value: interval },
                std::ptr::null_mut(),
            );
            Ok(Self { id: id as usize, generation: library::generation() })
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.generation == library::generation() {
            // SAFETY: it is this process's timer.
            unsafe { libc::timer_delete(self.id as _) };
        }
    }
}
