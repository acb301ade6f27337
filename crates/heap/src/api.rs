//! What the front calls, as `front.h` declares it. The front keeps a thread from being in here twice.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use crate::blocks::Block;
use crate::lane::Lane;
use crate::process::Process;
use crate::sampling::{Countdown, Weight};
use crate::unwind::{FindTables, Registers};
use crate::{access, system};

/// Then `free` asks of every block, and not only of those in the filter.
#[unsafe(export_name = "tachos_heap_is_exact")]
static IS_EXACT: AtomicBool = AtomicBool::new(false);
#[unsafe(export_name = "tachos_heap_closings")]
static CLOSINGS: AtomicU32 = AtomicU32::new(0);

/// `struct local`: a thread's own.
#[repr(C)]
struct Local {
    countdown: Countdown,
    lane: *mut Lane,
    front: &'static Front,
    /// Its destructors have run, so it borrows a lane for each call.
    is_ending: bool,
    is_off: bool,
}

/// `struct front`.
#[repr(C)]
struct Front {
    /// Empty if there is no recording, and null if that is not known yet.
    folder: extern "C" fn() -> *const c_char,
    find_tables: FindTables,
    /// Has `tachos_heap_retire` called when this thread ends.
    watch_thread: extern "C" fn(),
    complain: extern "C" fn(errno: i32),
}

/// `struct plan`: of an allocation that is about to be made.
#[derive(Clone, Copy)]
#[repr(C)]
struct Plan {
    weight: Weight,
    size: u64,
    /// Its size in whole pages, if it is to be watched.
    padded: u64,
    tally: u32,
}

fn process() -> Option<&'static Process> {
    static PROCESS: AtomicPtr<Process> = AtomicPtr::new(null_mut());
    if PROCESS.load(Acquire).is_null() {
        let _ = PROCESS.compare_exchange(null_mut(), system::pages(1)?, AcqRel, Acquire);
    }
    // SAFETY: it is never unmapped, and zeros are a valid `Process`.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

impl Local {
    #[inline(always)]
    fn with<T>(&mut self, work: impl FnOnce(&mut Lane, &mut Countdown) -> Option<T>) -> Option<T> {
        // SAFETY: only `start` stores one, and it is this thread's alone.
        let lane = unsafe { Lane::if_own(self.lane) }.or_else(|| self.start())?;
        let outcome = work(lane, &mut self.countdown);
        if self.is_ending {
            lane.give_back();
        }
        outcome
    }

    #[cold]
    fn start(&mut self) -> Option<&'static mut Lane> {
        let folder = Some((self.front.folder)()).filter(|folder| !folder.is_null() && !self.is_off)?;
        // SAFETY: it is a static C string.
        let (folder, front) = (unsafe { CStr::from_ptr(folder) }, self.front);
        let lane = process().filter(|_| !folder.is_empty()).and_then(|process| {
            let attach = || {
                let attached = process.names.with(|names| names.attach(folder));
                attached.inspect_err(|error| (front.complain)(error.raw_os_error())).ok()
            };
            process.pool.with(|pool| pool.take(process, front.find_tables, attach))
        });
        let Some(lane) = lane else {
            (self.is_off, self.countdown.left) = (true, u64::MAX);
            return None;
        };
        IS_EXACT.store(lane.settings.interval == 0, Relaxed);
        if !self.is_ending {
            self.lane = lane;
            (front.watch_thread)();
        }
        Some(lane)
    }
}

/// Says whether the allocation is to be recorded.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_heap_plan(local: &mut Local, size: u64, caller: &Registers, plan: *mut Plan) -> bool {
    let made = local.with(
        #[inline(always)]
        |lane, countdown| {
            let weight = countdown.weigh(size, lane.settings.interval, &mut lane.random)?;
            // SAFETY: the front gives its caller's registers.
            let tally = unsafe { lane.tally_at(*caller, CLOSINGS.load(Relaxed)) }?;
            let padded = match lane.settings.watches_access {
                true => access::choose(lane, lane.sums.tallies.get(tally as usize)?, size, weight),
                false => None,
            };
            Some(Plan { weight, size, padded: padded.unwrap_or(0), tally })
        },
    );
    // SAFETY: it is the front's room for one.
    made.map(|made| unsafe { plan.write(made) }).is_some()
}

