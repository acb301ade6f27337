//! Points the loaded objects' imports of a function at another, by writing their global offset tables.

#![allow(unsafe_code, reason = "the dynamic linker's tables")]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};
use libloading::os::unix::Library;
use rustix::mm::{MprotectFlags, mprotect};

use crate::{Error, Result};

/// `GLOB_DAT` and `JUMP_SLOT`.
const IMPORT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") { [1025, 1026] } else { [6, 7] };
/// The dynamic section's tags for the address and the size of each table of relocations.
const RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;

pub struct Redirection {
    pub name: &'static CStr,
    pub replacement: usize,
    /// Set before any call can reach the replacement.
    pub original: &'static AtomicUsize,
}

fn each_object(mut visit: impl FnMut(&dl_phdr_info)) {
    unsafe extern "C" fn relay(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: these are the loader's record, and the pointer given below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&dl_phdr_info)>())(&*info) };
        0
    }
    let mut visit: &mut dyn FnMut(&dl_phdr_info) = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(relay), (&raw mut visit).cast()) };
}

/// It grows with each object that is loaded.
pub fn generation() -> u64 {
    let mut loads = 0;
    each_object(|info| loads = info.dlpi_adds);
    loads
}

struct Object {
    /// While it is held, the object is whole and stays loaded.
    handle: Library,
    name: CString,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

struct Import<'a> {
    name: &'a CStr,
    slot: &'a AtomicUsize,
    /// Where a program that is not position-independent has made its own stub the function's address.
    stub: Option<usize>,
}

impl Object {
    /// The program first.
    fn all() -> Vec<Self> {
        // SAFETY: the loader's record holds a string, and an array of the length that it says.
        let survey = || unsafe {
            let mut found = vec![];
            each_object(|info| {
                let name = if found.is_empty() { c"" } else { CStr::from_ptr(info.dlpi_name) };
                let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                found.push((name.to_owned(), info.dlpi_addr as usize, segments.to_vec()));
            });
            found
        };
        let mut handles: Vec<_> = survey().into_iter().filter_map(|(name, ..)| Some((hold(&name, 0)?, name))).collect();
        // Another thread may have unloaded and loaded one before it was held.
        let held = |(name, base, segments)| {
            let (handle, _) = handles.swap_remove(handles.iter().position(|(_, own)| *own == name)?);
            Some(Self { handle, name, base, segments })
        };
        survey().into_iter().filter_map(held).collect()
    }

    fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        let segments = self.segments.iter().filter(move |segment| segment.p_type == kind);
        segments.map(|it| self.base + it.p_vaddr as usize..self.base + (it.p_vaddr + it.p_memsz) as usize)
    }

    fn contains(&self, address: usize) -> bool {
        self.ranges(PT_LOAD).any(|range| range.contains(&address))
    }

    fn look_up(&self, name: &CStr) -> Option<usize> {
        // SAFETY: only the address is taken.
        unsafe { self.handle.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok().map(|found| found.into_raw() as usize)
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        let section = self.ranges(PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and is pairs of words.
        let entries = unsafe { std::slice::from_raw_parts(section.start as *const [usize; 2], section.len() / 16) };
        entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// glibc adds the base to these as it loads, and musl does not.
    fn dynamic_address(&self, tag: usize) -> Option<usize> {
        self.dynamic(tag).map(|address| if self.contains(address) { address } else { self.base + address })
    }

    fn imports(&self) -> Vec<Import<'_>> {
        let (Some(strings), Some(symbols)) = (self.dynamic_address(STRINGS), self.dynamic_address(SYMBOLS)) else {
            return vec![];
        };
        let tables = RELOCATIONS.map(|(start, size)| self.dynamic_address(start).zip(self.dynamic(size)));
        // SAFETY: the loader has followed the same tables, which stay mapped. A slot is an aligned word.
        unsafe {
            let relocations = tables.into_iter().flatten().flat_map(|(start, size)| {
                std::slice::from_raw_parts(start as *const Elf64_Rela, size / size_of::<Elf64_Rela>())
            });
            let import = |relocation: &Elf64_Rela| {
                let symbol = &*(symbols as *const Elf64_Sym).add((relocation.r_info >> 32) as usize);
                Import {
                    name: CStr::from_ptr((strings + symbol.st_name as usize) as *const c_char),
                    slot: AtomicUsize::from_ptr((self.base + relocation.r_offset as usize) as *mut usize),
                    stub: (symbol.st_shndx == 0 && symbol.st_value != 0).then(|| self.base + symbol.st_value as usize),
                }
            };
            relocations.filter(|relocation| IMPORT_KINDS.contains(&(relocation.r_info as u32))).map(import).collect()
        }
    }

    fn write(&self, slot: &AtomicUsize, value: usize) -> Result<()> {
        let page_size = rustix::param::page_size();
        let page_of = |address: usize| address & !(page_size - 1);
        let page = page_of(slot.as_ptr() as usize);
        let is_sealed =
            self.ranges(PT_GNU_RELRO).any(|range| (page_of(range.start)..page_of(range.end)).contains(&page));
        let protect = |flags| match is_sealed {
            // SAFETY: the page holds only data, stays readable, and ends up as it was.
            true => unsafe { mprotect(page as *mut c_void, page_size, MprotectFlags::READ | flags) },
            false => Ok(()),
        };
        let written = protect(MprotectFlags::WRITE).and_then(|()| {
            slot.store(value, Release);
            protect(MprotectFlags::empty())
        });
        written
            .map_err(|errno| Error::unavailable(format!("the program's imports cannot be changed: {errno}"), "use io"))
    }
}

/// An object that is loaded already. The program's name is empty.
fn hold(name: &CStr, flags: c_int) -> Option<Library> {
    let name = Some(OsStr::from_bytes(name.to_bytes())).filter(|name| !name.is_empty());
    // SAFETY: nothing is loaded, so no constructor runs.
    unsafe { Library::open(name, libc::RTLD_NOLOAD | libc::RTLD_LAZY | flags) }.ok()
}

/// For good, in every object now loaded. It may be called again, but by one thread at a time.
pub fn redirect(redirections: &[Redirection]) -> Result<()> {
    let objects = Object::all();
    let Some(program) = objects.first().filter(|first| first.name.is_empty() && first.look_up(c"read").is_some())
    else {
        return Err(Error::unavailable("the program is linked statically", "use io"));
    };
    for own in objects.iter().filter(|object| object.contains(redirections[0].replacement)) {
        hold(&own.name, libc::RTLD_NODELETE);
    }
    let stubs: Vec<_> = program.imports().iter().filter_map(|import| import.stub).collect();
    for Redirection { name, original, .. } in redirections.iter().filter(|it| it.original.load(Relaxed) == 0) {
        let defined_by = |object: &Object| object.look_up(name).filter(|address| object.contains(*address));
        // A stub would lead back to the replacement.
        let found = program.look_up(name).filter(|address| !stubs.contains(address));
        original.store(found.or_else(|| objects[1..].iter().find_map(defined_by)).unwrap_or(0), Release);
    }
    for object in &objects {
        for Import { name, slot, .. } in object.imports() {
            let Some(redirection) = redirections.iter().find(|redirection| redirection.name == name) else { continue };
            let (now, original) = (slot.load(Relaxed), redirection.original.load(Relaxed));
            if original == 0 || now == redirection.replacement || stubs.contains(&now) {
                continue;
            }
            // One that is bound at its first call points into its own object until then.
            if now == original || object.contains(now) {
                object.write(slot, redirection.replacement)?;
            } else if object.name.is_empty() {
                let cause = format!("another tool has taken the program's calls of {}", name.to_string_lossy());
                return Err(Error::unavailable(cause, "run without it, or use io"));
            }
        }
    }
    Ok(())
}
