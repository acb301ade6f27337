//! CUDA, through CUPTI. NVIDIA's driver loads the library in `CUDA_INJECTION64_PATH` as it starts, in whichever process
//! that is and however the program came by it.
//!
//! Calls come from CUPTI's callbacks, so they nest in the thread's regions and are safe from its death at once. Device
//! work comes from activity records, which a thread of ours asks for.

mod abi;
mod buffers;
mod calls;
mod counting;
mod devices;
mod flusher;
mod functions;
mod library;
mod records;
mod tripwire;

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use self::abi::Handle;
use self::devices::Devices;
use self::functions::Function;
use self::library::{Cupti, Driver};
use crate::Library;
use crate::{c_bytes, gpu_counts, keeping_errno, lock, recording};

const NEWER_CUPTI: &str = "close any other profiler or debugger, or set TACHOS_CUPTI to a CUPTI as new as the driver";
/// More than the driver or the runtime has.
const FUNCTION_LIMIT: u32 = 4096;

struct Tracer {
    driver: Driver,
    cupti: Cupti,
    library: Library,
    /// Whether kernels' counters are wanted.
    counts: bool,
    pid: u32,
    /// By their callbacks' ids, for the driver and for the runtime.
    functions: [Vec<Option<Function>>; 2],
    devices: Devices,
    /// While CUPTI is ours. It is locked for every call that steers CUPTI.
    subscriber: Mutex<Option<usize>>,
}

static TRACER: OnceLock<Tracer> = OnceLock::new();

/// Why the source is off.
struct Off {
    cause: String,
    fix: String,
}

impl Off {
    fn new(cause: String, fix: &str) -> Self {
        Self { cause, fix: fix.into() }
    }

    fn taken() -> Self {
        let fix = "switch its own profiler off, or close the debugger";
        Self::new("the program or another tool is already using CUPTI, which serves one client".into(), fix)
    }
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    if crate::slot::is_usable() && !recording::get().control.is_absent() && !WAS_CALLED.swap(true, SeqCst) {
        let (recording, began) = (recording::get(), recording::get().clock.ticks());
        if let Err(Off { cause, fix }) = keeping_errno(start) {
            recording.note("CUDA", &format!("not recorded, since {cause}"), &fix);
            gpu_counts::refuse_all(&cause, &fix);
        }
        recording.control.add_probe_ticks(recording.clock.ticks().saturating_sub(began));
    }
    1
}

fn start() -> Result<(), Off> {
    let driver = Driver::load()?;
    let (cupti, library) = Cupti::load(&driver)?;
    let functions = [abi::DRIVER_DOMAIN, abi::RUNTIME_DOMAIN].map(|domain| list_functions(&cupti, domain));
    let ((devices, subscriber), counts) = (Default::default(), recording::get().gpu.is_some());
    let tracer = TRACER.get_or_init(|| Tracer {
        driver,
        cupti,
        library,
        counts,
        pid: std::process::id(),
        functions,
        devices,
        subscriber,
    });
    let (mut subscriber, mut handle) = (lock(&tracer.subscriber), ptr::null_mut());
    // SAFETY: the callback has CUPTI's signature, and the library is never unloaded.
    match unsafe { (tracer.cupti.subscribe)(&mut handle, calls::callback, ptr::null()) } {
        abi::MULTIPLE_SUBSCRIBERS => return Err(Off::taken()),
        status => tracer.check(status)?,
    }
    // SAFETY: it is the subscription just made.
    tracer.switch_on(handle, library).inspect_err(|_| _ = unsafe { (tracer.cupti.unsubscribe)(handle) })?;
    *subscriber = Some(handle as usize);
    Ok(())
}

fn list_functions(cupti: &Cupti, domain: u32) -> Vec<Option<Function>> {
    let function = |id| {
        let mut name = ptr::null();
        // SAFETY: it gives a static C string.
        let name = unsafe { ((cupti.callback_name)(domain, id, &mut name) == abi::SUCCESS).then(|| c_bytes(name)) }?;
        Some(str::from_utf8(name).ok().and_then(Function::named))
    };
    (0..FUNCTION_LIMIT).map_while(|id| if id == 0 { Some(None) } else { function(id) }).collect()
}

