//! One thread's tallies and caches. It takes no lock for a stack that it has met. A later thread takes it over.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::blocks::Block;
use crate::ledger::{CUT, Settings, Sums, TIME_SHIFT, Tally};
use crate::process::{Attached, Process, hash_of};
use crate::sampling::{Random, Weight};
use crate::table::Table;
use crate::unwind::{Context, FindTables, Registers, Rule, Step};
use crate::{mix, system};

const DEPTH_LIMIT: usize = 1024;
const REGION_LIMIT: usize = 256;
/// How far the heap's size may have moved before a thread tells the others.
const UNTOLD_BYTES: u64 = 32 << 10;
/// With several threads, a peak is not raised by less, since all of them read it.
const PEAK_STEP: i64 = 4 << 10;
/// The ledger's last tallies are kept for the stacks that it has no room for.
const SPARE_TALLIES: usize = 8192;
/// Stands for the tally of tachos's own allocations.
const OURS: u32 = 0;

/// Zeros are one that has no lanes and has not attached.
pub struct Pool {
    idle: *mut Lane,
    made: u32,
    state: State,
    attached: MaybeUninit<Attached>,
}

#[derive(PartialEq, Eq)]
#[repr(u8)]
enum State {
    #[allow(dead_code, reason = "zeroed pages make it")]
    New,
    Attached,
    Failed,
}

pub struct Lane {
    /// A fork makes it 0.
    id: u32,
    next_idle: *mut Lane,
    pub process: &'static Process,
    pub sums: &'static Sums,
    pub settings: Settings,
    pub random: Random,
    untold: i64,
    find_tables: FindTables,
    /// The two caches by address hold while this many libraries have been closed.
    closings: u32,
    rules: Table<Rule>,
    by_path: Table<u32>,
    by_context: Table<u32>,
    places: Table<u32>,
    place: u32,
    /// Open regions. Those past the limit are only counted.
    depth: usize,
    regions: [u32; REGION_LIMIT],
    /// Of the latest stack. The next mostly has the same, and a CPU can check that without waiting for a look-up.
    returns: [u64; DEPTH_LIMIT],
    latest_rules: [Rule; DEPTH_LIMIT],
    context: Context,
}

impl Pool {
    /// `attach` is called for a process's first.
    #[allow(clippy::mut_from_ref, reason = "the lane is not part of the process")]
    pub fn take(
        &mut self,
        process: &'static Process,
        find_tables: FindTables,
        attach: impl FnOnce() -> Option<Attached>,
    ) -> Option<&'static mut Lane> {
        if self.state == State::New {
            self.state = attach().map(|it| self.attached.write(it)).map_or(State::Failed, |_| State::Attached);
        }
        if self.state == State::Failed {
            return None;
        }
        // SAFETY: the state says that it was written. A lane is never unmapped, and zeros are valid for its other fields.
        let lane = unsafe {
            if self.idle.is_null() {
                let (Attached { sums, settings }, lane) = (self.attached.assume_init(), system::pages::<Lane>(1)?);
                self.made += 1;
                ((*lane).id, (*lane).process, (*lane).sums, (*lane).settings) = (self.made, process, sums, settings);
                ((*lane).find_tables, (*lane).random) = (find_tables, Random(mix(system::counter(), lane as u64)));
                (&raw mut (*lane).context).write(Context::new_in());
                self.idle = lane;
            }
            &mut *self.idle
        };
        self.idle = lane.next_idle;
        process.threads.fetch_add(1, Relaxed);
        Some(lane)
    }
}

#[cold]
#[inline(never)]
fn learn(rules: &mut Table<Rule>, pc: u64, find_tables: FindTables, context: &mut Context) -> Rule {
    let rule = Rule::at(pc, find_tables, context);
    rules.insert(pc, rule);
    rule
}

