//! What the layer knows of this process's OpenCL objects.
//!
//! No lock here is ever held across a call into the driver, which may run the program's callbacks, and they may call
//! OpenCL again.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex};

use super::abi::Handle;
use super::device::DeviceInfo;
use super::memory::Block;
use super::queues::Queue;
use crate::recording;

#[derive(Default)]
pub struct State {
    process: u64,
    /// An entry stays until its handle is used again, since events outlive their queue.
    pub queues: Mutex<BTreeMap<Handle, Arc<Queue>>>,
    pub devices: Mutex<BTreeMap<Handle, Arc<DeviceInfo>>>,
    /// Memory objects by handle, and shared virtual memory by address.
    pub blocks: Mutex<BTreeMap<usize, Block>>,
    /// The sizes of the mappings at each address.
    pub mapped: Mutex<BTreeMap<usize, Vec<usize>>>,
    pub harvester_running: AtomicBool,
}

/// A forked child starts anew, since its parent's threads may have held any lock.
pub fn get() -> &'static State {
    static CURRENT: AtomicPtr<State> = AtomicPtr::new(ptr::null_mut());
    let process = recording::get().process.identity();
    loop {
        let current = CURRENT.load(Acquire);
        // SAFETY: states are leaked.
        let known = unsafe { current.as_ref() };
        if let Some(state) = known.filter(|state| state.process == process) {
            return state;
        }
        let inherited = known.and_then(|parent| parent.queues.try_lock().ok());
        let queues = inherited.iter().flat_map(|queues| queues.iter());
        let queues = Mutex::new(queues.map(|(handle, queue)| (*handle, Arc::new(queue.without_work()))).collect());
        let fresh = Box::into_raw(Box::new(State { process, queues, ..State::default() }));
        let _ = CURRENT.compare_exchange(current, fresh, AcqRel, Acquire);
    }
}
