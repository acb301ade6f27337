//! Numbers the addresses of constructs, and spells each once.
//!
//! Workers get here while another thread may be running a library's constructor, so the loader's main lock is not taken.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::{ask_preload, c_bytes, keeping_errno};

const SLOTS: usize = 1 << 14;
/// How many neighbouring slots a site may be in.
const REACH: usize = 64;
const PATH_LIMIT: usize = 4096;

/// 0 is none, and any other but the last is a slot's index plus one.
#[derive(Clone, Copy)]
pub struct Site(pub u16);

struct Known {
    address: usize,
    text: Box<[u8]>,
    is_in_runtime: bool,
    /// The count of closings when the text was last found to be right.
    checked: AtomicU64,
}

static KNOWN: [AtomicPtr<Known>; SLOTS] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static CLOSINGS: AtomicU64 = AtomicU64::new(0);

/// After a `dlclose`, another library may be loaded at the same addresses.
#[unsafe(no_mangle)]
pub extern "C" fn tachos_watch_closings() {
    extern "C" fn count() {
        CLOSINGS.fetch_add(1, Relaxed);
    }
    // SAFETY: this is its signature in `preload/openmp.c`, and the place is static.
    if let Some(hook) = unsafe { ask_preload::<&AtomicPtr<()>>(c"tachos_closing_hook") } {
        hook.store(count as _, Release);
    }
}

#[inline(always)]
fn known(slot: usize) -> Option<&'static Known> {
    // SAFETY: it is null or leaked.
    unsafe { KNOWN.get(slot)?.load(Acquire).as_ref() }
}

impl Site {
    pub const NONE: Self = Self(0);
    const OTHERS: Self = Self(u16::MAX);

    /// Of the call that returns there.
    #[inline(always)]
    pub fn before(returning: *const c_void) -> Self {
        if returning.is_null() { Self::NONE } else { Self::at(returning.addr() - 1) }
    }

    #[inline(always)]
    pub fn at(address: usize) -> Self {
        let home = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2());
        match known(home) {
            Some(known) if known.address == address && known.checked.load(Relaxed) == CLOSINGS.load(Relaxed) => {
                Self(home as u16 + 1)
            }
            _ => Self::find(address, home),
        }
    }

    #[inline(never)]
    fn find(address: usize, home: usize) -> Self {
        let closings = CLOSINGS.load(Relaxed);
        for (slot, place) in (home..home + REACH).filter_map(|slot| Some((slot % SLOTS, KNOWN.get(slot % SLOTS)?))) {
            let old = known(slot);
            if old.is_some_and(|old| old.address != address) {
                continue;
            }
            if old.is_none_or(|old| old.checked.load(Relaxed) != closings) {
                let (text, is_in_runtime) = keeping_errno(|| spell(address));
                let text: Box<[u8]> = text.into_bytes().into();
                if let Some(old) = old.filter(|old| old.text == text) {
                    old.checked.store(closings, Relaxed);
                } else {
                    let new = Box::into_raw(Box::new(Known { address, text, is_in_runtime, checked: closings.into() }));
                    let old = old.map_or(ptr::null(), ptr::from_ref).cast_mut();
                    let _ = place.compare_exchange(old, new, AcqRel, Acquire);
                }
            }
            // Another thread may have taken the slot meanwhile.
            if known(slot).is_some_and(|known| known.address == address) {
                return Self(slot as u16 + 1);
            }
        }
        Self::OTHERS
    }

    #[inline(always)]
    pub fn is_in_runtime(self) -> bool {
        self.0.checked_sub(1).and_then(|slot| known(slot.into())).is_some_and(|known| known.is_in_runtime)
    }

    #[inline(always)]
    pub fn text(self) -> Option<&'static [u8]> {
        Some(known(usize::from(self.0.checked_sub(1)?)).map_or(b"(other sites)", |known| &known.text))
    }
}

/// With whether it is in LLVM's or Intel's runtime.
#[cold]
fn spell(address: usize) -> (String, bool) {
    let Some((path, bias)) = module_of(address) else { return (format!("{address:#x}"), false) };
    let is_in_runtime = path.file_prefix().is_some_and(|name| name == "libomp" || name == "libiomp5");
    let path = if path.as_os_str().is_empty() { "/proc/self/exe".into() } else { path };
    let (size, modified_ns) = path
        .metadata()
        .map_or((0, 0), |file| (file.len(), file.mtime().wrapping_mul(1_000_000_000) + file.mtime_nsec()));
    let path = path.canonicalize().unwrap_or(path);
    let path = path.to_str().filter(|path| path.len() <= PATH_LIMIT).unwrap_or("");
    let site = tachos_wire::site::Site { path, size, modified_ns, address: address.wrapping_sub(bias) as u64 };
    (site.spell(), is_in_runtime)
}

/// Its path, which is empty for the program's own, and how far it was moved in loading.
fn module_of(address: usize) -> Option<(PathBuf, usize)> {
    type Search = (usize, Option<(PathBuf, usize)>);
    unsafe extern "C" fn visit(module: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader describes a module, and hands on the pointer given below.
        let (module, (address, found)) = unsafe { (&*module, &mut *search.cast::<Search>()) };
        // SAFETY: as above.
        let (segments, name) = unsafe {
            (std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()), c_bytes(module.dlpi_name))
        };
        let within = (*address as u64).wrapping_sub(module.dlpi_addr);
        if segments.iter().any(|part| part.p_type == libc::PT_LOAD && within.wrapping_sub(part.p_vaddr) < part.p_memsz)
        {
            *found = Some((OsStr::from_bytes(name).into(), module.dlpi_addr as usize));
        }
        found.is_some().into()
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` takes a pointer to a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