impl Lane {
    /// # Safety
    /// It is null or was a lane, in this process or the one that it was forked from.
    #[inline(always)]
    pub unsafe fn if_own(lane: *mut Self) -> Option<&'static mut Self> {
        // SAFETY: by the contract. Nothing but the id is read of a wiped one.
        unsafe { (!lane.is_null() && (*lane).id != 0).then(|| &mut *lane) }
    }

    pub fn give_back(&mut self) {
        self.tell_size();
        (self.depth, self.place) = (0, 0);
        self.process.threads.fetch_sub(1, Relaxed);
        self.process.pool.with(|pool| self.next_idle = core::mem::replace(&mut pool.idle, self));
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        let ticks = match self.settings.has_counter_clock {
            true => system::counter(),
            false => system::nanoseconds(libc::CLOCK_MONOTONIC),
        };
        ticks >> TIME_SHIFT
    }

    pub fn enter(&mut self, name: impl Iterator<Item = u8> + Clone) {
        if let Some(slot) = self.regions.get_mut(self.depth) {
            let key = hash_of(self.place, name.clone());
            *slot = self.places.get(key).unwrap_or_else(|| {
                let place = self.process.names.with(|names| names.place(self.sums, self.place, name));
                (place != self.place).then(|| self.places.insert(key, place));
                place
            });
            self.place = *slot;
        }
        self.depth += 1;
    }

    /// `inner` regions that began later are still open.
    pub fn leave(&mut self, inner: usize) {
        let Some(position) = self.depth.checked_sub(inner + 1) else { return };
        if let Some(later @ [_, ..]) = self.regions.get_mut(position..self.depth.min(REGION_LIMIT)) {
            later.copy_within(1.., 0);
        }
        self.depth -= 1;
        self.place = self.regions.get(..self.depth.min(REGION_LIMIT)).and_then(<[_]>::last).copied().unwrap_or(0);
    }

    /// The tally of the stack at these registers, in the current region.
    ///
    /// # Safety
    /// They are those of a frame on this thread's stack.
    #[inline(always)]
    pub unsafe fn tally_at(&mut self, mut registers: Registers, closings: u32) -> Option<u32> {
        if self.closings != closings {
            self.closings = closings;
            self.rules.clear();
            self.returns.fill(0);
            self.by_path.clear();
        }
        let (mut hash, mut depth, mut place) = (self.place.into(), 0, self.place | CUT);
        for (latest, rule) in self.returns.iter_mut().zip(&mut self.latest_rules) {
            let pc = registers.pc;
            (hash, depth) = (mix(hash, pc.rotate_left(16)), depth + 1);
            if *latest != pc {
                *latest = pc;
                *rule = self
                    .rules
                    .get(pc)
                    .unwrap_or_else(|| learn(&mut self.rules, pc, self.find_tables, &mut self.context));
            }
            // SAFETY: by the contract, and each step keeps to it.
            match unsafe { rule.step(&mut registers) } {
                Step::Caller => continue,
                Step::Outermost => place = self.place,
                Step::Cut => {}
            }
            break;
        }
        self.by_path.get(hash | 1).or_else(|| self.meet(hash | 1, depth, place)).filter(|tally| *tally != OURS)
    }

    #[cold]
    fn meet(&mut self, hash: u64, depth: usize, place: u32) -> Option<u32> {
        let (returns, sums) = (self.returns.get(..depth)?, self.sums);
        let node = self.process.names.with(|names| match names.is_ours(sums, returns, self.closings) {
            true => Some(None),
            false => names.node(sums, returns, self.closings).map(Some),
        });
        let Some(tally) = node.and_then(|node| node.map_or(Some(OURS), |node| self.tally_of(node, place))) else {
            sums.stackless.fetch_add(1, Relaxed);
            return self.tally_of(0, CUT).or_else(|| self.miss());
        };
        self.by_path.insert(hash, tally);
        Some(tally)
    }

    pub fn miss<T>(&self) -> Option<T> {
        self.sums.missed.fetch_add(1, Relaxed);
        None
    }

    /// This lane's tally for the same stack and region.
    #[inline(always)]
    pub fn own(&mut self, index: u32) -> Option<u32> {
        let tally = self.sums.tallies.get(index as usize)?;
        match tally.owner.load(Relaxed) == self.id {
            true => Some(index),
            false => self.tally_of(tally.node.load(Relaxed), tally.place.load(Relaxed)).or_else(|| self.miss()),
        }
    }

    #[inline(never)]
    fn tally_of(&mut self, node: u32, place: u32) -> Option<u32> {
        let (key, sums) = (u64::from(node) << 32 | u64::from(place), self.sums);
        self.by_context.get(key).or_else(|| {
            let usable = sums.tallies.get(..sums.tallies.len() - if node == 0 { 0 } else { SPARE_TALLIES })?;
            let index = self.process.names.with(|_| {
                let index = sums.tally_count.load(Relaxed);
                let tally = usable.get(index as usize)?;
                [(&tally.node, node), (&tally.place, place), (&tally.owner, self.id)]
                    .iter()
                    .for_each(|(field, value)| field.store(*value, Relaxed));
                sums.tally_count.store(index + 1, Release);
                Some(index)
            })?;
            self.by_context.insert(key, index).map(|_| index)
        })
    }

    #[inline(always)]
    pub fn note_allocation(&mut self, tally: &Tally, size: u64, Weight { bytes, count }: Weight, born: u64) {
        tally.count.add(count.into());
        tally.bytes.add(bytes);
        tally.live_count.add(count.into());
        tally.moments.add(born.wrapping_mul(count.into()).wrapping_neg());
        tally.not_least_size.raise(!size);
        tally.most_size.raise(size);
        self.change(tally, bytes as i64);
    }

    /// It goes into this lane's tally, whichever thread allocated the block.
    #[inline(always)]
    pub fn note_free(&mut self, block: Block) -> Option<()> {
        let (sums, count, now) = (self.sums, u64::from(block.count), self.now());
        let tally = sums.tallies.get(self.own(block.tally)? as usize)?;
        let life = now.saturating_sub(block.born);
        tally.live_count.add(count.wrapping_neg());
        tally.moments.add((block.born + life).wrapping_mul(count));
        tally.short_lived.add(if life < self.settings.short_life { count } else { 0 });
        tally.longest_life.raise(life);
        self.change(tally, -(block.bytes() as i64));
        Some(())
    }

    /// A tally notes what it had at the peak only when it next changes, so a new peak costs one store.
    #[inline(always)]
    fn change(&mut self, tally: &Tally, bytes: i64) {
        let (size, peak) = (&self.sums.size.0, &self.sums.peak.0);
        let highest = peak.get();
        tally.at_peak.set(tally.live_at(highest));
        tally.peak_seen.set(highest);
        tally.live_bytes.add(bytes as u64);
        self.untold += bytes;
        let above = (size.get() as i64).wrapping_add(self.untold).wrapping_sub(highest as i64);
        if above > 0 && bytes > 0 && (above > PEAK_STEP || self.process.threads.load(Relaxed) == 1) {
            peak.0.fetch_max(highest + above as u64, Relaxed);
        }
        if self.untold.unsigned_abs() > UNTOLD_BYTES {
            self.tell_size();
        }
    }

    fn tell_size(&mut self) {
        self.sums.size.0.0.fetch_add(core::mem::take(&mut self.untold) as u64, Relaxed);
    }
}
