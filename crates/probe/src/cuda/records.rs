//! Turns CUPTI's activity records into ours.

use std::convert::Infallible;

use tachos_wire::record::{Deed, Device, Operation, Record, Shape, Source, TransferKind};

use super::{Tracer, abi, calls};
use crate::c_bytes;
use crate::thread::Thread;

pub const KINDS: [u32; 5] = [abi::CONCURRENT_KERNEL, abi::MEMCPY, abi::PEER_MEMCPY, abi::MEMSET, abi::MEMORY];

/// Devices are ordinals, and times are on the wall clock, or 0 while the work is not over.
pub struct Activity<'a> {
    correlation: u32,
    device: u32,
    stream: u32,
    start: u64,
    end: u64,
    deed: Deed<&'a [u8], u32>,
}

impl Activity<'_> {
    /// # Safety
    /// `record` is one of CUPTI's, and outlives the result.
    pub unsafe fn read(record: *const u32) -> Option<Self> {
        // SAFETY: a record starts with its kind, which says what it is.
        Some(unsafe {
            match *record {
                abi::CONCURRENT_KERNEL => {
                    let kernel @ &abi::Kernel { correlation, device, stream, start, end, .. } = &*record.cast();
                    let deed = Deed::Kernel { name: c_bytes(kernel.name), shape: shape(kernel) };
                    Self { correlation, device, stream, start, end, deed }
                }
                kind @ (abi::MEMCPY | abi::MEMSET) => {
                    let abi::Transfer { correlation, device, stream, start, end, direction, bytes, .. } =
                        *record.cast();
                    let kind = if kind == abi::MEMSET { TransferKind::Fill } else { copy_kind(direction) };
                    Self { correlation, device, stream, start, end, deed: Deed::Transfer { kind, bytes } }
                }
                abi::PEER_MEMCPY => {
                    let abi::PeerCopy { correlation, from_device, to_device, stream, start, end, bytes, .. } =
                        *record.cast();
                    let deed = Deed::PeerCopy { to: to_device, bytes };
                    Self { correlation, device: from_device, stream, start, end, deed }
                }
                abi::MEMORY => {
                    let abi::Memory { correlation, device, time, address, bytes, operation, memory_kind, .. } =
                        *record.cast();
                    // These are a module's variables, which no call of the program's asked for.
                    if [abi::DEVICE_STATIC, abi::MANAGED_STATIC].contains(&memory_kind) {
                        return None;
                    }
                    let on_host = [abi::PAGEABLE, abi::PINNED].contains(&memory_kind);
                    let deed = Deed::Memory { address, bytes, freed: operation == abi::RELEASE, on_host };
                    Self { correlation, device, stream: 0, start: time, end: time, deed }
                }
                _ => return None,
            }
        })
    }

    /// # Safety
    /// `record` is one of CUPTI's, which it may still be filling in.
    pub unsafe fn looks_finished(record: *const u32) -> bool {
        // SAFETY: a record starts with its kind, which says what it is.
        let end = unsafe {
            match record.read_volatile() {
                abi::CONCURRENT_KERNEL => (&raw const (*record.cast::<abi::Kernel>()).end).read_volatile(),
                abi::MEMORY => (&raw const (*record.cast::<abi::Memory>()).time).read_volatile(),
                abi::MEMCPY | abi::MEMSET | abi::PEER_MEMCPY => {
                    (&raw const (*record.cast::<abi::Transfer>()).end).read_volatile()
                }
                _ => 0,
            }
        };
        end != 0
    }

    /// `wall_clock_lead` is how far that clock is ahead of trace time.
    pub fn write(&self, tracer: &Tracer, thread: &mut Thread, wall_clock_lead: u64) {
        if calls::was_skipped(self.correlation) {
            return;
        }
        let (key, name) = tracer.devices.get(self.device);
        let (peer_key, detail) = match self.deed {
            Deed::Kernel { name, .. } => (0, name),
            Deed::PeerCopy { to, .. } => tracer.devices.get(to),
            _ => (key, name),
        };
        let is_over = 0 < self.start && self.start <= self.end;
        let times = is_over.then(|| (self.start.wrapping_sub(wall_clock_lead), self.end - self.start));
        let (start, duration) = times.unwrap_or_default();
        thread.write([name, b"NVIDIA", detail], |[name, vendor, detail]| {
            let device = |key, name| Device { key, name, vendor, is_cpu: false };
            let Ok(deed) = self.deed.resolve::<_, _, Infallible>(|_| Ok(detail), |_| Ok(device(peer_key, detail)));
            let (correlation, device, stream) = (self.correlation.into(), device(key, name), self.stream);
            Record::Operation(Operation { source: Source::Cuda, correlation, device, stream, start, duration, deed })
        });
    }
}

fn shape(kernel: &abi::Kernel) -> Shape {
    let mut grid = kernel.blocks.map(u64::from);
    grid.iter_mut().zip(kernel.block).for_each(|(blocks, threads)| *blocks *= u64::from(threads));
    Shape {
        grid,
        workgroup: kernel.block,
        shared_bytes: kernel.static_shared_bytes.saturating_add(kernel.dynamic_shared_bytes),
        scratch_bytes: kernel.local_bytes,
        registers: kernel.registers,
    }
}

/// From `CUpti_ActivityMemcpyKind`, where an array is on the device.
fn copy_kind(direction: u8) -> TransferKind {
    match direction {
        1 | 3 => TransferKind::HostToDevice,
        2 | 4 => TransferKind::DeviceToHost,
        9 => TransferKind::HostToHost,
        _ => TransferKind::DeviceToDevice,
    }
}
