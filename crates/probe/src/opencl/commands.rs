//! Kernels and transfers: gives each an event, and describes it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tachos_wire::record::TransferKind::{self, *};
use tachos_wire::record::{Launch, Record, Work};

use super::abi::{self, Handle, info, info_text, succeeded};
use super::functions::*;
use super::harvest::{self, Command};
use super::queues::Queue;
use super::state;
use super::{Call, memory};
use crate::lock;

/// Whether a function gives the device work that takes time. Markers and barriers do not.
#[inline(always)]
pub fn is_timed(slot: usize) -> bool {
    matches!(slot,
        clEnqueueReadBuffer..=clEnqueueNativeKernel
        | clEnqueueReadBufferRect..=clEnqueueCopyBufferRect
        | clEnqueueFillBuffer..=clEnqueueMigrateMemObjects
        | clEnqueueSVMMemcpy..=clEnqueueSVMUnmap
        | clEnqueueSVMMigrateMem)
}

fn blocks(slot: usize, arguments: &[usize]) -> bool {
    let position = match slot {
        clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage | clEnqueueMapBuffer => 2,
        clEnqueueWriteBuffer | clEnqueueWriteBufferRect | clEnqueueWriteImage | clEnqueueMapImage => 2,
        clEnqueueSVMMemcpy | clEnqueueSVMMap => 1,
        _ => return false,
    };
    arguments.get(position).is_some_and(|blocking| *blocking as u32 != 0)
}

#[inline(never)]
pub unsafe fn enqueue(slot: usize, arguments: &mut [usize]) -> usize {
    static NEXT_LINK: AtomicU64 = AtomicU64::new(1);
    // The two that return an address have their status after the event.
    let returns_address = matches!(slot, clEnqueueMapBuffer | clEnqueueMapImage);
    let handle = arguments.first().copied().unwrap_or(0);
    let mut own_event: Handle = 0;
    let own_place = &raw mut own_event;

    let call = Call::begin(slot);
    let event_argument = arguments.iter_mut().nth_back(returns_address.into()).filter(|_| call.recorded);
    let place = event_argument.map(|argument| {
        if *argument == 0 {
            *argument = own_place as usize;
        }
        *argument as *mut Handle
    });
    // SAFETY: the arguments are the program's, but for a place for the event that outlives the call.
    let result = unsafe { next(slot, arguments) };

    if let Some(place) = place.filter(|_| if returns_address { result != 0 } else { succeeded(result) }) {
        // SAFETY: the call succeeded, so its arguments were valid and the event is written.
        let (event, inquire) = unsafe { (place.read(), || Queue::of(handle).zip(describe(slot, arguments, result))) };
        let launched = call.end_with(inquire, |thread, (queue, work)| {
            let (link, device) = (NEXT_LINK.fetch_add(1, Relaxed), &queue.device);
            let kernel = if let Work::Kernel { name, .. } = &work { name.as_slice() } else { &device.name };
            let written = thread.write([&device.name, &device.vendor, kernel], |[name, vendor, kernel]| {
                let work = work.with_name(|_| kernel);
                Record::Launch(Launch { link, device: device.record(name, vendor), queue: queue.number, work })
            });
            written.then_some((queue, link))
        });
        // SAFETY: the event is live. The probe keeps one reference if it watches it, and none otherwise.
        unsafe {
            match (&launched, place == own_place) {
                (Some(_), false) => next(clRetainEvent, &[event]),
                (None, true) => next(clReleaseEvent, &[event]),
                _ => 0,
            }
        };
        launched.inspect(|(queue, link)| harvest::watch(queue, Command { event, link: *link }));
    } else {
        call.end();
    }
    if blocks(slot, arguments) {
        harvest::after_wait(Some(handle));
    }
    result
}

