//! The GPUs, and the work that they have done. A GPU is known by its node in the kernel's driver, which is the same in
//! every process, whichever of them it is shown.

use std::convert::Infallible;
use std::ffi::c_void;
use std::sync::{LazyLock, OnceLock};

use tachos_wire::record::{Deed, Device, Operation, Record, Source};

use super::calls::{self, Correlation};
use crate::{Library, functions};
use crate::{recording, thread};

const NAME: u32 = 0;
const DEVICE_TYPE: u32 = 17;
const GPU_TYPE: u32 = 1;
const DRIVER_NODE: u32 = 0xa004;
const PRODUCT_NAME: u32 = 0xa009;

/// The start of `hsa_amd_pointer_info_t`, which may be cut short.
#[repr(C)]
#[derive(Default)]
pub struct PointerInfo {
    size: u32,
    kind: u32,
    unread: [u64; 4],
    owner: u64,
}

functions!(Hsa {
    each_agent = c"hsa_iterate_agents" (extern "C" fn(u64, &mut Vec<u64>) -> u32, *mut c_void);
    agent_info = c"hsa_agent_get_info" (u64, u32, *mut c_void);
    pointer_info = c"hsa_amd_pointer_info" (u64, &mut PointerInfo, usize, usize, usize);
});

pub struct Gpu {
    pub node: u32,
    pub name: Vec<u8>,
}

/// As the HSA runtime tells of them, with their agents' handles.
struct Agents {
    hsa: Hsa,
    gpus: Vec<(u64, Gpu)>,
}

static AGENTS: OnceLock<Option<Agents>> = OnceLock::new();
pub static UNKNOWN: Gpu = Gpu { node: u32::MAX, name: Vec::new() };

/// Call it only once HSA has started.
fn agents() -> Option<&'static Agents> {
    AGENTS.get_or_init(|| calls::unseen(ask_for_agents)).as_ref()
}

fn ask_for_agents() -> Option<Agents> {
    extern "C" fn add(agent: u64, agents: &mut Vec<u64>) -> u32 {
        agents.push(agent);
        0
    }
    let path = Library::find_loaded("libhsa-runtime64")?;
    let (hsa, mut agents) = (Library::open(&path, libc::RTLD_NOLOAD).and_then(Hsa::of).ok()?, Vec::<u64>::new());
    // SAFETY: `add` takes that list.
    unsafe { (hsa.each_agent)(add, (&raw mut agents).cast()) };
    let describe = |agent| {
        let ask = |attribute| {
            let mut answer = [0_u32; 16];
            // SAFETY: none of these attributes is longer.
            unsafe { (hsa.agent_info)(agent, attribute, answer.as_mut_ptr().cast()) };
            answer
        };
        let text = |attribute| ask(attribute).into_iter().flat_map(u32::to_ne_bytes).take_while(|byte| *byte != 0);
        let name =
            [PRODUCT_NAME, NAME].map(|name| text(name).collect::<Vec<_>>()).into_iter().find(|name| !name.is_empty());
        let ([kind, ..], [node, ..]) = (ask(DEVICE_TYPE), ask(DRIVER_NODE));
        (kind == GPU_TYPE).then(|| (agent, Gpu { node, name: name.unwrap_or_default() }))
    };
    let gpus = agents.into_iter().filter_map(describe).collect();
    Some(Agents { hsa, gpus })
}

/// Does it now, so that no thread of the runtime's has to.
pub fn describe() {
    agents();
}

pub fn of_node(node: u32) -> &'static Gpu {
    agents().and_then(|agents| agents.gpus.iter().find(|(_, gpu)| gpu.node == node)).map_or(&UNKNOWN, |(_, gpu)| gpu)
}

/// The GPU that has this memory, or the first if none is known to.
pub fn owner(address: u64) -> &'static Gpu {
    let Some(Agents { hsa, gpus }) = agents() else { return &UNKNOWN };
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    if gpus.len() > 1 {
        // SAFETY: it only answers, and needs no room for a list of agents.
        calls::unseen(|| unsafe { (hsa.pointer_info)(address, &mut info, 0, 0, 0) });
    }
    gpus.iter().find(|(agent, _)| *agent == info.owner).or(gpus.first()).map_or(&UNKNOWN, |(_, gpu)| gpu)
}

/// A start in trace time and a duration, from AMD's times on `CLOCK_BOOTTIME`. Zeros if there were none.
pub fn times(start: u64, end: u64) -> (u64, u64) {
    /// The clocks differ by the time that the machine has been suspended, which is never as short as this.
    static LEAD: LazyLock<u64> = LazyLock::new(|| {
        let reading = recording::get().clock.reading();
        Some(reading.boottime.saturating_sub(reading.monotonic)).filter(|lead| *lead > 100_000_000).unwrap_or(0)
    });
    if 0 < start && start <= end { (start.saturating_sub(*LEAD), end - start) } else { (0, 0) }
}

pub struct Work<'a> {
    pub correlation: Correlation,
    pub gpu: &'a Gpu,
    pub stream: u32,
    /// See [`times`].
    pub times: (u64, u64),
    pub deed: Deed<&'a [u8], &'a Gpu>,
}

impl Gpu {
    fn name(&self) -> &[u8] {
        if self.name.is_empty() { b"AMD GPU" } else { &self.name }
    }
}

impl Work<'_> {
    pub fn write(self) {
        let Self { correlation, gpu, stream, times: (start, duration), deed } = self;
        if correlation == calls::SKIPPED {
            return;
        }
        let detail = match deed {
            Deed::Kernel { name, .. } => name,
            Deed::PeerCopy { to, .. } => to.name(),
            _ => gpu.name(),
        };
        thread::with(|thread| {
            thread.write([gpu.name(), b"AMD", detail], |[name, vendor, detail]| {
                // Other sources' keys are hashes.
                let device = |gpu: &Gpu, name| Device { key: gpu.node.into(), name, vendor, is_cpu: false };
                let Ok(deed) = deed.resolve::<_, _, Infallible>(|_| Ok(detail), |peer| Ok(device(peer, detail)));
                let (source, device) = (Source::Hip, device(gpu, name));
                Record::Operation(Operation { source, correlation, device, stream, start, duration, deed })
            })
        });
    }
}
