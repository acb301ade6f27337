//! A vendor's library, loaded at run time.

#![allow(unsafe_code, missing_docs, reason = "loading a library")]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache};

/// The bytes of a C string. Null is empty.
///
/// # Safety
/// `text` is null, or a C string that outlives the result.
#[inline(always)]
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: by the contract.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `text` is null, or a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: by the contract.
    String::from_utf8_lossy(unsafe { c_bytes(text) }).into()
}

/// The loader maps a library that was cut short, and the process then dies of SIGBUS. A bare name is left to it.
pub(crate) fn check_whole(path: &Path) -> Result<(), String> {
    let missing = || {
        let file = File::open(path).ok().filter(|_| path.components().count() > 1)?;
        let (length, file) = (file.metadata().ok()?.len(), ReadCache::new(file));
        let segments = FileHeader64::<NativeEndian>::parse(&file).ok()?.program_headers(NativeEndian, &file).ok()?;
        let ends = segments.iter().map(|part| part.file_range(NativeEndian)).map(|(at, size)| at.saturating_add(size));
        ends.max()?.checked_sub(length).filter(|missing| *missing > 0)
    };
    missing().map_or(Ok(()), |bytes| Err(format!("{} is cut short by {bytes} bytes or more", path.display())))
}

/// It is never closed.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    pub fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        check_whole(path)?;
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: it is a C string, and so is the loader's message, which is copied at once.
        unsafe {
            match libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE | flags) {
                handle if handle.is_null() => Err(text(libc::dlerror())),
                handle => Ok(Self(handle as usize)),
            }
        }
    }

    /// The path of the first library in the process whose file name begins so.
    pub fn find_loaded(prefix: &str) -> Option<PathBuf> {
        type Search<'a> = (&'a str, Option<PathBuf>);
        unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader describes a library, and passes on the search below.
            let (path, (prefix, found)) = unsafe { (c_bytes((*library).dlpi_name), &mut *search.cast::<Search>()) };
            let path = Path::new(OsStr::from_bytes(path));
            if path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes())) {
                *found = Some(path.into());
            }
            found.is_some().into()
        }
        let mut search: Search = (prefix, None);
        // SAFETY: `visit` takes that.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// The path of the library that has this address.
    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only looked up")]
    pub fn path_at(address: *const c_void) -> Option<PathBuf> {
        // SAFETY: `dladdr` fills the structure with C strings, or fails.
        unsafe {
            let mut info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0).then(|| OsStr::from_bytes(c_bytes(info.dli_fname)).into())
        }
    }

    pub fn symbol(self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the library is open. `dlerror` clears a failure, which the program would otherwise find.
        let (address, _) = unsafe { (libc::dlsym(self.0 as _, name.as_ptr()), libc::dlerror()) };
        (!address.is_null()).then_some(address)
    }
}

/// A table of functions that each return a status.
#[doc(hidden)]
#[macro_export]
macro_rules! functions {
    ($table:ident { $($field:ident = $symbol:literal ($($parameter:ty),*);)* }) => {
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl $table {
            pub fn of(library: $crate::gpu::dynamic::Library) -> std::result::Result<Self, String> {
                let find = |name: &std::ffi::CStr| library.symbol(name).ok_or(format!("it has no {}", name.to_string_lossy()));
                // SAFETY: these are the functions' signatures in the vendor's headers.
                Ok(unsafe {
                    Self {
                        $($field: std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($parameter),*) -> u32>(
                            find($symbol)?,
                        ),)*
                    }
                })
            }
        }
    };
}
