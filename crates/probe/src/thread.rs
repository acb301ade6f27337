//! One thread's state, and the operations that every source records through.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use tachos_wire::clock::{Clock, ClockKind, counter};
use tachos_wire::control::{ControlPage, Gate, Loss};
use tachos_wire::encoder::{Encoder, Fixed, Name, Refusal};
use tachos_wire::record::{Label, NAME_LIMIT, NameIndex, Record, SHORT_NAME_LIMIT};

use crate::counting::Counting;
use crate::process::Process;
use crate::recording::{self, Recording};
use crate::scope::Open;
pub use crate::scope::Scope;
use crate::slot::Slot;
use crate::{cut, keeping_errno, pause};

/// What becomes of this thread's next event.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Record,
    Skip,
    OverSize,
}

/// Flags in a range's id, so that no table of open ranges is needed.
const RANGE_UNRECORDED: u64 = 1 << 62;
const RANGE_CAPTURES: u64 = 1 << 61;

static NEXT_RANGE: AtomicU64 = AtomicU64::new(1);

/// No epoch is ever this.
const NEVER: u64 = u64::MAX;

pub struct Thread {
    recording: &'static Recording,
    clock: Clock,
    /// That of `--capture-region`, or one that no name has.
    capture_len: usize,
    control: &'static ControlPage,
    process: &'static Process,
    seen_epoch: u64,
    seen_gate: u64,
    /// `seen_epoch` while events are recorded, on the CPU's counter.
    quick_epoch: u64,
    verdict: Verdict,
    identity: u64,
    tid: u32,
    /// How many regions each scope has open, recorded or not.
    depths: Vec<u32>,
    open: Vec<Open>,
    destructor_rounds: u8,
    encoder: Option<Encoder<'static>>,
    counting: Counting,
    pub openmp: Vec<crate::openmp::Frame>,
}

/// Runs `work` on this thread's state, brought up to date. `None` if a signal handler has interrupted such a call.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let slot = Slot::get_quickly().filter(|slot| slot.is_idle()).unwrap_or_else(filled_slot);
    slot.borrow(
        #[inline(always)]
        |thread| {
            if thread.process.epoch() != thread.seen_epoch || thread.control.gate_word() != thread.seen_gate {
                thread.refresh();
            }
            Some(work(thread))
        },
    )
}

#[inline(never)]
fn filled_slot() -> Slot {
    let (recording, slot) = (recording::get(), Slot::get());
    slot.fill(|| Thread::start_up(recording));
    if !slot.is_idle() {
        recording.control.count(Loss::Reentered);
    }
    slot
}

fn retire_on_exit(state: *mut Thread) {
    /// The key plus one. Racing threads may each make one, which only wastes a key.
    static KEY: AtomicU32 = AtomicU32::new(0);
    let mut key = KEY.load(Relaxed).wrapping_sub(1);
    // SAFETY: `retire` takes what is stored here, and the library is never unloaded.
    unsafe {
        if key != u32::MAX || libc::pthread_key_create(&mut key, Some(retire)) == 0 {
            KEY.store(key + 1, Relaxed);
            libc::pthread_setspecific(key, state.cast());
        }
    }
}

/// Sits out the first rounds of a thread's destructors, since the program's own may still pop regions.
unsafe extern "C" fn retire(state: *mut c_void) {
    let last_round = with(|thread| {
        thread.destructor_rounds += 1;
        thread.destructor_rounds == 3
    });
    if last_round == Some(false) {
        return retire_on_exit(state.cast());
    }
    with(Thread::end);
    // SAFETY: `start_up` made it from a box, and the slot was all that pointed to it.
    Slot::get().empty(|state| drop(unsafe { Box::from_raw(state) }));
}

impl Thread {
    #[cold]
    fn start_up(recording: &'static Recording) -> *mut Self {
        keeping_errno(|| {
            let mut thread = Box::new(Self {
                recording,
                clock: recording.clock,
                capture_len: recording.capture_region.as_ref().map_or(usize::MAX, Vec::len),
                control: recording.control,
                process: recording.process,
                seen_epoch: 0,
                seen_gate: 0,
                quick_epoch: NEVER,
                verdict: Verdict::Skip,
                identity: 0,
                tid: 0,
                depths: vec![0; Scope::FIRST_DOMAIN as usize],
                open: Vec::with_capacity(64),
                destructor_rounds: 0,
                encoder: None,
                counting: Counting::default(),
                openmp: Vec::new(),
            });
            thread.refresh();
            let state = Box::into_raw(thread);
            retire_on_exit(state);
            state
        })
    }

