//! Turns on profiling in every queue, and shows the program its queues and events as it made them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::abi::{self, Handle, info, succeeded};
use super::device::DeviceInfo;
use super::functions::*;
use super::harvest::{self, InFlight};
use super::state;
use super::{Call, traced};
use crate::lock;

pub struct Queue {
    pub number: u32,
    pub device: Arc<DeviceInfo>,
    pub out_of_order: AtomicBool,
    pub in_flight: InFlight,
    /// Whether profiling is on for the probe alone.
    hides_profiling: AtomicBool,
    /// The property list that the program gave, if the driver got another.
    asked: Option<Vec<u64>>,
}

impl Queue {
    pub fn known(handle: Handle) -> Option<Arc<Self>> {
        lock(&state::get().queues).get(&handle).cloned()
    }

    /// Also finds a queue that was made behind the layer's back, by an extension.
    ///
    /// # Safety
    /// `handle` is a live queue.
    pub unsafe fn of(handle: Handle) -> Option<Arc<Self>> {
        // SAFETY: by the contract.
        Self::known(handle).or_else(|| unsafe { Self::register(handle, false, None) })
    }

    unsafe fn register(handle: Handle, hides_profiling: bool, asked: Option<Vec<u64>>) -> Option<Arc<Self>> {
        static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);
        // SAFETY: the queue is live, and keeps its device so.
        let (device, properties) = unsafe {
            let device = DeviceInfo::of(info(clGetCommandQueueInfo, handle, abi::QUEUE_DEVICE)?);
            (device, info::<u64>(clGetCommandQueueInfo, handle, abi::QUEUE_PROPERTIES)?)
        };
        let queue = Arc::new(Self {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            device,
            out_of_order: (properties & abi::QUEUE_OUT_OF_ORDER != 0).into(),
            in_flight: InFlight::default(),
            hides_profiling: hides_profiling.into(),
            asked,
        });
        let replaced = lock(&state::get().queues).insert(handle, queue.clone());
        // Its handle was free, so all its work is over.
        replaced.inspect(|old| harvest::collect(old));
        Some(queue)
    }

    pub fn without_work(&self) -> Self {
        Self {
            number: self.number,
            device: self.device.clone(),
            out_of_order: self.out_of_order.load(Relaxed).into(),
            in_flight: InFlight::default(),
            hides_profiling: self.hides_profiling.load(Relaxed).into(),
            asked: self.asked.clone(),
        }
    }

    fn hiding(handle: Handle) -> Option<Arc<Self>> {
        Self::known(handle).filter(|queue| queue.hides_profiling.load(Relaxed))
    }
}

/// A property list with its closing 0. Null gives an empty one.
unsafe fn read_list(list: *const u64) -> Vec<u64> {
    if list.is_null() {
        return Vec::new();
    }
    // SAFETY: a list is pairs of a name and a value, ended by a name of 0.
    unsafe {
        let end = (0..).step_by(2).find(|index| *list.add(*index) == 0).unwrap_or(0);
        std::slice::from_raw_parts(list, end + 1).to_vec()
    }
}

/// The list with profiling added, unless it is there already or the queue lives on the device.
fn with_profiling(asked: &[u64]) -> Option<Vec<u64>> {
    let name = u64::from(abi::QUEUE_PROPERTIES);
    let mut pairs = asked.as_chunks::<2>().0.to_vec();
    match pairs.iter_mut().find(|[other, _]| *other == name) {
        Some([_, bits]) if *bits & (abi::QUEUE_PROFILING | abi::QUEUE_ON_DEVICE) != 0 => return None,
        Some([_, bits]) => *bits |= abi::QUEUE_PROFILING,
        None => pairs.push([name, abi::QUEUE_PROFILING]),
    }
    Some(pairs.into_iter().flatten().chain([0]).collect())
}

pub unsafe fn create(slot: usize, arguments: &[usize]) -> usize {
    // SAFETY: the arguments are the program's, but for properties that outlive the call.
    unsafe {
        let &[context, device, properties, status] = arguments else { return traced(slot, arguments) };
        let asked = (slot == clCreateCommandQueueWithProperties).then(|| read_list(properties as _));
        let list = asked.as_deref().and_then(with_profiling);
        let forced = match &list {
            Some(list) => list.as_ptr() as usize,
            None if asked.is_some() => properties,
            None => properties | abi::QUEUE_PROFILING as usize,
        };
        let call = Call::begin(slot);
        let mut queue = next(slot, &[context, device, forced, status]);
        let hides_profiling = queue != 0 && forced != properties;
        if queue == 0 && forced != properties {
            queue = next(slot, arguments);
        }
        call.end();
        if queue != 0 {
            Queue::register(queue, hides_profiling, asked.filter(|_| hides_profiling));
        }
        queue
    }
}

