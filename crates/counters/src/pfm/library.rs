//! libpfm4's functions, with its strings copied.

#![allow(unsafe_code, reason = "a foreign library")]

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::zeroed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use perf_event_open_sys::bindings::perf_event_attr;

use super::{Attribute, AttributeKind, NativeEvent, Pmu, PmuKind};
use crate::sources::library::Library;
use crate::{Error, Result};

const OS_PERF_EVENT: c_int = 1;
/// The kernel's, the user's and the hypervisor's.
const ALL_LEVELS: c_int = 0x1 | 0x8 | 0x10;
const INVALID: c_int = -2;
pub const NOT_FOUND: c_int = -4;
pub const WRONG_MASKS: c_int = -6;
pub const UNKNOWN_ATTRIBUTE: c_int = -8;
/// Far above the 700 of today. The library says where its own numbers end.
const MOST_PMUS: c_int = 1 << 14;

#[repr(C)]
struct PmuInfo {
    name: *const c_char,
    description: *const c_char,
    size: usize,
    id: c_int,
    kind: c_int,
    events: c_int,
    first_event: c_int,
    longest_encoding: c_int,
    counters: c_int,
    fixed_counters: c_int,
    flags: u32,
}

#[repr(C)]
struct EventInfo {
    name: *const c_char,
    description: *const c_char,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    pmu: c_int,
    data_type: c_int,
    index: c_int,
    attributes: c_int,
    reserved: c_int,
    flags: u32,
}

#[repr(C)]
struct AttributeInfo {
    name: *const c_char,
    description: *const c_char,
    equivalent: *const c_char,
    size: usize,
    code: u64,
    kind: c_int,
    index: c_int,
    control: c_int,
    flags: u32,
    default: u64,
}

#[repr(C)]
struct EncodeRequest {
    attributes: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    index: c_int,
    cpu: c_int,
    flags: c_int,
    padding: c_int,
}

// The header's `PFM_…_ABI0`.
const _: () = assert!(size_of::<PmuInfo>() == 56 && size_of::<EventInfo>() == 64);
const _: () = assert!(size_of::<AttributeInfo>() == 64 && size_of::<EncodeRequest>() == 40);

pub struct Libpfm {
    describe_error: unsafe extern "C" fn(c_int) -> *const c_char,
    pmu_info: unsafe extern "C" fn(c_int, *mut PmuInfo) -> c_int,
    next_event: unsafe extern "C" fn(c_int) -> c_int,
    event_info: unsafe extern "C" fn(c_int, c_int, *mut EventInfo) -> c_int,
    attribute_info: unsafe extern "C" fn(c_int, c_int, c_int, *mut AttributeInfo) -> c_int,
    encode: unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeRequest) -> c_int,
}

/// Loads it the first time. It keeps state without locks of its own.
pub fn lock() -> Result<MutexGuard<'static, Libpfm>> {
    static LOADED: OnceLock<Result<Mutex<Libpfm>>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| load().map(Mutex::new)).as_ref().map_err(Error::clone)?;
    Ok(loaded.lock().unwrap_or_else(PoisonError::into_inner))
}

fn load() -> Result<Libpfm> {
    let library = Library::load("libpfm", &["libpfm.so.4"], "libpfm4")?;
    // SAFETY: the types are those of `perfmon/pfmlib.h`.
    let (pfm, status) = unsafe {
        let pfm = Libpfm {
            describe_error: library.function("pfm_strerror")?,
            pmu_info: library.function("pfm_get_pmu_info")?,
            next_event: library.function("pfm_get_event_next")?,
            event_info: library.function("pfm_get_event_info")?,
            attribute_info: library.function("pfm_get_event_attr_info")?,
            encode: library.function("pfm_get_os_event_encoding")?,
        };
        (pfm, library.function::<unsafe extern "C" fn() -> c_int>("pfm_initialize")?())
    };
    match status {
        0 => Ok(pfm),
        _ => Err(Error::unavailable(format!("libpfm does not start: {}", pfm.describe(status)), "")),
    }
}