    /// Opens a region in the usual case, with no call and few branches. `None`, with nothing done, in any other.
    #[inline(always)]
    pub fn push_quickly<'n>(&mut self, scope: Scope, name: impl Name<'n>) -> Option<u32> {
        let text = name.bytes();
        let is_usual = self.process.epoch() == self.quick_epoch && self.control.gate_word() == self.seen_gate;
        if !is_usual || text.len() == self.capture_len || scope.qualified_len(text) == Some(self.capture_len) {
            return None;
        }
        let (depth, top) = (self.depths.get_mut(scope.index as usize)?, self.open.len());
        let open = self.open.spare_capacity_mut().first_mut()?;
        self.encoder.as_mut()?.begin_quickly(scope.source, scope.domain, name, counter)?;
        let level = std::mem::replace(depth, depth.wrapping_add(1));
        open.write(Open::new(scope, level, true, false));
        // SAFETY: it was just written.
        unsafe { self.open.set_len(top + 1) };
        Some(level)
    }

    /// Closes one, likewise.
    #[inline(always)]
    pub fn pop_quickly(&mut self, scope: Scope, ticks: impl FnOnce() -> u64) -> Option<u32> {
        if self.process.epoch() != self.quick_epoch {
            return None;
        }
        let (depth, encoder) = (self.depths.get_mut(scope.index as usize)?, self.encoder.as_mut()?);
        let level = depth.wrapping_sub(1);
        self.open.pop_if(|open| *open == Open::new(scope, level, true, false))?;
        *depth = level;
        encoder.end(0, ticks());
        Some(level)
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        self.clock.ticks()
    }

    /// Whether a new event would be recorded now.
    pub fn is_listening(&self) -> bool {
        self.verdict == Verdict::Record
    }

    /// Opens a region. Gives its level, from 0, and whether it is recorded.
    #[inline(never)]
    pub fn push(&mut self, scope: Scope, name: &[u8]) -> (u32, bool) {
        let depth = self.depth_of(scope);
        let level = std::mem::replace(depth, depth.wrapping_add(1));
        let captures = self.enter_capture_if_named(scope, name);
        let (name, clock) = (self.limited(name), &self.recording.clock);
        let begun = self.admitting_encoder().map(|encoder| encoder.begin(scope.source, scope.domain, name, clock));
        let recorded = self.settle(begun);
        if recorded || captures {
            self.open.push(Open::new(scope, level, recorded, captures));
        }
        if self.recording.counted.is_some() && recorded && scope.is_marker() {
            self.counting.enter(self.recording, self.open.len() - 1);
        }
        self.recording.heap.filter(|_| recorded && scope.is_marker()).inspect(|heap| heap.enter(scope.domain, name));
        (level, recorded)
    }

    /// Closes the scope's latest region, at `ticks`. Gives its level, or `None` if none is open.
    #[inline(always)]
    pub fn pop(&mut self, scope: Scope, ticks: u64) -> Option<u32> {
        self.pop_quickly(scope, || ticks).or_else(|| self.pop_slowly(scope, ticks))
    }

    #[inline(never)]
    fn pop_slowly(&mut self, scope: Scope, ticks: u64) -> Option<u32> {
        let depth = self.depth_of(scope);
        let Some(level) = depth.checked_sub(1) else {
            self.control.count(Loss::Unbalanced);
            return None;
        };
        *depth = level;
        if let Some(position) = self.open.iter().rposition(|open| open.is(scope, level)) {
            let inner = self.open.iter().skip(position + 1).filter(|open| open.recorded()).count();
            let open = self.open.remove(position);
            if let Some(heap) = self.recording.heap.filter(|_| open.recorded() && scope.is_marker()) {
                (heap.leave)(
                    self.open.iter().skip(position).filter(|open| open.recorded() && open.is_marker()).count(),
                );
            }
            if self.recording.counted.is_some() {
                let encoder = self.encoder.as_mut().filter(|_| open.recorded() && scope.is_marker());
                self.counting.leave(self.recording, position, encoder.map(|encoder| (encoder, inner)));
            }
            if let (true, Some(encoder)) = (open.recorded(), &mut self.encoder) {
                encoder.end(inner, ticks);
            }
            if open.captures() {
                self.process.leave_capture();
            }
        }
        Some(level)
    }

    /// Lets the next pop close the region that has `inner` later ones of its scope open.
    pub fn make_latest(&mut self, scope: Scope, inner: u32) {
        let depth = *self.depth_of(scope);
        for level in depth.saturating_sub(inner).max(1)..depth {
            for open in &mut self.open {
                if let Some(own) = [level - 1, level].into_iter().find(|own| open.is(scope, *own)) {
                    *open = open.at(2 * level - 1 - own);
                }
            }
        }
    }

    /// Gives that region a count that the program has taken itself, unless `record -e` takes it too.
    pub fn count(&mut self, scope: Scope, inner: u32, name: &[u8], value: f64, is_level: bool) -> Option<bool> {
        let level = self.depth_of(scope).checked_sub(inner)?.checked_sub(1)?;
        let recorded = self.open.iter().rev().filter(|open| open.recorded()).position(|open| open.is(scope, level));
        let (inner, value) = (recorded.filter(|_| !self.counting.has(name))? as u16, value.to_le_bytes());
        Some(self.write([name], |[name]| match is_level {
            true => Record::Level { inner, name, value },
            false => Record::Count { inner, name, value, missed: 0 },
        }))
    }

    pub fn mark(&mut self, scope: Scope, name: &[u8]) {
        self.write_labelled(scope, name, |label, at| Record::Mark { label, at });
    }

    /// Opens a range that any thread may stop, and gives its id.
    pub fn start(&mut self, scope: Scope, name: &[u8]) -> u64 {
        let captures = self.enter_capture_if_named(scope, name);
        let range = NEXT_RANGE.fetch_add(1, Relaxed) | if captures { RANGE_CAPTURES } else { 0 };
        let recorded = self.write_labelled(scope, name, |label, at| Record::Start { label, range, at });
        if recorded { range } else { range | RANGE_UNRECORDED }
    }

    pub fn stop(&mut self, range: u64) {
        // A forked child may stop its copy of a range that is its parent's to record.
        if (1..self.process.first_range.load(Relaxed)).contains(&(range & !RANGE_CAPTURES)) {
            return;
        }
        if range & RANGE_UNRECORDED == 0 {
            self.write_closing(&Record::Stop { range, at: self.ticks() });
        }
        if range & RANGE_CAPTURES != 0 {
            self.process.leave_capture();
        }
    }

    /// Names a thread of this process, or with `None` this one. A pause does not hold names back.
    pub fn name_thread(&mut self, tid: Option<u32>, name: &[u8]) {
        let tid = tid.unwrap_or(self.tid);
        self.write([cut(name, SHORT_NAME_LIMIT)], |[name]| Record::ThreadName { tid, name, chosen: true });
    }

    /// Pauses or resumes one thread, or with a `tid` of 0 the process. Says whether that worked.
    pub fn set_paused(&mut self, tid: u32, paused: bool) -> bool {
        let (granted, at) = (pause::set(self.recording, tid, paused), self.ticks());
        if granted && !self.control.is_absent() && !Gate::from_word(self.seen_gate).full {
            self.write_closing(&Record::SetPaused { tid, paused, at });
        }
        granted
    }

    /// Writes a record even in a pause, as befits one that belongs to a call already recorded. Says whether it did.
    #[inline(always)]
    pub fn write<'n, const N: usize>(
        &mut self,
        mut names: [impl Name<'n>; N],
        make: impl FnOnce([NameIndex; N]) -> Record<'static>,
    ) -> bool {
        for name in names.iter_mut().filter(|name| name.bytes().len() > NAME_LIMIT) {
            *name = name.cut_to(self.limited(name.bytes()).len());
        }
        let Some(encoder) = self.encoder() else { return false };
        let written = encoder.write(names, make);
        self.settle(Some(written))
    }

    /// The same for a record that closes an earlier one.
    #[inline(always)]
    pub fn write_closing(&mut self, record: &Record<'static>) {
        if let Some(encoder) = self.encoder() {
            let written = encoder.write_closing(record);
            self.settle(Some(written));
        }
    }

    /// Lets `work` write records as [`Self::write`] does. It says whether there was room.
    pub fn encode(&mut self, work: impl FnOnce(&mut Encoder<'static>) -> bool) {
        if self.encoder().map(work) == Some(false) {
            self.control.count(Loss::BufferFull);
        }
    }

    /// The same within a region of no length, which holds them.
    pub fn write_region(&mut self, scope: Scope, name: &[u8], work: impl FnOnce(&mut Encoder<'static>) -> bool) {
        let clock = self.clock;
        let begun = self.admitting_encoder().map(|encoder| encoder.begin(scope.source, scope.domain, name, &clock));
        if self.settle(begun) {
            self.encode(work);
            self.encoder.iter_mut().for_each(|encoder| encoder.end(0, clock.ticks()));
        }
    }

    fn write_labelled(&mut self, scope: Scope, name: &[u8], make: impl FnOnce(Label, u64) -> Record<'static>) -> bool {
        if self.admitting_encoder().is_none() {
            return false;
        }
        let (source, at) = (scope.source, self.ticks());
        match scope.domain {
            None => self.write([name], |[name]| make(Label { source, domain: None, name }, at)),
            Some(domain) => {
                self.write([domain, name], |[domain, name]| make(Label { source, domain: Some(domain), name }, at))
            }
        }
    }

    #[inline(always)]
    fn limited<'n>(&self, name: &'n [u8]) -> &'n [u8] {
        if name.len() > NAME_LIMIT && self.verdict == Verdict::Record {
            self.control.count(Loss::NameCut);
        }
        cut(name, NAME_LIMIT)
    }

    #[inline(always)]
    fn settle(&self, outcome: Option<Result<(), Refusal>>) -> bool {
        match outcome {
            Some(Err(Refusal::BufferFull)) => self.control.count(Loss::BufferFull),
            Some(Err(Refusal::TooDeep)) => self.control.count(Loss::TooDeep),
            Some(Ok(())) | None => {}
        }
        outcome == Some(Ok(()))
    }

    #[inline(always)]
    fn depth_of(&mut self, scope: Scope) -> &mut u32 {
        let index = scope.index as usize;
        if index >= self.depths.len() {
            self.depths.resize(index + 1, 0);
        }
        // SAFETY: it was just made long enough.
        unsafe { self.depths.get_unchecked_mut(index) }
    }

    #[inline(always)]
    fn enter_capture_if_named(&mut self, scope: Scope, name: &[u8]) -> bool {
        let wanted = self.recording.capture_region.as_deref();
        let unqualified = || wanted?.strip_prefix(scope.domain?)?.strip_prefix(b":");
        let captures = wanted == Some(name) || unqualified() == Some(name);
        if captures {
            self.process.enter_capture();
            self.refresh();
        }
        captures
    }

    /// The encoder, if a new event is to be recorded now.
    #[inline(always)]
    fn admitting_encoder(&mut self) -> Option<&mut Encoder<'static>> {
        match self.verdict {
            Verdict::Record => return self.encoder(),
            Verdict::Skip => {}
            Verdict::OverSize => self.control.count(Loss::SizeLimit),
        }
        None
    }

    #[inline(always)]
    fn encoder(&mut self) -> Option<&mut Encoder<'static>> {
        if self.encoder.is_none() {
            self.start_encoding();
        }
        self.encoder.as_mut()
    }

    #[cold]
    fn start_encoding(&mut self) {
        let Some(buffer) = self.process.buffer(self.recording) else { return self.control.count(Loss::Unattached) };
        self.encoder = Encoder::new(buffer, self.tid).inspect_err(|_| self.control.count(Loss::BufferFull)).ok();
        self.write_kernel_name();
    }

    fn write_kernel_name(&mut self) {
        let tid = self.tid;
        if let (Some(encoder), Ok(name)) = (&mut self.encoder, rustix::thread::name()) {
            let _ = encoder.write([name.to_bytes()], |[name]| Record::ThreadName { tid, name, chosen: false });
        }
    }

    #[cold]
    fn refresh(&mut self) {
        let identity = self.process.identity();
        if identity != self.identity {
            // New, or forked: the open regions and the chunk are the parent's. The depths carry on.
            (self.identity, self.tid) = (identity, rustix::thread::gettid().as_raw_pid() as u32);
            let _ = self.process.first_range.compare_exchange(0, NEXT_RANGE.load(Relaxed), Relaxed, Relaxed);
            self.encoder = None;
            self.counting.abandon();
            self.open.retain(|open| open.captures());
            for open in &mut self.open {
                open.0 &= !Open::RECORDED;
                self.process.enter_capture();
            }
        }
        (self.seen_epoch, self.seen_gate) = (self.process.epoch(), self.control.gate_word());
        let gate = Gate::from_word(self.seen_gate);
        let outside_capture = self.recording.capture_region.is_some() && !self.process.is_capturing();
        self.verdict = if gate.closed || outside_capture || pause::is_paused(self.recording, self.tid, gate) {
            Verdict::Skip
        } else if gate.full {
            Verdict::OverSize
        } else {
            Verdict::Record
        };
        let is_plain = self.clock.kind() == ClockKind::Counter
            && self.recording.counted.is_none()
            && self.recording.heap.is_none();
        let is_quick = self.verdict == Verdict::Record && is_plain;
        self.quick_epoch = if is_quick { self.seen_epoch } else { NEVER };
    }

    fn end(&mut self) {
        self.open.iter().filter(|open| open.captures()).for_each(|_| self.process.leave_capture());
        self.process.thread_pauses.forget(self.tid);
        self.write_kernel_name();
        let at = self.ticks();
        if let Some(mut encoder) = self.encoder.take() {
            let _ = encoder.write_closing(&Record::ThreadEnd { at });
            encoder.finish();
        }
    }
}

