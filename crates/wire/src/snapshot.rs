//! A thread's registers and the top of its stack, one to a chunk. The recorder unwinds them, and keeps neither.

use serde::{Deserialize, Serialize};

use crate::buffer::Buffer;

/// By DWARF's numbers, and the program counter last.
pub type Registers = [u64; PC + 1];

#[cfg(target_arch = "x86_64")]
mod numbers {
    pub const FP: usize = 6;
    pub const SP: usize = 7;
    pub const PC: usize = 16;
}

#[cfg(target_arch = "aarch64")]
mod numbers {
    pub const FP: usize = 29;
    pub const SP: usize = 31;
    pub const PC: usize = 32;
}

pub use numbers::{FP, PC, SP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Trace time.
    pub at: u64,
    /// The thread's CPU time since its last snapshot.
    pub cpu_time: u64,
    pub thread_name: [u8; 16],
    /// The program counter, and the others. `None` in the last snapshot of a thread.
    pub registers: Option<(u64, [u64; PC])>,
}

impl Snapshot {
    /// Keeps as much of the stack as fits. False if the buffer is full.
    ///
    /// # Safety
    /// `stack` can be read. It is a raw slice since it holds other functions' variables.
    pub unsafe fn send(&self, buffer: &Buffer, tid: u32, stack: *const [u8]) -> bool {
        buffer.send_chunk(tid, |chunk| {
            let header = postcard::to_slice(self, chunk).map_or(0, |header| header.len());
            let len = stack.len().min(chunk.len() - header);
            // SAFETY: by the contract, and it fits.
            unsafe { chunk.as_mut_ptr().add(header).copy_from_nonoverlapping(stack.cast(), len) };
            header + len
        })
    }

    /// With its stack.
    pub fn read(chunk: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(chunk).ok()
    }
}