/// # Safety
///
/// `text` is null or ends with a zero.
unsafe fn copy(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().into() }
}

/// C's first bit field, which is the highest bit on a big-endian machine.
fn first_flag(flags: u32) -> bool {
    flags & if cfg!(target_endian = "big") { 1 << 31 } else { 1 } != 0
}

impl Libpfm {
    pub fn describe(&self, status: c_int) -> String {
        // SAFETY: it gives a constant string for any number.
        unsafe { copy((self.describe_error)(status)) }
    }

    /// Each that it has a table for, with whether this machine has it.
    pub fn pmus(&self) -> Vec<(Pmu, bool)> {
        let mut pmus = vec![];
        for id in 0..MOST_PMUS {
            // SAFETY: the structure states its size, and the library fills it with constant strings.
            unsafe {
                let mut info = PmuInfo { size: size_of::<PmuInfo>(), ..zeroed() };
                match (self.pmu_info)(id, &mut info) {
                    0 => {}
                    INVALID => break,
                    _ => continue,
                }
                let pmu = Pmu {
                    name: copy(info.name),
                    description: copy(info.description),
                    kind: match info.kind {
                        1 => PmuKind::Core,
                        2 => PmuKind::Uncore,
                        _ => PmuKind::Kernel,
                    },
                    counters: info.counters.max(0) as u32,
                    fixed_counters: info.fixed_counters.max(0) as u32,
                    id,
                    first_event: info.first_event,
                };
                pmus.push((pmu, first_flag(info.flags)));
            }
        }
        pmus
    }

    pub fn events(&self, first: c_int) -> Vec<NativeEvent> {
        // SAFETY: the library checks the index.
        let next = |index: &c_int| Some(unsafe { (self.next_event)(*index) });
        let indices = std::iter::successors(Some(first), next).take_while(|index| *index >= 0);
        indices.filter_map(|index| Some(self.event(index)?.0)).collect()
    }

    /// With its PMU's number.
    pub fn event(&self, index: c_int) -> Option<(NativeEvent, c_int)> {
        // SAFETY: the library checks the indices, each structure states its size, and the strings are constant.
        unsafe {
            let mut info = EventInfo { size: size_of::<EventInfo>(), ..zeroed() };
            ((self.event_info)(index, OS_PERF_EVENT, &mut info) == 0).then_some(())?;
            let attribute = |number| {
                let mut info = AttributeInfo { size: size_of::<AttributeInfo>(), ..zeroed() };
                ((self.attribute_info)(index, number, OS_PERF_EVENT, &mut info) == 0).then_some(())?;
                let kind = match info.kind {
                    1 => AttributeKind::UnitMask,
                    2 => AttributeKind::Flag,
                    3 => AttributeKind::Number,
                    _ => return None,
                };
                let is_default = kind == AttributeKind::UnitMask && first_flag(info.flags);
                Some(Attribute { name: copy(info.name), description: copy(info.description), kind, is_default })
            };
            let attributes = (0..info.attributes).filter_map(attribute).collect();
            Some((NativeEvent { name: copy(info.name), description: copy(info.description), attributes }, info.pmu))
        }
    }

    /// The attributes and the event's index, or the library's status.
    pub fn encode(&self, name: &str) -> Result<(perf_event_attr, c_int), c_int> {
        // The library would stop at a comma, and count only what stands before it.
        let name = CString::new(name).ok().filter(|_| !name.contains(',')).ok_or(NOT_FOUND)?;
        let mut attributes = perf_event_attr { size: size_of::<perf_event_attr>() as u32, ..Default::default() };
        // SAFETY: both structures state their sizes, and a null `full_name` asks for no string.
        unsafe {
            let mut request =
                EncodeRequest { attributes: &mut attributes, size: size_of::<EncodeRequest>(), ..zeroed() };
            match (self.encode)(name.as_ptr(), ALL_LEVELS, OS_PERF_EVENT, &mut request) {
                0 => Ok((attributes, request.index)),
                status => Err(status),
            }
        }
    }
}