/// OpenCL 1.0's way to change a queue. Profiling stays on, and only seems to follow.
pub unsafe fn set_property(arguments: &[usize]) -> usize {
    // SAFETY: the arguments are the program's, less one bit.
    unsafe {
        let &[handle, bits, enable, old] = arguments else { return traced(clSetCommandQueueProperty, arguments) };
        let enable = enable as u32 != 0;
        let passed = if enable { bits } else { bits & !abi::QUEUE_PROFILING as usize };
        let status = traced(clSetCommandQueueProperty, &[handle, passed, enable.into(), old]);
        if let (true, Some(queue)) = (succeeded(status), Queue::known(handle)) {
            if let (true, Some(old)) = (queue.hides_profiling.load(Relaxed), (old as *mut u64).as_mut()) {
                *old &= !abi::QUEUE_PROFILING;
            }
            if bits as u64 & abi::QUEUE_PROFILING != 0 {
                queue.hides_profiling.store(!enable, Relaxed);
            }
            if bits as u64 & abi::QUEUE_OUT_OF_ORDER != 0 {
                queue.out_of_order.store(enable, Relaxed);
            }
        }
        status
    }
}

pub unsafe fn queue_info(arguments: &[usize]) -> usize {
    const SLOT: usize = clGetCommandQueueInfo;
    // SAFETY: the arguments are the program's, and a value is only touched where the driver would write one.
    unsafe {
        let &[handle, parameter, room, value, size] = arguments else { return traced(SLOT, arguments) };
        match (parameter as u32, Queue::hiding(handle)) {
            (abi::QUEUE_PROPERTIES, Some(_)) => {
                let (status, bits) = (traced(SLOT, arguments), value as *mut u64);
                if succeeded(status) && !bits.is_null() {
                    bits.write_unaligned(bits.read_unaligned() & !abi::QUEUE_PROFILING);
                }
                status
            }
            (abi::QUEUE_PROPERTIES_ARRAY, Some(queue)) if queue.asked.is_some() => {
                // The driver still decides whether it knows the query.
                let mut its_size = 0usize;
                let status = traced(SLOT, &[handle, parameter, 0, 0, &raw mut its_size as usize]);
                let asked = queue.asked.as_deref().unwrap_or_default();
                if succeeded(status) { abi::answer(asked, room, value as _, size as _) as usize } else { status }
            }
            _ => traced(SLOT, arguments),
        }
    }
}

pub unsafe fn profiling_info(arguments: &[usize]) -> usize {
    // SAFETY: the arguments are the program's.
    unsafe {
        let queue = arguments.first().and_then(|event| info(clGetEventInfo, *event, abi::EVENT_QUEUE));
        if queue.and_then(Queue::hiding).is_none() {
            return traced(clGetEventProfilingInfo, arguments);
        }
    }
    Call::begin(clGetEventProfilingInfo).end();
    abi::PROFILING_INFO_NOT_AVAILABLE as usize
}

pub unsafe fn event_info(arguments: &[usize]) -> usize {
    // SAFETY: the arguments are the program's, and a value is only touched once the driver has written it.
    unsafe {
        let ask = || traced(clGetEventInfo, arguments);
        let &[event, parameter, _, value @ (1..), _] = arguments else { return ask() };
        let (value, queue) = (value as *mut i32, || info(clGetEventInfo, event, abi::EVENT_QUEUE));
        match parameter as u32 {
            abi::EVENT_REFERENCE_COUNT => {
                let Some(queue) = queue().and_then(Queue::known) else { return ask() };
                let _turn = queue.in_flight.take_turn();
                let status = ask();
                if succeeded(status) && queue.in_flight.holds(event) {
                    value.write_unaligned(value.read_unaligned() - 1);
                }
                status
            }
            // Polling is a way of waiting too.
            abi::EVENT_STATUS => {
                let status = ask();
                if succeeded(status) && value.read_unaligned() <= abi::COMPLETE {
                    harvest::after_wait(queue());
                }
                status
            }
            _ => ask(),
        }
    }
}
