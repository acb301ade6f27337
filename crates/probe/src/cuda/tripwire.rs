//! Notices the program's own first use of CUPTI, which serves one client at a time.
//!
//! Interposing would miss every program that gets CUPTI's functions by `dlsym`, as JAX, TensorFlow and Triton do. So each
//! function that a client starts with begins, in memory, with a jump to here, like a debugger's breakpoint. The first
//! such call takes all the jumps out again, so no instruction ever has to be moved.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MprotectFlags, mprotect};

use crate::Library;

type Code = [u8; 16];
/// None of the functions takes more, or anything but integers and pointers.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

const WATCHED: [(&CStr, Function); 9] = [
    (c"cuptiSubscribe", tripped::<0>),
    (c"cuptiSubscribe_v2", tripped::<1>),
    (c"cuptiActivityRegisterCallbacks", tripped::<2>),
    (c"cuptiActivityRegisterCallbacks_v2", tripped::<3>),
    (c"cuptiActivityRegisterTimestampCallback", tripped::<4>),
    (c"cuptiActivitySetAttribute", tripped::<5>),
    (c"cuptiActivityEnable", tripped::<6>),
    (c"cuptiActivityEnableContext", tripped::<7>),
    (c"cuptiFinalize", tripped::<8>),
];

#[derive(Clone, Copy)]
struct Wire {
    address: usize,
    original: Code,
}

static WIRES: OnceLock<[Option<Wire>; WATCHED.len()]> = OnceLock::new();
static IS_ARMED: AtomicBool = AtomicBool::new(false);

/// The code stays writable until it is put back, so that nothing can prevent that.
pub fn arm(cupti: Library) -> std::io::Result<()> {
    let wires = WIRES.get_or_init(|| {
        WATCHED.map(|(name, _)| {
            let function = cupti.symbol(name).filter(|function| size_of_function(*function) >= size_of::<Code>())?;
            // SAFETY: the function is that long.
            Some(Wire { address: function as usize, original: unsafe { *function.cast() } })
        })
    });
    wires.iter().flatten().try_for_each(|wire| wire.protect(MprotectFlags::WRITE))?;
    IS_ARMED.store(true, SeqCst);
    for (wire, (_, target)) in wires.iter().zip(WATCHED) {
        wire.inspect(|wire| wire.write(jump_to(target as usize)));
    }
    Ok(())
}

pub fn disarm() {
    if let (true, Some(wires)) = (IS_ARMED.swap(false, SeqCst), WIRES.get()) {
        wires.iter().flatten().for_each(|wire| wire.write(wire.original));
        wires.iter().flatten().for_each(|wire| _ = wire.protect(MprotectFlags::empty()));
    }
}

unsafe extern "C" fn tripped<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    super::step_aside();
    let wire = WIRES.get().and_then(|wires| *wires.get(INDEX)?);
    // SAFETY: it is the function that the program called, whole again, and these are the program's arguments.
    wire.map_or(0, |wire| unsafe { std::mem::transmute::<usize, Function>(wire.address)(a, b, c, d, e, f) })
}

impl Wire {
    fn protect(&self, more: MprotectFlags) -> rustix::io::Result<()> {
        // SAFETY: it only answers.
        let before = self.address % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let flags = MprotectFlags::READ | MprotectFlags::EXEC | more;
        // SAFETY: these pages hold code, and can still be run.
        unsafe { mprotect((self.address - before) as _, before + size_of::<Code>(), flags) }
    }

    fn write(&self, code: Code) {
        // SAFETY: the page is writable, and the function is long enough.
        unsafe { (self.address as *mut Code).write_volatile(code) };
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: usize, end: usize);
            }
            // SAFETY: the range was just written.
            unsafe { __clear_cache(self.address, self.address + size_of::<Code>()) };
        }
    }
}

fn size_of_function(function: *mut c_void) -> usize {
    const SYMBOL_ENTRY: i32 = 1;
    let mut symbol = std::ptr::null_mut();
    // SAFETY: `dladdr1` fills the structure, and points `symbol` at an entry of the library's table or leaves it null.
    unsafe {
        libc::dladdr1(function, &mut std::mem::zeroed(), &mut symbol, SYMBOL_ENTRY);
        symbol.cast::<libc::Elf64_Sym>().as_ref().map_or(0, |symbol| symbol.st_size as usize)
    }
}

/// `endbr64; mov rax, target; jmp rax`.
#[cfg(target_arch = "x86_64")]
fn jump_to(target: usize) -> Code {
    (0xe0ff << 112 | (target as u128) << 48 | 0xb848_fa1e_0ff3).to_le_bytes()
}

/// `ldr x16, 8; br x16; .quad target`.
#[cfg(target_arch = "aarch64")]
fn jump_to(target: usize) -> Code {
    ((target as u128) << 64 | 0xd61f_0200_5800_0050).to_le_bytes()
}
