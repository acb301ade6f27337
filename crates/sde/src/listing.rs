//! Lists a library's events without running a program that uses it.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::{counter, defining, lock};

/// Loads the library, and has its `papi_sde_hook_list_events` define its events. The error is the loader's.
pub fn ask_library(path: &Path) -> Result<(), String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the user has named the library, and this is the hook's signature. It may keep the table.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
        if library.is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
        let hook = libc::dlsym(library, c"papi_sde_hook_list_events".as_ptr());
        let hook = std::mem::transmute::<*mut c_void, Option<extern "C" fn(*const c_void) -> *mut c_void>>(hook);
        hook.map(|hook| hook(Box::into_raw(Box::new(defining::table())).cast()));
    }
    Ok(())
}

/// The name and description of each event that is defined.
pub fn events() -> Vec<[String; 2]> {
    let texts = |counter: &counter::Counter| [counter.name, lock(&counter.description).unwrap_or(counter.name)];
    counter::all()
        .filter(|counter| counter.is_defined())
        .map(|one| texts(one).map(|text| text.to_string_lossy().into()))
        .collect()
}
