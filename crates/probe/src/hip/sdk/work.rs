//! Kernels and copies. Each begins on the thread that gives it, where its call is known, and ends on one of HSA's.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Mutex, OnceLock};

use tachos_wire::record::{Deed, Shape, TransferKind};

use super::abi::{self, Agent, Event, Sdk};
use crate::hip::calls;
use crate::hip::devices::{self, Gpu, Work};
use crate::{c_bytes, keeping_errno, lock};

/// By the SDK's ids.
static AGENTS: OnceLock<Vec<(u64, Gpu)>> = OnceLock::new();
/// The ids of those that are GPUs.
static GPUS: OnceLock<Vec<u64>> = OnceLock::new();
/// Those that are loaded, likewise.
static KERNELS: Mutex<BTreeMap<u64, Kernel>> = Mutex::new(BTreeMap::new());

struct Kernel {
    name: Box<[u8]>,
    registers: u16,
}

/// Gives the SDK's status.
pub fn describe_agents(sdk: &Sdk) -> u32 {
    unsafe extern "C" fn visit(_: u32, agents: *const *const Agent, count: usize, _: *mut c_void) -> u32 {
        // SAFETY: the SDK gives that many, with C strings.
        let describe = |index| unsafe {
            let agent = &**agents.add(index);
            let name = [agent.product, agent.name].map(|name| c_bytes(name)).into_iter().find(|name| !name.is_empty());
            (agent.id, Gpu { node: agent.node, name: name.unwrap_or_default().into() })
        };
        let _ = AGENTS.set((0..count).map(describe).collect());
        // SAFETY: as above.
        let all = (0..count).map(|index| unsafe { &**agents.add(index) });
        let _ = GPUS.set(all.filter(|agent| agent.kind == abi::GPU_AGENT).map(|agent| agent.id).collect());
        0
    }
    // SAFETY: `visit` has that signature. The SDK refuses only a larger structure than its own.
    unsafe { (sdk.each_agent)(abi::AGENT_VERSION, visit, size_of::<Agent>(), std::ptr::null_mut()) }
}

fn agent(id: u64) -> &'static Gpu {
    AGENTS
        .get()
        .and_then(|agents| agents.iter().find(|(known, _)| *known == id))
        .map_or(&devices::UNKNOWN, |(_, gpu)| gpu)
}

/// # Safety
/// The event is of a code object.
pub unsafe fn symbol<const WORDS: usize>(event: &Event<WORDS>) {
    if event.operation != abi::KERNEL_SYMBOL {
        return;
    }
    // SAFETY: the operation says what the payload is.
    let symbol = unsafe { &*event.payload.cast::<abi::KernelSymbol>() };
    // SAFETY: its name is a C string.
    let kernel = || Kernel { name: unsafe { c_bytes(symbol.name) }.into(), registers: symbol.vector_registers as u16 };
    keeping_errno(|| match event.phase {
        abi::ENTER => lock(&KERNELS).insert(symbol.id, kernel()),
        _ => lock(&KERNELS).remove(&symbol.id),
    });
}

/// # Safety
/// The event is of a dispatch.
pub unsafe fn dispatch<const WORDS: usize>(event: &Event<WORDS>, correlation: &mut u64) {
    if event.phase == abi::ENTER {
        *correlation = calls::current();
    } else if event.operation == abi::DISPATCH_COMPLETE {
        // SAFETY: by the contract.
        let dispatch = unsafe { *event.payload.cast() };
        if !keeping_errno(|| super::counting::hold_back(dispatch, *correlation)) {
            write_kernel(&dispatch, *correlation);
        }
    }
}

pub fn write_kernel(dispatch: &abi::Dispatch, correlation: u64) {
    let &abi::Dispatch { workgroup, shared_bytes, scratch_bytes, .. } = dispatch;
    let kernels = lock(&KERNELS);
    let (name, registers) =
        kernels.get(&dispatch.kernel).map_or((&[][..], 0), |kernel| (&kernel.name, kernel.registers));
    let shape = Shape { grid: dispatch.grid.map(u64::from), workgroup, shared_bytes, scratch_bytes, registers };
    let (gpu, times) = (agent(dispatch.agent), devices::times(dispatch.start, dispatch.end));
    Work { correlation, gpu, stream: dispatch.queue as u32, times, deed: Deed::Kernel { name, shape } }.write();
}

pub fn kernel_name(id: u64) -> Box<[u8]> {
    lock(&KERNELS).get(&id).map(|kernel| kernel.name.clone()).unwrap_or_default()
}

/// Its place among the GPUs.
pub fn device_number(id: u64) -> u32 {
    GPUS.get().and_then(|gpus| gpus.iter().position(|known| *known == id)).unwrap_or(0) as u32
}

/// # Safety
/// The event is of a copy.
pub unsafe fn copy<const WORDS: usize>(event: &Event<WORDS>, correlation: &mut u64) {
    if event.phase == abi::ENTER {
        *correlation = calls::current();
        return;
    }
    // SAFETY: by the contract.
    let &abi::Copy { start, end, to, from, bytes, .. } = unsafe { &*event.payload.cast() };
    let transfer = |kind| Deed::Transfer { kind, bytes };
    let (gpu, deed) = match event.operation {
        abi::HOST_TO_HOST => (devices::owner(0), transfer(TransferKind::HostToHost)),
        abi::HOST_TO_DEVICE => (agent(to), transfer(TransferKind::HostToDevice)),
        abi::DEVICE_TO_HOST => (agent(from), transfer(TransferKind::DeviceToHost)),
        _ if from == to => (agent(from), transfer(TransferKind::DeviceToDevice)),
        _ => (agent(from), Deed::PeerCopy { to: agent(to), bytes }),
    };
    Work { correlation: *correlation, gpu, stream: 0, times: devices::times(start, end), deed }.write();
}
