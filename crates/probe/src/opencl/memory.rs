//! Allocations: memory objects, which end with the program's last reference, and shared virtual memory.

use std::sync::Arc;

use tachos_wire::record::{Allocation, Record};

use super::abi::{self, Handle, info, info_array, succeeded};
use super::device::DeviceInfo;
use super::functions::*;
use super::state;
use super::{Call, traced};
use crate::lock;
use crate::thread::Thread;

#[derive(Clone)]
pub struct Block {
    /// The context's first device: OpenCL does not say where the memory is.
    device: Arc<DeviceInfo>,
    bytes: usize,
    references: u32,
    shared: bool,
}

impl Block {
    fn write(&self, thread: &mut Thread, address: usize, freed: bool) {
        thread.write([&self.device.name[..], &self.device.vendor], |[name, vendor]| {
            let device = self.device.record(name, vendor);
            Record::Allocation(Allocation { device, address: address as u64, bytes: self.bytes as u64, freed })
        });
    }
}

/// The size of the shared allocation that holds `address`, or 0.
pub fn shared_size(address: usize) -> usize {
    let blocks = lock(&state::get().blocks);
    let below = blocks.range(..=address).next_back();
    below.filter(|(start, block)| block.shared && address - *start < block.bytes).map_or(0, |(_, block)| block.bytes)
}

pub fn is_shared(address: usize) -> bool {
    shared_size(address) > 0
}

/// Blocks are tracked in a pause too, so that a later free or copy is understood.
pub unsafe fn allocate(slot: usize, arguments: &[usize]) -> usize {
    let call = Call::begin(slot);
    // SAFETY: the arguments are the program's.
    let address = unsafe { next(slot, arguments) };
    let recorded = call.recorded;
    // SAFETY: the call succeeded, so its context is live and so is what it made.
    let track = || unsafe {
        let context = *arguments.first().filter(|_| address != 0)?;
        let device = DeviceInfo::of(*info_array::<Handle>(clGetContextInfo, context, abi::CONTEXT_DEVICES).first()?);
        let shared = slot == clSVMAlloc;
        let bytes = if shared { *arguments.get(2)? } else { info(clGetMemObjectInfo, address, abi::MEM_SIZE)? };
        let block = Block { device, bytes, references: 1, shared };
        lock(&state::get().blocks).insert(address, block.clone());
        Some(block)
    };
    call.end_with(track, |thread, block| recorded.then(|| block.write(thread, address, false)));
    address
}

pub unsafe fn retain(arguments: &[usize]) -> usize {
    // SAFETY: the arguments are the program's.
    let status = unsafe { traced(clRetainMemObject, arguments) };
    let mut blocks = lock(&state::get().blocks);
    if let Some(block) = arguments.first().and_then(|object| blocks.get_mut(object)).filter(|_| succeeded(status)) {
        block.references += 1;
    }
    status
}

pub unsafe fn release(slot: usize, arguments: &[usize]) -> usize {
    let addresses = match (slot, arguments) {
        // SAFETY: the program passes this many addresses.
        (clEnqueueSVMFree, &[_, count, addresses @ (1..), ..]) => unsafe {
            std::slice::from_raw_parts(addresses as *const usize, count as u32 as usize)
        },
        (clReleaseMemObject | clSVMFree, [.., address]) => std::slice::from_ref(address),
        _ => &[],
    };
    // Forgotten first: once they are freed, another thread may be given the same addresses.
    let freed: Vec<_> = addresses.iter().filter_map(|address| Some((*address, drop_reference(*address)?))).collect();
    let call = Call::begin(slot);
    // SAFETY: the arguments are the program's.
    let status = unsafe { next(slot, arguments) };
    if slot != clSVMFree && !succeeded(status) {
        call.end();
        lock(&state::get().blocks).extend(freed);
    } else if call.recorded && !freed.is_empty() {
        call.end_with(
            || Some(freed),
            |thread, freed| {
                freed.iter().for_each(|(address, block)| block.write(thread, *address, true));
                Some(())
            },
        );
    } else {
        call.end();
    }
    status
}

/// Gives the block if that was its last reference.
fn drop_reference(address: usize) -> Option<Block> {
    let mut blocks = lock(&state::get().blocks);
    let block = blocks.get_mut(&address)?;
    if block.references > 1 {
        block.references -= 1;
        return None;
    }
    blocks.remove(&address)
}
