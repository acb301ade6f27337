//! Target regions, and their kernels, copies and allocations.
//!
//! On a CPU device each of these takes just as long as its call. On a GPU the call may only queue it, and the GPU's own
//! source has the work, so only the call is recorded.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tachos_wire::record::{Allocation, Device, NameIndex, Record, TransferKind, Work};

use super::ompt::{BEGIN, Code};
use super::{Kind, Site};
use crate::thread::{self, Thread};
use crate::{ask_preload, c_bytes};

type Unused = *const c_void;

/// The calling thread's latest launch, as `preload/offload.c` saw it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Launch {
    name: *const c_char,
    teams: c_int,
    threads: c_int,
}

static LAUNCH: OnceLock<Option<extern "C" fn() -> Launch>> = OnceLock::new();
/// A bit for each device number.
static CPUS: AtomicU64 = AtomicU64::new(0);

pub fn callbacks() -> [(u32, *const ()); 4] {
    // SAFETY: this is its signature in `preload/offload.c`.
    LAUNCH.get_or_init(|| unsafe { ask_preload(c"tachos_launch_reader") });
    [(12, device_initialize as _), (33, target as _), (34, data_operation as _), (35, submit as _)]
}

fn bit(device: c_int) -> u64 {
    1u64.checked_shl(device.cast_unsigned()).unwrap_or(0)
}

unsafe extern "C" fn device_initialize(device: c_int, kind: *const c_char, _: Unused, _: Unused, _: Unused) {
    // SAFETY: the runtime passes a C string. This is what LLVM calls its CPU device.
    if unsafe { c_bytes(kind) }.starts_with(b"generic") {
        CPUS.fetch_or(bit(device), Relaxed);
    }
}

/// Writes the record of the innermost call's work, if the device is a CPU.
fn write(thread: &mut Thread, number: c_int, name: &[u8], make: impl FnOnce(Device, NameIndex) -> Record<'static>) {
    const KEYS: u64 = u64::from_be_bytes(*b"OpenMP\0\0");
    if CPUS.load(Relaxed) & bit(number) != 0 && super::top(thread, Kind::Operation).is_some_and(|call| call.is_recorded)
    {
        thread.write([b"OpenMP CPU device".as_slice(), b"LLVM", name], |[title, vendor, name]| {
            make(Device { key: KEYS + number as u64, name: title, vendor, is_cpu: true }, name)
        });
    }
}

extern "C" fn target(
    kind: u32,
    endpoint: u32,
    device: c_int,
    _: Unused,
    _: Unused,
    data: Option<&mut u64>,
    code: Code,
) {
    const NOWAIT: u32 = 8;
    let name = match kind & !NOWAIT {
        2 => "omp target enter data",
        3 => "omp target exit data",
        4 => "omp target update",
        _ => "omp target",
    };
    if let Some(data) = data {
        *data = device.cast_unsigned().into();
    }
    thread::with(|thread| match endpoint {
        BEGIN => super::open(thread, Kind::Target, name, Site::before(code).text()),
        _ => _ = super::close(thread, Kind::Target),
    });
}

extern "C" fn submit(endpoint: u32, device: Option<&u64>, _: Unused, _requested_teams: u32) {
    thread::with(|thread| {
        if endpoint == BEGIN {
            return super::open(thread, Kind::Operation, "omp target submit", None);
        }
        let launch = LAUNCH.get().copied().flatten().map(|read| read()).filter(|launch| !launch.name.is_null());
        // SAFETY: the name is in the table of the library whose kernel this is.
        let name = launch.map_or(&b"(unnamed)"[..], |launch| unsafe { c_bytes(launch.name) });
        let [teams, threads] =
            launch.map_or([0; 2], |launch| [launch.teams, launch.threads].map(|count| count.max(0) as u64));
        let (grid, workgroup) = ([teams * threads.max(1), 1, 1], [threads, 1, 1]);
        write(thread, device.map_or(-1, |device| *device as c_int), name, |device, name| Record::Perform {
            device,
            work: Work::Kernel { name, grid, workgroup },
        });
        super::close(thread, Kind::Operation);
    });
}

extern "C" fn data_operation(
    endpoint: u32,
    _: Unused,
    _: Unused,
    _: Unused,
    kind: u32,
    from: u64,
    source: c_int,
    to: u64,
    destination: c_int,
    bytes: u64,
    _: Code,
) {
    const ASYNC: u32 = 16;
    let is_peer = CPUS.load(Relaxed) & bit(source) != 0 && CPUS.load(Relaxed) & bit(destination) != 0;
    let (name, device, direction) = match kind & !ASYNC {
        1 => ("omp target alloc", destination, None),
        2 => ("omp target copy to", destination, Some(TransferKind::HostToDevice)),
        3 if is_peer => ("omp target copy between", source, Some(TransferKind::DeviceToDevice)),
        3 => ("omp target copy from", source, Some(TransferKind::DeviceToHost)),
        4 => ("omp target free", source, None),
        _ => return,
    };
    let freed = kind & !ASYNC == 4;
    thread::with(|thread| {
        if endpoint == BEGIN {
            return super::open(thread, Kind::Operation, name, None);
        }
        write(thread, device, b"LLVM", |device, _| match direction {
            Some(kind) => Record::Perform { device, work: Work::Transfer { kind, bytes, from, to } },
            None => Record::Allocation(Allocation { device, address: if freed { from } else { to }, bytes, freed }),
        });
        super::close(thread, Kind::Operation);
    });
}