#[inline(always)]
fn insert(lane: &mut Lane, address: u64, block: Block) -> Option<()> {
    let old = lane.process.blocks.insert(address, block, lane.settings.interval != 0).or_else(|| lane.miss())?;
    if let Some(mut old) = old {
        access::unwatch(lane.process, old.take_watch());
        lane.note_free(old);
    }
    Some(())
}

#[inline(always)]
fn remove(lane: &Lane, address: *const c_void) -> Option<Block> {
    let mut block = lane.process.blocks.remove(address as u64, lane.settings.interval != 0)?;
    if let watch @ 1.. = block.take_watch() {
        access::unwatch(lane.process, watch);
    }
    Some(block)
}

/// The allocation was made, and `extent` bytes are its own.
#[unsafe(no_mangle)]
extern "C" fn tachos_heap_add(local: &mut Local, plan: &Plan, address: *const c_void, extent: u64) {
    local.with(
        #[inline(always)]
        |lane, _| {
            let (Plan { weight, size, padded, tally }, address, sums) = (*plan, address as u64, lane.sums);
            let tally = lane.own(tally)?;
            let watch = if padded == 0 { None } else { access::watch(lane, tally, address, extent) };
            let born = lane.now();
            insert(lane, address, Block::new(tally, weight.count, weight.bytes, watch.unwrap_or(0), born))?;
            lane.note_allocation(sums.tallies.get(tally as usize)?, size, weight, born);
            Some(())
        },
    );
}

/// Before the block is freed, since another thread may then get its address.
#[unsafe(no_mangle)]
extern "C" fn tachos_heap_free(local: &mut Local, address: *const c_void) {
    local.with(
        #[inline(always)]
        |lane, _| lane.note_free(remove(lane, address)?),
    );
}

/// The same before a `realloc`, which may fail. If it says that the block is known, `tachos_heap_settle` follows.
#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_heap_detach(local: &mut Local, address: *const c_void, block: *mut Block) -> bool {
    // SAFETY: it is the front's room for one.
    local.with(|lane, _| remove(lane, address)).map(|found| unsafe { block.write(found) }).is_some()
}

/// `kept_at` is null if the block is gone.
#[unsafe(no_mangle)]
extern "C" fn tachos_heap_settle(local: &mut Local, block: &Block, kept_at: *const c_void) {
    local.with(|lane, _| if kept_at.is_null() { lane.note_free(*block) } else { insert(lane, kept_at as u64, *block) });
}

/// Attaches, and ends the watching thread. If it says that there was one, `tachos_heap_watch_again` follows.
#[unsafe(no_mangle)]
extern "C" fn tachos_heap_stand_back(local: &mut Local) -> bool {
    local.with(|lane, _| access::stop_thread(lane.process)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn tachos_heap_watch_again() {
    process().into_iter().for_each(access::start_thread);
}

#[unsafe(no_mangle)]
extern "C" fn tachos_heap_retire(local: &mut Local) {
    local.is_ending = true;
    // SAFETY: as in `Local::with`.
    unsafe { Lane::if_own(core::mem::take(&mut local.lane)) }.into_iter().for_each(Lane::give_back);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tachos_heap_push(local: &mut Local, name: *const u8, length: usize) {
    local.with(|lane, _| {
        // SAFETY: the probe gives a slice's parts.
        lane.enter(unsafe { core::slice::from_raw_parts(name, length) }.iter().copied());
        Some(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn tachos_heap_pop(local: &mut Local, inner: usize) {
    local.with(|lane, _| {
        lane.leave(inner);
        Some(())
    });
}
