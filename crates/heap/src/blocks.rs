//! The recorded blocks that have not been freed, by address.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use crate::lock::Lock;
use crate::scatter;
use crate::table::Table;

const SHARDS: usize = 256;
/// Allocators give each thread stretches at least this long, so threads seldom meet in a shard.
const STRETCH_BITS: u32 = 21;

/// How many of them start in each 256 bytes, modulo 4 GiB, so that `free` lets most others pass with one load. What a
/// forked child inherits only costs it a look-up. `front.h` has its shape too.
#[unsafe(export_name = "tachos_heap_filter")]
static FILTER: [AtomicU8; 1 << 24] = [const { AtomicU8::new(0) }; _];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block {
    pub tally: u32,
    /// What it stands for.
    pub count: u32,
    /// The same, and in the top 16 bits its watch.
    bytes: u64,
    pub born: u64,
}

impl Block {
    #[inline(always)]
    pub fn new(tally: u32, count: u32, bytes: u64, watch: u16, born: u64) -> Self {
        Self { tally, count, bytes: bytes | u64::from(watch) << 48, born }
    }

    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.bytes & (u64::MAX >> 16)
    }

    /// 0 if it has none.
    #[inline(always)]
    pub fn take_watch(&mut self) -> u16 {
        let bytes = self.bytes();
        (core::mem::replace(&mut self.bytes, bytes) >> 48) as u16
    }
}

pub struct Blocks([Lock<Table<Block>>; SHARDS]);

/// A count that has reached the top stays there.
fn filter(address: u64, change: i8) {
    let next = |count: u8| count.checked_add_signed(change).filter(|_| count < u8::MAX);
    FILTER.get((address >> 8) as usize % FILTER.len()).map(|count| count.fetch_update(Relaxed, Relaxed, next));
}

impl Blocks {
    #[inline(always)]
    fn shard(&self, address: u64) -> Option<&Lock<Table<Block>>> {
        self.0.get((scatter(address >> STRETCH_BITS) >> 56) as usize)
    }

    /// Gives the block that was there, whose free was not seen. The outer `None` is for no memory.
    #[inline(always)]
    pub fn insert(&self, address: u64, block: Block, is_filtered: bool) -> Option<Option<Block>> {
        let old = self.shard(address)?.with(|table| table.insert(address, block))?;
        if is_filtered && old.is_none() {
            filter(address, 1);
        }
        Some(old)
    }

    #[inline(always)]
    pub fn remove(&self, address: u64, is_filtered: bool) -> Option<Block> {
        let block = self.shard(address)?.with(|table| table.remove(address))?;
        if is_filtered {
            filter(address, -1);
        }
        Some(block)
    }
}
