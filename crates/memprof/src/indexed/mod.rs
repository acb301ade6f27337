//! The form that `clang -fmemory-profile-use` reads, in versions 2 to 4.

mod data;
mod radix;
mod read;
mod table;
mod write;

pub(crate) use read::read;
pub use write::{dropped, write};

pub(crate) const MAGIC: [u8; 8] = *b"\xfflprofi\x81";
const HAS_MEMPROF: u64 = 1 << 62;
const FRAME_BYTES: usize = 17;

trait Put {
    fn put(&mut self, number: u64);
    /// Over one that was put earlier.
    fn put_at(&mut self, at: usize, number: u64);
}

impl Put for Vec<u8> {
    fn put(&mut self, number: u64) {
        self.extend(number.to_le_bytes());
    }

    fn put_at(&mut self, at: usize, number: u64) {
        self[at..at + 8].copy_from_slice(&number.to_le_bytes());
    }
}