/// # Safety
/// The call succeeded with these arguments.
unsafe fn describe(slot: usize, arguments: &[usize], result: usize) -> Option<Work<Vec<u8>>> {
    // SAFETY: by the contract, the handles are live and the arrays are as long as OpenCL asks.
    unsafe {
        let array = |address: usize, len: usize| match address {
            0 => &[],
            _ => std::slice::from_raw_parts(address as *const usize, len as u32 as usize),
        };
        let sizes = |sizes: &[usize]| [0, 1, 2].map(|axis| sizes.get(axis).map_or(1, |size| *size as u64));
        let volume = |region| array(region, 3).iter().fold(1, |volume: usize, side| volume.saturating_mul(*side));
        let pixels = |image, region| {
            volume(region).saturating_mul(info(clGetImageInfo, image, abi::IMAGE_ELEMENT_SIZE).unwrap_or(0))
        };
        let name = |kernel| info_text(clGetKernelInfo, kernel, abi::KERNEL_FUNCTION_NAME);
        let single = |name| Work::Kernel { name, grid: [1; 3], workgroup: [1; 3] };

        Some(match (slot, arguments.get(1..)?) {
            (clEnqueueNDRangeKernel, &[kernel, axes, _, global, local, ..]) => Work::Kernel {
                name: name(kernel),
                grid: if global == 0 { [0; 3] } else { sizes(array(global, axes)) },
                workgroup: if local == 0 { [0; 3] } else { sizes(array(local, axes)) },
            },
            (clEnqueueTask, &[kernel, ..]) => single(name(kernel)),
            (clEnqueueNativeKernel, _) => single(b"(native kernel)".to_vec()),

            (clEnqueueReadBuffer, &[from, _, _, bytes, to, ..]) => transfer(DeviceToHost, bytes, from, to),
            (clEnqueueWriteBuffer, &[to, _, _, bytes, from, ..]) => transfer(HostToDevice, bytes, from, to),
            (clEnqueueCopyBuffer, &[from, to, _, _, bytes, ..]) => transfer(DeviceToDevice, bytes, from, to),
            (clEnqueueReadBufferRect, &[from, _, _, _, region, .., to, _, _, _]) => {
                transfer(DeviceToHost, volume(region), from, to)
            }
            (clEnqueueWriteBufferRect, &[to, _, _, _, region, .., from, _, _, _]) => {
                transfer(HostToDevice, volume(region), from, to)
            }
            (clEnqueueCopyBufferRect, &[from, to, _, _, region, ..]) => {
                transfer(DeviceToDevice, volume(region), from, to)
            }
            (clEnqueueReadImage, &[from, _, _, region, _, _, to, ..]) => {
                transfer(DeviceToHost, pixels(from, region), from, to)
            }
            (clEnqueueWriteImage, &[to, _, _, region, _, _, from, ..]) => {
                transfer(HostToDevice, pixels(to, region), from, to)
            }
            (clEnqueueCopyImage, &[from, to, _, _, region, ..])
            | (clEnqueueCopyImageToBuffer, &[from, to, _, region, ..]) => {
                transfer(DeviceToDevice, pixels(from, region), from, to)
            }
            (clEnqueueCopyBufferToImage, &[from, to, _, _, region, ..]) => {
                transfer(DeviceToDevice, pixels(to, region), from, to)
            }
            (clEnqueueSVMMemcpy, &[_, to, from, bytes, ..]) => {
                let kind = match (memory::is_shared(from), memory::is_shared(to)) {
                    (false, false) => HostToHost,
                    (false, true) => HostToDevice,
                    (true, false) => DeviceToHost,
                    (true, true) => DeviceToDevice,
                };
                transfer(kind, bytes, from, to)
            }

            (clEnqueueFillBuffer, &[to, _, _, _, bytes, ..]) | (clEnqueueSVMMemFill, &[to, _, _, bytes, ..]) => {
                transfer(Fill, bytes, 0, to)
            }
            (clEnqueueFillImage, &[to, _, _, region, ..]) => transfer(Fill, pixels(to, region), 0, to),
            (clEnqueueMapBuffer, &[from, _, _, _, bytes, ..]) => map(bytes, from, result),
            (clEnqueueMapImage, &[from, _, _, _, region, ..]) => map(pixels(from, region), from, result),
            (clEnqueueSVMMap, &[_, _, address, bytes, ..]) => map(bytes, address, address),
            (clEnqueueUnmapMemObject, &[to, from, ..]) => unmap(from, to),
            (clEnqueueSVMUnmap, &[address, ..]) => unmap(address, address),
            (clEnqueueMigrateMemObjects, &[count, objects, ..]) => {
                let size = |object: &Handle| info::<usize>(clGetMemObjectInfo, *object, abi::MEM_SIZE);
                transfer(Migrate, array(objects, count).iter().filter_map(size).sum(), 0, 0)
            }
            (clEnqueueSVMMigrateMem, &[count, addresses, lengths, ..]) => {
                // No length, or 0, means the whole allocation.
                let lengths = array(lengths, count).iter().chain(std::iter::repeat(&0));
                let size =
                    |(address, len): (&usize, &usize)| if *len > 0 { *len } else { memory::shared_size(*address) };
                transfer(Migrate, array(addresses, count).iter().zip(lengths).map(size).sum(), 0, 0)
            }
            _ => return None,
        })
    }
}

/// A memory object's handle stands in for its address, which OpenCL keeps to itself.
fn transfer(kind: TransferKind, bytes: usize, from: usize, to: usize) -> Work<Vec<u8>> {
    Work::Transfer { kind, bytes: bytes as u64, from: from as u64, to: to as u64 }
}

fn map(bytes: usize, from: usize, to: usize) -> Work<Vec<u8>> {
    lock(&state::get().mapped).entry(to).or_default().push(bytes);
    transfer(Map, bytes, from, to)
}

fn unmap(from: usize, to: usize) -> Work<Vec<u8>> {
    let mut mapped = lock(&state::get().mapped);
    let mut sizes = mapped.remove(&from).unwrap_or_default();
    let bytes = sizes.pop().unwrap_or(0);
    mapped.extend((!sizes.is_empty()).then_some((from, sizes)));
    transfer(Unmap, bytes, from, to)
}
