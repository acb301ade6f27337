//! Allocations, which only their calls tell of.

use std::collections::BTreeMap;
use std::sync::Mutex;

use tachos_wire::record::Deed;

use super::calls::Correlation;
use super::devices::{self, Gpu, Work};
use crate::{keeping_errno, lock, recording};

#[derive(Clone, Copy)]
struct Block {
    bytes: u64,
    gpu: &'static Gpu,
    on_host: bool,
}

/// One for each live allocation, by its address. It is kept up in a pause too.
static BLOCKS: Mutex<BTreeMap<u64, Block>> = Mutex::new(BTreeMap::new());

pub fn allocate(address: u64, bytes: u64, on_host: bool, correlation: Correlation) {
    let block = Block { bytes, gpu: devices::owner(address), on_host };
    keeping_errno(|| lock(&BLOCKS).insert(address, block));
    report(address, block, false, correlation);
}

pub fn free(address: u64, correlation: Correlation) {
    let block = keeping_errno(|| lock(&BLOCKS).remove(&address));
    block.inspect(|block| report(address, *block, true, correlation));
}

fn report(address: u64, Block { bytes, gpu, on_host }: Block, freed: bool, correlation: Correlation) {
    let (now, deed) = (recording::get().clock.monotonic(), Deed::Memory { address, bytes, freed, on_host });
    Work { correlation, gpu, stream: 0, times: (now, 0), deed }.write();
}