/// Opens a region, and gives its level as the marker APIs do: -1 for a failure.
#[inline(always)]
pub fn push(scope: &Scope, name: &[u8]) -> i32 {
    // A C function cannot unwind, so this can be a tail call, and the quick path needs no stack frame.
    #[inline(never)]
    extern "C" fn slowly(scope: &Scope, name: *const u8, len: usize) -> i32 {
        // SAFETY: these are the parts of `name`.
        let name = unsafe { std::slice::from_raw_parts(name, len) };
        with(|thread| thread.push(*scope, name).0 as i32).unwrap_or(-1)
    }
    match Slot::get_quickly().and_then(|slot| {
        slot.borrow(
            #[inline(always)]
            |thread| thread.push_quickly(*scope, name),
        )
    }) {
        Some(level) => level as i32,
        None => slowly(scope, name.as_ptr(), name.len()),
    }
}

/// Opens a runtime's call, and says whether it is recorded.
#[inline(always)]
pub fn push_fixed(scope: Scope, name: &'static [u8]) -> bool {
    let quickly = Slot::get_quickly().and_then(|slot| {
        slot.borrow(
            #[inline(always)]
            |thread| thread.push_quickly(scope, Fixed(name)),
        )
    });
    quickly.is_some() || with(|thread| thread.push(scope, name).1).unwrap_or(false)
}

/// Closes one, and gives its level as [`push`] does.
#[inline(always)]
pub fn pop(scope: &Scope) -> i32 {
    #[inline(never)]
    extern "C" fn slowly(scope: &Scope) -> i32 {
        let level = with(|thread| thread.pop(*scope, if thread.open.is_empty() { 0 } else { thread.ticks() }));
        level.flatten().map_or(-1, |level| level as i32)
    }
    match Slot::get_quickly().and_then(|slot| {
        slot.borrow(
            #[inline(always)]
            |thread| thread.pop_quickly(*scope, counter),
        )
    }) {
        Some(level) => level as i32,
        None => slowly(scope),
    }
}

pub fn mark(scope: Scope, name: &[u8]) {
    with(|thread| thread.mark(scope, name));
}

pub fn start(scope: Scope, name: &[u8]) -> u64 {
    with(|thread| thread.start(scope, name)).unwrap_or(RANGE_UNRECORDED)
}

pub fn stop(range: u64) {
    with(|thread| thread.stop(range));
}
