//! The reading side of libsde, which is PAPI's or ours, and is there only if the program has loaded it.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use libloading::os::unix::Library;

use crate::Result;
use crate::constants::*;

pub struct Sde {
    find: extern "C" fn(*const c_char, &mut u32) -> i32,
    read: extern "C" fn(u32, &mut i64) -> i32,
    write: extern "C" fn(u32, i64) -> i32,
    reset: extern "C" fn(u32) -> i32,
    set_overflow: extern "C" fn(u32, i32) -> i32,
    is_variable: extern "C" fn(u32) -> i32,
    name: extern "C" fn(u32) -> *const c_char,
    description: extern "C" fn(u32) -> *const c_char,
    count: extern "C" fn() -> i32,
}

/// It is looked for until it is found, since a plug-in may bring it later.
pub fn get() -> Result<&'static Sde> {
    static FOUND: OnceLock<Sde> = OnceLock::new();
    if let Some(sde) = FOUND.get() {
        return Ok(sde);
    }
    // SAFETY: nothing new is loaded.
    let local = |name| unsafe { Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    let mut libraries = [Library::this()].into_iter().chain(["libsde.so.1", "libsde.so"].into_iter().filter_map(local));
    let sde = libraries.find_map(|library| Sde::of(library).ok()).ok_or(ECMP_DISABLED)?;
    Ok(FOUND.get_or_init(|| sde))
}

fn checked(status: i32) -> Result {
    if status < 0 { Err(status) } else { Ok(()) }
}

impl Sde {
    fn of(library: Library) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: these are the functions' signatures, and the library is kept.
        let sde = unsafe {
            Self {
                find: *library.get(b"sde_ti_name_to_code")?,
                read: *library.get(b"sde_ti_read_counter")?,
                write: *library.get(b"sde_ti_write_counter")?,
                reset: *library.get(b"sde_ti_reset_counter")?,
                set_overflow: *library.get(b"sde_ti_set_counter_overflow")?,
                is_variable: *library.get(b"sde_ti_is_simple_counter")?,
                name: *library.get(b"sde_ti_get_event_name")?,
                description: *library.get(b"sde_ti_get_event_description")?,
                count: *library.get(b"sde_ti_get_num_reg_events")?,
            }
        };
        std::mem::forget(library);
        Ok(sde)
    }

    /// A name that no library has defined yet gets an id too.
    pub fn find(&self, name: &str) -> Result<u32> {
        let (name, mut id) = (CString::new(name).map_err(|_| ENOEVNT)?, 0);
        checked((self.find)(name.as_ptr(), &mut id)).map(|()| id)
    }

    pub fn read(&self, id: u32) -> Result<i64> {
        let mut value = 0;
        checked((self.read)(id, &mut value)).map(|()| value)
    }

    pub fn write(&self, id: u32, value: i64) -> Result {
        checked((self.write)(id, value))
    }

    pub fn reset(&self, id: u32) -> Result {
        checked((self.reset)(id))
    }

    /// Says whether the counter must be polled. If not, it tells of its own growth, or is not defined yet.
    pub fn set_overflow(&self, id: u32, threshold: i32) -> Result<bool> {
        let status = (self.set_overflow)(id, threshold);
        checked(status).map(|()| status > 0)
    }

    pub fn is_variable(&self, id: u32) -> bool {
        (self.is_variable)(id) != 0
    }

    pub fn description(&self, id: u32) -> String {
        copied((self.description)(id)).unwrap_or_default()
    }

    pub fn names(&self) -> Vec<String> {
        (0..(self.count)().max(0) as u32).filter_map(|id| copied((self.name)(id))).collect()
    }
}

fn copied(text: *const c_char) -> Option<String> {
    // SAFETY: libsde gives a C string or null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into())
}
