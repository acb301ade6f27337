//! The memory that CUPTI writes its activity records to.
//!
//! CUPTI gives a buffer back only when all its work is over. So a kernel that hangs would take those before it along
//! when the job is killed, and they are read where they lie instead.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::sync::Mutex;

use tachos_wire::control::Loss;

use super::abi::{self, Handle};
use super::records::Activity;
use super::{TRACER, Tracer};
use crate::{keeping_errno, lock, recording, thread};

/// About 5,000 kernels. A change of buffer costs the launching thread as much as ten launches.
const LAYOUT: Layout = Layout::new::<[u64; 1 << 17]>();
const SPARE_LIMIT: usize = 8;

struct Lent {
    address: usize,
    /// How many of its first records looked finished at the last flush, and how many of those have been written.
    finished: usize,
    written: usize,
}

struct Buffers {
    lent: Vec<Lent>,
    /// Zeroed, and with their pages in place.
    spare: Vec<usize>,
}

static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers { lent: Vec::new(), spare: Vec::new() });

pub fn any_is_lent() -> bool {
    !lock(&BUFFERS).lent.is_empty()
}

/// Without memory it gives null, and CUPTI counts what it drops.
pub unsafe extern "C" fn lend(buffer: &mut *mut u8, bytes: &mut usize, record_limit: &mut usize) {
    keeping_errno(|| {
        let mut buffers = lock(&BUFFERS);
        // SAFETY: the layout is not empty.
        *buffer = buffers.spare.pop().map_or_else(|| unsafe { alloc_zeroed(LAYOUT) }, |address| address as _);
        (*bytes, *record_limit) = (if buffer.is_null() { 0 } else { LAYOUT.size() }, 0);
        buffers.lent.extend((!buffer.is_null()).then_some(Lent { address: *buffer as usize, finished: 0, written: 0 }));
    });
}

/// # Safety
/// CUPTI is done with the buffer, whose first `used` bytes are records.
pub unsafe extern "C" fn take_back(context: Handle, stream: u32, buffer: *mut u8, _: usize, used: usize) {
    keeping_errno(|| {
        let lent = lock(&BUFFERS).lent.extract_if(.., |lent| lent.address == buffer as usize).next();
        let (Some(tracer), Some(lent)) = (TRACER.get(), lent) else { return };
        let mut dropped = 0;
        // SAFETY: by the contract, and the buffer is one of ours.
        unsafe {
            write(tracer, records(tracer, buffer, used).skip(lent.written));
            (tracer.cupti.dropped_records)(context, stream, &mut dropped);
            buffer.write_bytes(0, used.min(LAYOUT.size()));
            match &mut lock(&BUFFERS).spare {
                spare if spare.len() < SPARE_LIMIT => spare.push(lent.address),
                _ => dealloc(buffer, LAYOUT),
            }
        }
        recording::get().control.count_many(Loss::Unreported, dropped as u64);
    });
}

/// Writes the finished records at the start of each buffer that CUPTI has kept. One may be being filled in just now, so
/// only those are written that already looked finished a flush ago.
pub fn salvage(tracer: &Tracer) {
    for lent in &mut lock(&BUFFERS).lent {
        // SAFETY: the lock keeps it from being freed, and CUPTI's records end where its zeros begin.
        let records = || unsafe { records(tracer, lent.address as _, LAYOUT.size()) };
        write(tracer, records().take(lent.finished).skip(lent.written));
        // SAFETY: only its times are read.
        let is_over = |record: &*const u32| unsafe { Activity::looks_finished(*record) };
        (lent.written, lent.finished) = (lent.finished, records().take_while(is_over).count().max(lent.finished));
    }
}

/// # Safety
/// The buffer holds CUPTI's records for as long as the result is used.
unsafe fn records(tracer: &Tracer, buffer: *mut u8, bytes: usize) -> impl Iterator<Item = *const u32> {
    let mut record = std::ptr::null();
    // SAFETY: by the contract.
    std::iter::from_fn(move || unsafe {
        ((tracer.cupti.next_record)(buffer, bytes, &mut record) == abi::SUCCESS && *record != 0).then_some(record)
    })
}

fn write(tracer: &Tracer, records: impl Iterator<Item = *const u32>) {
    // SAFETY: they are CUPTI's records.
    let mut activities = records.filter_map(|record| unsafe { Activity::read(record) }).peekable();
    if activities.peek().is_some() {
        let lead = recording::get().clock.wall_clock_lead();
        thread::with(|thread| activities.for_each(|activity| activity.write(tracer, thread, lead)));
    }
}
