//! The layouts of the records that our events produce, as `perf_event_open(2)` gives them.

use perf_event_open_sys::bindings as perf;
use tachos_wire::snapshot::{PC, Registers};

use tachos_counters::perf::Ring;

#[cfg(target_arch = "x86_64")]
pub const REGISTER_MASK: u64 = 0xff_01ff;
#[cfg(target_arch = "aarch64")]
pub const REGISTER_MASK: u64 = (1 << 33) - 1;

#[cfg(target_arch = "x86_64")]
fn in_dwarf_order(registers: Registers) -> Registers {
    let [ax, bx, cx, dx, si, di, bp, sp, ip, r8, r9, r10, r11, r12, r13, r14, r15] = registers;
    [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip]
}

#[cfg(target_arch = "aarch64")]
fn in_dwarf_order(registers: Registers) -> Registers {
    registers
}

pub struct Record<'a> {
    pub pid: u32,
    pub tid: u32,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Sample {
        registers: Registers,
        stack: &'a [u8],
        /// Its period, if samples have theirs.
        events: u64,
    },
    /// Of executable memory.
    Map {
        start: u64,
        len: u64,
        offset: u64,
        inode: u64,
        path: &'a [u8],
    },
    Name {
        name: &'a [u8],
        is_exec: bool,
    },
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
    SwitchIn,
    SwitchOut {
        is_preempted: bool,
    },
    Lost(u64),
}

/// The time and length of a ring's oldest record.
pub fn peek(ring: &Ring) -> Option<(u64, usize)> {
    let header = ring.word(0)?;
    let (kind, len) = (header as u32, (header >> 48) as usize);
    Some((ring.word(if kind == perf::PERF_RECORD_SAMPLE { 2 } else { (len / 8).checked_sub(1)? })?, len))
}

pub fn parse(bytes: &[u8], has_periods: bool) -> Option<Record<'_>> {
    let words = bytes.as_chunks::<8>().0;
    let word = |index: usize| words.get(index).copied().map(u64::from_ne_bytes);
    let pair = |index| word(index).map(|word| (word as u32, (word >> 32) as u32));
    let text = |index: usize| bytes.get(8 * index..)?.split(|byte| *byte == 0).next();
    let (kind, flags) = pair(0)?;
    let (mut task, abi) = (pair(1)?, 3 + usize::from(has_periods));
    let body = match kind {
        perf::PERF_RECORD_SAMPLE if word(abi)? != u64::from(perf::PERF_SAMPLE_REGS_ABI_NONE) => {
            let registers = in_dwarf_order(words.get(abi + 1..)?.first_chunk::<{ PC + 1 }>()?.map(u64::from_ne_bytes));
            let (start, room) = (abi + PC + 3, word(abi + PC + 2)? as usize);
            let used = if room == 0 { 0 } else { word(start + room / 8)? as usize };
            Body::Sample { registers, stack: bytes.get(8 * start..)?.get(..used.min(room))?, events: word(3)? }
        }
        perf::PERF_RECORD_MMAP2 => {
            Body::Map { start: word(2)?, len: word(3)?, offset: word(4)?, inode: word(6)?, path: text(9)? }
        }
        perf::PERF_RECORD_COMM => Body::Name { name: text(2)?, is_exec: flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0 },
        perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
            let ((pid, parent_pid), (tid, parent_tid)) = (task, pair(2)?);
            task = (pid, tid);
            if kind == perf::PERF_RECORD_FORK { Body::Fork { parent_pid, parent_tid } } else { Body::Exit }
        }
        perf::PERF_RECORD_SWITCH if flags & perf::PERF_RECORD_MISC_SWITCH_OUT == 0 => Body::SwitchIn,
        perf::PERF_RECORD_SWITCH => {
            Body::SwitchOut { is_preempted: flags & perf::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 }
        }
        perf::PERF_RECORD_LOST => Body::Lost(word(2)?),
        _ => return None,
    };
    Some(Record { pid: task.0, tid: task.1, body })
}