impl Tracer {
    #[inline]
    fn function(&self, domain: u32, id: u32) -> Option<&Function> {
        self.functions.get(domain.wrapping_sub(abi::DRIVER_DOMAIN) as usize)?.get(id as usize)?.as_ref()
    }

    /// False in a forked child, where CUDA cannot be used and another thread may have held any lock.
    fn is_of_this_process(&self) -> bool {
        self.pid == std::process::id()
    }

    fn check(&self, status: abi::Status) -> Result<(), Off> {
        self.cupti.check(status).map_err(|cause| Off::new(cause, NEWER_CUPTI))
    }

    fn switch_on(&'static self, subscriber: Handle, library: Library) -> Result<(), Off> {
        let cupti = &self.cupti;
        // SAFETY: the callbacks have CUPTI's signatures, and the subscription is ours.
        unsafe {
            // A client that came first may not have subscribed. The two ways of tracing kernels exclude each other.
            if (cupti.enable)(abi::SERIAL_KERNEL) == abi::NOT_COMPATIBLE {
                return Err(Off::taken());
            }
            (cupti.disable)(abi::SERIAL_KERNEL);
            self.check((cupti.register_buffers)(buffers::lend, buffers::take_back))?;
            let enabled = records::KINDS.into_iter().try_for_each(|kind| self.check((cupti.enable)(kind)));
            enabled.and_then(|()| self.watch_over(library)).inspect_err(|_| self.disable_records())?;
            let others = [(abi::RESOURCE_DOMAIN, abi::GRAPH_NODE_CREATED), (abi::STATE_DOMAIN, abi::FATAL_ERROR)];
            let others = others.into_iter().chain(self.counts.then_some((abi::RESOURCE_DOMAIN, abi::CONTEXT_ENDING)));
            let calls = (abi::DRIVER_DOMAIN..).zip(&self.functions).flat_map(|(domain, functions)| {
                (0..).zip(functions).filter(|(_, function)| function.is_some()).map(move |(id, _)| (domain, id))
            });
            // An older driver or CUPTI refuses those that it lacks.
            calls.chain(others).for_each(|(domain, id)| _ = (cupti.enable_callback)(1, subscriber, domain, id));
        }
        Ok(())
    }

    fn watch_over(&'static self, library: Library) -> Result<(), Off> {
        flusher::start(self)
            .map_err(|error| Off::new(format!("no thread could be started ({error})"), "raise the limit on threads"))?;
        tripwire::arm(library).map_err(|error| {
            let cause = format!("the program's own use of CUPTI could not be watched for ({error})");
            Off::new(cause, "let the process make code writable (SELinux's execmod, systemd's MemoryDenyWriteExecute)")
        })
    }

    fn disable_records(&self) {
        // SAFETY: it has no preconditions.
        records::KINDS.into_iter().for_each(|kind| _ = unsafe { (self.cupti.disable)(kind) });
    }
}

/// Leaves CUPTI to the program, for good, as it would have found it.
fn step_aside() {
    let Some(tracer) = TRACER.get().filter(|tracer| tracer.is_of_this_process()) else { return tripwire::disarm() };
    keeping_errno(|| {
        let mut subscriber = lock(&tracer.subscriber);
        tripwire::disarm();
        let Some(subscriber) = subscriber.take() else { return };
        tracer.disable_records();
        counting::release(None);
        // SAFETY: the subscription is ours.
        unsafe {
            (tracer.cupti.flush)(abi::FORCED_FLUSH);
            (tracer.cupti.unsubscribe)(subscriber as Handle);
        }
        let cause = "a process began to use CUPTI itself, as torch.profiler does, so tachos stepped aside; \
                     that process's later calls and kernels are not recorded";
        recording::get().note("CUDA", cause, "switch the program's own profiler off");
    });
}
