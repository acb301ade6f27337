//! What recorders and counting sets hold. A reader gets a copy from `malloc`.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

pub type Comparison = unsafe extern "C" fn(*const c_void, *const c_void) -> c_int;

fn duplicate(bytes: &[u8]) -> Option<*mut c_void> {
    // SAFETY: the block is new, and as long as the bytes.
    unsafe {
        let copy = libc::malloc(bytes.len().max(1));
        (!copy.is_null()).then(|| libc::memcpy(copy, bytes.as_ptr().cast(), bytes.len()))
    }
}

/// The bytes come from `malloc`, so each record is aligned as an array's element would be.
#[derive(Default)]
pub struct Records {
    pub size: usize,
    pub bytes: Vec<u8>,
}

impl Records {
    pub fn copy(&self) -> Option<*mut c_void> {
        duplicate(&self.bytes)
    }

    /// Null if there are no records.
    pub fn quantile(&self, comparison: Comparison, percent: usize) -> Option<*mut c_void> {
        // SAFETY: the function is the one for these records.
        let compare =
            |one: &&[u8], other: &&[u8]| unsafe { comparison(one.as_ptr().cast(), other.as_ptr().cast()) }.cmp(&0);
        let records = self.bytes.chunks_exact(self.size.max(1));
        let select = || match percent {
            0 => records.min_by(compare),
            100 => records.max_by(compare),
            _ => {
                let mut records: Vec<_> = records.collect();
                let index = records.len() * percent / 100;
                (!records.is_empty()).then(|| *records.select_nth_unstable_by(index, compare).1)
            }
        };
        // Selecting may panic if the function is no order.
        std::panic::catch_unwind(select).ok()?.map_or(Some(null_mut()), duplicate)
    }
}

/// `cset_list_object_t`.
#[repr(C)]
struct Listed {
    count: u32,
    type_id: u32,
    size: usize,
    element: *mut c_void,
    next: *mut c_void,
}

/// By type, and by the bytes that tell elements apart: how many there are, and the first one whole.
#[derive(Default)]
pub struct CountingSet(HashMap<u32, Elements, foldhash::fast::FixedState>);

type Elements = HashMap<Box<[u8]>, (u32, Box<[u8]>), foldhash::fast::FixedState>;

impl CountingSet {
    pub fn insert(&mut self, type_id: u32, key: &[u8], element: &[u8]) {
        let elements = self.0.entry(type_id).or_default();
        match elements.get_mut(key) {
            Some((count, _)) => *count = count.saturating_add(1),
            None => _ = elements.insert(key.into(), (1, element.into())),
        }
    }

    pub fn remove(&mut self, type_id: u32, key: &[u8]) {
        let Some(elements) = self.0.get_mut(&type_id) else { return };
        match elements.get_mut(key) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => _ = elements.remove(key),
        }
    }

    pub fn list(&self) -> Option<*mut c_void> {
        let mut all =
            self.0.iter().flat_map(|(type_id, elements)| elements.values().map(|element| (*type_id, element)));
        all.try_fold(null_mut(), |next, (type_id, (count, bytes))| {
            let listed = Listed { count: *count, type_id, size: bytes.len(), element: duplicate(bytes)?, next };
            // SAFETY: the structure has no padding.
            duplicate(unsafe { std::slice::from_raw_parts(std::ptr::from_ref(&listed).cast(), size_of::<Listed>()) })
        })
    }
}
